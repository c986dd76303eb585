package doctor

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// How long each step may take before waiting for it counts as broken.
const (
	controllerTimeout = time.Minute
	instanceTimeout   = 10 * time.Minute
	joinTimeout       = 10 * time.Minute
	nodeTimeout       = 5 * time.Minute
)

// checkManager makes sure that the conditions which the other checks read are being kept.
func (d *doctor) checkManager(ctx context.Context) finding {
	cp := d.ControlPlane
	switch {
	case !capi.IsKopsCluster(d.Cluster):
		return found(broken, "the Cluster does not say which kOps cluster it is").fix("set its spec.controlPlaneRef to a KopsManagedControlPlane")
	case cp == nil:
		return found(broken, "KopsManagedControlPlane %s does not exist", d.Cluster.Spec.ControlPlaneRef.Name).fix("create it in namespace %s", d.Cluster.Namespace)
	case ptr.Deref(d.Cluster.Spec.Paused, false):
		return found(broken, "the Cluster is paused").fix("unless it is being moved, set its spec.paused to false")
	case metav1.HasAnnotation(cp.ObjectMeta, clusterv1.PausedAnnotation):
		return found(broken, "KopsManagedControlPlane %s is paused", cp.Name).fix("remove its annotation %s", clusterv1.PausedAnnotation)
	}
	// The manager may run elsewhere, or where this user may not look.
	managers := &appsv1.DeploymentList{}
	if d.client.List(ctx, managers, client.MatchingLabels{clusterv1.ProviderNameLabel: "bootstrap-kops"}) == nil && len(managers.Items) > 0 &&
		!slices.ContainsFunc(managers.Items, func(m appsv1.Deployment) bool { return m.Status.AvailableReplicas > 0 }) {
		manager := managers.Items[0]
		return found(broken, "Deployment %s/%s has no available pod, so conditions are stale", manager.Namespace, manager.Name).
			fix("scale it up, or fix what kubectl describe pods -n %s shows", manager.Namespace)
	}
	late := d.overdue(cp.CreationTimestamp, controllerTimeout)
	switch {
	case len(cp.Status.Conditions) == 0:
		return found(late, "the manager has not looked at KopsManagedControlPlane %s", cp.Name).
			fix("install capkops with clusterctl init, and see that its --namespace and --watch-filter include this cluster")
	case !slices.ContainsFunc(cp.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.Kind == clusterv1.ClusterKind }):
		return found(late, "Cluster API has not claimed KopsManagedControlPlane %s", cp.Name).fix("get Cluster API's own manager running")
	}
	return found(passed, "has adopted KopsManagedControlPlane %s", cp.Name)
}

func (d *doctor) checkInfrastructure(context.Context) finding {
	if ptr.Deref(d.Cluster.Status.Initialization.InfrastructureProvisioned, false) {
		return found(passed, "provisioned")
	}
	f := found(d.overdue(d.Cluster.CreationTimestamp, controllerTimeout), "the Cluster's infrastructure is not provisioned: %s",
		cmp.Or(snapshot.Condition(d.Cluster, clusterv1.ClusterInfrastructureReadyCondition).Message, "Cluster API has not said why"))
	if ref := d.Cluster.Spec.InfrastructureRef; ref.IsDefined() && ref != d.Cluster.Spec.ControlPlaneRef {
		return f.fix("kOps made the network, so %s %s needs the annotation %s, and someone to mark it ready; with the value capkops, the manager does so on AWS and GCE",
			ref.Kind, ref.Name, clusterv1.ManagedByAnnotation)
	}
	return f.fix("get Cluster API's own manager running")
}

// checkMachines looks for what keeps Machines from existing, and at pools, which may have none.
func (d *doctor) checkMachines(ctx context.Context) finding {
	if d.scope.Node != "" || strings.HasPrefix(d.scope.Group, record.InstanceGroupPrefix) {
		return finding{}
	}
	var findings []finding
	for _, group := range d.Groups {
		if deployment, ok := group.(*clusterv1.MachineDeployment); ok {
			findings = append(findings, d.checkDeployment(deployment))
		}
	}
	machines, pools := len(only(d.passing, isMachine)), d.checkPools(ctx)
	fine := found(passed, "%s in %s", count(machines, "Machine"), count(len(findings), "MachineDeployment"))
	switch {
	case d.scope.OfKopsNodes():
		fine = found(passed, "%s in %s", count(len(d.passing), "KopsNode"), record.NameGroup(d.scope.Group))
	case machines+len(pools) > 0:
	case !d.ExpectsKopsNodes() && len(d.passing) == 0:
		findings = append(findings, found(warning, "there is no Machine, so no join has been tried").fix("scale a MachineDeployment up"))
	case len(findings) == 0:
		return finding{}
	}
	return worstOf(slices.Concat([]finding{fine}, findings, pools)...)
}

func (d *doctor) checkPools(ctx context.Context) (findings []finding) {
	for i := range d.Configs {
		config := &d.Configs[i]
		owner := metav1.GetControllerOf(config)
		if owner == nil || owner.Kind != "MachinePool" || config.Labels[clusterv1.ClusterNameLabel] != d.Cluster.Name {
			continue
		}
		if d.scope.IsCluster() || d.scope.Group == record.MachinePoolPrefix+owner.Name {
			f := d.checkPool(ctx, owner.Name, config)
			f.text = "MachinePool " + owner.Name + ": " + f.text
			findings = append(findings, f)
		}
	}
	return findings
}

