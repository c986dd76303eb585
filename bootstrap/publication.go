package bootstrap

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/capkops/capkops/bootstrap/internal/release"
	"github.com/capkops/capkops/bootstrap/internal/state"
)

// Publication says which kOps a worker group's applied configuration goes with. A store does not
// record that: it names only the kOps that last applied any part of the cluster.
type Publication struct {
	KopsVersion string `json:"kopsVersion"`
	// Digest identifies the configuration.
	Digest string `json:"digest"`
}

// Publications returns, by worker group, what [Snapshot.After] needs to know of this Snapshot.
func (s *Snapshot) Publications() map[string]Publication {
	publications := map[string]Publication{}
	for _, group := range s.state.Groups {
		if group.Published != nil {
			publications[group.Name] = Publication{KopsVersion: s.stateOf(group).Kops.String(), Digest: publishedDigest(group)}
		}
	}
	return publications
}

// After returns the Snapshot in which each worker group that a new kOps has yet to reach keeps its
// earlier kOps, so that its nodeup and its configuration change together.
func (s *Snapshot) After(earlier map[string]Publication) *Snapshot {
	after := *s
	after.held = map[string]release.Kops{}
	for _, group := range s.state.Groups {
		was := earlier[group.Name]
		version, err := release.ParseKops(was.KopsVersion)
		if err == nil && !version.EQ(s.state.Kops.Version) && version.CheckServed() == nil && was.Digest == publishedDigest(group) && s.state.Behind(group) {
			after.held[group.Name] = version
			after.digest = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, after.digest, group.Name, version)))
		}
	}
	return &after
}

// KopsVersionOf returns the version of the nodeup that a worker group's nodes get. An empty name means the only group.
func (s *Snapshot) KopsVersionOf(name string) string {
	group, err := s.state.Worker(name)
	if err != nil {
		return s.state.Kops.String()
	}
	return s.stateOf(group).Kops.String()
}

// stateOf returns the state as a group's nodes are to see it.
func (s *Snapshot) stateOf(group *state.Group) *state.State {
	version, held := s.held[group.Name]
	if !held {
		return s.state
	}
	earlier := *s.state
	earlier.Kops = version
	return &earlier
}

func (s *Snapshot) heldWarnings() []string {
	if len(s.held) == 0 {
		return nil
	}
	names := slices.Sorted(maps.Keys(s.held))
	return []string{fmt.Sprintf(
		"kOps %s has yet to apply %d of the worker groups, such as %s, whose Machines keep the nodeup of kOps %s until then: let kops reconcile cluster finish, or run kops update cluster --yes",
		s.state.Kops, len(names), names[0], s.held[names[0]])}
}

func publishedDigest(group *state.Group) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(group.Published))
}
