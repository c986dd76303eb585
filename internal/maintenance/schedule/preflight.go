package schedule

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/packages"
)

const (
	// agentGrace is how long a rollout gives the agent of a new Node to announce itself.
	agentGrace = 5 * time.Minute
	// maxEarlyChecks bounds the checks, in one round, of requests that are not about to start.
	maxEarlyChecks = 100
	// maxRechecks bounds the checks, in one round, of requests that likely wait for the same thing.
	maxRechecks = 3
)

// InheritedRefusal answers a request that was made in a Machine template.
const InheritedRefusal = inheritedCause + ", which would give it to every future Machine and halt at no failure: " +
	"if the MachineDeployment's own metadata.annotations have it too, as they do when it is set in a Cluster's topology, " +
	"its rollout carries it out and you need do nothing; otherwise move it there"

// inheritedCause marks such a refusal in stored records, so its wording must not change.
const inheritedCause = "the request comes from spec.template.metadata.annotations"

// PreflightPending is the wait of a request whose checks have not ended. It passes in a moment, so it is not stored.
var PreflightPending = record.Wait{Reason: bootstrapv1.WaitForPreflightReason, Message: "its preflight checks are in progress"}

// Verdict is what the preflight checks found of a node's request.
type Verdict struct {
	Request record.Request
	// Refused is why it can never be met.
	Refused string
	// Wait is why it cannot be met now.
	Wait record.Wait
	// Action is what an upgrade that has passed would do, and From and To are the digests of its configurations.
	Action   bootstrapv1.MaintenanceAction
	From, To string
	// Done is why it needs no run.
	Done string
	// Confirmed says that the checks passed on objects that were read afresh, so that the run may start.
	Confirmed bool
	// Round orders verdicts by age.
	Round uint64
}

// Passed reports that nothing stands in the way.
func (v Verdict) Passed() bool { return v.Refused == "" && v.Wait.IsZero() }

// Final reports that the request ends without a run. A stale cache must not be the cause of that.
func (v Verdict) Final() bool { return v.Refused != "" || v.Done != "" }

// Refuse answers a request that only a new Machine can meet. One that nobody can make again waits instead.
func Refuse(request record.Request, why string) Verdict {
	return RefuseFor(request, bootstrapv1.WaitReplacementNeededReason, why)
}

// RefuseFor is Refuse with another reason for the wait.
func RefuseFor(request record.Request, reason, why string) Verdict {
	if request.Source == bootstrapv1.SourcePolicy || request.Source == bootstrapv1.SourceInPlaceUpdate || isPackages(request) {
		return Verdict{Wait: record.Waitf(reason, "%s", why)}
	}
	return Verdict{Refused: why}
}

// Verdicts holds the latest for each node.
type Verdicts map[string]Verdict

func (v Verdicts) of(m *member) (Verdict, bool) {
	if verdict, ok := v[m.Name]; ok && verdict.Request == *m.pending {
		return verdict, true
	}
	return Verdict{}, false
}

// With returns the verdicts with the latest ones, and without those that these have put in doubt.
func (v Verdicts) With(latest Verdicts) Verdicts {
	// A wait that is over for one node is likely over for all that had it. So it is with a target that has changed.
	over, retargeted := map[record.Wait]bool{}, map[record.Request]bool{}
	for name, verdict := range latest {
		before := v[name]
		if !before.Wait.IsZero() && verdict.Passed() {
			over[before.Wait] = true
		}
		if before.Request == verdict.Request && before.To != "" && verdict.To != "" && before.To != verdict.To {
			retargeted[verdict.Request] = true
		}
	}
	merged := make(Verdicts, len(v)+len(latest))
	for name, verdict := range v {
		if !over[verdict.Wait] && !retargeted[verdict.Request] {
			merged[name] = verdict
		}
	}
	maps.Copy(merged, latest)
	return merged
}

// Candidate is a request to run the preflight checks on.
type Candidate struct {
	*Node
	Request record.Request
	// HasSlot says that it starts if it passes. Otherwise it is checked only for a refusal or a wait.
	HasSlot bool
	// Unfit is why the node can take no such request. It is refused once that is seen on fresh objects.
	Unfit string
	// HeldVersion is that of the unfinished upgrade which the node is part of, or nothing.
	HeldVersion string
	// Minimal says that all of the node's policies want the least disruption.
	Minimal bool
	// Packages and NewNode are as in run.Work.
	Packages *packages.Plan
	NewNode  bool

	doneByHand bool
}

