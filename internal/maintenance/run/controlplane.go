package run

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// kOps labels the control plane's static pods with their component.
const (
	ComponentLabel      = "k8s-app"
	apiServerComponent  = "kube-apiserver"
	etcdComponentPrefix = "etcd-manager-"
)

// Components returns the values of that label which ControlPlane.Wait looks at.
func Components(etcd []controlplanev1.EtcdCluster) []string {
	components := []string{apiServerComponent}
	for _, cluster := range etcd {
		components = append(components, etcdComponentPrefix+cluster.Name)
	}
	return components
}

// ControlPlane is a fresh look at its nodes, whether they are enrolled or not.
type ControlPlane struct {
	// Etcd is what there should be. A Node that is being replaced shows only by its absence.
	Etcd []controlplanev1.EtcdCluster
	// Nodes are in a fixed order.
	Nodes []*corev1.Node
	// Pods holds the Components' pods by the name of their Node.
	Pods map[string][]corev1.Pod
}

// Wait says why the rest of the control plane cannot do without a node now. etcd-manager has no readiness probe.
// A member's health shows in the API server beside it, which is ready only while it can read from that member.
func (c ControlPlane) Wait(nodeName string, now time.Time) record.Wait {
	healthy, hostsEtcd := map[string]int32{}, false
	for _, n := range c.Nodes {
		if n.Name == nodeName {
			hostsEtcd = metav1.HasLabel(n.ObjectMeta, controlPlaneLabel) || metav1.HasLabel(n.ObjectMeta, etcdLabel)
			continue
		}
		if why := c.whyUnhealthy(n, now); why != "" {
			return record.Waitf(bootstrapv1.WaitControlPlaneUnhealthyReason, "every other control-plane node must be healthy, and Node %s is not: %s", n.Name, why)
		}
		for _, component := range Components(c.Etcd) {
			if c.staticPod(n.Name, component) != nil {
				healthy[component]++
			}
		}
	}
	for _, cluster := range c.Etcd {
		component, needed := etcdComponentPrefix+cluster.Name, cluster.Members
		if hostsEtcd || c.staticPod(nodeName, component) != nil {
			needed--
		}
		if healthy[component] < needed {
			return record.Waitf(bootstrapv1.WaitControlPlaneUnhealthyReason,
				"etcd cluster %s should have %d members on other nodes and has %d: see kops validate cluster", cluster.Name, needed, healthy[component])
		}
	}
	return record.Wait{}
}

func (c ControlPlane) whyUnhealthy(n *corev1.Node, now time.Time) string {
	switch {
	case !Ready(n):
		return "it is not Ready"
	case ScheduledReplacement(n) != "":
		return ScheduledReplacement(n)
	case n.Spec.Unschedulable || !n.DeletionTimestamp.IsZero():
		return "it is cordoned or being deleted, so it may be about to go down"
	case c.staticPod(n.Name, apiServerComponent) == nil && (metav1.HasLabel(n.ObjectMeta, controlPlaneLabel) || metav1.HasLabel(n.ObjectMeta, apiServerLabel)):
		return "it has no pod of the API server"
	}
	for _, component := range Components(c.Etcd) {
		if pod := c.staticPod(n.Name, component); pod != nil && whyUnhealthy(pod, now) != "" {
			return fmt.Sprintf("pod %s %s", pod.Name, whyUnhealthy(pod, now))
		}
	}
	return ""
}

func (c ControlPlane) staticPod(nodeName, component string) *corev1.Pod {
	pods := c.Pods[nodeName]
	i := slices.IndexFunc(pods, func(pod corev1.Pod) bool {
		return pod.Labels[ComponentLabel] == component && metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey)
	})
	if i < 0 {
		return nil
	}
	return &pods[i]
}

// NeedsControlPlane reports whether the run must stop unless the rest of the control plane is healthy.
func (in *Input) NeedsControlPlane() bool {
	return in.Type == bootstrapv1.NodeTypeControlPlane && (in.NeedsRoom() || in.Record.Run.Phase == bootstrapv1.PhaseDraining)
}

// StaysThroughDrain reports whether a pod is the manager's own, on a control plane that may be the only place for it.
// Evicted, it would wait for the uncordon that only it can make. Left alone, it starts again with the node.
func (in *Input) StaysThroughDrain(pod *corev1.Pod) bool {
	return in.Type == bootstrapv1.NodeTypeControlPlane && pod.Labels["cluster.x-k8s.io/provider"] == "bootstrap-kops"
}
