package packages

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/problem"
)

// Progress is the state of one node's packages.
type Progress struct {
	Machine string
	Plan    *Plan
	// OtherPlan is that of another object which stands for the same Node. Where it is selected, this one does not count.
	OtherPlan *Plan
	// InProgress are the changes of its run, if it has one.
	InProgress []bootstrapv1.PackageChange
	// Activity says what its run is doing, or what it waits for.
	Activity string
	// Broken says that a change of packages left it out of service, and Vanished that its host has long been silent.
	Broken, Vanished bool
}

// Report is the state of a KopsPackage.
type Report struct {
	// Status has no conditions.
	Status bootstrapv1.KopsPackageStatus
	// Reason is that of the Ready condition.
	Reason string
	// Gone says that no node has the package on this KopsPackage's account, or is getting it.
	Gone bool
}

// ranks order what may be said of a KopsPackage, the most pressing first.
const (
	rankFailed = iota
	rankHalted
	rankBlocked
	rankInProgress
	rankWaiting
	rankNone
)

type tally struct {
	*Request
	Report
	current, targets map[bootstrapv1.SemanticVersion]bool
	rank, alike      int
	// keeper is a Machine that keeps a version, kept, which the bundle does not offer it.
	keeper string
	kept   bootstrapv1.SemanticVersion
}

// Report judges the KopsPackage by all of the cluster's Machines that are not being deleted. A Machine
// with no Plan, or with one from a Catalog that lacks this KopsPackage, counts as waiting.
func (r *Request) Report(machines []Progress) Report {
	t := &tally{
		Request: r, Report: Report{Gone: true}, rank: rankNone,
		current: map[bootstrapv1.SemanticVersion]bool{}, targets: map[bootstrapv1.SemanticVersion]bool{},
	}
	if r.problem != nil && !r.Deleting() {
		t.note(rankBlocked, r.problem.Reason, "", r.problem.Message)
	}
	for _, m := range machines {
		if _, instead := m.OtherPlan.lookUp(r); !instead && (!m.Vanished || !r.Deleting()) {
			t.count(m)
		}
	}
	status := &t.Status
	switch {
	case t.rank <= rankHalted:
		status.State = bootstrapv1.PackageFailed
	case t.rank == rankBlocked:
		status.State = bootstrapv1.PackageBlocked
	case r.Deleting():
		status.State = bootstrapv1.PackageUninstalling
	case t.rank == rankNone:
		status.State = bootstrapv1.PackageInstalled
	default:
		status.State = bootstrapv1.PackageProgressing
	}
	if t.alike > 0 {
		status.Detail += fmt.Sprintf(" (and %d more)", t.alike)
	}
	if t.rank == rankNone {
		status.Detail = t.remark()
	}
	status.CurrentVersion, status.TargetVersion = list(t.current), t.target()
	t.Reason = cmp.Or(t.Reason, string(status.State))
	return t.Report
}

// remark is the detail when nothing is pending.
func (t *tally) remark() string {
	switch {
	case t.Status.SelectedNodes == 0:
		return "the selector picks no node"
	case t.kept != "":
		return fmt.Sprintf("%s keeps %s, which the active bundle does not offer it, and takes no new values: to change that, ask for a version by number", record.NameNode(t.keeper), t.kept)
	}
	return ""
}

func (t *tally) count(m Progress) {
	name := t.Spec.PackageName
	e, selected := m.Plan.lookUp(t.Request)
	if e == nil {
		t.Gone = false
		t.note(rankWaiting, "", m.Machine, m.Activity)
		return
	}
	inProgress := slices.ContainsFunc(m.InProgress, func(change bootstrapv1.PackageChange) bool { return change.Name == name })
	// Where another KopsPackage selects the node, the package stays on that one's account.
	ours := (selected && !t.Deleting()) || (e.request == nil && (e.leaving || inProgress))
	if selected {
		t.Status.SelectedNodes++
	}
	if ours {
		t.noteVersions(m, e)
	}
	switch {
	case ours && e.problem != nil:
		t.noteProblem(m, e.problem)
	case ours && inProgress:
		t.note(rankInProgress, "", m.Machine, m.Activity)
	case ours && (e.installed == nil || e.arriving() || e.leaving || m.Broken):
		t.note(rankWaiting, "", m.Machine, m.Activity)
	case selected:
		t.Status.DoneNodes++
	}
}

func (t *tally) noteVersions(m Progress, e *entry) {
	t.Gone = false
	if e.installed != nil {
		t.current[e.installed.Version] = true
	}
	if e.target == "" {
		return
	}
	t.targets[e.target] = true
	if e.to == nil {
		t.keeper, t.kept = m.Machine, e.target
	}
}

func (t *tally) noteProblem(m Progress, fault *problem.Problem) {
	switch {
	case fault == t.problem:
	case fault.Reason != failedReason:
		t.note(rankBlocked, fault.Reason, m.Machine, fault.Message)
	case fault.Waiting:
		t.note(rankHalted, fault.Reason, "", fault.Message)
	default:
		t.note(rankFailed, fault.Reason, m.Machine, fault.Message)
	}
}

func (t *tally) note(rank int, reason, machine, message string) {
	switch {
	case rank < t.rank && machine == "":
		t.rank, t.alike, t.Reason, t.Status.Detail = rank, 0, reason, message
	case rank < t.rank:
		t.rank, t.alike, t.Reason, t.Status.Detail = rank, 0, reason, record.NameNode(machine)+": "+message
	case rank == t.rank && machine != "":
		t.alike++
	}
}

func (t *tally) target() string {
	switch {
	case t.Deleting():
		return ""
	case !t.latest():
		return t.Spec.Version
	case len(t.targets) > 0:
		return list(t.targets) + " (latest)"
	}
	// With no node to suit, it is the highest that any could get.
	if i := slices.IndexFunc(t.versions, func(v *bootstrapv1.PackageVersion) bool { return stable(v.Version) }); i >= 0 && t.rank > rankBlocked {
		return string(t.versions[i].Version) + " (latest)"
	}
	return ""
}

func list(versions map[bootstrapv1.SemanticVersion]bool) string {
	var words []string
	for _, version := range slices.SortedFunc(maps.Keys(versions), compare) {
		words = append(words, string(version))
	}
	return strings.Join(words, ", ")
}