// Conclude completes the verdict of the preflight checks.
func (c Candidate) Conclude(verdict Verdict) Verdict {
	switch {
	case !verdict.Passed():
	case c.doneByHand && verdict.From == verdict.To:
		verdict.Done = "the node has done this ID already, by a request of its own"
	case verdict.Action == bootstrapv1.ActionNone:
		verdict.Done = "the node is up to date, so nothing was done"
	}
	verdict.Request, verdict.Confirmed = c.Request, c.HasSlot && verdict.Passed()
	return verdict
}

// Candidates returns the requests that are next, those that have never been checked, and a few
// of those that waited at their last check.
func (c *Cluster) Candidates(earlier Verdicts) []Candidate {
	var candidates []Candidate
	var waiting []*member
	u, g, early := c.newUsage(), c.newCanaryGate(earlier), 0
	for _, m := range c.queue {
		verdict, checked := earlier.of(m)
		switch fitness := c.fitness(m, *m.pending); {
		case !c.mayCheck(c.table.Halts, m) || !fitness.Wait.IsZero():
		case fitness.Refused != "":
			if early++; early <= maxEarlyChecks {
				candidates = append(candidates, Candidate{Node: m.Node, Request: *m.pending, Unfit: fitness.Refused})
			}
		case !verdict.Wait.IsZero():
			waiting = append(waiting, m)
		case !checked && m.checkedEarly():
			// This first check may have to wait for the store, so it comes before any fresh read.
			if early++; early <= maxEarlyChecks {
				candidates = append(candidates, c.candidate(m, false))
			}
			// Its slot is kept meanwhile, so that the order does not depend on whose check ends first.
			c.reserve(u, g, m, verdict)
		case c.reserve(u, g, m, verdict):
			candidates = append(candidates, c.candidate(m, true))
		}
	}
	for _, m := range g.samples() {
		if !slices.ContainsFunc(candidates, func(other Candidate) bool { return other.Group == m.Group && other.Request == *m.pending }) {
			candidates = append(candidates, c.candidate(m, false))
		}
	}
	slices.SortStableFunc(waiting, func(a, b *member) int { return cmp.Compare(earlier[a.Name].Round, earlier[b.Name].Round) })
	return append(candidates, c.rechecks(waiting)...)
}

// checkedEarly reports whether the request may be answered before its turn.
func (m *member) checkedEarly() bool {
	return run.KindOf(m.pending.Kind).NeedsTarget || m.didByHand(*m.pending)
}

// reserve takes a slot for a node that may start, and reports whether it may.
func (c *Cluster) reserve(u *usage, g *canaryGate, m *member, verdict Verdict) bool {
	if !c.mayStart(u, m) || u.rampedUp(m) || !g.admits(m) || !c.gated(m, verdict).IsZero() {
		return false
	}
	u.take(m)
	g.take(m, "reserved")
	return true
}

// mayStart leaves out the canaries and the gates.
func (c *Cluster) mayStart(u *usage, m *member) bool {
	return c.stopped(c.table.Halts, m).IsZero() && m.closed().IsZero() && u.full(m).IsZero()
}

func (c *Cluster) rechecks(waiting []*member) (candidates []Candidate) {
	type alike struct {
		group, loneNode string
		kind            bootstrapv1.MaintenanceKind
		source          bootstrapv1.MaintenanceSource
	}
	counts := map[alike]int{}
	for _, m := range waiting {
		key := alike{group: m.Group, kind: m.pending.Kind, source: m.pending.Source}
		if key.group == "" {
			key.loneNode = m.Name
		}
		if counts[key]++; counts[key] <= maxRechecks && len(candidates) < maxEarlyChecks {
			candidates = append(candidates, c.candidate(m, false))
		}
	}
	return candidates
}

func (c *Cluster) candidate(m *member, hasSlot bool) Candidate {
	candidate := Candidate{Node: m.Node, Request: *m.pending, HasSlot: hasSlot, Minimal: m.minimal(), Packages: m.packages, NewNode: m.firstPackages()}
	candidate.doneByHand = m.didByHand(*m.pending)
	if g := c.groups[m.Group]; g != nil {
		candidate.HeldVersion = record.HeldVersion(g.Rollouts)
	}
	return candidate
}

