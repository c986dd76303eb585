package packages

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/problem"
)

const failedReason = string(bootstrapv1.PackageFailed)

// Node is what packages depend on of a Machine.
type Node struct {
	Labels map[string]string
	// Joined is false until the Machine has a Node, from which the next two come.
	Joined                       bool
	Architecture, KubeletVersion string
	// Unsupported is why the node can take no plan, if it cannot.
	Unsupported string
	Record      bootstrapv1.PackageRecord
	// Halts says, for each package whose rollout has stopped, why.
	Halts map[Name]string
}

// Plan is what should happen to one node's packages. Nodes that are alike share one, so neither it
// nor anything that it holds may be changed.
type Plan struct {
	// Changes are those of the next run: removals, each before what it needs, and then installations, each after.
	Changes []bootstrapv1.PackageChange

	entries map[Name]*entry
	// selected has a byte for each of the Catalog's positions, which is 1 if that request selects the node.
	selected  string
	positions map[string]int
}

// entry is one package on one node.
type entry struct {
	installed *bootstrapv1.InstalledPackage
	// request is nil if no KopsPackage selects the node.
	request *Request
	target  bootstrapv1.SemanticVersion
	// to is nil if the package is not to be installed or changed from the bundle.
	to *rendering
	// leaving says that it is to be removed, problem permitting.
	leaving bool
	problem *problem.Problem
	// visiting and visited are for the search for dependencies.
	visiting, visited bool
}

func (e *entry) arriving() bool {
	return e.problem == nil && e.to != nil && (e.installed == nil || e.installed.Digest != e.to.record.Digest)
}

// result is what the node will have.
func (e *entry) result() *bootstrapv1.InstalledPackage {
	switch {
	case e == nil || (e.leaving && e.problem == nil):
		return nil
	case e.to != nil && e.problem == nil:
		return &e.to.record
	}
	return e.installed
}

// Resolve returns the plan for a node. A package that no KopsPackage names is left alone, so that
// a restore which brings the Machines back first uninstalls nothing.
func (c *Catalog) Resolve(n Node) *Plan {
	key := keyBuffers.Get().(*planKey)
	defer keyBuffers.Put(key)
	key.describe(c, n)
	if p := c.plans.get(*key); p != nil {
		return p
	}
	c.planning.Lock()
	defer c.planning.Unlock()
	p := c.plans.get(*key)
	if p == nil {
		p = c.plan(n, string((*key)[:len(c.Requests)]))
		c.plans.add(*key, p)
	}
	return p
}

func (c *Catalog) plan(n Node, selected string) *Plan {
	p := &Plan{entries: make(map[Name]*entry, len(c.names)), selected: selected, positions: c.positions}
	for _, installed := range n.Record.Installed {
		// The plan outlives the caller's record.
		installed.Requires = slices.Clone(installed.Requires)
		p.entries[installed.Name] = &entry{installed: &installed}
	}
	for _, name := range c.names {
		if p.entries[name] == nil {
			p.entries[name] = &entry{}
		}
		c.aim(p.entries[name], name, n)
	}
	names := slices.Sorted(maps.Keys(p.entries))
	p.refuseSharedPaths(names)
	// Holding one package back may hold back another, so this repeats until nothing more is held.
	order := p.order(names)
	for p.holdForDependencies(order) {
	}
	c.listChanges(p, order)
	p.Changes = slices.Clip(p.Changes)
	return p
}

// aim decides what is wanted of one package, without regard to the others.
func (c *Catalog) aim(e *entry, name Name, n Node) {
	e.request, e.problem = c.selecting(name, n.Labels)
	e.leaving = e.request == nil && e.installed != nil
	if e.request == nil && !e.leaving {
		e.problem = nil
		return
	}
	if e.problem == nil && e.request != nil && n.Joined {
		c.chooseVersion(e, n)
	}
	if i := slices.IndexFunc(n.Record.Failures, func(f bootstrapv1.PackageFailure) bool { return f.Name == name && f.Revision == c.revisions[name] }); i >= 0 {
		e.problem = problem.New(failedReason, "%s: %s", n.Record.Failures[i].Message, Advice)
		if e.leaving {
			e.problem.Message += ". If the uninstall command is at fault, install a fixed version with another KopsPackage, and delete that too"
		}
	}
	switch {
	case e.problem != nil || (!e.arriving() && !e.leaving):
	case n.Unsupported != "":
		e.problem = problem.New(bootstrapv1.PackageNodeUnsupportedReason, "%s", n.Unsupported)
	case n.Halts[name] != "":
		e.problem = problem.Wait(failedReason, "%s", n.Halts[name])
	}
}

// Advice says how to go on after a failure.
const Advice = "change the KopsPackage or the active bundle, or give the KopsPackage's " + node.RetryAnnotation + " annotation a new value"

