package kopsnode

import (
	"cmp"
	"fmt"

	"github.com/blang/semver/v4"
	"k8s.io/apimachinery/pkg/util/sets"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/statestore"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/protocol"
	"github.com/capkops/capkops/internal/yamlinput"
)

// boot is what tells one generation of kOps's own user data for a group from another. An empty field is not known.
type boot struct {
	nodeupConfigHash, kopsVersion string
	// trustedCAs is empty for a host that reads the store itself, whose CAs the hash covers.
	trustedCAs []string
}

func reportedBoot(enrollment bootstrapv1.KopsNodeEnrollment) boot {
	return boot{nodeupConfigHash: enrollment.NodeupConfigHash, kopsVersion: enrollment.KopsVersion, trustedCAs: enrollment.TrustedCAs}
}

// appliedBoot is what the store gives a group now. rendered is nil for a group that cannot be rendered,
// and the host then has to say whether its boot configuration holds CAs.
func appliedBoot(view *statestore.View, group string, rendered *bootstrap.Node, host boot) boot {
	applied := boot{nodeupConfigHash: view.Cluster.NodeupConfigHashes[group], kopsVersion: view.Snapshot.KopsVersionOf(group)}
	if rendered != nil {
		applied.trustedCAs = parseBootConfig(rendered.Configuration.BootConfig).trustedCAs
	} else if len(host.trustedCAs) > 0 {
		applied.trustedCAs = protocol.CAFingerprints(view.Cluster.CACertificates)
	}
	return applied
}

// parseBootConfig reads kOps's nodeup.BootConfig, which does not name its kOps. A damaged one says nothing.
func parseBootConfig(content []byte) boot {
	var config struct {
		NodeupConfigHash string
		ConfigServer     struct{ CACertificates string }
	}
	if yamlinput.Unmarshal(content, &config) != nil {
		return boot{}
	}
	return boot{nodeupConfigHash: config.NodeupConfigHash, trustedCAs: protocol.CAFingerprints([]byte(config.ConfigServer.CACertificates))}
}

const otherNodeupConfig = "kOps has since applied another configuration to its instance group"

// compare says how a host is known to differ from its group. If it does not, unknown says why it may all the same, or nothing.
func (host boot) compare(applied boot) (differences []string, unknown string) {
	if host.nodeupConfigHash == "" || applied.nodeupConfigHash == "" {
		unknown = "kOps records no hash of the node's configuration, as on bare metal, so it cannot be compared with its group's"
	} else if host.nodeupConfigHash != applied.nodeupConfigHash {
		differences = append(differences, otherNodeupConfig)
	}
	has, hasErr := semver.ParseTolerant(host.kopsVersion)
	wants, wantsErr := semver.ParseTolerant(applied.kopsVersion)
	if cmp.Or(hasErr, wantsErr) != nil {
		unknown = fmt.Sprintf("its nodeup gave its version as %s, so it cannot be compared with kOps %s: replace the instance", record.Quote(host.kopsVersion), applied.kopsVersion)
	} else if !has.EQ(wants) {
		differences = append(differences, fmt.Sprintf("its nodeup is of kOps %s, not %s", has, wants))
	}
	if !sets.New(host.trustedCAs...).Equal(sets.New(applied.trustedCAs...)) {
		differences = append(differences, "it trusts other CAs than the store's keyset does (run kops update cluster --yes first, if that has not run since the keyset changed)")
	}
	return differences, unknown
}
