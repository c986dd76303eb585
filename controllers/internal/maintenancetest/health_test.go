package maintenancetest

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

// staticPod has run for an hour. Like kube-proxy it has no readiness probe.
func (w *worker) staticPod(name string) *corev1.Pod {
	pod := w.newPod(name)
	pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
	w.f.create(pod)
	w.f.setStarted(pod, time.Hour)
	return pod
}

func (f *fixture) setStarted(pod *corev1.Pod, ago time.Duration) {
	f.setPodReady(pod, corev1.ConditionTrue)
	f.patchStatus(pod, `{"containerStatuses":[{"name":"c","ready":true,"state":{"running":{"startedAt":%q}}}]}`, f.clock.Now().Add(-ago).Format(time.RFC3339))
}

func (f *fixture) setCrashing(pod *corev1.Pod) {
	f.setPodReady(pod, corev1.ConditionFalse)
	f.patchStatus(pod, `{"containerStatuses":[{"name":"c","restartCount":3,"state":{"waiting":{"reason":"CrashLoopBackOff"}}}]}`)
}

func TestAStaticPodThatCrashesFailsTheRun(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(2)
	first := f.workers[0]
	proxy := first.staticPod("kube-proxy")
	f.setCrashing(first.staticPod("sick-before"))
	first.OnApply = func(*corev1.Node) { f.setStarted(proxy, time.Second) }
	f.annotate(deployment, node.UpgradeAnnotation, "one")
	f.settle()
	f.Expect(first.record()).To(running("/kube-proxy has only just started"))
	f.setCrashing(proxy)
	f.after(6 * time.Minute)
	f.Expect(first.record()).To(ended(bootstrapv1.OutcomeBroken, "/kube-proxy is not ready (CrashLoopBackOff)"))
	f.Expect(first.record().Broken).NotTo(ContainSubstring("sick-before"))
	f.Expect(first.cordoned()).To(BeTrue())
	f.Expect(f.applied()).To(Equal([]int{1, 0}))

	t.Log("To ask again does not excuse the pod, and to uncordon the node does")
	first.OnApply = nil
	f.annotate(first.machine(), node.UpgradeAnnotation, "again")
	f.settle()
	f.after(6 * time.Minute)
	f.Expect(first.record().Results).To(And(HaveLen(2), HaveEach(HaveField("Outcome", bootstrapv1.OutcomeBroken))))
	first.cordon(false)
	f.settle()
	first.expectInService()
	f.Expect(first.record().BrokenPods).To(BeZero())
}

func TestAfterARebootStaticPodsMustBeReportedAfresh(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	proxy := w.staticPod("kube-proxy")
	f.annotate(w.node(), node.RebootAnnotation, "one")
	f.settle()
	f.Expect(w.record()).To(running("/kube-proxy has not been reported since the reboot"))
	f.delete(proxy)
	f.settle()
	f.Expect(w.record()).To(running("/kube-proxy is gone"))
	f.setStarted(w.staticPod("kube-proxy"), 0)
	f.after(10 * time.Second)
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
}

func TestARebootThatChangesTheVersionFails(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	w.OnApply = func(n *corev1.Node) { f.patchStatus(n, `{"nodeInfo":{"kubeletVersion":"v1.32.0"}}`) }
	f.annotate(w.node(), node.RebootAnnotation, "one")
	f.settle()
	f.after(6 * time.Minute)
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeBroken, `took the kubelet from "`+oldVersion+`" to "v1.32.0"`))
}

func TestAPolicySetsTheTimeForApplying(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.policy("gpu", bootstrapv1.KopsMaintenancePolicySpec{ApplyTimeout: &metav1.Duration{Duration: time.Hour}})
	f.policy("silent", bootstrapv1.KopsMaintenancePolicySpec{})
	w.HoldAt = node.StateApplying
	f.annotate(w.node(), node.UpgradeAnnotation, "one")
	f.settle()
	f.Expect(w.Applied).To(ConsistOf(HaveField("ApplyTimeoutSeconds", int64(3600))))
	f.after(149 * time.Minute)
	f.Expect(w.phase()).To(Equal(bootstrapv1.PhaseApplying))
	f.after(time.Minute)
	f.Expect(w.phase()).To(Equal(bootstrapv1.PhaseUnresponsive))
}
