package decide

import (
	"fmt"
	"slices"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// Ledger says which Machines hold a slot and which rollouts have halted. It is one value for a
// cluster, written with optimistic locking before any Machine acts on it. That is what keeps a
// stale cache, a restart or a second leader from exceeding a limit.
type Ledger struct {
	Slots []Slot `json:"slots,omitempty"`
	Halts []Halt `json:"halts,omitempty"`
}

// Slot lets one Machine have one run. A broken Machine keeps the slot afterwards.
type Slot struct {
	Machine string `json:"machine"`
	Node    string `json:"node"`
	Run     string `json:"run"`
}

// Halt stops the other Machines of a rollout. It outlives the Machine that failed: otherwise a
// health check that replaces each broken node would let a bad target through the whole fleet.
type Halt struct {
	// Owner is the MachineDeployment, the package or, for what was unasked, the policy.
	Owner   string  `json:"owner"`
	Request Request `json:"request"`
	Machine string  `json:"machine"`
	Message string  `json:"message"`
}

// Names returns the Machines that must be read afresh.
func (l Ledger) Names() []string {
	var names []string
	for _, slot := range l.Slots {
		names = append(names, slot.Machine)
	}
	for _, halt := range l.Halts {
		names = append(names, halt.Machine)
	}
	return names
}

// settleLedger brings the ledger into line with the Machines' records.
func (w *World) settleLedger() {
	var slots []Slot
	for _, slot := range w.Ledger.Slots {
		if m := w.byName[slot.Machine]; m != nil && (m.Damaged != nil || m.keeps(slot)) {
			slots, m.holds = append(slots, slot), true
		}
	}
	halts := slices.DeleteFunc(slices.Clone(w.Ledger.Halts), w.lifted)
	w.Ledger = Ledger{Slots: slots, Halts: halts}

	for _, m := range w.Machines {
		run := m.Record.Run
		// A move or a restore may bring a record without its slot.
		if slot := (Slot{Machine: m.Name, Node: m.NodeName()}); !m.holds && (run != nil || m.keeps(slot)) {
			if run != nil {
				slot.Run = run.ID
			}
			w.Ledger.Slots, m.holds = append(w.Ledger.Slots, slot), true
		}
		if run != nil && (Failure(run.Outcome) || run.Phase == bootstrapv1.PhaseUnresponsive) {
			w.halt(m, run.Request, run.Message)
		}
	}
	w.fallback.recount()
	for _, p := range w.Policies {
		p.recount()
	}
}

func (m *Machine) keeps(slot Slot) bool {
	if m.Record.Run != nil {
		return m.Record.Run.ID == slot.Run
	}
	return m.Record.Broken != "" && !m.nodeDeleted()
}

func (w *World) take(m *Machine, runID string) {
	for _, p := range m.policies {
		p.add(m, -1)
	}
	m.holds = true
	for _, p := range m.policies {
		p.add(m, 1)
	}
	w.Ledger.Slots = append(slices.DeleteFunc(w.Ledger.Slots, func(s Slot) bool { return s.Machine == m.Name }),
		Slot{Machine: m.Name, Node: m.NodeName(), Run: runID})
}

func (w *World) halt(m *Machine, request Request, why string) {
	if isPackages(request) {
		w.haltPackages(m, why)
		return
	}
	if request.Source == bootstrapv1.SourceMachine || w.halted(m, request) != nil {
		return
	}
	halt := Halt{Owner: m.deploymentName(), Request: request, Machine: m.Name}
	mend := "ask with a new ID, or remove the annotation and set it again to go on past this Machine"
	switch request.Source {
	case bootstrapv1.SourcePolicy:
		halt.Owner, mend = m.policies[0].Name, fmt.Sprintf("pause and unpause KopsMaintenancePolicy %s to go on", m.policies[0].Name)
	case bootstrapv1.SourceInPlaceUpdate:
		mend = "upgrade this Machine by annotation, or delete it, to go on"
	}
	if run := m.Record.Run; run != nil && run.Phase == bootstrapv1.PhaseUnresponsive {
		mend = "delete the Machine if its agent stays silent; then " + mend
	}
	halt.Message = fmt.Sprintf("%s halted at Machine %s (%s): %s", Describe(request), m.Name, why, mend)
	if !w.lifted(halt) {
		w.Ledger.Halts = append(w.Ledger.Halts, halt)
	}
}

// halted returns the halt that stops the request for this Machine, or nil.
func (w *World) halted(m *Machine, request Request) *Halt {
	if isPackages(request) {
		return w.packagesHalted(m)
	}
	for i, halt := range w.Ledger.Halts {
		if halt.Request.Source == request.Source && halt.covers(m) &&
			(request.Source != bootstrapv1.SourceMachineDeployment || halt.Request == request) {
			return &w.Ledger.Halts[i]
		}
	}
	return nil
}

func (h Halt) covers(m *Machine) bool {
	if isPackages(h.Request) {
		return m.Packages.Concerns(bootstrapv1.PackageName(h.Owner))
	}
	if h.Request.Source == bootstrapv1.SourcePolicy {
		return slices.ContainsFunc(m.policies, func(p *Policy) bool { return p.Name == h.Owner })
	}
	return h.Owner == m.deploymentName()
}

// lifted reports whether someone has done what the halt's message asks.
func (w *World) lifted(halt Halt) bool {
	switch halt.Request.Source {
	case bootstrapv1.SourcePackage:
		return w.Packages.Revision(bootstrapv1.PackageName(halt.Owner)) != halt.Request.ID && !w.Paused
	case bootstrapv1.SourcePolicy:
		return !slices.ContainsFunc(w.Policies, func(p *Policy) bool {
			return p.Name == halt.Owner && !p.Spec.Paused && p.Spec.Automatic != (bootstrapv1.MaintenanceAutomatic{})
		}) && !w.Paused
	case bootstrapv1.SourceInPlaceUpdate:
		m := w.byName[halt.Machine]
		if m == nil {
			return !w.Paused
		}
		request, ok := inPlaceUpdate(m)
		return !ok || request != halt.Request || Mended(&m.Record, request)
	}
	d := w.Deployments[halt.Owner]
	if d == nil {
		// In a move the Cluster is paused, and its objects arrive one by one.
		return !w.Paused
	}
	id, ok := Asked(d, halt.Request.Kind)
	return !ok || id != halt.Request.ID
}