// checkPool can only count: a pool's instances need have no Machines.
func (d *doctor) checkPool(ctx context.Context, name string, config *bootstrapv1.KopsConfig) finding {
	data := checkConfig(config)
	if data.verdict >= waiting {
		return data
	}
	pool := &clusterv1.MachinePool{}
	if err := d.get(ctx, name, pool); err != nil {
		return found(unchecked, "%v", err)
	}
	if f := d.checkLaunch(ctx, config, pool.Spec.Template.Spec.InfrastructureRef); f.verdict != passed {
		return f
	}
	if have, want := len(pool.Status.NodeRefs), int(ptr.Deref(pool.Spec.Replicas, 1)); have < want {
		return withInfrastructureFixes(found(waiting, "%d of %s have joined", have, count(want, "node")), config).
			fix("if that lasts, see what kubectl describe -n %s %s %s shows, and kops-controller's log", d.Cluster.Namespace,
				strings.ToLower(pool.Spec.Template.Spec.InfrastructureRef.Kind), pool.Spec.Template.Spec.InfrastructureRef.Name)
	}
	return data
}

// checkConfig reads a KopsConfig that the manager has looked at.
func checkConfig(config *bootstrapv1.KopsConfig) finding {
	ready, valid := snapshot.Condition(config, bootstrapv1.ReadyCondition), snapshot.Condition(config, bootstrapv1.InfrastructureValidCondition)
	switch {
	case ready.Reason == bootstrapv1.InfrastructureCannotJoinReason:
		return withInfrastructureFixes(found(broken, "it is withheld, because the instance could not join"), config)
	case ready.Status == metav1.ConditionTrue && valid.Status == metav1.ConditionFalse && valid.Reason != bootstrapv1.InfrastructureLaunchFailedReason:
		return withInfrastructureFixes(found(warning, "it is written, but the instance may not join"), config)
	}
	return fromCondition(ready, "")
}

// withInfrastructureFixes adds the lines of the manager's check, if that found anything.
func withInfrastructureFixes(f finding, config *bootstrapv1.KopsConfig) finding {
	if check := snapshot.Condition(config, bootstrapv1.InfrastructureValidCondition); check.Status == metav1.ConditionFalse {
		f.fixes = append(strings.Split(check.Message, "\n"), f.fixes...)
	}
	return f
}

func (d *doctor) checkDeployment(deployment *clusterv1.MachineDeployment) finding {
	have, want := 0, int(ptr.Deref(deployment.Spec.Replicas, 0))
	for _, w := range d.Workers {
		if capi.GroupKey(w.Holder) == deployment.Name {
			have++
		}
	}
	if have < want && deployment.DeletionTimestamp.IsZero() {
		scaling := snapshot.Condition(deployment, clusterv1.MachineDeploymentScalingUpCondition)
		verdict := d.overdue(deployment.CreationTimestamp, controllerTimeout)
		if scaling.Reason != "" {
			verdict = d.overdue(scaling.LastTransitionTime, controllerTimeout)
		}
		return found(verdict, "MachineDeployment %s has %d of %d Machines: %s", deployment.Name, have, want, cmp.Or(scaling.Message, "Cluster API has not said why")).
			fix("see that both of its templates exist, that it is not paused, and that Cluster API's own manager runs")
	}
	return finding{}
}

func (d *doctor) checkData(_ context.Context, w machine) finding {
	switch ready := snapshot.Condition(w.Config, bootstrapv1.ReadyCondition); {
	case !w.DeletionTimestamp.IsZero():
		return found(waiting, "it is being deleted: %s", snapshot.Condition(w.Machine, clusterv1.MachineDeletingCondition).Message)
	case capi.KopsConfigName(w.Machine) == "":
		return finding{}
	case w.Status.NodeRef.IsDefined():
		return checkRendering(w)
	case w.Config == nil:
		return found(d.overdue(w.CreationTimestamp, controllerTimeout), "KopsConfig %s does not exist", capi.KopsConfigName(w.Machine)).fix("create it, or delete the Machine")
	case snapshot.Condition(w.Config, clusterv1.PausedCondition).Status == metav1.ConditionTrue:
		return found(broken, "KopsConfig %s is paused", w.Config.Name).fix("remove its annotation %s", clusterv1.PausedAnnotation)
	case ready.Reason == "":
		return found(d.overdue(w.Config.CreationTimestamp, controllerTimeout), "the manager has not looked at KopsConfig %s", w.Config.Name).
			fix("see that Cluster API's own manager runs and has made the Machine its owner, and that capkops's --watch-filter includes it")
	default:
		return checkConfig(w.Config)
	}
}

// checkRendering finds, on a Machine that has joined, what would stop its upgrade and the next Machine like it.
func checkRendering(w machine) finding {
	state, reason, message := w.Drift()
	if state != snapshot.Unknown || reason == "" || strings.HasPrefix(reason, "WaitingFor") {
		return finding{}
	}
	return unknownDrift(reason, message)
}
