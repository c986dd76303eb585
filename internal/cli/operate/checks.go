package operate

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

// How long each step may take before waiting for it counts as broken.
const (
	controllerPatience = time.Minute
	instancePatience   = 10 * time.Minute
	joinPatience       = 10 * time.Minute
	nodePatience       = 5 * time.Minute
)

// checkManager makes sure that the conditions which the other links read are being kept.
func (d *doctor) checkManager(ctx context.Context) finding {
	cp := d.controlPlane
	switch {
	case !isKops(d.cluster):
		return found(broken, "the Cluster does not say which kOps cluster it is").mend("set its spec.controlPlaneRef to a KopsManagedControlPlane")
	case cp == nil:
		return found(broken, "KopsManagedControlPlane %s does not exist", d.cluster.Spec.ControlPlaneRef.Name).mend("create it in namespace %s", d.namespace)
	case ptr.Deref(d.cluster.Spec.Paused, false):
		return found(broken, "the Cluster is paused").mend("unless it is being moved, set its spec.paused to false")
	case metav1.HasAnnotation(cp.ObjectMeta, clusterv1.PausedAnnotation):
		return found(broken, "KopsManagedControlPlane %s is paused", cp.Name).mend("remove its annotation %s", clusterv1.PausedAnnotation)
	}
	// The manager may run elsewhere, or where this user may not look.
	managers := &appsv1.DeploymentList{}
	if d.List(ctx, managers, client.MatchingLabels{clusterv1.ProviderNameLabel: "bootstrap-kops"}) == nil && len(managers.Items) > 0 &&
		!slices.ContainsFunc(managers.Items, func(m appsv1.Deployment) bool { return m.Status.AvailableReplicas > 0 }) {
		manager := managers.Items[0]
		return found(broken, "Deployment %s/%s has no available pod, so conditions are stale", manager.Namespace, manager.Name).
			mend("scale it up, or mend what kubectl describe pods -n %s shows", manager.Namespace)
	}
	late := d.overdue(cp.CreationTimestamp, controllerPatience)
	switch {
	case len(cp.Status.Conditions) == 0:
		return found(late, "the manager has not looked at KopsManagedControlPlane %s", cp.Name).
			mend("install capkops with clusterctl init, and see that its --namespace and --watch-filter take in this cluster")
	case !slices.ContainsFunc(cp.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.Kind == clusterv1.ClusterKind }):
		return found(late, "Cluster API has not claimed KopsManagedControlPlane %s", cp.Name).mend("get Cluster API's own manager running")
	}
	return found(sound, "has adopted KopsManagedControlPlane %s", cp.Name)
}

func (d *doctor) checkInfrastructure(context.Context) finding {
	if ptr.Deref(d.cluster.Status.Initialization.InfrastructureProvisioned, false) {
		return found(sound, "provisioned")
	}
	f := found(d.overdue(d.cluster.CreationTimestamp, controllerPatience), "the Cluster's infrastructure is not provisioned: %s",
		cmp.Or(conditionOf(d.cluster, clusterv1.ClusterInfrastructureReadyCondition).Message, "Cluster API has not said why"))
	if ref := d.cluster.Spec.InfrastructureRef; ref.IsDefined() && ref != d.cluster.Spec.ControlPlaneRef {
		return f.mend("kOps made the network, so %s %s needs the annotation %s, and someone to mark it ready; with the value capkops, the manager does so on AWS and GCE",
			ref.Kind, ref.Name, clusterv1.ManagedByAnnotation)
	}
	return f.mend("get Cluster API's own manager running")
}

