package bootstrap_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/teststore"
)

func TestEveryWorkerGroupOfKopsOwnCases(t *testing.T) {
	groups, largest := 0, 0
	for _, expected := range must(teststore.Cases("")) {
		store := must(expected.Lay(t.TempDir()))
		snapshot, err := bootstrap.Read(t.Context(), source(store))
		NewWithT(t).Expect(err).NotTo(HaveOccurred(), expected.Name())
		for _, name := range workerGroups(store) {
			groups++
			t.Run(expected.Name()+"/"+name, func(t *testing.T) {
				g := NewWithT(t)
				group, err := snapshot.Group(t.Context(), name, "")
				g.Expect(err).NotTo(HaveOccurred())
				published := must(store.Read(teststore.WorkerConfig(name)))

				node := must(group.Render(bootstrap.Request{Spec: served}))
				got := string(node.KopsUserData)
				if strings.HasPrefix(got, "Content-Type: multipart") {
					got = withoutCR(node.KopsUserData)
				}
				g.Expect(cmp.Diff(string(must(expected.UserData(name))), got)).To(BeEmpty())
				g.Expect(node.NodeupConfig).To(Equal(published))

				node = must(group.Render(bootstrap.Request{}))
				want := parse(published)
				delete(want, lifecycleHook)
				g.Expect(cmp.Diff(want, unpin(g, node.NodeupConfig))).To(BeEmpty())
				largest = max(largest, len(node.UserData))
			})
		}
	}
	NewWithT(t).Expect(groups).To(Equal(83))
	t.Logf("the largest pinned user data takes %d bytes", largest)
}

// The five cases are one cluster at five versions, so each is the answer for the other four.
func TestAnotherVersionIsWhatKopsWouldHaveMade(t *testing.T) {
	t.Parallel()
	stores := map[string]*teststore.Store{}
	for _, minor := range []string{"1.32", "1.33", "1.34", "1.35", "1.36"} {
		stores[minor] = cloud(t, "minimal-"+minor)
	}
	for from, store := range stores {
		for to, answer := range stores {
			t.Run(from+" to "+to, func(t *testing.T) {
				g := NewWithT(t)
				want := parse(must(answer.Read(nodesConfig)))
				version := want["KubernetesVersion"].(string)
				const public = "https://dl.k8s.io/release"
				origin, server := source(store), releases(t)
				if strings.Contains(version, "-") { // kOps does not embed the digests of pre-releases.
					origin.KubernetesReleaseURL = server.URL
					for _, asset := range render(t, source(answer), "", spec{}).Configuration.Assets {
						server.SetDigest(strings.TrimPrefix(asset.URLs[0], public), asset.SHA256)
					}
				}
				node := render(t, origin, version, spec{})
				config := strings.ReplaceAll(string(node.NodeupConfig), server.URL, public)
				g.Expect(cmp.Diff(want, unpin(g, []byte(config)))).To(BeEmpty())
				g.Expect(node.Configuration.KubernetesVersion).To(Equal("v" + version))
			})
		}
	}
}

func TestAnotherVersionDropsTheImageDigest(t *testing.T) {
	g := NewWithT(t)
	store := cloud(t, "minimal-warmpool")
	const image = "kops.k8s.io/remapped-image/kube-proxy:"
	digest := "@sha256:" + strings.Repeat("ab", 32)
	check(store.Replace(nodesConfig, image+"v1.32.0", image+"v1.32.0"+digest))

	g.Expect(parse(render(t, source(store), "v1.32.0", spec{}).NodeupConfig)["KubeProxy"]).To(HaveKeyWithValue("image", image+"v1.32.0"+digest))
	other := render(t, source(store), "v1.32.3", spec{}).NodeupConfig
	g.Expect(parse(other)["KubeProxy"]).To(HaveKeyWithValue("image", image+"v1.32.3"))
	g.Expect(parse(other)["warmPoolImages"]).To(ContainElement(image + "v1.32.3"))
	g.Expect(string(other)).NotTo(ContainSubstring(digest))
}

func TestAnotherVersionKeepsWhatTheOwnerChose(t *testing.T) {
	g := NewWithT(t)
	store := cloud(t, "minimal-1.34")
	check(
		store.Replace(nodesConfig, "https://github.com/containernetworking", "https://own.example.com"),
		store.Set(nodesConfig, int64(5), "KubeletConfig", "logLevel"),
		store.Set(nodesConfig, "a later kOps's", "KubeletConfig", "unknown"),
	)
	config := render(t, source(store), "1.33.0", spec{}).NodeupConfig
	g.Expect(string(config)).To(ContainSubstring("https://own.example.com/plugins/releases/download/v1.7.1/"))
	g.Expect(kubelet(config)).To(And(HaveKeyWithValue("logLevel", 5.0), HaveKey("unknown"), HaveKeyWithValue("registerSchedulable", true)))
}

