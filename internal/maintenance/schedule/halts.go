package schedule

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/packages"
)

// Halt stops the other nodes of a rollout. It outlives the node that failed: otherwise a health
// check that replaces each broken node would let a bad target through the whole cluster.
type Halt struct {
	// Owner is the group, the package or, for an automatic request, the policy.
	Owner   string         `json:"owner"`
	Request record.Request `json:"request"`
	Machine string         `json:"machine"`
	Message string         `json:"message"`
	// Policy, if set, is the one whose pause lifts the halt of an in-place update.
	Policy string `json:"policy,omitempty"`
}

// missingHalts returns what a failure of the request on this node adds to halts.
func (c *Cluster) missingHalts(halts []Halt, m *member, request record.Request, why string) []Halt {
	if blames := run.KindOf(request.Kind).Blames; blames != nil {
		if m.Record.Run == nil {
			return nil
		}
		return c.missingPackageHalts(halts, m, blames(m.Record.Run), why)
	}
	if request.Source == bootstrapv1.SourceMachine || haltOf(halts, m, request) != nil {
		return nil
	}
	halt := Halt{Owner: m.Group, Request: request, Machine: m.Name}
	advice := "ask with a new ID, or remove the annotation and set it again to go on past this Machine"
	switch request.Source {
	case bootstrapv1.SourcePolicy:
		halt.Owner, advice = m.policies[0].Name, resumeAdvice(m.policies[0])
	case bootstrapv1.SourceInPlaceUpdate:
		advice = "upgrade this Machine by annotation, or delete it, to go on"
	}
	if cause, _, installed := strings.Cut(why, run.NotRolledBack); installed {
		// The list of updates would push the advice out of a message.
		why, advice = cause+run.NotRolledBack, "if a package is at fault and has no fixed version, add it to a policy's patch.hold, and fix or delete this Machine; then "+advice
	}
	if current := m.Record.Run; current != nil && current.Phase == bootstrapv1.PhaseUnresponsive {
		advice = "delete the Machine if its agent stays silent; then " + advice
	}
	halt.Message = fmt.Sprintf("%s halted at %s (%s): %s", record.Describe(request), record.NameNode(m.Name), why, record.Advise(m.Name, advice))
	if c.lifted(halt) {
		return nil
	}
	return []Halt{halt}
}

// lostHalts returns those of rollouts and packages that the table lacks, as it does after kubectl replace of the control plane or a restore from backup.
func (c *Cluster) lostHalts(halts []Halt) (lost []Halt) {
	for _, name := range slices.Sorted(maps.Keys(c.groups)) {
		for _, request := range c.groups[name].Requests {
			if haltOfRollout(halts, c.groups[name], request) == nil {
				lost = append(lost, c.lostHalt(c.groups[name], request)...)
			}
		}
	}
	for _, m := range c.members {
		for _, failure := range c.currentFailures(m) {
			blamed := []bootstrapv1.PackageChange{{InstalledPackage: bootstrapv1.InstalledPackage{Name: failure.Name}, Revision: failure.Revision}}
			lost = append(lost, c.missingPackageHalts(slices.Concat(halts, lost), m, blamed, failure.Message)...)
		}
	}
	return lost
}

func (c *Cluster) lostHalt(g *Group, request record.Request) []Halt {
	rollout := g.Rollouts[request.Kind]
	// The backup is stored together with the table, so it knows first of a halt that was lifted.
	if rollout.ID != request.ID || !record.Unfinished(rollout) || g.Backup[request.Kind].State == bootstrapv1.RolloutWithdrawn {
		return nil
	}
	if rollout.HaltedAt != "" && rollout.Message != "" {
		return []Halt{{Owner: g.Name, Request: request, Machine: rollout.HaltedAt, Message: rollout.Message}}
	}
	for _, m := range c.members {
		if m.Group == g.Name && m.failedSince(request, rollout.Started) {
			return c.missingHalts(nil, m, request, m.Record.Result(request).Message)
		}
	}
	return nil
}

func (m *member) failedSince(request record.Request, t metav1.Time) bool {
	return record.LeftUndone(&m.Record, request) && !m.Record.Result(request).Time.Before(&t)
}

func haltOfRollout(halts []Halt, g *Group, request record.Request) *Halt {
	if i := slices.IndexFunc(halts, func(h Halt) bool { return h.Owner == g.Name && h.Request == request }); i >= 0 {
		return &halts[i]
	}
	return nil
}

