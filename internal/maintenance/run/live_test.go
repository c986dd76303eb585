package run_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/test/scripted"
)

func TestALiveRunWaitsOnlyForItsStaticPodsAndClaimsNoNodeup(t *testing.T) {
	g, now, n := NewWithT(t), time.Now(), scripted.NewNode("w", "v1.34.3")
	n.UID = "uid"
	n.Annotations[node.HostAnnotation] = `{"agent":"v1.0.0","configuration":"old","modified":["/edited"]}`
	work := run.Work{Node: n, Action: bootstrapv1.ActionLive, Installed: "old", Cleans: true, Configuration: &node.Configuration{Digest: "new", KubernetesVersion: "v1.34.3"}}
	request := record.Request{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourceMachine, ID: "one"}
	in := run.Input{Now: now, Node: n, Rules: run.Rules{RejoinDelay: time.Hour, SettleTimeout: time.Hour}}
	in.Record = run.Begin(record.Record{}, run.Start{Now: now, ID: "run", Request: request, Node: n, Plan: run.KindOf(request.Kind).Plan(work, in.Rules)}, "body")
	in.LoadBalanced, in.BodyDeleted, in.Pods = true, true, []corev1.Pod{{
		ObjectMeta: metav1.ObjectMeta{Name: "kube-proxy", Annotations: map[string]string{corev1.MirrorPodAnnotationKey: ""}},
		Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}}
	after := func(state node.State) {
		in.Report.State = state
		for i := 0; i < 10 && in.Record.Run != nil; i++ {
			in.Record = run.Advance(in)
			run.MarkNode(n, &in.Record)
			g.Expect(n.Spec.Unschedulable).To(BeFalse())
			g.Expect(in.Record.Run).To(Or(BeNil(), HaveField("Reason", Not(Equal(bootstrapv1.WaitForCordonReason)))))
		}
	}

	after(node.StatePrepared)
	scripted.Announce(n, "new", now)
	in.Pods[0].Status.Conditions[0].Status = corev1.ConditionFalse
	after(node.StateSucceeded)
	g.Expect(in.Record.Run.Message).To(ContainSubstring("kube-proxy is not ready"))

	in.Pods[0].Status.Conditions[0].Status = corev1.ConditionTrue
	after(node.StateSucceeded)
	g.Expect(in.Record).To(And(HaveField("Run", BeNil()), HaveField("UpgradedNodeUID", BeEmpty()), HaveField("Cleaned", false)))
	g.Expect(in.Record.Results).To(ConsistOf(And(HaveField("Outcome", bootstrapv1.OutcomeSucceeded), HaveField("Message", Not(ContainSubstring("undid"))))))
}
