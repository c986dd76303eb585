package schedule

import (
	"cmp"
	"maps"
	"slices"
	"time"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// unresolvedVersion stands for the version that the manager gives a new rollout in its first moments.
const unresolvedVersion = "unresolved"

// Forecast is what a request would set off if it were made now.
type Forecast struct {
	// Turns has every node that the request is for, in the order in which they get slots.
	Turns    []Turn
	Policies []PolicyForecast
	Canary   CanaryForecast
	// Holds are the pauses and halts that are in force already.
	Holds []record.Wait
}

// Turn is one node's part in a Forecast.
type Turn struct {
	Name string
	// Past is zero unless the manager has taken the request up on this node already.
	Past record.Status
	// Verdict is zero if the node has a Past.
	Verdict Verdict
	// Starts says that it would get a slot at once. Otherwise Wait says why not.
	Starts bool
	Wait   record.Wait
	Drain  bootstrapv1.DrainMode
}

// NeedsRun reports whether the node would take a slot.
func (t Turn) NeedsRun() bool { return t.Past.State == "" && !t.Verdict.Final() }

// PolicyForecast is how a policy paces the nodes that need a run.
type PolicyForecast struct {
	// Name is empty for the rules of the nodes that no policy selects.
	Name                        string
	MaxUnavailable, Unavailable int
	// PerFailureDomain is as the policy has it, since a percentage differs by domain.
	PerFailureDomain string
	HasWindows       bool
	// Opens is zero while a window is open.
	Opens time.Time
}

// CanaryForecast is zero for a request that has no canary.
type CanaryForecast struct {
	Rules CanaryRules
	Nodes []string
	// Passed and Approved are of a rollout that has begun, or of an approval that was given early.
	Passed, Approved bool
}

// Preview evaluates the Snapshot as if the group or the node called owner had the request. check
// stands for the preflight checks, and is called for each node that would get them.
func Preview(snapshot *Snapshot, owner string, request record.Request, check func(Candidate) Verdict) Forecast {
	c := Evaluate(withRequest(snapshot, owner, request))
	members := slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool {
		if request.Source == bootstrapv1.SourceMachineDeployment {
			return m.Group != owner || m.leaving()
		}
		return m.Name != owner
	})
	c.sortByTurn(members, func(m *member) *member { return m.asking(request) })

	var f Forecast
	verdicts := Verdicts{}
	for _, m := range members {
		turn := c.turnOf(m, request, check)
		f.Turns, verdicts[m.Name] = append(f.Turns, turn), turn.Verdict
		if wait := c.stopped(c.table.Halts, m.asking(request)); turn.Past.State == "" && !wait.IsZero() && !slices.Contains(f.Holds, wait) {
			f.Holds = append(f.Holds, wait)
		}
	}
	// Other requests get no verdict: one that could start would have done so.
	d := c.Assign(verdicts, func() string { return "preview" })
	var running []*member
	for i, m := range members {
		if turn := &f.Turns[i]; turn.NeedsRun() {
			turn.Starts, turn.Wait = d.startOf(m, request)
			running = append(running, m)
		}
	}
	if changed := d.canaries.changed(owner, request); !changed.IsZero() {
		f.Holds = append(f.Holds, changed)
	}
	f.Policies, f.Canary = c.policyForecasts(running), d.canaryForecast(owner, request, running)
	return f
}

// withRequest returns the Snapshot as it will be once the manager has seen the request.
func withRequest(snapshot *Snapshot, owner string, request record.Request) *Snapshot {
	asked := *snapshot
	asked.Nodes, asked.Groups = slices.Clone(asked.Nodes), slices.Clone(asked.Groups)
	// What a gate will say at a node's turn cannot be foreseen.
	asked.Gates = map[string]GateReading{}
	for i := range asked.Policies {
		asked.Gates[asked.Policies[i].Name] = GateReading{Generation: asked.Policies[i].Generation}
	}
	replace := func(requests []record.Request) []record.Request {
		requests = append(slices.DeleteFunc(slices.Clone(requests), func(r record.Request) bool { return r.Kind == request.Kind }), request)
		slices.SortFunc(requests, byKind)
		return requests
	}
	for i := range asked.Nodes {
		if n := &asked.Nodes[i]; request.Source == bootstrapv1.SourceMachine && n.Name == owner {
			n.Requests = replace(n.Requests)
		}
	}
	for i := range asked.Groups {
		if g := &asked.Groups[i]; request.Source == bootstrapv1.SourceMachineDeployment && g.Name == owner {
			g.Requests = replace(g.Requests)
			// A pause only puts off the start of the rollout.
			unpaused := asked
			unpaused.Paused = false
			rollouts := maps.Clone(Evaluate(&unpaused).Assign(nil, nil).Rollouts(owner, Target{}))
			rollout := rollouts[request.Kind]
			rollout.Version = cmp.Or(rollout.Version, unresolvedVersion)
			rollouts[request.Kind] = rollout
			g.Rollouts, g.Backup = rollouts, nil
		}
	}
	return &asked
}

