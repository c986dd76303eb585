package infracluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/cloud/supported"
	"github.com/capkops/capkops/internal/launch"
	"github.com/capkops/capkops/internal/problem"
)

// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=awsmachines;awsmachinepools;gcpmachines,verbs=get
// +kubebuilder:rbac:groups="",resources=events,verbs=list

// Subject is a Machine or MachinePool to check.
type Subject struct {
	Cluster *clusterv1.Cluster
	// Machine is the Machine's spec, or the pool's template.
	Machine clusterv1.MachineSpec
	// Served says that kops-controller picks the configuration, by the instance's tags or metadata.
	Served bool
	// Launching says that the provider has had the bootstrap data for a while, and has no instance yet.
	Launching bool
}

// IsChecked says whether the subject's infrastructure is of a kind that Check knows.
func (s Subject) IsChecked() bool {
	_, _, known := supported.OfMachine(s.Machine.InfrastructureRef.GroupKind())
	return known
}

// Report is what Check found. It is zero if nothing is wrong.
type Report struct {
	// CannotJoin says that the instance could not launch, or could not join a cluster as kOps builds it.
	CannotJoin bool
	// LaunchFailed says that the provider reports an error, which the first line of Message quotes.
	LaunchFailed bool
	// Message has a line for each finding, with the YAML that fixes it.
	Message string
}

// Check compares the subject's infrastructure with what kOps launches on the named cloud, and passes
// on what its provider says of it. It makes one live read, and a second for a subject that is launching.
func Check(ctx context.Context, readers Readers, subject Subject, cloudName string, group *launch.Group) (Report, error) {
	provider, kind, _ := supported.OfMachine(subject.Machine.InfrastructureRef.GroupKind())
	machine, err := readers.getRecent(ctx, kind, subject.Cluster.Namespace, subject.Machine.InfrastructureRef.Name)
	if err != nil {
		return Report{}, absent(machine, err)
	}
	var findings cloud.Findings
	switch ref, clusterKind := subject.Cluster.Spec.InfrastructureRef, provider.Kinds().Cluster; {
	case provider.Name() != cloudName:
		findings.Fatal("kops-controller admits only instances of its own cloud", "use that cloud's provider")
	case ref.GroupKind() != clusterKind.GroupKind():
		findings.Fatal("the provider launches nothing without its own kind of cluster", "point the Cluster's infrastructureRef at an object of kind "+clusterKind.Kind)
	default:
		cluster, err := readers.getCluster(ctx, clusterKind, subject.Cluster.Namespace, ref.Name)
		if err != nil {
			return Report{}, absent(cluster, err)
		}
		findings, err = provider.Check(cloud.Subject{
			Group: group, Cluster: subject.Cluster, FailureDomain: subject.Machine.FailureDomain, Served: subject.Served, InfraMachine: machine, InfraCluster: cluster,
		})
		if err != nil {
			return Report{}, err
		}
	}
	failure := cloud.ProviderError(machine)
	if failure == "" && subject.Launching {
		failure, err = lastWarning(ctx, readers.Live, machine)
	}
	return report(machine, group.Name, failure, findings), err
}

// lastWarning is for a provider that tells of a failure only in events, as GCP's does.
func lastWarning(ctx context.Context, reader client.Reader, object client.Object) (string, error) {
	events := &corev1.EventList{}
	err := reader.List(ctx, events, client.InNamespace(object.GetNamespace()), client.MatchingFields{"involvedObject.uid": string(object.GetUID())})
	if err != nil {
		return "", fmt.Errorf("reading the events of %s: %w", object.GetName(), err)
	}
	if len(events.Items) == 0 {
		return "", nil
	}
	// An attempt that succeeded has left a later event that is no warning.
	last := slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	if last.Type != corev1.EventTypeWarning {
		return "", nil
	}
	return cloud.Quote(last.Message), nil
}

// PoolRevision changes when a pool's provider has taken up new bootstrap data. It is empty if that cannot be told.
func PoolRevision(ctx context.Context, reader client.Reader, pool *clusterv1.MachinePool) (string, error) {
	ref := pool.Spec.Template.Spec.InfrastructureRef
	provider, kind, known := supported.OfMachine(ref.GroupKind())
	if !known {
		return "", nil
	}
	object, err := get(ctx, reader, kind, pool.Namespace, ref.Name)
	if err != nil {
		return "", client.IgnoreNotFound(err)
	}
	return provider.PoolRevision(object), nil
}

func absent(object *unstructured.Unstructured, err error) error {
	if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
		return problem.New(bootstrapv1.WaitingForInfrastructureReason, "%s %s does not exist as %s: install its provider, and create it",
			object.GetKind(), object.GetName(), object.GetAPIVersion())
	}
	return err
}

func report(machine *unstructured.Unstructured, group, failure string, findings cloud.Findings) Report {
	var lines, fatal, other []string
	if failure != "" {
		lines = []string{fmt.Sprintf("the provider of %s %s reports: %s", machine.GetKind(), machine.GetName(), failure), cloud.FixProviderError}
	}
	for _, finding := range findings {
		if finding.Fatal {
			fatal = append(fatal, "* cannot join: "+finding.Cause+": "+finding.Fix)
		} else {
			other = append(other, "* "+finding.Cause+": "+finding.Fix)
		}
	}
	if len(findings) > 0 {
		heading := fmt.Sprintf("%s %s is not as kOps launches instance group %s", machine.GetKind(), machine.GetName(), group)
		if template := machine.GetAnnotations()[clusterv1.TemplateClonedFromNameAnnotation]; template != "" {
			heading += fmt.Sprintf(". To change its spec, use a changed copy of template %s, where spec is spec.template.spec", template)
		}
		lines = slices.Concat(lines, []string{heading + ":"}, fatal, other)
	}
	return Report{CannotJoin: len(fatal) > 0, LaunchFailed: failure != "", Message: strings.Join(lines, "\n")}
}
