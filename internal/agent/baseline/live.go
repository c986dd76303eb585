package baseline

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

// A live change runs no nodeup, so the taints with which the kubelet registers stay the old ones
// until the next boot. nodeup writes them as a flag up to kOps 1.35, and as a field since. It writes no labels.
var taintsIn = map[string]*regexp.Regexp{
	kubeletFlags:       regexp.MustCompile(` ?--register-with-taints=[^\s"]*`),
	host.KubeletConfig: regexp.MustCompile(`(?m)^registerWithTaints:\n(?:[- ] .*\n)*`),
}

// noBoot is no boot's ID.
const noBoot = "none"

// Expects reports whether a file was recorded with this content and these attributes.
func (s *Store) Expects(path string, content []byte, attributes host.Attributes) bool {
	b, _ := s.load() // A damaged one expects nothing.
	recorded := b.Configuration[path]
	return recorded.SHA256 == fmt.Sprintf("%x", sha256.Sum256(content)) && recorded.Attributes == attributes
}

// NodeupWrites reports whether a managed file is one that nodeup writes on this host.
func (s *Store) NodeupWrites(path string, settings node.AgentSettings) bool {
	// A registry's file is taken for nodeup's only by its form.
	return !strings.HasPrefix(path, "/etc/containerd/certs.d/") &&
		slices.Contains(configurationFiles(s.Disk, node.AgentSettings{NodeupPaths: settings.NodeupPaths}), path)
}

// RecordLive takes only the given files as right, and forgets those of them that are no longer managed.
// nodeupPending says that nodeup may yet run in this boot.
func (s *Store) RecordLive(settings node.AgentSettings, paths []string, nodeupPending bool) error {
	b, err := s.load()
	if err != nil || b.Configuration == nil {
		return nil //nolint:nilerr // A damaged one stays, and is reported, until an upgrade replaces it.
	}
	s.acceptTaints(b)
	maps.DeleteFunc(b.Configuration, func(path string, _ fingerprint) bool { return slices.Contains(paths, path) })
	maps.Copy(b.Configuration, s.take(slices.DeleteFunc(configurationFiles(s.Disk, settings), func(path string) bool { return !slices.Contains(paths, path) }), nil))
	if b.OldTaints, err = s.Disk.BootID(); err != nil {
		return err
	}
	if nodeupPending {
		b.OldTaints = noBoot
	}
	return s.write(b)
}

// RecordTaints is called when nodeup has run to its end. From then on an edit of the taints counts again.
func (s *Store) RecordTaints() error {
	b, _ := s.load() // A damaged one has no old taints.
	if !s.acceptTaints(b) {
		return nil
	}
	b.OldTaints = ""
	return s.write(b)
}

// acceptTaints reports whether nodeup may have run since a live change. If so, it takes the files as
// right that differ in nothing but the taints.
func (s *Store) acceptTaints(b stored) bool {
	if bootID, err := s.Disk.BootID(); err != nil || b.OldTaints == "" || b.OldTaints == bootID {
		return false
	}
	for path, now := range s.take(slices.Collect(maps.Keys(taintsIn)), b.Configuration) {
		if old, managed := b.Configuration[path]; managed && old.WithoutTaints == now.WithoutTaints && old.Attributes == now.Attributes {
			b.Configuration[path] = now
		}
	}
	return true
}

// digestWithoutTaints is empty for a file that never holds any.
func digestWithoutTaints(disk host.Disk, path string) string {
	taints, holds := taintsIn[path]
	if !holds {
		return ""
	}
	content, _ := disk.Read(path) // It has just been read.
	return fmt.Sprintf("%x", sha256.Sum256(taints.ReplaceAll(content, nil)))
}
