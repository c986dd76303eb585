package schedule

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/packages"
)

// VanishedAfter is how long a cluster or a host must be silent before a deleted KopsPackage stops waiting for it.
const VanishedAfter = 30 * time.Minute

func packagesRequest(id string) record.Request {
	return record.Request{Kind: bootstrapv1.MaintenancePackages, Source: bootstrapv1.SourcePackage, ID: id}
}

func isPackages(request record.Request) bool { return request.Source == bootstrapv1.SourcePackage }

func (c *Cluster) planPackages() {
	if c.snapshot.Packages == nil {
		return
	}
	halts := map[packages.Name]string{}
	for _, halt := range c.table.Halts {
		if isPackages(halt.Request) {
			halts[packages.Name(halt.Owner)] = halt.Message
		}
	}
	for _, m := range c.members {
		n := packages.Node{Labels: m.Labels, Record: m.Record.Packages, Unsupported: c.fitness(m, packagesRequest("")).Refused}
		if m.Object != nil {
			info := &m.Object.Status.NodeInfo
			n.Joined, n.Architecture, n.KubeletVersion = true, info.Architecture, info.KubeletVersion
		}
		// A halt spares nodes that are in service. One that is kept out of it has nothing to lose by trying.
		if !m.awaitsPackages() {
			n.Halts = haltsBeside(m.Record.Run, halts)
		}
		m.packages = c.snapshot.Packages.Resolve(n)
	}
}

// haltsBeside leaves out the packages of a run, which a halt stops and must not seem to withdraw.
func haltsBeside(current *record.Run, halts map[packages.Name]string) map[packages.Name]string {
	if current == nil || current.Packages == nil {
		return halts
	}
	others := maps.Clone(halts)
	for _, change := range current.Packages.Changes {
		delete(others, change.Name)
	}
	return others
}

// vanishesAt is when a host that has fallen silent counts as gone, or zero.
func (m *member) vanishesAt() time.Time {
	if m.Object == nil || run.ReadyCondition(m.Object).Status != corev1.ConditionUnknown {
		return time.Time{}
	}
	return run.ReadyCondition(m.Object).LastTransitionTime.Add(VanishedAfter)
}

func (m *member) awaitsPackages() bool { return m.MarkedNew && run.AwaitsPackages(m.Object) }

// firstPackages reports whether the node's run, or its next, gives a new node its packages. Such a
// run takes nothing out of service, so it needs no window and counts against no limit. A node that
// joined without the taint may have pods, and qualifies only for work that leaves them alone.
func (m *member) firstPackages() bool {
	if current := m.Record.Run; current != nil {
		return current.Packages != nil && current.Packages.Birth
	}
	return m.MarkedNew && m.packages.Pending() && m.Record.Broken == "" &&
		(run.AwaitsPackages(m.Object) || m.packages.Disruption() == bootstrapv1.DisruptionNone)
}

// withPackages adds the change of packages to what is asked of a node. It comes first for a new
// node, and otherwise after what people ask for, since an upgrade may change which versions suit.
func (m *member) withPackages(requests []record.Request) []record.Request {
	if !m.packages.Pending() || m.Record.Broken != "" {
		return requests
	}
	request := packagesRequest(record.PackagesRequestID(m.packages.Summary()))
	if m.firstPackages() {
		return slices.Insert(requests, 0, request)
	}
	return append(requests, request)
}

// currentFailures leaves out those that someone has since acted on.
func (c *Cluster) currentFailures(m *member) (current []bootstrapv1.PackageFailure) {
	for _, failure := range m.Record.Packages.Failures {
		if failure.Revision == c.snapshot.Packages.Revision(failure.Name) {
			current = append(current, failure)
		}
	}
	return current
}

// admits reports whether a node that is marked as new, or whose Node is tainted, should be so no longer.
func (c *Cluster) admits(m *member) bool {
	switch tainted := run.AwaitsPackages(m.Object); {
	case m.Object == nil || m.duplicateOf != nil || (!tainted && !m.MarkedNew):
		return false
	case !tainted:
		return !m.firstPackages()
	}
	return !m.packages.Lacking() || c.fitness(m, packagesRequest("")).Refused != ""
}

// PackageProgress returns where the nodes stand, but for those that are going away.
func (d *Decision) PackageProgress() []packages.Progress {
	progress := make([]packages.Progress, 0, len(d.cluster.members))
	for _, m := range d.cluster.members {
		if m.leaving() {
			continue
		}
		p := packages.Progress{Machine: m.Name, Plan: m.packages, Activity: cmp.Or(d.waits[m].Message, m.down, "its turn has not come")}
		if m.duplicateOf != nil {
			p.OtherPlan = m.duplicateOf.packages
		}
		if m.occupied() {
			_, wait := d.nodeStatus(m)
			p.Activity = wait.Message
		}
		p.Vanished = !m.vanishesAt().IsZero() && !d.cluster.snapshot.Now.Before(m.vanishesAt())
		if results := m.Record.Results; m.Record.Broken != "" && len(results) > 0 {
			p.Broken = isPackages(results[len(results)-1].Request)
		}
		if current := m.Record.Run; current != nil && current.Packages != nil {
			p.InProgress = current.Packages.Changes
		}
		progress = append(progress, p)
	}
	return progress
}
