package bootstrap_test

import (
	"crypto/ed25519"
	"encoding/hex"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/kops/upup/pkg/fi/secrets"
	"k8s.io/kops/util/pkg/vfs"
	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/teststore"
)

func someAgent() *bootstrap.Agent {
	agent := &bootstrap.Agent{TrustedKeys: []ed25519.PublicKey{make([]byte, ed25519.PublicKeySize)}}
	for _, architecture := range []string{"amd64", "arm64"} {
		agent.Binaries = append(agent.Binaries, node.Artifact{
			Architecture: architecture, SHA256: strings.Repeat("c", 64),
			URLs: []string{"https://releases.example.com/capkops/v1.0.0/capkops-agent-linux-" + architecture},
		})
	}
	return agent
}

// noise is text that compresses to about size bytes.
func noise(size int) string {
	random := make([]byte, size)
	must(rand.NewChaCha8([32]byte{}).Read(random))
	return hex.EncodeToString(random) + "\n"
}

func TestTaintsAndKubeletSettingsReachNodeupsOwnType(t *testing.T) {
	g := NewWithT(t)
	store := cloud(t, "minimal-1.34")
	check(
		store.Set(nodesConfig, []any{"dedicated=web:NoSchedule", "gpu:NoExecute"}, "KubeletConfig", "taints"),
		store.Set(nodesConfig, fields{"cpu": "1", "memory": "1Gi"}, "KubeletConfig", "kubeReserved"),
		store.Set(nodesConfig, fields{"Old": "true"}, "KubeletConfig", "featureGates"),
	)
	quantities := map[string]resource.Quantity{"cpu": resource.MustParse("250m")}
	settings := &bootstrapv1.KubeletSettings{
		MaxPods: new(int32(50)), PodPidsLimit: new(int64(4194304)), KubeReserved: quantities, SystemReserved: quantities,
		EvictionHard: new(""), EvictionSoft: "memory.available<1Gi", EvictionSoftGracePeriod: "memory.available=30s",
		ImageGCHighThresholdPercent: new(int32(70)), ImageGCLowThresholdPercent: new(int32(0)), SerializeImagePulls: new(false),
		ContainerLogMaxSize: "5Mi", ContainerLogMaxFiles: new(int32(3)), CPUManagerPolicy: "static", TopologyManagerPolicy: "restricted",
		AllowedUnsafeSysctls: []string{"net.*"}, FeatureGates: map[string]bool{"New": false}, LogLevel: new(int32(0)),
		ShutdownGracePeriod: &metav1.Duration{Duration: time.Minute}, ShutdownGracePeriodCriticalPods: &metav1.Duration{},
	}
	rendered := render(t, source(store), "", spec{Kubelet: settings, Taints: []bootstrapv1.Taint{{Key: "dedicated", Value: "db", Effect: "NoSchedule"}}})

	var config nodeup.Config
	g.Expect(yaml.UnmarshalStrict(rendered.NodeupConfig, &config)).To(Succeed())
	want := parse(must(yaml.Marshal(settings)))
	want["kubeReserved"] = fields{"cpu": "250m", "memory": "1Gi"}
	want["featureGates"] = fields{"Old": "true", "New": "false"}
	want["taints"] = []any{"dedicated=db:NoSchedule", "gpu:NoExecute", uninitialized}
	want["cgroupDriver"] = "systemd"
	for key, value := range want {
		g.Expect(parse(must(yaml.Marshal(config.KubeletConfig)))).To(HaveKeyWithValue(key, value))
	}
}

