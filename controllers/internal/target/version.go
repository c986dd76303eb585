package target

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/blang/semver/v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/problem"
)

// Version is the Kubernetes version that a Machine should have.
type Version struct {
	Value string
	// Managed means that the manager, not a template or a person, owns Machine.spec.version.
	Managed bool
}

// Version returns the version that a node should have now.
func (r *Resolver) Version(ctx context.Context, controlPlane *controlplanev1.KopsManagedControlPlane, holder capi.Holder) (Version, error) {
	if n, ok := holder.(*bootstrapv1.KopsNode); ok {
		value, err := r.kopsNodeVersion(ctx, controlPlane, n)
		return Version{Value: value}, err
	}
	return r.machineVersion(ctx, controlPlane, holder.(*clusterv1.Machine))
}

func (r *Resolver) kopsNodeVersion(ctx context.Context, controlPlane *controlplanev1.KopsManagedControlPlane, n *bootstrapv1.KopsNode) (string, error) {
	if !capi.IsEnrolled(n) {
		pool := &clusterv1.MachinePool{}
		if err := r.client.Get(ctx, client.ObjectKey{Namespace: n.Namespace, Name: n.Spec.MachinePoolName}, pool); err != nil {
			return "", fmt.Errorf("reading the node's MachinePool: %w", err)
		}
		if version := pool.Spec.Template.Spec.Version; version != "" {
			return version, nil
		}
	}
	config, err := capi.ReadConfig(ctx, r.client, n)
	if err != nil {
		return "", err
	}
	return r.DefaultVersion(ctx, controlPlane, config)
}

func (r *Resolver) machineVersion(ctx context.Context, controlPlane *controlplanev1.KopsManagedControlPlane, machine *clusterv1.Machine) (Version, error) {
	set, deployment, err := r.owners(ctx, machine)
	if err != nil {
		return Version{}, err
	}
	if !versionIsManaged(machine, set) {
		value := machine.Spec.Version
		if set != nil {
			value = cmp.Or(value, set.Spec.Template.Spec.Version)
		}
		return Version{Value: value}, nil
	}
	if annotation, asked := AnnotatedVersion(deployment); asked != "" {
		parsed, err := semver.Parse(strings.TrimPrefix(asked, "v"))
		if err != nil {
			return Version{}, problem.New(bootstrapv1.KubernetesVersionInvalidReason,
				"%s on MachineDeployment %s is %q: write a whole version, such as v1.34.3", annotation, deployment.Name, asked)
		}
		return Version{Value: "v" + parsed.String(), Managed: true}, nil
	}
	config := &bootstrapv1.KopsConfig{}
	if err := r.client.Get(ctx, client.ObjectKey{Namespace: machine.Namespace, Name: machine.Spec.Bootstrap.ConfigRef.Name}, config); err != nil {
		return Version{}, fmt.Errorf("reading the Machine's KopsConfig: %w", err)
	}
	value, err := r.DefaultVersion(ctx, controlPlane, config)
	return Version{Value: value, Managed: true}, err
}

// AnnotatedVersion returns the annotation that decides the version of a MachineDeployment's Machines, and its value.
func AnnotatedVersion(deployment *clusterv1.MachineDeployment) (annotation, value string) {
	if deployment == nil {
		return "", ""
	}
	for _, annotation := range []string{bootstrapv1.RolloutVersionAnnotation, node.VersionAnnotation} {
		if value := strings.TrimSpace(deployment.Annotations[annotation]); value != "" {
			return annotation, value
		}
	}
	return "", ""
}

// DefaultVersion is the version that kOps last applied to the config's group, held back to the
// API server's while kOps is still upgrading the control plane.
func (r *Resolver) DefaultVersion(ctx context.Context, controlPlane *controlplanev1.KopsManagedControlPlane, config *bootstrapv1.KopsConfig) (string, error) {
	view, err := r.stores.View(controlPlane)
	if err != nil {
		return "", err
	}
	ceiling, err := controlPlaneVersion(controlPlane, view.Cluster)
	if err != nil {
		return "", err
	}
	group, err := view.Group(ctx, config.Spec.InstanceGroup, "")
	if err != nil {
		return "", err
	}
	applied := group.KubernetesVersion()
	stored, storedErr := semver.ParseTolerant(applied)
	live, liveErr := semver.ParseTolerant(ceiling)
	if err := cmp.Or(storedErr, liveErr); err != nil {
		return "", fmt.Errorf("comparing versions %s and %s: %w", applied, ceiling, err)
	}
	if stored.GT(live) {
		return ceiling, nil
	}
	return applied, nil
}

func versionIsManaged(machine *clusterv1.Machine, set *clusterv1.MachineSet) bool {
	if set != nil {
		return set.Spec.Template.Spec.Version == ""
	}
	return machine.Spec.Version == "" || metav1.HasAnnotation(machine.ObjectMeta, node.VersionManagedAnnotation)
}

// owners returns the Machine's MachineSet and that set's MachineDeployment, where it has them.
func (r *Resolver) owners(ctx context.Context, machine *clusterv1.Machine) (*clusterv1.MachineSet, *clusterv1.MachineDeployment, error) {
	set, deployment := &clusterv1.MachineSet{}, &clusterv1.MachineDeployment{}
	if found, err := r.readOwner(ctx, machine, "MachineSet", clusterv1.MachineSetNameLabel, set); !found {
		return nil, nil, err
	}
	if found, err := r.readOwner(ctx, set, "MachineDeployment", clusterv1.MachineDeploymentNameLabel, deployment); !found {
		return set, nil, err
	}
	return set, deployment, nil
}

// readOwner goes by the label if the object has no controller, as it has none between a restore from backup and its adoption.
func (r *Resolver) readOwner(ctx context.Context, object client.Object, kind, label string, owner client.Object) (found bool, _ error) {
	name, controller := object.GetLabels()[label], metav1.GetControllerOfNoCopy(object)
	if controller != nil {
		name = controller.Name
	}
	if name == "" || (controller != nil && controller.Kind != kind) {
		return false, nil
	}
	err := r.client.Get(ctx, client.ObjectKey{Namespace: object.GetNamespace(), Name: name}, owner)
	if err != nil && (controller != nil || !apierrors.IsNotFound(err)) {
		return false, fmt.Errorf("reading the Machine's %s: %w", kind, err)
	}
	return err == nil, nil
}

// controlPlaneVersion is the version that the API server last gave. The store's is used only
// once asking has been tried and has failed, because kOps writes the store before it upgrades.
func controlPlaneVersion(controlPlane *controlplanev1.KopsManagedControlPlane, cluster bootstrap.Cluster) (string, error) {
	if controlPlane.Status.Version != "" {
		return controlPlane.Status.Version, nil
	}
	if conditions.GetReason(controlPlane, controlplanev1.AvailableCondition) == controlplanev1.APIServerUnreachableReason {
		return cluster.KubernetesVersion, nil
	}
	return "", blockedBy(controlPlane, controlplanev1.KubeconfigReadyCondition)
}

// blockedBy passes on why one of the control plane's conditions is false.
func blockedBy(controlPlane *controlplanev1.KopsManagedControlPlane, conditionType string) *problem.Problem {
	if condition := conditions.Get(controlPlane, conditionType); condition != nil && condition.Status == metav1.ConditionFalse {
		return problem.New(condition.Reason, "KopsManagedControlPlane %s: %s", controlPlane.Name, condition.Message)
	}
	return problem.Wait(bootstrapv1.WaitingForControlPlaneReason, "KopsManagedControlPlane %s is adopting the cluster", controlPlane.Name)
}
