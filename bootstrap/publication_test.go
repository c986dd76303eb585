package bootstrap_test

import (
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/teststore"
)

// laid is a case of a kOps release, with that release's version in place of the one that kOps's tests pretend to have.
func laid(t *testing.T, expected teststore.Case, version string) *teststore.Store {
	store := must(expected.Lay(t.TempDir()))
	check(store.Write(teststore.KopsVersion, []byte(version)))
	return store
}

// kops reconcile cluster writes the version and the completed spec first, and the workers' configurations last.
func TestANewKopsChangesAWorkerOnce(t *testing.T) {
	t.Parallel()
	groups := 0
	linked := filepath.Dir(string(must(teststore.Cases(""))[0]))
	for _, expected := range must(teststore.Cases("v1.36.0")) {
		next := teststore.Case(filepath.Join(linked, expected.Name()))
		if len(must(filepath.Glob(filepath.Join(string(next), "data", "*"+teststore.CompletedSpec+"*")))) == 0 {
			continue
		}
		g, store, answer := NewWithT(t), laid(t, expected, "1.36.0"), laid(t, next, "1.37.0")
		if store.ClusterName != answer.ClusterName {
			continue
		}
		read := func(earlier *bootstrap.Snapshot) *bootstrap.Snapshot {
			return must(bootstrap.Read(t.Context(), source(store))).After(earlier.Publications())
		}
		apply := func(object string) { check(store.Write(object, must(answer.Read(object)))) }
		before := must(bootstrap.Read(t.Context(), source(store)))
		apply(teststore.KopsVersion)
		g.Expect(read(before).Cluster().Warnings).To(BeEmpty(), "%s: no group awaits a kOps that has nothing new for it", expected.Name())
		apply(teststore.CompletedSpec)
		during := read(read(before))
		g.Expect(during.Cluster().Warnings).To(ConsistOf(ContainSubstring("keep the nodeup of kOps 1.36.0")), expected.Name())
		for _, name := range workerGroups(store) {
			apply(teststore.WorkerConfig(name))
		}
		after := read(during)
		g.Expect(after.Cluster().Warnings).To(BeEmpty())
		check(store.Write(teststore.KopsVersion, []byte("1.37.1")))
		g.Expect(read(after).Cluster().Warnings).To(BeEmpty(), expected.Name())

		for _, name := range workerGroups(store) {
			groups++
			describe := func(snapshot *bootstrap.Snapshot) *bootstrap.Node {
				return must(must(snapshot.Group(t.Context(), name, "")).Describe(bootstrap.Request{}))
			}
			g.Expect(describe(during).Configuration.Digest).To(Equal(describe(before).Configuration.Digest), "%s/%s", expected.Name(), name)
			g.Expect(describe(after).Configuration.KopsVersion).To(Equal("1.37.0"))
			g.Expect([]string{during.KopsVersionOf(name), after.KopsVersionOf(name)}).To(Equal([]string{"1.36.0", "1.37.0"}))
		}
	}
	NewWithT(t).Expect(groups).To(Equal(81))
}

func TestWhichGroupsKeepTheirKops(t *testing.T) {
	const group = "instancegroup/nodes"
	newContainerd := func(store *teststore.Store) error {
		return store.Set(teststore.CompletedSpec, "2.9.9", "spec", "containerd", "version")
	}
	for name, c := range map[string]struct {
		change func(*teststore.Store)
		held   bool
	}{
		"a new default": {func(s *teststore.Store) { check(newContainerd(s)) }, true},
		"a new Kubernetes": {func(s *teststore.Store) {
			check(s.Set(teststore.CompletedSpec, "1.35.0", "spec", "kubernetesVersion"))
		}, true},
		"a default that the group overrides": {func(s *teststore.Store) {
			check(newContainerd(s), s.Set(group, "2.0.0", "spec", "containerd", "version"))
		}, false},
		"a group that is applied, but at the Kubernetes that the control plane still runs": {func(s *teststore.Store) {
			check(s.Set(teststore.CompletedSpec, "1.35.0", "spec", "kubernetesVersion"), newContainerd(s), s.Set(nodesConfig, "2.9.9", "containerdConfig", "version"))
		}, false},
	} {
		g, store := NewWithT(t), cloud(t, "minimal-1.34")
		earlier := must(bootstrap.Read(t.Context(), source(store))).Publications()
		c.change(store)
		check(store.Write(teststore.KopsVersion, []byte("1.37.1")))
		alone := must(bootstrap.Read(t.Context(), source(store)))
		g.Expect(alone.After(earlier).KopsVersionOf("") != "1.37.1").To(Equal(c.held), name)
		g.Expect(alone.After(earlier).Digest() != alone.Digest()).To(Equal(c.held), name)

		for _, unusable := range []string{"", "1.34.0", strings.Repeat("../", 3)} {
			noted := map[string]bootstrap.Publication{"nodes": {KopsVersion: unusable, Digest: earlier["nodes"].Digest}}
			g.Expect(alone.After(noted).KopsVersionOf("nodes")).To(Equal("1.37.1"))
		}
	}
}
