package bootstrap_test

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/teststore"
)

func TestDamagedStoresAreExplainedAndRecover(t *testing.T) {
	store := cloud(t, "minimal-1.34")
	_, overHTTP := overS3(t, store)
	remove := func(object string) error { return os.Remove(store.Path(object)) }
	write := func(content string) func(string) error {
		return func(object string) error { return store.Write(object, []byte(content)) }
	}
	set := func(value any, path ...string) func(string) error {
		return func(object string) error { return store.Set(object, value, path...) }
	}
	for name, test := range map[string]struct {
		object         string
		damage         func(string) error
		reason, phrase string
	}{
		"never updated":      {teststore.CompletedSpec, remove, bootstrapv1.KopsClusterNotAppliedReason, "kops update cluster --name minimal.example.com --yes"},
		"no kOps version":    {teststore.KopsVersion, remove, bootstrapv1.KopsClusterNotAppliedReason, "kops-version.txt"},
		"bad kOps version":   {teststore.KopsVersion, write("1.37.0/../x"), bootstrapv1.StoreObjectInvalidReason, "kops-version.txt"},
		"spec is not YAML":   {teststore.CompletedSpec, write("a: b\nc: [\n"), bootstrapv1.StoreObjectInvalidReason, "line 2"},
		"another cluster":    {teststore.CompletedSpec, set("other.example.com", "metadata", "name"), bootstrapv1.StoreObjectInvalidReason, "another cluster"},
		"unknown cloud":      {teststore.CompletedSpec, set("mainframe", "spec", "cloudProvider"), bootstrapv1.StoreObjectInvalidReason, "spec.cloudProvider"},
		"keys elsewhere":     {teststore.CompletedSpec, set("s3://state/neighbor/pki", "spec", "keyStore"), bootstrapv1.KeysetInvalidReason, "outside"},
		"secrets elsewhere":  {teststore.CompletedSpec, set("s3://vault/secrets", "spec", "secretStore"), bootstrapv1.DockerConfigUndecidedReason, "Omit"},
		"keyset missing":     {teststore.CAKeyset, remove, bootstrapv1.KeysetInvalidReason, "is missing"},
		"keyset empty":       {teststore.CAKeyset, write(""), bootstrapv1.KeysetInvalidReason, "empty"},
		"keyset has no keys": {teststore.CAKeyset, set([]any{}, "spec", "keys"), bootstrapv1.KeysetInvalidReason, "no keypairs"},
		"keyset distrusted":  {teststore.CAKeyset, func(string) error { return store.DistrustCA(appliedID) }, bootstrapv1.KeysetInvalidReason, "kops trust keypair"},
		"group not applied":  {nodesConfig, remove, bootstrapv1.InstanceGroupNotAppliedReason, "kops update cluster"},
		"no worker group":    {"instancegroup/nodes", remove, bootstrapv1.InstanceGroupNotFoundReason, "kops create instancegroup"},
		"wrong type":         {nodesConfig, set([]any{"x"}, "Assets"), bootstrapv1.StoreObjectInvalidReason, "wrong type"},
		"number as text":     {nodesConfig, set("2", "KubeletConfig", "logLevel"), bootstrapv1.StoreObjectInvalidReason, "wrong type"},
		"size as text":       {"instancegroup/nodes", set("2", "spec", "maxSize"), bootstrapv1.StoreObjectInvalidReason, "spec.maxSize has the wrong type"},
		"over 16 MiB":        {nodesConfig, write(strings.Repeat("#", 16<<20+1)), bootstrapv1.StoreObjectTooLargeReason, "nodeupconfig.yaml is over 16 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			whole := must(store.Read(test.object))
			check(test.damage(test.object))
			for _, from := range []bootstrap.Source{source(store), overHTTP} {
				g.Expect(failure(t, from, "", spec{})).To(beProblem(test.reason, test.phrase))
			}
			check(store.Write(test.object, whole))
			g.Expect(failure(t, source(store), "", spec{})).To(Succeed())
		})
	}
}

// An object is cut at the end and in the middle of each line. What is left must fail, or be as good as the whole.
func TestACutObjectNeverGivesASmallerNode(t *testing.T) {
	t.Parallel()
	store := cloud(t, "minimal-dns-none")
	must(store.StageCA())
	check(store.Set("instancegroup/nodes", true, "spec", "compressUserData"))
	want := render(t, source(store), "", spec{})
	_, key, _ := store.CA()

	for _, object := range []string{teststore.CompletedSpec, teststore.CAKeyset, nodesConfig, "instancegroup/nodes"} {
		g := NewWithT(t)
		whole, start, failures := must(store.Read(object)), 0, 0
		for line := range bytes.Lines(whole) {
			for _, cut := range []int{start, start + len(line)/2} {
				check(store.Write(object, whole[:cut]))
				node, err := tryRender(t, source(store), "", bootstrap.Request{})
				if err == nil {
					g.Expect(node).To(Equal(want), "%s cut at %d", object, cut)
					continue
				}
				failures++
				g.Expect(err).To(Or(beProblem(bootstrapv1.StoreObjectInvalidReason, object), beProblem(bootstrapv1.KeysetInvalidReason, object)))
				expectNoKey(g, err.Error(), key)
			}
			start += len(line)
		}
		g.Expect(failures).To(BeNumerically(">", 10))
		check(store.Write(object, whole))
	}
}

