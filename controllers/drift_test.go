package controllers_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/test/testenv"
)

func (f *fixture) daemonPod(strategy appsv1.DaemonSetUpdateStrategyType, n *corev1.Node) (*testenv.DaemonSet, *corev1.Pod) {
	set, err := testenv.NewDaemonSet(f.ctx, api.Client, client.ObjectKey{Namespace: f.namespace, Name: "cni"}, strategy)
	f.Expect(err).NotTo(HaveOccurred())
	pod, err := set.Start(f.ctx, "cni-old", n.Name)
	f.Expect(err).NotTo(HaveOccurred())
	return set, pod
}

func TestDriftIsJudgedByTheNode(t *testing.T) {
	f := prepare(t, cloudStore).withAgent().adopt()
	w := f.worker("w", storeVersion, bootstrapv1.KopsConfigSpec{Taints: []bootstrapv1.Taint{
		{Key: "gpu", Effect: "NoSchedule"}, {Key: "node.cilium.io/agent-not-ready", Effect: "NoExecute"},
	}})
	n, _ := f.joinWithAgent(w)
	upToDate := f.condition(w.config, bootstrapv1.UpToDateCondition)
	drifted := func(says ...string) {
		t.Helper()
		f.Eventually(upToDate).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, says...))
	}
	// Each fault comes as the last is fixed, and then the message must tell of it alone.
	only := func(says, andNot string) {
		t.Helper()
		f.Eventually(upToDate).Should(And(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, says), HaveField("Message", Not(ContainSubstring(andNot)))))
	}
	report := func(status string) {
		n.Annotations[node.HostAnnotation] = fmt.Sprintf(`{"agent":%q,%s}`, n.Annotations[run.AgentAnnotation], status)
	}
	setVersion := func(version string) {
		f.Expect(api.Client.Status().Patch(f.ctx, n, client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, `{"status":{"nodeInfo":{"kubeletVersion":%q}}}`, version)))).To(Succeed())
	}

	only("kubectl taint --overwrite node "+n.Name+" gpu:NoSchedule", "cilium")
	f.change(n, func() {
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: "gpu", Effect: corev1.TaintEffectNoSchedule})
		report(`"modified":["/var/lib/kubelet/kubelet.conf"],"moreModified":2`)
	})
	only(`"/var/lib/kubelet/kubelet.conf" and 2 more`, "taint")
	f.change(n, func() {
		report(`"configuration":"sha256:first"`)
		n.Annotations[drift.NeedsUpdateAnnotation] = ""
	})
	drifted("reports another configuration", drift.NeedsUpdateAnnotation)
	f.change(n, func() {
		report(`"nodeupUnfinished":true`)
		delete(n.Annotations, drift.NeedsUpdateAnnotation)
	})
	drifted("nodeup has not run to its end", node.RebootAnnotation)
	f.change(n, func() { report(`"configuration":"` + w.config.Status.TargetConfiguration + `"`) })
	f.Eventually(upToDate).Should(isTrue())

	setVersion("v1.33.4")
	drifted("its kubelet is at v1.33.4, not " + storeVersion)
	setVersion(storeVersion)
	f.Eventually(upToDate).Should(isTrue())

	cni, pod := f.daemonPod(appsv1.OnDeleteDaemonSetStrategyType, n)
	f.Expect(cni.Revise(f.ctx)).To(Succeed())
	drifted("/cni-old is of an earlier revision")
	f.Expect(api.Client.Delete(f.ctx, pod)).To(Succeed())
	f.Eventually(upToDate).Should(isTrue())

	f.change(n, func() { n.Annotations[node.FirstBootFailedAnnotation] = "postNodeupCommands[0] failed" })
	f.Eventually(upToDate).Should(is(metav1.ConditionFalse, bootstrapv1.NodeFailedReason, "first boot"))
	f.change(n, func() { n.Spec.Unschedulable = true })
	f.change(w.machine, func() {
		metav1.SetMetaDataAnnotation(&w.machine.ObjectMeta, bootstrapv1.MaintenanceAnnotation, `{"broken":"a pod crashes"}`)
	})
	f.Eventually(upToDate).Should(is(metav1.ConditionFalse, bootstrapv1.NodeFailedReason, "broken"))

	f.Expect(api.Client.Delete(f.ctx, n)).To(Succeed())
	f.Eventually(upToDate).Should(is(metav1.ConditionUnknown, bootstrapv1.NodeUnknownReason, "does not exist"))
}
