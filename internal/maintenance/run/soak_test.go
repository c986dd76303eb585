package run

import (
	"cmp"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhatFailsASoak(t *testing.T) {
	begin := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	at := func(d time.Duration) metav1.Time { return metav1.NewTime(begin.Add(d)) }
	const daemon, static, application = 0, 1, 2
	healthy := func(nodeName string) Health {
		h := Health{Node: &corev1.Node{}, Pods: make([]corev1.Pod, 3)}
		h.Node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}, {Type: corev1.NodeDiskPressure}}
		for i, name := range []string{"cni", "kube-proxy", "web"} {
			h.Pods[i].Namespace, h.Pods[i].Name, h.Pods[i].Spec.NodeName = "ns", name+"-"+nodeName, nodeName
			h.Pods[i].Status = corev1.PodStatus{
				Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}, ContainerStatuses: make([]corev1.ContainerStatus, 1),
			}
		}
		h.Pods[daemon].OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Name: "cni", Controller: new(true)}}
		h.Pods[static].Annotations = map[string]string{corev1.MirrorPodAnnotationKey: ""}
		return h
	}
	unready := func(pod int) func(Health) { return func(h Health) { h.Pods[pod].Status.Conditions = nil } }
	restarted := func(ago, ranFor time.Duration) func(Health) {
		return func(h Health) {
			status := &h.Pods[static].Status.ContainerStatuses[0]
			status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{StartedAt: at(-ago - ranFor), FinishedAt: at(-ago)}
			status.State.Running = &corev1.ContainerStateRunning{StartedAt: at(-ago)}
		}
	}
	replaced := func(after time.Duration) func(Health) {
		return func(h Health) {
			h.Pods[daemon].Name, h.Pods[daemon].CreationTimestamp, h.Pods[daemon].Status.Conditions = "cni-b", at(after), nil
		}
	}
	pressure := func(h Health) { h.Node.Status.Conditions[1].Status = corev1.ConditionTrue }
	for name, c := range map[string]struct {
		before, later func(Health)
		fault         string
		starting      bool
		// alone says that the peer was healthy.
		alone bool
	}{
		"an outage that is over":        {later: func(h Health) { h.Node.Status.Conditions[0].LastTransitionTime = at(-time.Hour) }, fault: "its Node was not Ready until 2025-12-31T23:00:00Z"},
		"pressure":                      {later: pressure, fault: "its Node has DiskPressure"},
		"pressure from before":          {before: pressure, later: pressure},
		"pressure on the canary alone":  {before: pressure, later: pressure, alone: true, fault: "its Node has DiskPressure"},
		"a pod that fails on it alone":  {before: unready(static), later: unready(static), alone: true, fault: "pod ns/kube-proxy-a is not ready"},
		"a pod that fails everywhere":   {before: unready(static), later: unready(static)},
		"a DaemonSet's pod":             {later: unready(daemon), fault: "pod ns/cni-a is not ready"},
		"an application's pod":          {later: unready(application)},
		"a DaemonSet that was failing":  {before: unready(daemon), later: replaced(time.Minute)},
		"a new pod that is starting":    {later: replaced(9 * time.Minute), starting: true},
		"a new pod that does not start": {later: replaced(time.Minute), fault: "pod ns/cni-b is not ready"},
		"the upgrade's own restart":     {before: restarted(time.Second, time.Hour), later: restarted(time.Second, time.Hour)},
		"a restart after that":          {before: restarted(time.Second, time.Hour), later: restarted(-time.Minute, time.Minute), fault: "a container of pod ns/kube-proxy-a has restarted"},
		"a crash loop from before":      {before: restarted(time.Second, time.Second), later: restarted(-time.Minute, time.Second)},
	} {
		t.Run(name, func(t *testing.T) {
			g, before, later, now := NewWithT(t), healthy("a"), healthy("a"), begin.Add(10*time.Minute)
			before.Peer = new(healthy("peer"))
			if c.later(later); c.before != nil {
				if c.before(before); !c.alone {
					c.before(*before.Peer)
				}
			}
			baseline := before.Baseline(begin)
			g.Expect(cmp.Or(later.Fault(baseline, now), later.Interruption(baseline))).To(Equal(c.fault))
			g.Expect(later.Starting(baseline, now)).To(Equal(c.starting))
		})
	}
}
