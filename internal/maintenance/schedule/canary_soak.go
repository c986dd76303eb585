package schedule

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// SoakInterval is how often a canary node is examined in its soak.
const SoakInterval = 15 * time.Second

// Examination is a canary node whose health the next Snapshot should have.
type Examination struct {
	Machine, Node string
	// Peer is the Node to compare it with, or nothing.
	Peer string
	// Urgent says that a decision waits for it. Otherwise once in a SoakInterval will do.
	Urgent bool
}

// Examinations returns the canary nodes to examine.
func (c *Cluster) Examinations() []Examination { return c.examinations }

// followSoak reports whether the node is still a canary, or how it has failed as one.
func (c *Cluster) followSoak(k *Canary, n *CanaryNode, m *member, soak time.Duration) (stays bool, fault string) {
	switch {
	case m == nil || m.leaving():
		// The cluster autoscaler likes to remove a node that was just drained. A health check removes one that has failed.
		// Nothing keeps a KopsNode's cloud group from removing it at any time.
		if n.Soaked || record.IsKopsNode(n.Machine) || (m != nil && m.Object != nil && run.Ready(m.Object)) {
			return false, ""
		}
		return false, "its Machine or its Node was deleted"
	case len(k.Targets) > 0 && !slices.Contains(k.Targets, m.Configuration):
		return false, ""
	case m.holdsSlot && m.Record.Broken == "":
		// Another run may take the node down.
		n.restartSoak()
		return true, ""
	}
	if health, examined := c.snapshot.Health[n.Machine]; examined && !c.mayBeTerminating(m, health.Node) {
		fault = c.judgeSoak(n, health, soak)
	}
	return true, fault
}

// mayBeTerminating gives a cloud controller the time to delete the Node of an instance that its cloud group has removed.
func (c *Cluster) mayBeTerminating(m *member, n *corev1.Node) bool {
	const deletedWithin = 5 * time.Minute
	return m.Type != "" && !run.Ready(n) && c.snapshot.Now.Before(run.ReadyCondition(n).LastTransitionTime.Add(deletedWithin))
}

func (c *Cluster) judgeSoak(n *CanaryNode, health run.Health, soak time.Duration) (fault string) {
	now := c.snapshot.Now
	if n.Baseline.Time.IsZero() {
		n.Baseline = health.Baseline(now)
	}
	if fault = health.Fault(n.Baseline, now); n.Soaked {
		return fault
	}
	n.Soaked = !now.Before(n.Baseline.Time.Add(soak)) && !health.Starting(n.Baseline, now)
	return cmp.Or(fault, health.Interruption(n.Baseline))
}

func (c *Cluster) seenHealthy(n CanaryNode) bool {
	health, examined := c.snapshot.Health[n.Machine]
	return examined && run.Ready(health.Node) && !c.byName[n.Machine].holdsSlot
}

// examine asks for a node's health during its soak. Afterward it does so only to pass the canary, or if the node
// is down while others wait, since an approval may take days.
func (c *Cluster) examine(k *Canary, n CanaryNode, cleared bool, soak time.Duration) {
	m := c.byName[n.Machine]
	if n.Run.ID != "" || n.Fault != "" || m.Object == nil || m.Record.Run != nil {
		return
	}
	down := !run.Ready(m.Object) && (!n.Soaked || k.State != CanaryIdle)
	due := !n.Soaked && (n.Baseline.Time.IsZero() || !c.snapshot.Now.Before(n.Baseline.Time.Add(soak)))
	if urgent := cleared || down || due; urgent || !n.Soaked {
		c.examinations = append(c.examinations, Examination{Machine: m.Name, Node: m.NodeName, Peer: c.peer(k, n), Urgent: urgent})
	}
}

// peer picks, for the start of a soak, the node that is least likely to have the change.
func (c *Cluster) peer(k *Canary, n CanaryNode) string {
	if !n.Baseline.Time.IsZero() {
		return ""
	}
	peers := slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return m.Group != k.Group || k.has(m.Name) })
	if len(peers) == 0 {
		// No other node is at stake, so whatever fails already may be excused.
		return c.byName[n.Machine].NodeName
	}
	peers = slices.DeleteFunc(peers, func(m *member) bool { return m.Object == nil || m.Deleting || m.occupied() || !run.Ready(m.Object) })
	if len(peers) == 0 {
		return ""
	}
	// A new Machine is created with the change.
	changedAt := func(m *member) int64 { return max(m.Object.CreationTimestamp.Unix(), m.lastRun(k.Request.Kind).Unix()) }
	return slices.MinFunc(peers, func(a, b *member) int { return cmp.Compare(changedAt(a), changedAt(b)) }).NodeName
}
