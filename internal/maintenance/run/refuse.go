package run

import (
	"fmt"

	"github.com/blang/semver/v4"

	"github.com/capkops/capkops/internal/maintenance/record"
)

// CloudRefusal says why nodes of a cloud cannot be upgraded, or nothing.
func CloudRefusal(provider string) string {
	if provider == "openstack" {
		return "on OpenStack kops-controller issues no certificates to a registered node: replace the Machine"
	}
	return ""
}

// VersionRefusal says why a kubelet cannot go from one version to another in place, or nothing.
func VersionRefusal(from, to string) string {
	current, err := semver.ParseTolerant(from)
	if err != nil {
		return fmt.Sprintf("the kubelet's version %s cannot be understood: replace the Machine", record.Quote(from))
	}
	target, err := semver.ParseTolerant(to)
	switch {
	case err != nil:
		return fmt.Sprintf("%s is not a version: write it as v1.34.3", record.Quote(to))
	case target.LT(current):
		return fmt.Sprintf("%s to %s is a downgrade: replace the Machine", from, to)
	case target.Major != current.Major || target.Minor > current.Minor+1:
		return fmt.Sprintf("%s to %s skips a minor version: upgrade to v%d.%d first, or replace the Machine", from, to, current.Major, current.Minor+1)
	}
	return ""
}