// asking returns the node as it will be when the request is its next.
func (m *member) asking(request record.Request) *member {
	next := *m
	next.pending = &request
	return &next
}

func (c *Cluster) turnOf(m *member, request record.Request, check func(Candidate) Verdict) Turn {
	turn := Turn{Name: m.Name, Drain: m.rules().Drain}
	if at := record.ProgressOf(&m.Record, request); at.Ended || (m.Record.Run != nil && m.Record.Run.Request == request) {
		turn.Past = at.Status
		return turn
	}
	candidate := c.candidate(m.asking(request), true)
	if candidate.HeldVersion == unresolvedVersion {
		candidate.HeldVersion = ""
	}
	switch fitness := c.fitness(m, request); {
	case !c.due(m, request):
		turn.Verdict = Verdict{Done: "the Machine is newer than the request"}
	case m.Damage != nil:
		status := m.status()
		turn.Verdict = Verdict{Wait: record.Wait{Reason: status.Reason, Message: status.Message}}
	case !fitness.Passed():
		turn.Verdict = candidate.Conclude(fitness)
	default:
		turn.Verdict = candidate.Conclude(check(candidate))
	}
	turn.Verdict.Refused, turn.Verdict.Done = record.Advise(m.Name, turn.Verdict.Refused), record.Advise(m.Name, turn.Verdict.Done)
	turn.Verdict.Wait = m.advise(turn.Verdict.Wait)
	return turn
}

func (d *Decision) startOf(m *member, request record.Request) (bool, record.Wait) {
	switch {
	case m.Record.Run != nil || m.pending == nil:
		return false, d.account(m)
	case *m.pending != request:
		return false, record.Waitf(bootstrapv1.WaitMaxUnavailableReason, "%s has %s to do first", record.NameNode(m.Name), record.Describe(*m.pending))
	}
	return d.usage.taken[m], d.waits[m]
}

func (c *Cluster) policyForecasts(members []*member) (forecasts []PolicyForecast) {
	var policies []*policy
	for _, m := range members {
		for _, p := range m.policies {
			if !slices.Contains(policies, p) {
				policies = append(policies, p)
			}
		}
	}
	slices.SortFunc(policies, func(a, b *policy) int { return cmp.Compare(a.Name, b.Name) })
	u := c.newUsage()
	for _, p := range policies {
		all := u.of(tallyKey{policy: p})
		f := PolicyForecast{Name: p.Name, MaxUnavailable: all.limit(p.Spec.MaxUnavailable), Unavailable: all.unavailable, HasWindows: len(p.Spec.Windows) > 0, Opens: p.opens}
		if perDomain := p.Spec.MaxUnavailablePerFailureDomain; perDomain != nil {
			f.PerFailureDomain = perDomain.String()
		}
		forecasts = append(forecasts, f)
	}
	return forecasts
}

// canaryForecast adds to the nodes that the canary has, or would get at once, those that are next.
func (d *Decision) canaryForecast(group string, request record.Request, next []*member) CanaryForecast {
	c := d.cluster
	next = slices.DeleteFunc(slices.Clone(next), func(m *member) bool { _, gated := m.asking(request).canaryKey(); return !gated })
	if len(next) == 0 {
		return CanaryForecast{}
	}
	k := cmp.Or(d.canaries.find(canaryKey{group, request.Kind, request.Source}), &Canary{Group: group, Request: request})
	f := CanaryForecast{Rules: c.canaryRulesFor(k.key()), Passed: k.State == CanaryPassed, Approved: c.approved(k)}
	for _, n := range k.Nodes {
		f.Nodes = append(f.Nodes, n.Machine)
	}
	for _, m := range next {
		if !f.Passed && len(f.Nodes) < f.Rules.Nodes && !k.has(m.Name) {
			f.Nodes = append(f.Nodes, m.Name)
		}
	}
	return f
}