func TestConfigurationDescribesTheNode(t *testing.T) {
	g := NewWithT(t)
	store := cloud(t, "minimal-1.34")
	check(
		store.Set(nodesConfig, fields{"team": "a"}, "KubeletConfig", "nodeLabels"),
		store.Set(nodesConfig, []any{fields{"name": "a", "path": "/srv/a"}, fields{"name": "b"}}, "FileAssets"),
		store.Set(nodesConfig, []any{[]any{fields{"manifest": "x"}}, []any{fields{"name": "clean.timer"}}}, "Hooks"),
		store.Set(teststore.CompletedSpec, fields{"httpProxy": fields{"host": "proxy", "port": int64(3128)}, "excludes": "a,b"}, "spec", "egressProxy"),
	)
	rendered := must(onlyGroup(t, source(store)).Describe(bootstrap.Request{
		Spec:         spec{Files: []bootstrapv1.File{{Path: "/a", Content: "a"}, {Path: "/b", ContentFrom: &bootstrapv1.FileSource{}}}},
		FileContents: map[string][]byte{"/b": []byte("b")}, Agent: someAgent(),
	}))
	g.Expect(rendered.UserData).To(BeNil())
	g.Expect(rendered.Labels).To(Equal(map[string]string{"team": "a", "node-role.kubernetes.io/node": "", "kops.k8s.io/instancegroup": "nodes"}))

	configuration := rendered.Configuration
	base := strings.TrimPrefix(*bootConfig(rendered).ConfigBase, "file://")
	g.Expect(bootConfig(rendered).ConfigServer).To(BeNil())
	g.Expect(configuration.Files).To(Equal([]node.File{
		{Path: "/a", Owner: "root:root", Mode: 0o644, Content: []byte("a")},
		{Path: "/b", Owner: "root:root", Mode: 0o600, Content: []byte("b")},
		{Path: base + "/igconfig/node/nodes/nodeupconfig.yaml", Owner: "root:root", Mode: 0o600, Content: rendered.NodeupConfig},
	}))
	g.Expect(configuration.Environment).To(ContainElements(
		node.Variable{Name: "AWS_REGION", Value: "us-test-1"}, node.Variable{Name: "https_proxy", Value: "http://proxy:3128"}, node.Variable{Name: "NO_PROXY", Value: "a,b"}))
	g.Expect(configuration.NodeupPaths).To(ContainElements("/srv/a", "/srv/kubernetes/assets/b", "/lib/systemd/system/kops-hook-0-ig.service", "/etc/systemd/system/clean.timer"))
	g.Expect(configuration.Assets).To(And(HaveLen(12), ContainElement(node.Artifact{
		Architecture: "arm64", SHA256: "ca70e7dbd6616ca782a59b5d3ac86909123fdaa9fa3f89dcf29051c70eee7ce9",
		URLs: []string{"https://github.com/opencontainers/runc/releases/download/v1.5.1/runc.arm64"},
	})))
	g.Expect(configuration.Agent).To(Equal(someAgent().Binaries))
	g.Expect(configuration.TrustedKeys).To(Equal(someAgent().TrustedKeys))
}

func TestConfigurationDigest(t *testing.T) {
	g := NewWithT(t)
	store := cloud(t, "minimal-1.34")
	group := onlyGroup(t, source(store))
	digest := func(request bootstrap.Request) string { return must(group.Render(request)).Configuration.Digest }
	plain := digest(bootstrap.Request{})
	for _, request := range []bootstrap.Request{
		{Spec: spec{InstanceGroup: "nodes", ConfigSource: bootstrapv1.ConfigSourcePinned, MaxUserDataBytes: 9000, PreNodeupCommands: []string{}}},
		{Spec: spec{Agent: bootstrapv1.AgentSkip}, Agent: someAgent()},
	} {
		g.Expect(digest(request)).To(Equal(plain))
	}

	otherKey, otherBinary := someAgent(), someAgent()
	otherKey.TrustedKeys[0][0], otherBinary.Binaries[0].SHA256 = 1, strings.Repeat("d", 64)
	seen := []string{plain}
	for i, request := range []bootstrap.Request{
		{Spec: served}, {Agent: someAgent()}, {Agent: otherKey}, {Agent: otherBinary},
		{Spec: spec{PreNodeupCommands: []string{"a"}}}, {Spec: spec{PostNodeupCommands: []string{"a"}}},
		{Spec: spec{Files: []bootstrapv1.File{{Path: "/a"}}}}, {Spec: spec{Files: []bootstrapv1.File{{Path: "/a", Mode: "700"}}}},
		{Spec: spec{Taints: []bootstrapv1.Taint{{Key: "a", Effect: "NoExecute"}}}},
	} {
		g.Expect(seen).NotTo(ContainElement(digest(request)), "request %d", i)
		seen = append(seen, digest(request))
	}
	check(store.Set(nodesConfig, "a", "KubeletConfig", "nodeLabels", "team"))
	g.Expect(seen).NotTo(ContainElement(render(t, source(store), "", spec{}).Configuration.Digest))
}

func TestTheSameInputGivesTheSameBytes(t *testing.T) {
	from := source(cloud(t, "complex"))
	request := bootstrap.Request{Agent: someAgent(), Spec: spec{
		Files:   []bootstrapv1.File{{Path: "/a", Content: noise(3000)}},
		Kubelet: &bootstrapv1.KubeletSettings{FeatureGates: map[string]bool{"A": true, "B": false, "C": true}},
	}}
	want, group := must(onlyGroup(t, from).Render(request)), onlyGroup(t, from)
	var renders sync.WaitGroup
	for range 8 {
		renders.Go(func() {
			for range 20 {
				got := must(group.Render(request))
				if !reflect.DeepEqual(got, want) {
					t.Error("two renderings differ")
				}
				// A caller may do as it likes with its Node.
				clear(got.NodeupConfig)
				clear(got.KopsUserData)
				clear(got.Labels)
				clear(got.Configuration.BootConfig)
				clear(got.Configuration.Files[1].Content)
				clear(got.Configuration.Nodeup[0].URLs)
			}
		})
	}
	renders.Wait()
}

