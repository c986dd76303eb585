package kopsnode

import (
	"regexp"
	"slices"
	"testing"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/statestore"
	"github.com/capkops/capkops/internal/test/teststore"
)

var (
	bootConfigInUserData = regexp.MustCompile(`(?s)<< '__EOF_KUBE_ENV'\r?\n(.*?)__EOF_KUBE_ENV`)
	nodeupInUserData     = regexp.MustCompile(`/binaries/kops/([^/]+)/linux/amd64/nodeup`)
)

func TestAHostWithKopsOwnUserDataMatchesItsGroup(t *testing.T) {
	for _, c := range []struct {
		release, name, group string
		hasCAs, isWorker     bool
	}{
		{"", "minimal-1.34", "nodes", true, true},
		{"", "minimal-1.34", "master-us-test-1a", false, false},
		{"", "minimal_gce", "nodes", true, true},
		{"", "karpenter", "karpenter-nodes-default", true, true},
		{"", "apiservernodes", "apiserver", false, false},
		// With gossip, a worker reads the store itself.
		{"v1.35.0", "minimal_gossip", "nodes", false, true},
	} {
		t.Run(c.name+"/"+c.group, func(t *testing.T) {
			t.Parallel()
			g := NewWithT(t)
			cases, err := teststore.Cases(c.release)
			g.Expect(err).NotTo(HaveOccurred())
			expected := cases[slices.IndexFunc(cases, func(one teststore.Case) bool { return one.Name() == c.name })]
			store, err := expected.Lay(t.TempDir())
			g.Expect(err).NotTo(HaveOccurred())
			userData, err := expected.UserData(c.group)
			g.Expect(err).NotTo(HaveOccurred())
			host := parseBootConfig(bootConfigInUserData.FindSubmatch(userData)[1])
			g.Expect(len(host.trustedCAs) > 0).To(Equal(c.hasCAs))

			// kOps's tests name one version of nodeup whatever the store's is.
			host.kopsVersion = string(nodeupInUserData.FindSubmatch(userData)[1])
			g.Expect(store.Write(teststore.KopsVersion, []byte("1.35.0"))).To(Succeed())
			compare := func() (differences [][]string) {
				snapshot, err := bootstrap.Read(t.Context(), bootstrap.Source{StateStore: store.URL(), ClusterName: store.ClusterName, Nodeup: teststore.NodeupDigests()})
				g.Expect(err).NotTo(HaveOccurred())
				renderings := []*bootstrap.Node{nil}
				if c.isWorker {
					group, err := snapshot.Group(t.Context(), c.group, "")
					g.Expect(err).NotTo(HaveOccurred())
					rendered, err := group.Describe(bootstrap.Request{Spec: bootstrapv1.KopsConfigSpec{ConfigSource: bootstrapv1.ConfigSourceServed}})
					g.Expect(err).NotTo(HaveOccurred())
					renderings = append(renderings, rendered)
				}
				for _, rendered := range renderings {
					found, unknown := host.compare(appliedBoot(&statestore.View{Snapshot: snapshot, Cluster: snapshot.Cluster()}, c.group, rendered, host))
					g.Expect(unknown).To(BeEmpty())
					differences = append(differences, found)
				}
				return differences
			}
			g.Expect(compare()).To(HaveEach(ConsistOf(ContainSubstring("its nodeup is of kOps " + host.kopsVersion + ", not 1.35.0"))))
			host.kopsVersion = "1.35.0"
			g.Expect(compare()).To(HaveEach(BeEmpty()))

			g.Expect(store.StageCA()).Error().NotTo(HaveOccurred())
			if c.hasCAs {
				g.Expect(compare()).To(HaveEach(ConsistOf(ContainSubstring("trusts other CAs"))))
			} else {
				g.Expect(compare()).To(HaveEach(BeEmpty()), "its CAs are in a configuration that kOps has yet to apply")
			}
		})
	}
}

func TestAHostThatCannotBeComparedIsNeverCurrent(t *testing.T) {
	applied := boot{nodeupConfigHash: "a", kopsVersion: "1.37.0"}
	for says, c := range map[string]struct{ host, applied boot }{
		"no hash":   {boot{kopsVersion: "1.37.0"}, boot{kopsVersion: "1.37.0"}},
		`"unknown"`: {boot{nodeupConfigHash: "a", kopsVersion: "unknown"}, applied},
	} {
		differences, unknown := c.host.compare(c.applied)
		NewWithT(t).Expect(differences).To(BeEmpty())
		NewWithT(t).Expect(unknown).To(ContainSubstring(says))
	}
}
