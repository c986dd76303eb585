package bootstrap_test

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	. "github.com/onsi/gomega"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/bootstrap/pkibootstrap"
	"k8s.io/kops/pkg/client/simple/vfsclientset"
	"k8s.io/kops/pkg/commands"
	"k8s.io/kops/pkg/featureflag"
	"k8s.io/kops/pkg/pki"
	"k8s.io/kops/util/pkg/vfs"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/teststore"
)

func kopsBuilder(store *teststore.MetalStore) *commands.ConfigBuilder {
	featureflag.ParseFlags("Metal")
	return &commands.ConfigBuilder{
		Clientset:   vfsclientset.NewVFSClientset(vfs.Context, must(vfs.Context.BuildVfsPath(store.URL()))),
		ClusterName: store.ClusterName, InstanceGroupName: teststore.MetalGroup,
	}
}

// kopsControllerAnswer builds a bare-metal worker's configuration with the code that kops-controller runs.
func kopsControllerAnswer(t *testing.T, store *teststore.MetalStore) *commands.BootstrapData {
	builder := kopsBuilder(store)
	// Left to make its own, kOps would ignore the repository and ask the public release hosts.
	builder.AssetBuilder = assets.NewAssetBuilder(vfs.Context, must(builder.GetCluster(t.Context())).Spec.Assets, false)
	return must(builder.GetBootstrapData(t.Context()))
}

func TestBareMetalIsWhatKopsControllerServes(t *testing.T) {
	server := releases(t)
	// The repository keeps kOps's builder, in this process, on loopback.
	set := []string{"spec.assets.fileRepository=" + server.URL, "spec.packages=nfs-common", "spec.sysctlParameters=fs.pipe-user-pages-soft=1"}
	for name, versions := range map[string][2]string{
		"releases": {"1.34.3", "1.33.4"},
		"builds":   {server.URL + "/release/v1.33.4", server.URL + "/release/v1.34.3"},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			store := metal(t, teststore.MetalOptions{Releases: server, KubernetesVersion: versions[0], APIAddress: "192.0.2.10", Set: set})
			check(store.Set("instancegroup/"+teststore.MetalGroup, []any{"dedicated=db:NoSchedule"}, "spec", "taints"))
			from := bootstrap.Source{StateStore: store.URL(), ClusterName: store.ClusterName}
			snapshot := must(bootstrap.Read(t.Context(), from))

			want := kopsControllerAnswer(t, store)
			node := render(t, from, "", served)
			g.Expect(cmp.Diff(parse(must(json.Marshal(want.NodeupConfig))), parse(node.NodeupConfig))).To(BeEmpty())
			// kOps adds a ConfigBase that a worker never reads.
			g.Expect(cmp.Diff(strings.Replace(string(want.NodeupScript), "ConfigBase: file:///etc/kubernetes/kops/config\n", "", 1), string(node.KopsUserData))).To(BeEmpty())
			g.Expect(node.Warnings).To(BeEmpty())
			g.Expect(snapshot.Cluster()).To(And(HaveField("BareMetal", true), HaveField("APIHost", "192.0.2.10"), HaveField("KubernetesVersion", MatchRegexp(`^v1\.3.\.\d$`))))

			must(store.Kops(t.Context(), "edit", "cluster", "--set=spec.kubernetesVersion="+versions[1]))
			g.Expect(must(bootstrap.Read(t.Context(), from)).Digest()).To(Equal(snapshot.Digest()), "the edit is not applied")
			other := render(t, from, filepath.Base(versions[1]), spec{})
			g.Expect(cmp.Diff(parse(must(json.Marshal(kopsControllerAnswer(t, store).NodeupConfig))), unpin(g, other.NodeupConfig))).To(BeEmpty())

			check(store.Update(t.Context()))
			g.Expect(render(t, from, "", spec{})).To(Equal(other))
		})
	}
}

func TestHostKeySignsAsNodeupDoes(t *testing.T) {
	g := NewWithT(t)
	private, public, err := bootstrap.NewHostKey()
	g.Expect(err).NotTo(HaveOccurred())
	path := filepath.Join(t.TempDir(), "private.pem")
	check(os.WriteFile(path, private, 0o600))
	token := must(must(pkibootstrap.NewAuthenticatorFromFile(path)).CreateToken([]byte("request")))

	var signed pkibootstrap.AuthToken
	check(json.Unmarshal(must(base64.StdEncoding.DecodeString(strings.TrimPrefix(token, pkibootstrap.AuthenticationTokenPrefix))), &signed))
	g.Expect(verifies(must(pki.ParsePEMPublicKey(public)), signed)).To(BeTrue())
	another, _, _ := bootstrap.NewHostKey()
	g.Expect(another).NotTo(Equal(private))
}

