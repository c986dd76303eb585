// Package packages works out which packages each node should have, and how each KopsPackage stands.
// It does no I/O. Package maintenance carries out its answers.
package packages

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/problem"
)

// Name is a package's.
type Name = bootstrapv1.PackageName

// Catalog is one cluster's KopsPackages and active bundle. It is not safe for concurrent use.
type Catalog struct {
	// Requests are in the order of their names.
	Requests []*Request

	bundleName string
	bundle     *bootstrapv1.KopsPackageBundle
	names      []Name
	wishes     map[Name][]*Request
	revisions  map[Name]string
	rendered   map[renderKey]*rendering
}

// Request is a KopsPackage, parsed.
type Request struct {
	*bootstrapv1.KopsPackage
	selector labels.Selector
	// versions are the bundle's, highest first.
	versions []*bootstrapv1.PackageVersion
	// problem is what stands in the way whatever the node.
	problem *problem.Problem
}

// NewCatalog takes the name that the control plane gives, and that bundle if it exists.
func NewCatalog(bundleName string, bundle *bootstrapv1.KopsPackageBundle, asked []bootstrapv1.KopsPackage) *Catalog {
	c := &Catalog{
		bundleName: bundleName, bundle: bundle,
		wishes: map[Name][]*Request{}, revisions: map[Name]string{}, rendered: map[renderKey]*rendering{},
	}
	for i := range asked {
		c.Requests = append(c.Requests, c.newWish(&asked[i]))
	}
	slices.SortFunc(c.Requests, func(a, b *Request) int { return cmp.Compare(a.Name, b.Name) })
	for _, w := range c.Requests {
		name := w.Spec.PackageName
		c.wishes[name] = append(c.wishes[name], w)
		c.revisions[name] = digest(c.revisions[name], w.Name, w.Spec, w.Deleting(), w.Annotations[node.RetryAnnotation], w.versions)[:16]
	}
	c.names = slices.Sorted(maps.Keys(c.wishes))
	return c
}

func (c *Catalog) newWish(asked *bootstrapv1.KopsPackage) *Request {
	w := &Request{KopsPackage: asked}
	if c.bundle != nil {
		for _, p := range c.bundle.Spec.Packages {
			for i := range p.Versions {
				if p.Name == asked.Spec.PackageName {
					w.versions = append(w.versions, &p.Versions[i])
				}
			}
		}
	}
	slices.SortFunc(w.versions, func(a, b *bootstrapv1.PackageVersion) int { return compare(b.Version, a.Version) })

	var err error
	if w.selector, err = metav1.LabelSelectorAsSelector(&asked.Spec.Selector); err != nil {
		w.selector, w.problem = nil, problem.New(bootstrapv1.PackageSelectorInvalidReason, "spec.selector of KopsPackage %s must be mended: %v", w.Name, err)
	} else if !w.Deleting() {
		w.problem = c.lacks(w)
	}
	return w
}