func TestUserDataLimit(t *testing.T) {
	g := NewWithT(t)
	aws, gce := source(cloud(t, "minimal-1.34")), source(cloud(t, "minimal_gce"))
	withFile := func(size int, limit int32) spec {
		return spec{Files: []bootstrapv1.File{{Path: "/a", Content: noise(size)}}, MaxUserDataBytes: limit}
	}
	g.Expect(len(render(t, aws, "", withFile(5000, 0)).UserData)).To(BeNumerically("<=", 16384))
	g.Expect(failure(t, aws, "", withFile(13000, 0))).To(beProblem(bootstrapv1.UserDataTooLargeReason, "aws allows 16384", "maxUserDataBytes"))
	g.Expect(failure(t, aws, "", withFile(13000, 100000))).To(Succeed())
	g.Expect(failure(t, gce, "", withFile(13000, 0))).To(Succeed())

	least := int32(len(render(t, gce, "", withFile(0, 9000)).UserData))
	g.Expect(failure(t, gce, "", withFile(0, least))).To(Succeed())
	g.Expect(failure(t, gce, "", withFile(0, least-1))).To(beProblem(bootstrapv1.UserDataTooLargeReason, "spec.maxUserDataBytes allows"))

	full := must(onlyGroup(t, aws).Render(bootstrap.Request{Agent: someAgent()}))
	g.Expect(string(full.UserData)).To(ContainSubstring(string(full.KopsUserData)), "with the agent it fits uncompressed")
	t.Logf("with the agent: %d bytes, or %d compressed", len(full.UserData),
		len(must(onlyGroup(t, aws).Render(bootstrap.Request{Agent: someAgent(), Spec: spec{MaxUserDataBytes: 10000}})).UserData))
}

func TestDockerConfig(t *testing.T) {
	g := NewWithT(t)
	store := cloud(t, "minimal-1.34")
	const encoded = "eyJhdXRocyI6e319"
	check(store.Write(teststore.DockerConfig, []byte(`{"Data":"`+encoded+`"}`)))
	from := source(store)
	g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.DockerConfigUndecidedReason, "Embed", "Omit", "Served"))
	for _, config := range []spec{served, {DockerConfig: bootstrapv1.DockerConfigOmit}} {
		g.Expect(string(render(t, from, "", config).UserData)).NotTo(ContainSubstring(encoded))
	}
	g.Expect(failure(t, from, "", spec{ConfigSource: bootstrapv1.ConfigSourceServed, DockerConfig: bootstrapv1.DockerConfigOmit})).To(beProblem(bootstrapv1.ServedConflictReason))

	embedded, root := render(t, from, "", spec{DockerConfig: bootstrapv1.DockerConfigEmbed}), t.TempDir()
	g.Expect(string(embedded.UserData)).To(ContainSubstring(encoded))
	for _, file := range embedded.Configuration.Files {
		g.Expect(file.Mode).To(Equal(uint32(0o600)))
		check(os.MkdirAll(filepath.Dir(root+file.Path), 0o755), os.WriteFile(root+file.Path, file.Content, 0o600))
	}
	location := strings.TrimPrefix(parse(embedded.NodeupConfig)["configStore"].(fields)["secrets"].(string), "file://")
	g.Expect(secrets.NewVFSSecretStoreReader(vfs.NewFSPath(root + location)).Secret("dockerconfig")).To(HaveField("Data", []byte(`{"auths":{}}`)))

	check(store.Write(teststore.DockerConfig, []byte(`{"Data":"eyJh`)))
	g.Expect(failure(t, from, "", spec{DockerConfig: bootstrapv1.DockerConfigEmbed})).To(beProblem(bootstrapv1.StoreObjectInvalidReason, "kops create secret dockerconfig"))
	g.Expect(failure(t, from, "", served)).To(Succeed())
}

func BenchmarkRender(b *testing.B) {
	group := onlyGroup(b, source(cloud(b, "minimal-1.34")))
	for name, size := range map[string]int{"plain": 100, "compressed": 3000} {
		request := bootstrap.Request{Agent: someAgent(), Spec: spec{
			Files: []bootstrapv1.File{{Path: "/a", Content: noise(size)}}, Taints: []bootstrapv1.Taint{{Key: "a", Effect: "NoSchedule"}},
		}}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(group.Render(request))
			}
		})
	}
}
