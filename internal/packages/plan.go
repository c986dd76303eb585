package packages

import (
	"slices"
	"strings"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

var disruptions = []bootstrapv1.PackageDisruption{bootstrapv1.DisruptionNone, bootstrapv1.DisruptionDrain, bootstrapv1.DisruptionReboot}

// Pending reports whether there is work for a run. A nil Plan has none.
func (p *Plan) Pending() bool { return p != nil && len(p.Changes) > 0 }

// Lacking reports whether the node has work ahead, or is without a package that is asked of it.
func (p *Plan) Lacking() bool {
	if p == nil {
		return false
	}
	for _, e := range p.entries {
		if e.request != nil && e.installed == nil {
			return true
		}
	}
	return p.Pending()
}

// Concerns reports whether the package is on the node or is asked of it.
func (p *Plan) Concerns(name Name) bool {
	return p != nil && p.entries[name] != nil && (p.entries[name].request != nil || p.entries[name].installed != nil)
}

// lookUp returns the request's package, or nil if the plan was made without the request.
func (p *Plan) lookUp(r *Request) (e *entry, selected bool) {
	if p == nil {
		return nil, false
	}
	position, known := p.positions[r.Name]
	if !known {
		return nil, false
	}
	return p.entries[r.Spec.PackageName], p.selected[position] == 1
}

// Includes reports whether all of the changes are still wanted.
func (p *Plan) Includes(changes []bootstrapv1.PackageChange) bool {
	return p != nil && !slices.ContainsFunc(changes, func(a bootstrapv1.PackageChange) bool {
		return !slices.ContainsFunc(p.Changes, func(b bootstrapv1.PackageChange) bool {
			return a.Name == b.Name && a.Digest == b.Digest && a.Remove == b.Remove
		})
	})
}

// Disruption is the greatest that any version which comes or goes takes.
func (p *Plan) Disruption() bootstrapv1.PackageDisruption {
	greatest := 0
	for _, change := range p.Changes {
		greatest = max(greatest, slices.Index(disruptions, change.Disruption))
		if old := p.entries[change.Name].installed; old != nil {
			greatest = max(greatest, slices.Index(disruptions, old.Disruption))
		}
	}
	return disruptions[greatest]
}

// Summary names the changes, as "-old +exporter@1.10.0".
func (p *Plan) Summary() string {
	var words []string
	for _, change := range p.Changes {
		if change.Remove {
			words = append(words, "-"+string(change.Name))
		} else {
			words = append(words, "+"+string(change.Name)+"@"+string(change.Version))
		}
	}
	return strings.Join(words, " ")
}

// Body returns the changes as the agent takes them. Each call renders them again, and its result,
// which may take up to 768 KiB, is the caller's own.
func (p *Plan) Body() *node.Packages {
	body := &node.Packages{Reboot: p.Disruption() == bootstrapv1.DisruptionReboot}
	afterReboot := map[Name]bool{}
	for _, change := range p.Changes {
		if change.Remove {
			body.Remove = append(body.Remove, string(change.Name))
			continue
		}
		arriving := p.entries[change.Name].to.body()
		arriving.AfterReboot = change.Disruption == bootstrapv1.DisruptionReboot ||
			slices.ContainsFunc(change.Requires, func(r bootstrapv1.PackageRequirement) bool { return afterReboot[r.Name] })
		afterReboot[change.Name], body.Install = arriving.AfterReboot, append(body.Install, arriving)
	}
	return body
}

// Apply returns what is installed once the changes are made. Applying them twice changes nothing more.
func Apply(installed []bootstrapv1.InstalledPackage, changes []bootstrapv1.PackageChange) []bootstrapv1.InstalledPackage {
	installed = slices.Clone(installed)
	for _, change := range changes {
		installed = slices.DeleteFunc(installed, func(p bootstrapv1.InstalledPackage) bool { return p.Name == change.Name })
		if !change.Remove {
			installed = append(installed, change.InstalledPackage)
		}
	}
	if len(installed) == 0 {
		return nil
	}
	slices.SortFunc(installed, func(a, b bootstrapv1.InstalledPackage) int { return strings.Compare(string(a.Name), string(b.Name)) })
	return installed
}