// checkMachines looks for what keeps Machines from existing, and at pools, which may have none.
func (d *doctor) checkMachines(ctx context.Context) finding {
	if d.machine != "" {
		return finding{}
	}
	worst := found(sound, "%s in %s", count(len(d.passing), "Machine"), count(len(d.deployments), "MachineDeployment"))
	consider := func(f finding) {
		if f.verdict > worst.verdict {
			worst = f
		}
	}
	for i := range d.deployments {
		consider(d.checkDeployment(&d.deployments[i]))
	}
	pools := 0
	for i := range d.configs {
		config := &d.configs[i]
		if owner := metav1.GetControllerOf(config); owner != nil && owner.Kind == "MachinePool" && config.Labels[clusterv1.ClusterNameLabel] == d.cluster.Name {
			f := d.checkPool(ctx, owner.Name, config)
			f.text, pools = "MachinePool "+owner.Name+": "+f.text, pools+1
			consider(f)
		}
	}
	if len(d.passing) == 0 && pools == 0 {
		consider(found(caution, "there is no Machine, so no join has been tried").mend("scale a MachineDeployment up"))
	}
	return worst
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
	if f := d.checkLaunch(ctx, config, pool.Spec.Template.Spec.InfrastructureRef); f.verdict != sound {
		return f
	}
	if have, want := len(pool.Status.NodeRefs), int(ptr.Deref(pool.Spec.Replicas, 1)); have < want {
		return withInfrastructureMends(found(waiting, "%d of %s have joined", have, count(want, "node")), config).
			mend("if that lasts, see what kubectl describe -n %s %s %s shows, and kops-controller's log", d.namespace,
				strings.ToLower(pool.Spec.Template.Spec.InfrastructureRef.Kind), pool.Spec.Template.Spec.InfrastructureRef.Name)
	}
	return data
}

// checkConfig reads a KopsConfig that the manager has looked at.
func checkConfig(config *bootstrapv1.KopsConfig) finding {
	ready, valid := conditionOf(config, bootstrapv1.ReadyCondition), conditionOf(config, bootstrapv1.InfrastructureValidCondition)
	switch {
	case ready.Reason == bootstrapv1.InfrastructureCannotJoinReason:
		return withInfrastructureMends(found(broken, "it is withheld, because the instance could not join"), config)
	case ready.Status == metav1.ConditionTrue && valid.Status == metav1.ConditionFalse && valid.Reason != bootstrapv1.InfrastructureLaunchFailedReason:
		return withInfrastructureMends(found(caution, "it is written, but the instance may not join"), config)
	}
	return fromCondition(ready, "")
}

// withInfrastructureMends adds the lines of the manager's check, if that found anything.
func withInfrastructureMends(f finding, config *bootstrapv1.KopsConfig) finding {
	if check := conditionOf(config, bootstrapv1.InfrastructureValidCondition); check.Status == metav1.ConditionFalse {
		f.mends = append(strings.Split(check.Message, "\n"), f.mends...)
	}
	return f
}

func (d *doctor) checkDeployment(deployment *clusterv1.MachineDeployment) finding {
	have, want := 0, int(ptr.Deref(deployment.Spec.Replicas, 0))
	for _, w := range d.workers {
		if w.Labels[clusterv1.MachineDeploymentNameLabel] == deployment.Name {
			have++
		}
	}
	if have < want && deployment.DeletionTimestamp.IsZero() {
		scaling := conditionOf(deployment, clusterv1.MachineDeploymentScalingUpCondition)
		verdict := d.overdue(deployment.CreationTimestamp, controllerPatience)
		if scaling.Reason != "" {
			verdict = d.overdue(scaling.LastTransitionTime, controllerPatience)
		}
		return found(verdict, "MachineDeployment %s has %d of %d Machines: %s", deployment.Name, have, want, cmp.Or(scaling.Message, "Cluster API has not said why")).
			mend("see that both of its templates exist, that it is not paused, and that Cluster API's own manager runs")
	}
	return finding{}
}

func (d *doctor) checkData(_ context.Context, w worker) finding {
	switch ready := conditionOf(w.config, bootstrapv1.ReadyCondition); {
	case !w.DeletionTimestamp.IsZero():
		return found(waiting, "it is being deleted: %s", conditionOf(w.Machine, clusterv1.MachineDeletingCondition).Message)
	case configName(w.Machine) == "" || w.Status.NodeRef.IsDefined():
		return finding{}
	case w.config == nil:
		return found(d.overdue(w.CreationTimestamp, controllerPatience), "KopsConfig %s does not exist", configName(w.Machine)).mend("create it, or delete the Machine")
	case conditionOf(w.config, clusterv1.PausedCondition).Status == metav1.ConditionTrue:
		return found(broken, "KopsConfig %s is paused", w.config.Name).mend("remove its annotation %s", clusterv1.PausedAnnotation)
	case ready.Reason == "":
		return found(d.overdue(w.config.CreationTimestamp, controllerPatience), "the manager has not looked at KopsConfig %s", w.config.Name).
			mend("see that Cluster API's own manager runs and has made the Machine its owner, and that capkops's --watch-filter takes it in")
	default:
		return checkConfig(w.config)
	}
}