func TestAnotherVersionComesFromTheRepositoryOrTheReleaseURL(t *testing.T) {
	g := NewWithT(t)
	store, server := cloud(t, "minimal-1.34"), releases(t)
	check(store.SetFileRepository(server.URL + "/files"))
	assets := func(from bootstrap.Source, version string) any {
		return parse(render(t, from, version, spec{}).NodeupConfig)["Assets"].(fields)["arm64"]
	}

	const embedded = "ae5a4fc6d733fc28ff198e2d80334e21fcb5c34e76b411c50fff9cb25accf05a"
	g.Expect(assets(source(store), "1.33.0")).To(ContainElement(embedded + "@" + server.URL + "/files/release/v1.33.0/bin/linux/arm64/kubelet"))
	g.Expect(server.Requests()).To(BeZero())

	path := "/files/release/v1.33.99/bin/linux/arm64/kubelet"
	g.Expect(assets(source(store), "1.33.99")).To(ContainElement(server.Digest(path) + "@" + server.URL + path))

	from := source(store)
	from.KubernetesReleaseURL, path = server.URL+"/own/", "/own/v1.33.0/bin/linux/arm64/kubelet"
	g.Expect(assets(from, "1.33.0")).To(ContainElement(server.Digest(path) + "@" + server.URL + path))

	server.SetDown(true)
	g.Expect(failure(t, from, "1.33.1", spec{})).To(beProblem(bootstrapv1.DigestUnavailableReason, "v1.33.1", "503", "kubernetesReleaseURL"))
}

func TestVersionsThatCannotBeHad(t *testing.T) {
	g := NewWithT(t)
	from := source(cloud(t, "minimal-1.33"))
	for _, version := range []string{"1.33", "latest", "v2.0.0", "https://example.com/v1.33.0", "1.33.0/../x"} {
		g.Expect(failure(t, from, version, spec{})).To(beProblem(bootstrapv1.KubernetesVersionInvalidReason, version))
	}
	g.Expect(failure(t, from, "1.31.0", spec{})).To(beProblem(bootstrapv1.KubernetesVersionInvalidReason, "v1.31.0", "1.32 to 1.37"))
	g.Expect(failure(t, from, "1.32.0", served)).To(beProblem(bootstrapv1.ServedConflictReason, "v1.32.0", "v1.33.0", "Pinned"))
	g.Expect(render(t, from, "v1.33.0", served)).To(Equal(render(t, from, "1.33.0", served)))
}

// kops reconcile cluster applies the control plane first, and holds workers at the version that it runs.
func TestWorkersFollowTheirGroupWhileTheControlPlaneMovesAhead(t *testing.T) {
	g := NewWithT(t)
	store := cloud(t, "minimal-1.33")
	check(store.Set(teststore.CompletedSpec, "1.34.3", "spec", "kubernetesVersion"), store.Set(nodesConfig, "v1.33.0", "KubernetesVersion"))
	g.Expect(must(bootstrap.Read(t.Context(), source(store))).Cluster().KubernetesVersion).To(Equal("v1.34.3"))
	g.Expect(onlyGroup(t, source(store)).KubernetesVersion()).To(Equal("v1.33.0"))
	g.Expect(render(t, source(store), "", served).Configuration.KubernetesVersion).To(Equal("v1.33.0"))
}

func TestVersionSkew(t *testing.T) {
	g := NewWithT(t)
	for _, worker := range []string{"v1.35.2", "1.35.0", "v1.32.0", "v1.34.9"} {
		g.Expect(bootstrap.CheckVersionSkew(worker, "v1.35.2+build")).To(Succeed())
	}
	for worker, cause := range map[string]string{"v1.35.3": "newer", "v1.36.0": "newer", "v1.31.9": "three minors"} {
		g.Expect(bootstrap.CheckVersionSkew(worker, "1.35.2")).To(beProblem(bootstrapv1.VersionSkewReason, worker, "v1.35.2", cause))
	}
	g.Expect(bootstrap.CheckVersionSkew("", "1.35.2")).To(beProblem(bootstrapv1.KubernetesVersionInvalidReason))
}

func controlPlaneConfig(store *teststore.Store) string {
	matches := must(filepath.Glob(store.Path("igconfig/control-plane/*/nodeupconfig.yaml")))
	return must(filepath.Rel(store.Path(""), matches[0]))
}
