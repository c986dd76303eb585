package run

import (
	"fmt"
	"strings"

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

// OSRefusal says why a node with this OS image can take no run of any kind, or nothing.
func OSRefusal(osImage string) string {
	if strings.HasPrefix(osImage, "Container-Optimized OS") {
		return "Container-Optimized OS loses /etc at each boot, and each run of nodeup there hides the pods' volumes: replace the Machine"
	}
	return ""
}

// RepeatsUserData reports whether a node with this OS image runs its user data at every boot.
func RepeatsUserData(osImage string) bool { return strings.HasPrefix(osImage, "Flatcar") }

// UserDataRefusal is for such a node, if its user data has no guard against that.
const UserDataRefusal = "Flatcar runs its user data at every boot, and this node's is not known to do nothing the second time, " +
	"so a reboot would undo the upgrade: replace the Machine with one that this version of capkops bootstraps"

// RefusedAdvice precedes a refusal in the message of a KopsConfig's condition.
const RefusedAdvice = "an upgrade would be refused: "

// AdvisedRefusal returns the refusal in such a message, or nothing.
func AdvisedRefusal(message string) string {
	_, why, _ := strings.Cut(message, RefusedAdvice)
	return why
}
