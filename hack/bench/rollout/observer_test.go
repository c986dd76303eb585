package main

import (
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

func testNode(name string, cordoned bool) *corev1.Node {
	return &corev1.Node{ObjectMeta: named(name), Spec: corev1.NodeSpec{Unschedulable: cordoned}}
}

func inPhase(phase bootstrapv1.MaintenancePhase) bootstrapv1.MaintenanceRecord {
	return bootstrapv1.MaintenanceRecord{Run: &bootstrapv1.MaintenanceRun{Phase: phase}}
}

func TestObserverFailsABadRollout(t *testing.T) {
	a, now, running := testNode("a", true), time.Now(), inPhase(bootstrapv1.PhasePreparing)
	failed := bootstrapv1.MaintenanceRecord{Results: []bootstrapv1.MaintenanceResult{{Outcome: bootstrapv1.OutcomeRolledBack}}}
	for message, rollout := range map[string]func(*observer) error{
		"without a cordon":     func(o *observer) error { return o.beginApply(testNode("a", false), 0) },
		"with 3 pods":          func(o *observer) error { return o.beginApply(a, 3) },
		"twice":                func(o *observer) error { return errors.Join(o.beginApply(a, 0), o.beginApply(a, 0)) },
		"2 Nodes are cordoned": func(o *observer) error { return errors.Join(o.seeNode(a), o.seeNode(testNode("b", true))) },
		"ended as RolledBack":  func(o *observer) error { return o.seeRecord("a", failed, now) },
		"2 Machines have a run": func(o *observer) error {
			return errors.Join(o.seeRecord("a", running, now), o.seeRecord("b", running, now))
		},
		"was uncordoned": func(o *observer) error {
			return errors.Join(o.seeNode(a), o.beginApply(a, 0), o.seeNode(testNode("a", false)))
		},
		"0 were upgraded": func(o *observer) error {
			_, err := o.finish(1, now)
			return err
		},
	} {
		NewWithT(t).Expect(rollout(newObserver(1))).To(MatchError(ContainSubstring(message)))
	}
}

func TestObserverTimesSlotsAndPhases(t *testing.T) {
	g, o := NewWithT(t), newObserver(2)
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	preparing, applying, done := inPhase(bootstrapv1.PhasePreparing), inPhase(bootstrapv1.PhaseApplying), bootstrapv1.MaintenanceRecord{}
	g.Expect(errors.Join(
		o.seeRecord("a", preparing, at(1)), o.seeRecord("b", applying, at(2)), o.seeRecord("a", applying, at(4)), o.seeRecord("a", done, at(10)),
		o.seeRecord("b", done, at(11)), o.seeRecord("c", applying, at(15)), o.seeRecord("c", done, at(21)),
		o.beginApply(testNode("a", true), 0), o.beginApply(testNode("b", true), 0), o.beginApply(testNode("c", true), 0),
	)).To(Succeed())
	g.Expect(o.finish(3, at(0))).To(Equal(timings{
		firstSlots: 2, retaken: []float64{5}, inPhase: map[bootstrapv1.MaintenancePhase]float64{bootstrapv1.PhasePreparing: 1, bootstrapv1.PhaseApplying: 7},
	}))
}
