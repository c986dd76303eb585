package packages

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/blang/semver/v4"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/problem"
)

func (r *Request) latest() bool {
	return r.Spec.Version == "" || r.Spec.Version == bootstrapv1.LatestVersion
}

func (r *Request) find(version bootstrapv1.SemanticVersion) *bootstrapv1.PackageVersion {
	if i := slices.IndexFunc(r.versions, func(v *bootstrapv1.PackageVersion) bool { return v.Version == version }); i >= 0 {
		return r.versions[i]
	}
	return nil
}

func (r *Request) offered() string {
	var versions []string
	for _, v := range r.versions {
		versions = append(versions, string(v.Version))
	}
	return strings.Join(versions, ", ")
}

// choose returns the version for a node. It returns none, and no problem, if the node is to keep a
// version that the bundle lacks because latest never downgrades.
func (r *Request) choose(n Node, installed bootstrapv1.SemanticVersion) (*bootstrapv1.PackageVersion, *problem.Problem) {
	if !r.latest() {
		v := r.find(bootstrapv1.SemanticVersion(r.Spec.Version))
		if why := unsuitable(v, n); why != "" {
			return nil, problem.New(bootstrapv1.PackageVersionUnsuitableReason, "%s %s %s: ask for another version", r.Spec.PackageName, v.Version, why)
		}
		return v, nil
	}
	i := slices.IndexFunc(r.versions, func(v *bootstrapv1.PackageVersion) bool { return stable(v.Version) && unsuitable(v, n) == "" })
	if i < 0 {
		return nil, problem.New(bootstrapv1.PackageVersionUnsuitableReason,
			"the bundle has no stable %s for Kubernetes %.32q on %.32q: activate one that has, or ask for a version by number", r.Spec.PackageName, n.KubeletVersion, n.Architecture)
	}
	if installed == "" || compare(r.versions[i].Version, installed) >= 0 {
		return r.versions[i], nil
	}
	if v := r.find(installed); v != nil && unsuitable(v, n) == "" {
		return v, nil
	}
	return nil, nil
}

func unsuitable(v *bootstrapv1.PackageVersion, n Node) string {
	named := slices.ContainsFunc(v.Artifacts, func(a bootstrapv1.PackageArtifact) bool { return a.Architecture != "" })
	if named && !slices.ContainsFunc(v.Artifacts, func(a bootstrapv1.PackageArtifact) bool { return a.Architecture == n.Architecture }) {
		return fmt.Sprintf("has no artifact for %.32q", n.Architecture)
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
