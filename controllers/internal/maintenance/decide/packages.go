package decide

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/packages"
)

// maxBirths bounds the ledger, and the reads of one pass, in a large scale-up.
const maxBirths = 100

// VanishedAfter is how long a cluster or a host must be silent before a deleted KopsPackage stops waiting for it.
const VanishedAfter = 30 * time.Minute

func packagesRequest(id string) Request {
	return Request{Kind: bootstrapv1.MaintenancePackages, Source: bootstrapv1.SourcePackage, ID: id}
}

func isPackages(request Request) bool { return request.Source == bootstrapv1.SourcePackage }

// planPackages gives each Machine its plan. Call it once the ledger's halts are settled.
func (w *World) planPackages() {
	if w.Packages == nil {
		return
	}
	halts := map[packages.Name]string{}
	for _, halt := range w.Ledger.Halts {
		if isPackages(halt.Request) {
			halts[packages.Name(halt.Owner)] = halt.Message
		}
	}
	for _, m := range w.Machines {
		n := packages.Node{Labels: m.Labels, Record: m.Record.Packages, Unsupported: w.Unfit(m, packagesRequest("")).Refused}
		if m.Node != nil {
			n.Joined, n.Architecture, n.KubeletVersion = true, m.Node.Status.NodeInfo.Architecture, m.Node.Status.NodeInfo.KubeletVersion
		}
		// A halt spares nodes that serve. One that is kept from serving has nothing to lose by trying.
		if !m.awaitsPackages() {
			n.Halts = haltsBeside(m.Record.Run, halts)
		}
		m.Packages = w.Packages.Resolve(n)
	}
}

// haltsBeside leaves out the packages of a run, which a halt stops and must not seem to withdraw.
func haltsBeside(run *Run, halts map[packages.Name]string) map[packages.Name]string {
	if run == nil || run.Packages == nil {
		return halts
	}
	others := maps.Clone(halts)
	for _, change := range run.Packages.Changes {
		delete(others, change.Name)
	}
	return others
}

// vanishesAt is when a host that has fallen silent counts as gone, or zero.
func (m *Machine) vanishesAt() time.Time {
	if m.Node == nil || readyCondition(m.Node).Status != corev1.ConditionUnknown {
		return time.Time{}
	}
	return readyCondition(m.Node).LastTransitionTime.Add(VanishedAfter)
}

// Tainted reports whether the Node has the taint that keeps workloads off until its packages are in.
func Tainted(n *corev1.Node) bool {
	return n != nil && slices.ContainsFunc(n.Spec.Taints, IsPackagesTaint)
}

// IsPackagesTaint reports whether the taint is that one.
func IsPackagesTaint(taint corev1.Taint) bool { return taint.Key == node.PackagesTaint }

func (m *Machine) markedNew() bool {
	return metav1.HasAnnotation(m.ObjectMeta, node.AwaitsPackagesAnnotation)
}

func (m *Machine) awaitsPackages() bool { return m.markedNew() && Tainted(m.Node) }

// birth reports whether the Machine's run, or its next, gives a new node its packages. Such a run
// takes nothing out of service, so it needs no window and counts against no limit. A node that
// joined without the taint may have pods, and qualifies only for work that leaves them alone.
func (m *Machine) birth() bool {
	if run := m.Record.Run; run != nil {
		return run.Packages != nil && run.Packages.Birth
	}
	return m.Packages.Pending() && m.markedNew() && m.Record.Broken == "" &&
		(Tainted(m.Node) || m.Packages.Disruption() == bootstrapv1.DisruptionNone)
}

// withPackages adds the change of packages to what is asked of a Machine. It comes first for a new
// node, and otherwise last, since an upgrade may change which versions suit.
func withPackages(m *Machine, requests []Request) []Request {
	if !m.Packages.Pending() || m.Record.Broken != "" {
		return requests
	}
	request := packagesRequest(cut(m.Packages.Summary(), maxIDLength))
	if m.birth() {
		return slices.Insert(requests, 0, request)
	}
	return append(requests, request)
}

// packagesWait says what keeps a change of packages from starting, beside what keeps any run.
func (w *World) packagesWait(m *Machine, request Request) string {
	switch {
	case !isPackages(request):
	case m.Node != nil && readyCondition(m.Node).Status == corev1.ConditionUnknown:
		// Its silence would count as the package's failure, and halt the others.
		return "its kubelet has stopped reporting: mend the node or delete the Machine"
	case m.birth() && len(w.Ledger.Slots) >= maxBirths:
		return fmt.Sprintf("%d nodes are in hand already", maxBirths)
	}
	return ""
}

func packageRun(start Start) *bootstrapv1.PackageRun {
	m := start.Machine
	if !isPackages(start.Request) {
		return nil
	}
	return &bootstrapv1.PackageRun{Changes: m.Packages.Changes, Disruption: m.Packages.Disruption(), Birth: m.birth(), KeepReady: Ready(m.Node)}
}

// PackagesBody returns the body of the Machine's pending change of packages.
func PackagesBody(m *Machine) node.Body {
	body := m.Packages.Body()
	body.KeepReady = Ready(m.Node)
	return node.Body{Packages: body}
}

// inService reports whether the node serves throughout the run.
func inService(run *Run) bool {
	return run.Packages != nil && run.Packages.Disruption == bootstrapv1.DisruptionNone
}

