package schedule

import (
	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// NodeMarks is a change to the Node of a node that has no run and is not starting one.
type NodeMarks struct {
	Name  string
	Node  *corev1.Node
	Marks run.MarksAtRest
}

// NodeMarks returns the Nodes whose marks, or whose copy of the record, must change. Those that are next in line come first.
// signer is as for run.LacksCopy.
func (d *Decision) NodeMarks(signer string) []NodeMarks {
	var changes []NodeMarks
	consider := func(m *member) {
		if m.Object == nil || m.duplicateOf != nil || m.Record.Run != nil || m.Damage != nil || m.lostRun || m.Deleting || d.usage.taken[m] || d.cluster.snapshot.Paused {
			return
		}
		has := run.MarksAtRestOf(m.Object)
		wants := run.MarksAtRest{Scheduled: d.drainsSoon(m, has.Scheduled), Excluded: has.Excluded && d.recordAtRest(m).Broken != ""}
		if wants != has || run.LacksCopy(m.Object, m.Name, signer, &m.Record) {
			changes = append(changes, NodeMarks{Name: m.Name, Node: m.Object, Marks: wants})
		}
	}
	for _, m := range d.cluster.queue {
		consider(m)
	}
	for _, m := range d.cluster.members {
		if m.pending == nil {
			consider(m)
		}
	}
	return changes
}

// drainsSoon reports whether only its turn or its own pods keep a node from being drained. One that waits for a
// window or for a person may wait for days, and must meanwhile take its share of pods.
func (d *Decision) drainsSoon(m *member, before bool) bool {
	wait, waits := d.waits[m]
	if !waits || (isPackages(*m.pending) && m.packages.Disruption() == bootstrapv1.DisruptionNone) || m.firstPackages() {
		return false
	}
	if _, done := d.done[m]; done || (m.minimal() && m.pending.Kind == bootstrapv1.MaintenanceUpgrade && d.Verdicts[m.Name].Action != bootstrapv1.ActionFull) {
		return false
	}
	if wait == PreflightPending {
		return before || (d.RampsUp && d.usage.rampedUp(m))
	}
	return wait.Reason == bootstrapv1.WaitMaxUnavailableReason || wait.Reason == bootstrapv1.WaitFailureDomainReason || wait.Reason == bootstrapv1.WaitBlockingPodsReason
}