func resumeAdvice(p *policy) string {
	return fmt.Sprintf("pause and unpause KopsMaintenancePolicy %s to go on", p.Name)
}

// missingPackageHalts stops the packages that a run has failed with. The others go on.
func (c *Cluster) missingPackageHalts(halts []Halt, m *member, blamed []bootstrapv1.PackageChange, why string) (missing []Halt) {
	for _, change := range blamed {
		halt := Halt{Owner: string(change.Name), Request: packagesRequest(change.Revision), Machine: m.Name}
		halt.Message = fmt.Sprintf("package %s halted at %s (%s): %s", change.Name, record.NameNode(m.Name), why, packages.Advice)
		if !c.lifted(halt) && haltOfChange(halts, change) == nil {
			missing = append(missing, halt)
		}
	}
	return missing
}

// haltOf returns the halt that stops the request for this node, or nil.
func haltOf(halts []Halt, m *member, request record.Request) *Halt {
	if isPackages(request) {
		return haltOfPackageRun(halts, m.Record.Run)
	}
	for i, halt := range halts {
		if halt.Request.Source == request.Source && halt.covers(m) &&
			(request.Source != bootstrapv1.SourceMachineDeployment || halt.Request == request) && failAlike(halt.Request.Kind, request.Kind) {
			return &halts[i]
		}
	}
	return nil
}

// failAlike puts reboots and patches together, since either may boot a bad kernel. Neither need keep certificates from being renewed.
func failAlike(a, b bootstrapv1.MaintenanceKind) bool {
	return run.KindOf(a).NeedsTarget == run.KindOf(b).NeedsTarget
}

// haltOfPackageRun looks only at a run that has begun: the plan for a next one leaves halted packages out.
func haltOfPackageRun(halts []Halt, current *record.Run) *Halt {
	if current != nil && current.Packages != nil && !current.Packages.Birth {
		for _, change := range current.Packages.Changes {
			if halt := haltOfChange(halts, change); halt != nil {
				return halt
			}
		}
	}
	return nil
}

func haltOfChange(halts []Halt, change bootstrapv1.PackageChange) *Halt {
	for i, halt := range halts {
		if halt.Owner == string(change.Name) && halt.Request == packagesRequest(change.Revision) {
			return &halts[i]
		}
	}
	return nil
}

func (h Halt) covers(m *member) bool {
	switch h.Request.Source {
	case bootstrapv1.SourcePackage:
		return m.packages.Concerns(bootstrapv1.PackageName(h.Owner))
	case bootstrapv1.SourcePolicy:
		return slices.ContainsFunc(m.policies, func(p *policy) bool { return p.Name == h.Owner })
	}
	return h.Owner == m.Group
}

// lifted reports whether someone has done what the halt's message asks. In a move the Cluster is
// paused and its objects arrive one by one, so nothing is lifted then for want of an object.
func (c *Cluster) lifted(halt Halt) bool {
	paused := c.snapshot.Paused
	switch halt.Request.Source {
	case bootstrapv1.SourcePackage:
		return c.snapshot.Packages.Revision(bootstrapv1.PackageName(halt.Owner)) != halt.Request.ID && !paused
	case bootstrapv1.SourcePolicy:
		return !slices.ContainsFunc(c.policies, func(p *policy) bool {
			return p.Name == halt.Owner && !p.Spec.Paused && p.Spec.Automatic != (bootstrapv1.MaintenanceAutomatic{})
		}) && !paused
	case bootstrapv1.SourceInPlaceUpdate:
		return c.inPlaceHaltLifted(halt)
	}
	if g := c.groups[halt.Owner]; g != nil {
		return !slices.Contains(g.Requests, halt.Request)
	}
	return !paused
}

func (c *Cluster) inPlaceHaltLifted(halt Halt) bool {
	switch m := c.byName[halt.Machine]; {
	case halt.Policy != "":
		return !slices.ContainsFunc(c.policies, func(p *policy) bool { return p.Name == halt.Policy && !p.Spec.Paused }) && !c.snapshot.Paused
	case m == nil:
		return !c.snapshot.Paused
	default:
		return m.InPlaceUpdate == nil || *m.InPlaceUpdate != halt.Request || record.Satisfied(&m.Record, halt.Request)
	}
}