func reboots(run *Run) bool {
	return run.Request.Kind == bootstrapv1.MaintenanceReboot || (run.Packages != nil && run.Packages.Disruption == bootstrapv1.DisruptionReboot)
}

// readyEnough lets a run end on a Node that was not Ready before it, as one that has no network yet.
func (s *step) readyEnough() bool {
	return Ready(s.m.Node) || (s.run.Packages != nil && !s.run.Packages.KeepReady)
}

// notePackages records what the agent's report says of them.
func (s *step) notePackages() {
	run, report := s.run.Packages, s.seen.Report
	if run == nil {
		return
	}
	if report.PackagesChanged {
		s.record.Packages.Installed = packages.Apply(s.record.Packages.Installed, run.Changes)
	}
	if slices.ContainsFunc(run.Changes, func(change bootstrapv1.PackageChange) bool { return string(change.Name) == report.Culprit }) {
		run.Culprit = packages.Name(report.Culprit)
	}
}

func blamed(run *Run) []bootstrapv1.PackageChange {
	if run == nil || run.Packages == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(run.Packages.Changes), func(change bootstrapv1.PackageChange) bool {
		return run.Packages.Culprit != "" && change.Name != run.Packages.Culprit
	})
}

// notePackageFailures keeps a run that has failed from being tried again.
func (s *step) notePackageFailures() {
	if !Failure(s.run.Outcome) {
		return
	}
	failures := &s.record.Packages.Failures
	for _, change := range blamed(s.run) {
		*failures = append(slices.DeleteFunc(*failures, func(f bootstrapv1.PackageFailure) bool { return f.Name == change.Name }),
			bootstrapv1.PackageFailure{Name: change.Name, Revision: change.Revision, Message: s.run.Message})
	}
}

// currentFailures leaves out those that someone has since acted on.
func (w *World) currentFailures(m *Machine) (current []bootstrapv1.PackageFailure) {
	for _, failure := range m.Record.Packages.Failures {
		if failure.Revision == w.Packages.Revision(failure.Name) {
			current = append(current, failure)
		}
	}
	return current
}

// haltPackages stops the packages that a Machine's run has failed with. The others go on.
func (w *World) haltPackages(m *Machine, why string) {
	for _, change := range blamed(m.Record.Run) {
		halt := Halt{Owner: string(change.Name), Request: packagesRequest(change.Revision), Machine: m.Name}
		halt.Message = fmt.Sprintf("package %s halted at Machine %s (%s): %s", change.Name, m.Name, why, packages.Advice)
		if !w.lifted(halt) && w.haltOf(change) == nil {
			w.Ledger.Halts = append(w.Ledger.Halts, halt)
		}
	}
}

func (w *World) haltOf(change bootstrapv1.PackageChange) *Halt {
	for i, halt := range w.Ledger.Halts {
		if halt.Owner == string(change.Name) && halt.Request == packagesRequest(change.Revision) {
			return &w.Ledger.Halts[i]
		}
	}
	return nil
}

// packagesHalted returns a halt of the Machine's run. A plan for a next run leaves halted packages out.
func (w *World) packagesHalted(m *Machine) *Halt {
	if run := m.Record.Run; run != nil && run.Packages != nil && !run.Packages.Birth {
		for _, change := range run.Packages.Changes {
			if halt := w.haltOf(change); halt != nil {
				return halt
			}
		}
	}
	return nil
}

func samePackages(a, b *bootstrapv1.PackageRecord) bool {
	return slices.Equal(a.Failures, b.Failures) &&
		slices.EqualFunc(a.Installed, b.Installed, func(a, b bootstrapv1.InstalledPackage) bool { return a.Digest == b.Digest })
}

// Admits reports whether a Machine that is marked as new, or whose Node is tainted, should be so no longer.
func (w *World) Admits(m *Machine) bool {
	switch tainted := Tainted(m.Node); {
	case m.Node == nil || (!tainted && !m.markedNew()) || m.Record.Run != nil || m.Damaged != nil || w.paused(m):
		return false
	case !tainted:
		return !m.birth()
	}
	return !m.Packages.Lacking() || w.Unfit(m, packagesRequest("")).Refused != ""
}

// AwaitsAgent reports whether only the end of the agent's grace may free a tainted Node.
func AwaitsAgent(m *Machine) bool { return Tainted(m.Node) && !hasAgent(m.Node) }

// PackageProgress returns where the Machines stand, but for those that are going away. Call it after Schedule.
func (w *World) PackageProgress() []packages.Progress {
	progress := make([]packages.Progress, 0, len(w.Machines))
	for _, m := range w.Machines {
		if m.leaving() {
			continue
		}
		p := packages.Progress{Machine: m.Name, Plan: m.Packages, Activity: cmp.Or(m.Waits, m.down, "its turn has not come")}
		if m.Busy() {
			_, p.Activity = m.state()
		}
		p.Vanished = !m.vanishesAt().IsZero() && !w.Now.Before(m.vanishesAt())
		if results := m.Record.Results; m.Record.Broken != "" && len(results) > 0 {
			p.Broken = isPackages(results[len(results)-1].Request)
		}
		if run := m.Record.Run; run != nil && run.Packages != nil {
			p.InProgress = run.Packages.Changes
		}
		progress = append(progress, p)
	}
	return progress
}