// selecting returns the request that selects a Machine. A selector that cannot be read may mean any Machine.
func (c *Catalog) selecting(name Name, labels map[string]string) (chosen *Request, fault *problem.Problem) {
	var unreadable *problem.Problem
	for _, r := range c.byPackage[name] {
		switch {
		case r.Deleting():
		case r.selector == nil:
			unreadable = r.problem
		case !r.matches(labels):
		case chosen == nil:
			chosen, fault = r, r.problem
		case !maps.Equal(r.Spec.Values, chosen.Spec.Values) || (r.Spec.Version != chosen.Spec.Version && (!r.latest() || !chosen.latest())):
			fault = problem.New(bootstrapv1.PackageRequestsConflictReason,
				"KopsPackages %s and %s ask for %s differently: make them agree, or select other Machines", chosen.Name, r.Name, name)
		}
	}
	if chosen == nil {
		return nil, unreadable
	}
	return chosen, fault
}

func (c *Catalog) chooseVersion(e *entry, n Node) {
	var installed bootstrapv1.SemanticVersion
	if e.installed != nil {
		installed = e.installed.Version
	}
	v, fault := e.request.choose(n, installed)
	switch {
	case fault != nil:
		e.problem = fault
	case v == nil:
		e.target = installed
	default:
		e.target, e.to = v.Version, c.render(e.request, v, n.Architecture)
		e.problem = e.to.problem
	}
}

// order returns the names, each after those that it needs, and stops the packages of any cycle.
func (p *Plan) order(names []Name) (ordered []Name) {
	var trail []string
	var visit func(name Name)
	visit = func(name Name) {
		e := p.entries[name]
		switch {
		case e == nil || e.visited:
			return
		case e.visiting:
			p.refuseCycle(slices.Concat(trail[slices.Index(trail, string(name)):], []string{string(name)}))
			return
		}
		e.visiting, trail = true, append(trail, string(name))
		if needs := cmp.Or(e.result(), e.installed); needs != nil {
			for _, required := range needs.Requires {
				visit(required.Name)
			}
		}
		e.visited, trail, ordered = true, trail[:len(trail)-1], append(ordered, name)
	}
	for _, name := range names {
		visit(name)
	}
	return ordered
}

func (p *Plan) refuseCycle(cycle []string) {
	var fault *problem.Problem
	for _, name := range cycle {
		if e := p.entries[Name(name)]; e.arriving() {
			if fault == nil {
				fault = problem.New(bootstrapv1.PackageDependencyCycleReason,
					"the dependencies are circular (%s): fix them in a new bundle", strings.Join(cycle, " needs "))
			}
			e.problem = fault
		}
	}
}

// holdForDependencies stops one change that would leave a package without what it needs, and reports whether it did.
func (p *Plan) holdForDependencies(order []Name) bool {
	for _, name := range order {
		e := p.entries[name]
		stays := e.result()
		if stays == nil {
			continue
		}
		for _, required := range stays.Requires {
			dependency := p.entries[required.Name]
			switch {
			case satisfies(dependency.result(), required):
			case dependency != nil && dependency.problem == nil && satisfies(dependency.installed, required):
				dependency.problem = problem.New(bootstrapv1.PackageStillNeededReason,
					"%s %s stays because %s %s needs %s: remove that package first", required.Name, dependency.installed.Version, name, stays.Version, describe(required))
				return true
			case e.problem == nil && e.to != nil:
				e.problem = missing(stays, required, dependency)
				return true
			}
		}
	}
	return false
}

func satisfies(have *bootstrapv1.InstalledPackage, required bootstrapv1.PackageRequirement) bool {
	return have != nil && (required.MinVersion == "" || compare(have.Version, required.MinVersion) >= 0)
}

func describe(required bootstrapv1.PackageRequirement) string {
	if required.MinVersion == "" {
		return string(required.Name)
	}
	return string(required.Name) + " " + string(required.MinVersion) + " or later"
}

func missing(p *bootstrapv1.InstalledPackage, required bootstrapv1.PackageRequirement, dependency *entry) *problem.Problem {
	fix := "add a KopsPackage for it that selects the same Machines"
	if dependency != nil && dependency.request != nil {
		fix = "see KopsPackage " + dependency.request.Name
	}
	return problem.New(bootstrapv1.PackageDependencyMissingReason, "%s %s needs %s: %s", p.Name, p.Version, describe(required), fix)
}

// listChanges leaves to a later run what does not fit in this one's body.
func (c *Catalog) listChanges(p *Plan, order []Name) {
	for _, name := range slices.Backward(order) {
		if e := p.entries[name]; e.leaving && e.problem == nil {
			p.Changes = append(p.Changes, bootstrapv1.PackageChange{InstalledPackage: *e.installed, Remove: true, Revision: c.revisions[name]})
		}
	}
	size := 0
	for _, name := range order {
		if e := p.entries[name]; e.arriving() {
			if size += e.to.size; size > maxBodySize {
				return
			}
			p.Changes = append(p.Changes, bootstrapv1.PackageChange{InstalledPackage: e.to.record, Revision: c.revisions[name]})
		}
	}
}
