package decide

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// Bounds on the work of one pass. The second keeps a MachineDeployment whose Machines all wait
// for the same thing from using up the first.
const (
	maxVetted             = 50
	maxWaitsPerDeployment = 3
)

// Vetter looks closely at a request, with fresh objects.
type Vetter interface {
	Vet(m *Machine, request Request) Verdict
	// RunID returns an ID that no run has had.
	RunID() string
}

// Schedule is what to do once the World's Ledger has been written.
type Schedule struct {
	Starts   []Start
	Refusals []Refusal
	// Released are the slots that are gone, whose runs may have left something behind.
	Released []Slot
	// Again says that something waits for which no event will come.
	Again bool
}

// Start is a run that has been given a slot.
type Start struct {
	Machine *Machine
	Request Request
	RunID   string
}

// Refusal is a request that cannot be met.
type Refusal struct {
	Machine *Machine
	Request Request
	Message string
}

// Schedule updates the Ledger, and says for each Machine what is pending and why it waits.
func (w *World) Schedule(vetter Vetter) Schedule {
	before := slices.Clone(w.Ledger.Slots)
	w.settleLedger()
	w.planPackages()

	var s Schedule
	rationed := &rationedVetter{Vetter: vetter, waits: map[kindred][]string{}}
	for _, m := range w.queue() {
		request := *m.Pending
		m.Waits = cmp.Or(w.stopped(m, request), w.packagesWait(m, request), m.closed(), m.full())
		// A person who asks for one node hears of a refusal at once, not when its turn comes.
		news := request.Source == bootstrapv1.SourceMachine && (m.Record.Waiting == nil || m.Record.Waiting.Request != request)
		if m.Waits != "" && (!news || w.paused(m)) {
			continue
		}
		verdict := w.Unfit(m, request)
		if verdict.Waits == "" {
			verdict = rationed.Vet(m, request)
		}
		switch {
		case verdict.Refused != "":
			w.halt(m, request, verdict.Refused)
			s.Refusals, m.Pending = append(s.Refusals, Refusal{m, request, verdict.Refused}), nil
		case verdict.Waits != "":
			m.Waits, s.Again = verdict.Waits, true
		case m.Waits == "":
			start := Start{m, request, vetter.RunID()}
			w.take(m, start.RunID)
			s.Starts, m.Pending = append(s.Starts, start), nil
		}
	}
	s.Released = slices.DeleteFunc(before, func(slot Slot) bool { return slices.Contains(w.Ledger.Slots, slot) })
	return s
}

type rationedVetter struct {
	Vetter
	vetted int
	waits  map[kindred][]string
}

// kindred requests are likely to wait for the same thing.
type kindred struct {
	deployment, loneMachine string
	kind                    bootstrapv1.MaintenanceKind
	source                  bootstrapv1.MaintenanceSource
}

func (r *rationedVetter) Vet(m *Machine, request Request) Verdict {
	key := kindred{deployment: m.deploymentName(), kind: request.Kind, source: request.Source}
	if key.deployment == "" {
		key.loneMachine = m.Name
	}
	waits := r.waits[key]
	if len(waits) >= maxWaitsPerDeployment {
		return Verdict{Waits: waits[0]}
	}
	if r.vetted++; r.vetted > maxVetted {
		return Verdict{Waits: cmp.Or(m.Waits, "its turn has not come")}
	}
	verdict := r.Vetter.Vet(m, request)
	if verdict.Waits != "" {
		r.waits[key] = append(waits, verdict.Waits)
	}
	return verdict
}

// queue returns the Machines with a pending request. Those that have gone longest without a turn
// come first, so that a node which keeps asking starves no other.
func (w *World) queue() []*Machine {
	var queue []*Machine
	for _, m := range w.Machines {
		if m.Record.Run != nil || m.Damaged != nil || m.leaving() {
			continue
		}
		for _, request := range w.standing(m) {
			// One that is halted must not hide another.
			if w.due(m, request) && (m.Pending == nil || (w.halted(m, *m.Pending) != nil && w.halted(m, request) == nil)) {
				m.Pending = &request
			}
		}
		if m.Pending != nil {
			queue = append(queue, m)
		}
	}
	slices.SortStableFunc(queue, func(a, b *Machine) int { return a.lastTurn().Compare(b.lastTurn()) })
	return queue
}

func (m *Machine) lastTurn() time.Time {
	if n := len(m.Record.Results); n > 0 {
		return m.Record.Results[n-1].Time.Time
	}
	return time.Time{}
}

// due reports whether a standing request has yet to be carried out on the Machine.
func (w *World) due(m *Machine, request Request) bool {
	// A change of packages stops standing once it has had its turn.
	if !isPackages(request) && carriedOut(&m.Record, request) {
		return false
	}
	d := w.Deployments[m.deploymentName()]
	switch request.Source {
	case bootstrapv1.SourceMachineDeployment:
		return d.active(request) && !d.bornAtTarget(m, request.Kind)
	case bootstrapv1.SourcePolicy:
		// An upgrade that was asked for, and its halt, come before one that was not.
		return !d.upgrading() && m.Record.Broken == "" && !metav1.HasAnnotation(m.ObjectMeta, clusterv1.UpdateInProgressAnnotation)
	}
	return true
}

func (w *World) paused(m *Machine) bool {
	return w.Paused || metav1.HasAnnotation(m.ObjectMeta, clusterv1.PausedAnnotation)
}

// stopped says what keeps a request from starting, whatever the time and the limits.
func (w *World) stopped(m *Machine, request Request) string {
	if halt := w.halted(m, request); halt != nil {
		return halt.Message
	}
	if w.Paused {
		return "the Cluster is paused"
	}
	if w.paused(m) {
		return "the Machine is paused"
	}
	if request.Source == bootstrapv1.SourceMachineDeployment {
		if why := w.Deployments[m.deploymentName()].waits(request.Kind); why != "" {
			return why
		}
	}
	return m.held()
}

// AtRest returns the record of a Machine that has no run and was neither started nor refused.
func (w *World) AtRest(m *Machine) Record {
	record := m.Record
	if w.paused(m) || m.Damaged != nil {
		return record
	}
	record.Waiting, record.Packages.Failures = nil, w.currentFailures(m)
	if m.Pending != nil && (m.Pending.Source == bootstrapv1.SourceMachine || m.Pending.Source == bootstrapv1.SourceInPlaceUpdate) {
		record.Waiting = &bootstrapv1.MaintenanceWait{Request: *m.Pending, Message: Bounded(m.Waits)}
	}
	// Someone has mended the node and uncordoned it.
	if record.Broken != "" && m.Node != nil && Ready(m.Node) && !m.Node.Spec.Unschedulable && !m.leaving() {
		record.Broken, record.Owns.Cordon = "", false
	}
	return record
}

// Wake returns when the passing of time alone may give something to start, or zero.
func (w *World) Wake() time.Time {
	var wake time.Time
	for _, m := range w.Machines {
		if due, _ := m.renewal(); due.After(w.Now) {
			wake = earliest(wake, due)
		}
		if at := m.vanishesAt(); w.Packages != nil && at.After(w.Now) {
			wake = earliest(wake, at)
		}
		if m.Pending != nil {
			for _, p := range m.policies {
				wake = earliest(wake, p.opens)
			}
		}
	}
	return wake
}