func TestMissingClustersAndGroupsListThoseThatExist(t *testing.T) {
	g := NewWithT(t)
	store := cloud(t, "cluster-autoscaler-priority-expander")
	bastion := must(teststore.Cloud(store.Dir, "bastionadditional_user-data"))
	_, overHTTP := overS3(t, store)
	const workers = "nodes, nodes-high-priority, nodes-low-priority"

	for _, from := range []bootstrap.Source{source(store), overHTTP} {
		g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.InstanceGroupAmbiguousReason, workers))
		for _, name := range []string{"gone", "../control-plane/master-us-test-1a", "nodes/"} {
			g.Expect(failure(t, from, "", spec{InstanceGroup: name})).To(beProblem(bootstrapv1.InstanceGroupNotFoundReason, name, workers))
		}
		g.Expect(failure(t, from, "", spec{InstanceGroup: "master-us-test-1a"})).To(beProblem(bootstrapv1.InstanceGroupNotWorkerReason, "ControlPlane", workers))
		from.ClusterName = "gone.example.com"
		g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.KopsClusterNotFoundReason, bastion.ClusterName+", "+store.ClusterName))
		for _, from.ClusterName = range []string{"", "..", "../" + store.ClusterName, "a/b", "a%2fb"} {
			g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.InvalidSourceReason, "kops get clusters"))
		}
	}
	g.Expect(failure(t, source(bastion), "", spec{InstanceGroup: "bastion"})).To(beProblem(bootstrapv1.InstanceGroupNotWorkerReason, "Bastion"))
	g.Expect(failure(t, bootstrap.Source{StateStore: store.Dir + "/gone", ClusterName: "a"}, "", spec{})).To(beProblem(bootstrapv1.KopsClusterNotFoundReason, "directory does not exist"))
}

func TestABrokenGroupLeavesTheOthers(t *testing.T) {
	g := NewWithT(t)
	store := cloud(t, "cluster-autoscaler-priority-expander")
	server, from := overS3(t, store)
	want := render(t, from, "", spec{InstanceGroup: "nodes"})
	check(store.Write("instancegroup/nodes-low-priority", []byte("{")), store.Write(controlPlaneConfig(store), nil))
	faulty := func(fault teststore.Fault) {
		server.SetFaultFunc(func(key string) teststore.Fault {
			if strings.Contains(key, "/node/nodes-high-priority/") {
				return fault
			}
			return teststore.NoFault
		})
	}

	faulty(teststore.Forbid)
	g.Expect(render(t, from, "", spec{InstanceGroup: "nodes"})).To(Equal(want))
	g.Expect(failure(t, from, "", spec{InstanceGroup: "nodes-low-priority"})).To(beProblem(bootstrapv1.StoreObjectInvalidReason, "nodes-low-priority"))
	g.Expect(failure(t, from, "", spec{InstanceGroup: "nodes-high-priority"})).To(beProblem(bootstrapv1.StoreForbiddenReason, "nodes-high-priority"))

	// An outage is not the group's fault, and must not replace a snapshot that has the group.
	faulty(teststore.Truncate)
	g.Expect(failure(t, from, "", spec{InstanceGroup: "nodes"})).To(beProblem(bootstrapv1.StoreUnreachableReason))
}

func TestBadSources(t *testing.T) {
	store, digest := cloud(t, "minimal-1.34"), strings.Repeat("a", 64)
	nodeup := func(binaries ...controlplanev1.Binary) bootstrap.Source { return bootstrap.Source{Nodeup: binaries} }
	for phrase, from := range map[string]bootstrap.Source{
		"not an IP address": {APIAddresses: []string{"10.0.0.1:443"}},
		"release URL":       {KubernetesReleaseURL: "example.com/release"},
		"amd64 and arm64":   nodeup(controlplanev1.Binary{Architecture: "x86_64", SHA256: digest}),
		"64 hex digits":     nodeup(controlplanev1.Binary{Architecture: "amd64", SHA256: "abc"}),
		"twice":             nodeup(controlplanev1.Binary{Architecture: "amd64", SHA256: digest}, controlplanev1.Binary{Architecture: "amd64", SHA256: digest}),
		"a URL of nodeup":   nodeup(controlplanev1.Binary{Architecture: "amd64", SHA256: digest, URLs: []string{"s3://$(reboot)/nodeup"}}),
		"end in .xz":        nodeup(controlplanev1.Binary{Architecture: "amd64", SHA256: digest}, controlplanev1.Binary{Architecture: "arm64", SHA256: digest, URLs: []string{"https://example.com/nodeup"}}),
	} {
		from.StateStore, from.ClusterName = store.URL(), store.ClusterName
		NewWithT(t).Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.InvalidSourceReason, phrase))
	}
}