func (c *Catalog) lacks(w *Request) *problem.Problem {
	switch name := w.Spec.PackageName; {
	case c.bundleName == "":
		return problem.New(bootstrapv1.PackageNoActiveBundleReason, "the cluster has no active bundle: set spec.packageBundleName of its KopsManagedControlPlane")
	case c.bundle == nil:
		return problem.New(bootstrapv1.PackageNoActiveBundleReason, "the active bundle, KopsPackageBundle %s, does not exist: create it or activate another", c.bundleName)
	case len(w.versions) == 0:
		return problem.New(bootstrapv1.PackageNotInBundleReason,
			"bundle %s has no package %s, so nodes keep what they have: activate a bundle that has it, or delete this KopsPackage", c.bundleName, name)
	case !w.latest() && w.find(bootstrapv1.SemanticVersion(w.Spec.Version)) == nil:
		return problem.New(bootstrapv1.PackageVersionNotInBundleReason,
			"bundle %s has no %s %s, so nodes keep what they have: ask for one of %s", c.bundleName, name, w.Spec.Version, w.offered())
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

// Deleting reports whether the KopsPackage is being deleted.
func (w *Request) Deleting() bool { return !w.DeletionTimestamp.IsZero() }

func (w *Request) matches(machineLabels map[string]string) bool {
	return w.selector != nil && w.selector.Matches(labels.Set(machineLabels))
}

// Selects reports whether a KopsPackage asks for its package on a Machine.
func Selects(asked *bootstrapv1.KopsPackage, machine metav1.Object) bool {
	selector, err := metav1.LabelSelectorAsSelector(&asked.Spec.Selector)
	return err == nil && asked.DeletionTimestamp.IsZero() && selector.Matches(labels.Set(machine.GetLabels()))
}

func (w *Request) latest() bool {
	return w.Spec.Version == "" || w.Spec.Version == bootstrapv1.LatestVersion
}

func (w *Request) find(version bootstrapv1.SemanticVersion) *bootstrapv1.PackageVersion {
	if i := slices.IndexFunc(w.versions, func(v *bootstrapv1.PackageVersion) bool { return v.Version == version }); i >= 0 {
		return w.versions[i]
	}
	return nil
}

func (w *Request) offered() string {
	var versions []string
	for _, v := range w.versions {
		versions = append(versions, string(v.Version))
	}
	return strings.Join(versions, ", ")
}

// choose returns the version for a node. It returns none, and no problem, if the node is to keep a
// version that the bundle lacks because latest never downgrades.
func (w *Request) choose(n Node, installed bootstrapv1.SemanticVersion) (*bootstrapv1.PackageVersion, *problem.Problem) {
	if !w.latest() {
		v := w.find(bootstrapv1.SemanticVersion(w.Spec.Version))
		if why := unsuitable(v, n); why != "" {
			return nil, problem.New(bootstrapv1.PackageVersionUnsuitableReason, "%s %s %s: ask for another version", w.Spec.PackageName, v.Version, why)
		}
		return v, nil
	}
	i := slices.IndexFunc(w.versions, func(v *bootstrapv1.PackageVersion) bool { return stable(v.Version) && unsuitable(v, n) == "" })
	if i < 0 {
		return nil, problem.New(bootstrapv1.PackageVersionUnsuitableReason,
			"the bundle has no stable %s for Kubernetes %.32q on %.32q: activate one that has, or ask for a version by number", w.Spec.PackageName, n.KubeletVersion, n.Architecture)
	}
	if installed == "" || compare(w.versions[i].Version, installed) >= 0 {
		return w.versions[i], nil
	}
	if v := w.find(installed); v != nil && unsuitable(v, n) == "" {
		return v, nil
	}
	return nil, nil
}

func unsuitable(v *bootstrapv1.PackageVersion, n Node) string {
	named := slices.ContainsFunc(v.Artifacts, func(a bootstrapv1.PackageArtifact) bool { return a.Architecture != "" })
	if named && !slices.ContainsFunc(v.Artifacts, func(a bootstrapv1.PackageArtifact) bool { return a.Architecture == n.Architecture }) {
		return fmt.Sprintf("has no artefact for %.32q", n.Architecture)
	}
	if v.Kubernetes == (bootstrapv1.KubernetesRange{}) {
		return ""
	}
	kubelet, err := semver.ParseTolerant(n.KubeletVersion)
	lowest, _ := semver.ParseTolerant(cmp.Or(v.Kubernetes.Min, "1.0")) // The CRD has checked both.
	highest, _ := semver.ParseTolerant(cmp.Or(v.Kubernetes.Max, "1.999"))
	if err != nil || kubelet.Major != 1 || kubelet.Minor < lowest.Minor || kubelet.Minor > highest.Minor {
		return fmt.Sprintf("does not suit Kubernetes %.32q", n.KubeletVersion)
	}
	return ""
}

// Newer returns the newest bundle of the active one's series, if that is newer. A stable bundle is
// not succeeded by a pre-release.
func Newer(active *bootstrapv1.KopsPackageBundle, all []bootstrapv1.KopsPackageBundle) *bootstrapv1.KopsPackageBundle {
	newest := active
	for i := range all {
		b := &all[i]
		if b.Spec.Series != active.Spec.Series || !b.DeletionTimestamp.IsZero() || (stable(active.Spec.Version) && !stable(b.Spec.Version)) {
			continue
		}
		if order := compare(b.Spec.Version, newest.Spec.Version); order > 0 || (order == 0 && newest != active && b.Name < newest.Name) {
			newest = b
		}
	}
	if newest == active {
		return nil
	}
	return newest
}

// compare takes a malformed version, which the CRD does not admit, for 0.0.0.
func compare(a, b bootstrapv1.SemanticVersion) int {
	first, _ := semver.Parse(string(a))
	second, _ := semver.Parse(string(b))
	return first.Compare(second)
}

func stable(version bootstrapv1.SemanticVersion) bool { return !strings.Contains(string(version), "-") }

func digest(parts ...any) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(parts) // API types always encode.
	return fmt.Sprintf("%x", hash.Sum(nil))
}