func verifies(key *pki.PublicKey, token pkibootstrap.AuthToken) bool {
	digest := sha256.Sum256(token.Data)
	return ecdsa.VerifyASN1(key.Key.(*ecdsa.PublicKey), digest[:], token.Signature)
}

func TestBareMetalThroughRealKopsCommands(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	store := metal(t, teststore.MetalOptions{SkipUpdate: true})
	from := source(&store.Store)
	kops := func(args ...string) { must(store.Kops(t.Context(), args...)) }
	ca := func() bootstrap.CA { return must(bootstrap.Read(t.Context(), from)).Cluster().CA }

	g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.KopsClusterNotAppliedReason, "kops update cluster"))
	check(store.Update(t.Context()))
	group := onlyGroup(t, from)

	one := must(group.Render(bootstrap.Request{Host: &bootstrap.Host{Name: "one", PrivateKey: []byte("first key\n")}}))
	two := must(group.Render(bootstrap.Request{Host: &bootstrap.Host{Name: "two", PrivateKey: []byte("second key\n")}}))
	g.Expect(string(one.UserData)).To(And(ContainSubstring("first key"), ContainSubstring("hostname one")))
	g.Expect(one.Configuration).To(Equal(two.Configuration))
	g.Expect(must(group.Describe(bootstrap.Request{})).Configuration).To(Equal(one.Configuration))
	for _, name := range []string{"Upper", "a b", "$(reboot)", strings.Repeat("a.", 32) + "a"} {
		_, err := group.Render(bootstrap.Request{Host: &bootstrap.Host{Name: name, PrivateKey: []byte("key")}})
		g.Expect(err).To(beProblem(bootstrapv1.InvalidConfigReason, "cannot be a hostname"))
	}

	old := ca().Primary
	kops("create", "keypair", "kubernetes-ca")
	g.Expect(ca()).To(And(HaveField("Primary", old), HaveField("Trusted", HaveLen(2))))
	staged := ca().Trusted[1].ID
	g.Expect(render(t, from, "", spec{})).To(And(HaveField("SigningCA", old), HaveField("TrustedCAs", []string{old, staged})))
	kops("promote", "keypair", "kubernetes-ca")
	kops("distrust", "keypair", "kubernetes-ca")
	g.Expect(render(t, from, "", spec{})).To(And(HaveField("SigningCA", staged), HaveField("TrustedCAs", []string{staged})))

	registry := filepath.Join(t.TempDir(), "config.json")
	check(os.WriteFile(registry, []byte(`{"auths":{}}`), 0o600))
	kops("create", "secret", "dockerconfig", "-f", registry)
	g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.DockerConfigUndecidedReason, "Embed", "Omit"))

	check(store.Write(teststore.KopsVersion, []byte("1.36.1")))
	g.Expect(failure(t, from, "", served)).To(beProblem(bootstrapv1.KopsVersionUnsupportedReason, "bare-metal", "1.36.1", "1.37.0"))
}

// BenchmarkBesideKops uses bare metal, the only cloud for which kOps's builder needs no cloud account.
func BenchmarkBesideKops(b *testing.B) {
	server := releases(b)
	b.Setenv("KOPS_BASE_URL", server.URL+"/kops/1.37.0")
	store := metal(b, teststore.MetalOptions{Releases: server})
	from := source(&store.Store)
	b.Run("GetBootstrapData", func(b *testing.B) {
		for b.Loop() {
			must(kopsBuilder(store).GetBootstrapData(b.Context()))
		}
	})
	b.Run("ReadAndRender", func(b *testing.B) {
		for b.Loop() {
			must(tryRender(b, from, "", bootstrap.Request{Agent: someAgent()}))
		}
	})
	b.Run("Render", func(b *testing.B) {
		group := onlyGroup(b, from)
		for b.Loop() {
			must(group.Render(bootstrap.Request{Agent: someAgent()}))
		}
	})
}
