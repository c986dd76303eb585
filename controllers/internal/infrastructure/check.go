package infrastructure

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/problem"
	"github.com/capkops/capkops/internal/infra"
	"github.com/capkops/capkops/internal/launch"
)

// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=awsmachines;awsmachinepools;gcpmachines,verbs=get

// Subject is a Machine or MachinePool to check.
type Subject struct {
	Cluster *clusterv1.Cluster
	// Machine is the Machine's spec, or the pool's template.
	Machine clusterv1.MachineSpec
	// Served says that kops-controller picks the configuration, by the instance's marker.
	Served bool
}

func (s Subject) kind() (schema.GroupVersionKind, bool) {
	return kindOf(s.Machine.InfrastructureRef, infra.AWSMachine, infra.AWSMachinePool, infra.GCPMachine)
}

// IsChecked says whether the subject's infrastructure is of a kind that Check knows.
func (s Subject) IsChecked() bool {
	_, known := s.kind()
	return known
}

// Report is what Check found. It is zero if all is well.
type Report struct {
	// CannotJoin says that the instance could not join a cluster as kOps builds it.
	CannotJoin bool
	// Message has a line for each finding, with the YAML that mends it.
	Message string
}

// Check compares the subject's infrastructure with what kOps launches. It makes two reads.
func Check(ctx context.Context, reader client.Reader, subject Subject, group *launch.Group) (Report, error) {
	kind, _ := subject.kind()
	machine, err := get(ctx, reader, kind, subject.Cluster.Namespace, subject.Machine.InfrastructureRef.Name)
	if err != nil {
		return Report{}, absent(machine, err)
	}
	clusterKind := infra.AWSCluster
	if kind == infra.GCPMachine {
		clusterKind = infra.GCPCluster
	}
	f := &findings{Subject: subject, group: group}
	if _, same := kindOf(subject.Cluster.Spec.InfrastructureRef, clusterKind); !same {
		f.fatal("the provider launches nothing without its own kind of cluster", "point the Cluster's infrastructureRef at an object of kind "+clusterKind.Kind)
		return f.report(machine), nil
	}
	cluster, err := get(ctx, reader, clusterKind, subject.Cluster.Namespace, subject.Cluster.Spec.InfrastructureRef.Name)
	if err != nil {
		return Report{}, absent(cluster, err)
	}
	if err := f.compare(machine, cluster); err != nil {
		return Report{}, err
	}
	return f.report(machine), nil
}

func (f *findings) compare(machine, cluster *unstructured.Unstructured) error {
	switch onGCE := machine.GroupVersionKind() == infra.GCPMachine; {
	case onGCE != (f.group.GCE != nil):
		f.fatal("kops-controller admits only instances of its own cloud", "use that cloud's provider")
		return nil
	case onGCE:
		return f.compareGCE(machine, cluster)
	}
	return f.compareAWS(machine, cluster)
}

// get returns an object with its kind and name even if it fails.
func get(ctx context.Context, reader client.Reader, kind schema.GroupVersionKind, namespace, name string) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	object.SetName(name)
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object); err != nil {
		return object, fmt.Errorf("reading %s %s: %w", kind.Kind, name, err)
	}
	return object, nil
}

func absent(object *unstructured.Unstructured, err error) error {
	if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
		return problem.New(bootstrapv1.WaitingForInfrastructureReason, "%s %s does not exist as %s: install its provider, and create it",
			object.GetKind(), object.GetName(), object.GetAPIVersion())
	}
	return err
}

func specOf[T any](object *unstructured.Unstructured) (spec T, err error) {
	content, err := json.Marshal(object.Object["spec"])
	if err == nil {
		err = json.Unmarshal(content, &spec)
	}
	if err != nil {
		return spec, fmt.Errorf("decoding %s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return spec, nil
}

// findings collects the lines of a Report.
type findings struct {
	Subject
	group           *launch.Group
	fatals, differs []string
}

func (f *findings) fatal(cause, mend string) { f.add(true, cause, mend) }

func (f *findings) warn(cause, mend string) { f.add(false, cause, mend) }

func (f *findings) add(fatal bool, cause, mend string) {
	if fatal {
		f.fatals = append(f.fatals, "* cannot join: "+cause+": "+mend)
	} else {
		f.differs = append(f.differs, "* "+cause+": "+mend)
	}
}

// put is the mend that adds a line of YAML, or changes it.
func put(under, line string, values ...any) string {
	return fmt.Sprintf("under %s put `%s`", under, fmt.Sprintf(line, values...))
}

// unfilled finds what is left of the variables of capkops generate.
func (f *findings) unfilled(values ...string) {
	for _, value := range values {
		if name, found := strings.CutPrefix(value, "${"); found {
			f.fatal("the variable "+value+" has no value", "run capkops generate again with --set "+strings.TrimSuffix(name, "}")+
				"=VALUE, after deleting the Cluster if it has no nodes yet, or else with --templates-only")
		}
	}
}

func (f *findings) report(machine *unstructured.Unstructured) Report {
	lines := slices.Concat(f.fatals, f.differs)
	if len(lines) == 0 {
		return Report{}
	}
	heading := fmt.Sprintf("%s %s is not as kOps launches instance group %s", machine.GetKind(), machine.GetName(), f.group.Name)
	if template := machine.GetAnnotations()[clusterv1.TemplateClonedFromNameAnnotation]; template != "" {
		heading += fmt.Sprintf(". Mend a copy of template %s, where spec is spec.template.spec, and use that", template)
	}
	return Report{CannotJoin: len(f.fatals) > 0, Message: heading + ":\n" + strings.Join(lines, "\n")}
}
