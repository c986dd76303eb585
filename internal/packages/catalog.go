// Package packages works out which packages each node should have, and the status of each
// KopsPackage. It does no I/O: the controllers act on its answers.
package packages

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/problem"
	"github.com/capkops/capkops/internal/selection"
)

// Name is the name of a package.
type Name = bootstrapv1.PackageName

// Catalog is one cluster's KopsPackages and active bundle. It is safe for concurrent use.
type Catalog struct {
	// Requests are in the order of their names.
	Requests []*Request

	bundleName string
	bundle     *bootstrapv1.KopsPackageBundle
	names      []Name
	byPackage  map[Name][]*Request
	// positions gives the index in Requests for the name of a KopsPackage.
	positions map[string]int
	revisions map[Name]string
	plans     planCache

	// planning guards rendered. It also keeps the memory that rendering takes from being multiplied
	// by the number of callers.
	planning sync.Mutex
	rendered map[renderKey]*rendering
}

// Request is a KopsPackage, parsed.
type Request struct {
	// KopsPackage is the object as it was when the Catalog was made, and must not be changed.
	*bootstrapv1.KopsPackage
	selector labels.Selector
	// versions are the bundle's, highest first.
	versions []*bootstrapv1.PackageVersion
	// problem is what blocks the request on every node.
	problem *problem.Problem
}

// NewCatalog takes the name that the control plane gives, and that bundle if it exists. The Catalog
// keeps the bundle and the KopsPackages, and neither it nor the caller may change them.
func NewCatalog(bundleName string, bundle *bootstrapv1.KopsPackageBundle, asked []bootstrapv1.KopsPackage) *Catalog {
	c := &Catalog{
		bundleName: bundleName, bundle: bundle,
		byPackage: map[Name][]*Request{}, positions: map[string]int{}, revisions: map[Name]string{}, rendered: map[renderKey]*rendering{},
	}
	for i := range asked {
		c.Requests = append(c.Requests, &Request{KopsPackage: &asked[i]})
	}
	slices.SortFunc(c.Requests, func(a, b *Request) int { return cmp.Compare(a.Name, b.Name) })
	for i, r := range c.Requests {
		c.positions[r.Name] = i
		c.byPackage[r.Spec.PackageName] = append(c.byPackage[r.Spec.PackageName], r)
	}
	c.names = slices.Sorted(maps.Keys(c.byPackage))
	for name, requests := range c.byPackage {
		versions := c.versionsOf(name)
		for _, r := range requests {
			r.versions = versions
			c.check(r)
		}
		c.revisions[name] = revision(requests, versions)
	}
	return c
}

func (c *Catalog) versionsOf(name Name) (versions []*bootstrapv1.PackageVersion) {
	if c.bundle == nil {
		return nil
	}
	for _, p := range c.bundle.Spec.Packages {
		if p.Name == name {
			for i := range p.Versions {
				versions = append(versions, &p.Versions[i])
			}
		}
	}
	slices.SortFunc(versions, func(a, b *bootstrapv1.PackageVersion) int { return compare(b.Version, a.Version) })
	return versions
}

func (c *Catalog) check(r *Request) {
	var err error
	if r.selector, err = selection.OfPackage(&r.Spec); err != nil {
		r.selector, r.problem = nil, problem.New(bootstrapv1.PackageSelectorInvalidReason, "spec.selector of KopsPackage %s must be fixed: %v", r.Name, err)
	} else if !r.Deleting() {
		r.problem = c.lacks(r)
	}
}

func (c *Catalog) lacks(r *Request) *problem.Problem {
	switch name := r.Spec.PackageName; {
	case c.bundleName == "":
		return problem.New(bootstrapv1.PackageNoActiveBundleReason, "the cluster has no active bundle: set spec.packageBundleName of its KopsManagedControlPlane")
	case c.bundle == nil:
		return problem.New(bootstrapv1.PackageNoActiveBundleReason, "the active bundle, KopsPackageBundle %s, does not exist: create it or activate another", c.bundleName)
	case len(r.versions) == 0:
		return problem.New(bootstrapv1.PackageNotInBundleReason,
			"bundle %s has no package %s, so nodes keep what they have: activate a bundle that has it, or delete this KopsPackage", c.bundleName, name)
	case !r.latest() && r.find(bootstrapv1.SemanticVersion(r.Spec.Version)) == nil:
		return problem.New(bootstrapv1.PackageVersionNotInBundleReason,
			"bundle %s has no %s %s, so nodes keep what they have: ask for one of %s", c.bundleName, name, r.Spec.Version, r.offered())
	}
	return nil
}

// Revision changes with a package's KopsPackages and with its entry in the active bundle. It is
// the same after a move, and empty for a package that nothing names.
func (c *Catalog) Revision(name Name) string {
	if c == nil {
		return ""
	}
	return c.revisions[name]
}

// revision chains a digest through the requests. Each is that of a JSON array whose last element
// is the versions, which may be as large as the bundle and so are encoded only once.
func revision(requests []*Request, versions []*bootstrapv1.PackageVersion) (chain string) {
	last := encode(versions)
	for _, r := range requests {
		array := encode([]any{chain, r.Name, r.Spec, r.Deleting(), r.Annotations[node.RetryAnnotation]})
		chain = digest(array[:len(array)-1], []byte(","), last, []byte("]\n"))[:16]
	}
	return chain
}

// Deleting reports whether the KopsPackage is being deleted.
func (r *Request) Deleting() bool { return !r.DeletionTimestamp.IsZero() }

func (r *Request) matches(machineLabels map[string]string) bool {
	return r.selector != nil && r.selector.Matches(labels.Set(machineLabels))
}

// Selects reports whether a KopsPackage asks for its package on a Machine.
func Selects(asked *bootstrapv1.KopsPackage, machine metav1.Object) bool {
	selector, err := selection.OfPackage(&asked.Spec)
	return err == nil && asked.DeletionTimestamp.IsZero() && selector.Matches(labels.Set(machine.GetLabels()))
}

func encode(value any) []byte {
	encoded, _ := json.Marshal(value) // API types always encode.
	return encoded
}

func digest(parts ...[]byte) string {
	hash := sha256.New()
	for _, part := range parts {
		hash.Write(part)
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}