// mayCheck reports whether a request may be refused now. Someone who made one hears of that at
// once, whatever the windows, the limits and the policies' pauses.
func (c *Cluster) mayCheck(halts []Halt, m *member) bool {
	automatic := m.pending.Source == bootstrapv1.SourcePolicy || isPackages(*m.pending)
	return c.suspended(halts, m).IsZero() && (!automatic || m.held().IsZero())
}

// fitness judges a request by what the node is.
func (c *Cluster) fitness(m *member, request record.Request) Verdict {
	switch n := m.Object; {
	case slices.Contains(m.InheritedRequests, request):
		return Verdict{Refused: InheritedRefusal}
	case m.Unsupported != "":
		return Verdict{Refused: m.Unsupported}
	case !m.takes(request.Kind):
		return Verdict{Refused: run.TypeRefusal(m.Type, request.Kind)}
	case n == nil:
		return Verdict{Wait: record.Wait{Reason: bootstrapv1.WaitForNodeReason, Message: "the Machine has no Node"}}
	case n.Status.NodeInfo.OperatingSystem != "linux":
		return Verdict{Refused: fmt.Sprintf("the node runs %s and the agent needs Linux: replace the Machine", record.Quote(n.Status.NodeInfo.OperatingSystem))}
	case run.OSRefusal(n.Status.NodeInfo.OSImage) != "":
		return Refuse(request, run.OSRefusal(n.Status.NodeInfo.OSImage))
	}
	return cmp.Or(c.enrollmentFitness(m, request), c.agentFitness(m, request))
}

func (c *Cluster) agentFitness(m *member, request record.Request) Verdict {
	switch n := m.Object; {
	case request.Source == bootstrapv1.SourcePolicy && !run.KindOf(request.Kind).NeedsTarget && !run.Ready(n):
		// Its run would fail, and halt the others.
		return Verdict{Wait: record.Wait{Reason: bootstrapv1.WaitNodeNotReportingReason, Message: "its Node is not Ready: fix the node or delete the Machine"}}
	case run.HasAgent(n) && run.KindOf(request.Kind).UpdatesOS:
		return m.patchFitness(request)
	case run.HasAgent(n):
		return Verdict{}
	case request.Source != bootstrapv1.SourceMachine && c.snapshot.Now.Before(n.CreationTimestamp.Add(agentGrace)):
		return Verdict{Wait: record.Wait{Reason: bootstrapv1.WaitForAgentReason, Message: "the node is new and its agent has not announced itself yet"}}
	}
	return Verdict{Refused: "the node has no capkops-agent: see the KopsConfig's AgentConfigured condition, and replace the Machine"}
}

// suspended says what keeps a request from being looked at.
func (c *Cluster) suspended(halts []Halt, m *member) record.Wait {
	request := *m.pending
	switch halt := haltOf(halts, m, request); {
	case halt != nil:
		return record.Wait{Reason: bootstrapv1.WaitRolloutHaltedReason, Message: halt.Message}
	case c.snapshot.Paused:
		return record.Wait{Reason: bootstrapv1.WaitClusterPausedReason, Message: "the Cluster is paused"}
	case m.Paused:
		return record.Wait{Reason: bootstrapv1.WaitMachinePausedReason, Message: "the Machine is paused"}
	// A rollout that the node refuses never gets a version.
	case request.Source == bootstrapv1.SourceMachineDeployment && m.takes(request.Kind):
		return c.groups[m.Group].wait(request.Kind)
	}
	return record.Wait{}
}

// stopped says what keeps a request from starting, whatever the time and the limits.
func (c *Cluster) stopped(halts []Halt, m *member) record.Wait {
	wait := cmp.Or(c.suspended(halts, m), m.held())
	switch {
	case !wait.IsZero() || !isPackages(*m.pending):
	case c.snapshot.PackagesUnprotected:
		return record.Wait{Reason: bootstrapv1.WaitForPackageCatalogReason, Message: "a KopsPackage has yet to get its finalizer"}
	case m.Object != nil && run.ReadyCondition(m.Object).Status == corev1.ConditionUnknown:
		// Its silence would count as the package's failure, and halt the others.
		return record.Wait{Reason: bootstrapv1.WaitNodeNotReportingReason, Message: "its kubelet has stopped reporting: fix the node or delete the Machine"}
	}
	return wait
}
