// Package release knows the versions of kOps and Kubernetes, and where their files are published.
package release

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/blang/semver/v4"
	kopsbase "k8s.io/kops"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
)

const (
	olderKopsMinors = 2
	newerKopsMinors = 1
	maxWorkerLag    = 3
)

// Linked is the kOps in this binary. It is not kops.Version, which KOPS_BASE_URL can change.
var Linked = Kops{semver.MustParse(kopsbase.KOPS_RELEASE_VERSION)}

// Kops is a version of kOps.
type Kops struct{ semver.Version }

// ParseKops reads the content of kops-version.txt.
func ParseKops(text string) (Kops, error) {
	version, err := semver.Parse(strings.TrimPrefix(strings.TrimSpace(text), "v"))
	return Kops{version}, err
}

// CheckServed fails for a kOps whose stores cannot be served.
func (k Kops) CheckServed() error {
	oldest, newest := Linked.Minor-olderKopsMinors, Linked.Minor+newerKopsMinors
	if k.Major == Linked.Major && oldest <= k.Minor && k.Minor <= newest {
		return nil
	}
	fix := "upgrade capkops"
	if k.LT(Linked.Version) {
		fix = "apply the cluster with a newer kops"
	}
	return problem.New(bootstrapv1.KopsVersionUnsupportedReason,
		"the cluster was last applied by kOps %s, and this capkops, built with kOps %s, supports 1.%d to 1.%d: %s", k, Linked, oldest, newest, fix)
}

// CheckLinked fails unless the linked kOps's builders fit this version. need says what wants
// them, and otherwise how to do without.
func (k Kops) CheckLinked(need, otherwise string) error {
	if k.Minor == Linked.Minor {
		return nil
	}
	return problem.New(bootstrapv1.KopsVersionUnsupportedReason,
		"%s needs the builders of the cluster's own kOps minor, but the cluster was last applied by kOps %s and this capkops is built with kOps %s: bring the two to one minor%s",
		need, k, Linked, otherwise)
}

// Warning is what to tell of a kOps that is served but newer than the linked one, or nil.
func (k Kops) Warning() *problem.Error {
	if k.Minor <= Linked.Minor {
		return nil
	}
	return &problem.Error{Reason: bootstrapv1.KopsVersionNewerReason, Message: fmt.Sprintf(
		"the cluster was last applied by kOps %s, which is newer than the kOps %s that this capkops is built with: check that a new node joins, and upgrade capkops", k, Linked)}
}

// Kubernetes is a version of Kubernetes.
type Kubernetes struct {
	semver.Version
	// BaseURL is set if the version was given to kOps as the URL of a build.
	BaseURL string
}

// Tag is the version as the kubelet reports it.
func (k Kubernetes) Tag() string { return "v" + k.String() }

// ParseKubernetes reads a whole version, with or without its v.
func ParseKubernetes(text string) (Kubernetes, error) {
	version, err := semver.Parse(strings.TrimPrefix(strings.TrimSpace(text), "v"))
	if err != nil || version.Major != 1 {
		return Kubernetes{}, problem.New(bootstrapv1.KubernetesVersionInvalidReason,
			"%q is not a Kubernetes version: give all three numbers, as in v1.34.3", text)
	}
	return Kubernetes{Version: version}, nil
}

var versionInURL = regexp.MustCompile(`^https?://.*/(v1\.\d+\.\d+[^/]*)`)

// ParseKopsKubernetes reads a version as kOps stores it, which may be a URL.
func ParseKopsKubernetes(text string) (Kubernetes, error) {
	match := versionInURL.FindStringSubmatch(text)
	if match == nil {
		return ParseKubernetes(text)
	}
	tag, err := url.PathUnescape(match[1])
	if err != nil {
		return Kubernetes{}, err
	}
	version, err := ParseKubernetes(tag)
	version.BaseURL = text
	return version, err
}

// CheckSkew fails for a worker that Kubernetes does not support under that control plane.
func CheckSkew(worker, controlPlane Kubernetes) error {
	switch {
	case worker.Minor > controlPlane.Minor || worker.Minor == controlPlane.Minor && worker.Patch > controlPlane.Patch:
		return problem.New(bootstrapv1.VersionSkewReason,
			"Kubernetes %s is newer than the control plane's %s: upgrade the control plane first, or ask for an older version",
			worker.Tag(), controlPlane.Tag())
	case worker.Minor+maxWorkerLag < controlPlane.Minor:
		return problem.New(bootstrapv1.VersionSkewReason,
			"Kubernetes %s is more than three minors behind the control plane's %s: ask for v1.%d or later",
			worker.Tag(), controlPlane.Tag(), controlPlane.Minor-maxWorkerLag)
	}
	return nil
}