func (d *doctor) checkNode(_ context.Context, w worker) finding {
	record, err := bootstrapv1.MaintenanceOf(w.Machine)
	switch {
	case err != nil:
		return found(broken, "%v", err)
	case record.Run != nil && record.Run.Phase == bootstrapv1.PhaseUnresponsive:
		return found(broken, "%s", record.Run.Message).mend("bring the host back, or delete the Machine")
	case record.Run != nil:
		return found(waiting, "its %s is %s: %s", strings.ToLower(string(record.Run.Request.Kind)), record.Run.Phase, record.Run.Message)
	case record.Broken != "":
		return found(broken, "maintenance left it out of service: %s", record.Broken).mend("mend and uncordon the node, ask for the work again, or delete the Machine")
	case w.certificates(d.now).State == stateExpired:
		return found(broken, "its certificates have expired").mend("reboot the host, which renews them, or replace the Machine")
	case d.nodesErr != nil && w.state() == stateNotReady:
		return found(broken, "its Node is not Ready: %s", conditionOf(w.Machine, clusterv1.MachineNodeReadyCondition).Message).mend("mend that on the host, or replace the Machine")
	case d.nodesErr != nil:
		return found(unchecked, "its Node cannot be read")
	case w.node == nil:
		return found(broken, "Node %s no longer exists", w.Status.NodeRef.Name).mend("restart the host's kubelet, which registers it again, or delete the Machine")
	}
	return d.checkNodeStatus(w)
}

const cloudTaint = "node.cloudprovider.kubernetes.io/uninitialized"

func (d *doctor) checkNodeStatus(w worker) finding {
	tainted := func(key string) bool {
		return slices.ContainsFunc(w.node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
	}
	late := d.overdue(w.node.CreationTimestamp, nodePatience)
	switch ready := nodeReady(w.node); {
	case tainted(cloudTaint):
		return found(late, "Node %s still has the taint %s", w.node.Name, cloudTaint).mend("get the cloud controller manager running, with the right to read this instance")
	case ready.Status == corev1.ConditionFalse:
		return found(late, "Node %s is not Ready: %s", w.node.Name, shorten(ready.Message, maxQuote)).
			mend("if that names the network plugin, get its pod on this node running; else mend it on the host, or replace the Machine")
	case ready.Status != corev1.ConditionTrue:
		return found(late, "Node %s is silent: %s", w.node.Name, shorten(ready.Message, maxQuote)).mend("start the host and its kubelet, or replace the Machine")
	case tainted(clusterv1.NodeUninitializedTaint.Key):
		return found(late, "Node %s still has the taint %s", w.node.Name, clusterv1.NodeUninitializedTaint.Key).mend("get Cluster API's own manager running")
	case w.certificates(d.now).State == stateExpiring:
		return found(caution, "its certificates expire within 30 days").mend("capkops upgrade -n %s %s", d.namespace, w.Name)
	}
	return finding{}
}

func (d *doctor) checkAgent(_ context.Context, w worker) finding {
	switch configured := conditionOf(w.config, bootstrapv1.AgentConfiguredCondition); {
	case w.node == nil:
		return found(unchecked, "its Node cannot be read")
	case metav1.HasAnnotation(w.node.ObjectMeta, node.ComponentAnnotationPrefix+"agent"):
		return finding{}
	case w.config == nil:
		return found(caution, "it has no KopsConfig of its own, so it can change only by replacement")
	case configured.Status == metav1.ConditionFalse:
		return found(caution, "%s", configured.Message)
	}
	return found(caution, "capkops-agent has not announced itself, so the node cannot be upgraded or rebooted in place").
		mend("let the host download it from the control plane's spec.agent or capkops's release; a node that was born without it must be replaced")
}