func TestBadSpecs(t *testing.T) {
	g := NewWithT(t)
	group := onlyGroup(t, source(cloud(t, "minimal-1.34")))
	files := func(files ...bootstrapv1.File) spec { return spec{Files: files} }
	fromSecret := &bootstrapv1.FileSource{Secret: bootstrapv1.SecretKey{Name: "tls", Key: "key"}}
	for phrase, config := range map[string]spec{
		"spec.configSource":          {ConfigSource: "pinned"},
		"spec.dockerConfig":          {DockerConfig: "yes"},
		"spec.agent":                 {Agent: "no"},
		"spec.maxUserDataBytes":      {MaxUserDataBytes: -1},
		"postNodeupCommands[1]":      {PostNodeupCommands: []string{"true", "\x00"}},
		"invalid key or value":       {Taints: []bootstrapv1.Taint{{Key: "a", Value: "b:c", Effect: "NoSchedule"}}},
		"spec.taints[0].effect":      {Taints: []bootstrapv1.Taint{{Key: "a"}}},
		`"etc/motd"`:                 files(bootstrapv1.File{Path: "etc/motd"}),
		`"/srv/../etc/capkops/x"`:    files(bootstrapv1.File{Path: "/srv/../etc/capkops/x"}),
		"capkops writes there":       files(bootstrapv1.File{Path: "/etc//capkops/agent.json"}),
		"same path":                  files(bootstrapv1.File{Path: "/a/b"}, bootstrapv1.File{Path: "/a//b"}),
		"user:group":                 files(bootstrapv1.File{Path: "/a", Owner: "--reference=/etc/shadow"}),
		"octal":                      files(bootstrapv1.File{Path: "/a", Mode: "rw-"}),
		"not both":                   files(bootstrapv1.File{Path: "/a", Content: "x", ContentFrom: fromSecret}),
		`Secret "tls"`:               files(bootstrapv1.File{Path: "/a", ContentFrom: fromSecret}),
		"memory.avail<1Gi":           {Kubelet: &bootstrapv1.KubeletSettings{EvictionHard: new("memory.avail<1Gi")}},
		"memory.available<100MB":     {Kubelet: &bootstrapv1.KubeletSettings{EvictionHard: new("memory.available<100MB")}},
		"like 10Mi":                  {Kubelet: &bootstrapv1.KubeletSettings{ContainerLogMaxSize: "10MB"}},
		"needs a cpu":                {Kubelet: &bootstrapv1.KubeletSettings{CPUManagerPolicy: "static"}},
		"cpuManagerPolicy one of":    {Kubelet: &bootstrapv1.KubeletSettings{CPUManagerPolicy: "Static"}},
		"maxPods at least 1":         {Kubelet: &bootstrapv1.KubeletSettings{MaxPods: new(int32(-1))}},
		"memory.available<100Mi":     {Kubelet: &bootstrapv1.KubeletSettings{EvictionHard: new("memory.available=1Gi")}},
		"evictionSoftGracePeriod":    {Kubelet: &bootstrapv1.KubeletSettings{EvictionSoft: "memory.available<1Gi"}},
		"(80) less than":             {Kubelet: &bootstrapv1.KubeletSettings{ImageGCHighThresholdPercent: new(int32(70))}},
		"CriticalPods (10s) at most": {Kubelet: &bootstrapv1.KubeletSettings{ShutdownGracePeriod: &metav1.Duration{Duration: time.Second}}},
	} {
		_, err := group.Render(bootstrap.Request{Spec: config})
		g.Expect(err).To(beProblem(bootstrapv1.InvalidConfigReason, phrase))
	}
	_, err := group.Render(bootstrap.Request{Host: &bootstrap.Host{Name: "a", PrivateKey: []byte("key")}})
	g.Expect(err).To(beProblem(bootstrapv1.InvalidConfigReason, "only a bare-metal"))
	_, err = group.Render(bootstrap.Request{Spec: spec{ConfigSource: bootstrapv1.ConfigSourceServed, Kubelet: &bootstrapv1.KubeletSettings{}}})
	g.Expect(err).To(beProblem(bootstrapv1.ServedConflictReason, "use Pinned"))
}
