package change_test

import (
	"cmp"
	"crypto/ed25519"
	"path"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/change"
	"github.com/capkops/capkops/internal/summary"
	"github.com/capkops/capkops/internal/test/released"
	"github.com/capkops/capkops/internal/test/teststore"
)

const (
	pinned = `{ConfigBase: "file:///etc/capkops/nodeup", InstanceGroupName: nodes}`
	served = `{ConfigServer: {servers: [a]}, InstanceGroupName: nodes}`
)

// side is a configuration. config holds fields of nodeup's, in YAML.
type side struct {
	config, boot, command, proxy string
	files                        []string
	agent                        bool
}

func (s side) summary(t *testing.T) summary.Summary {
	in := summary.Input{NodeupConfig: []byte("{" + s.config + "}"), Configuration: node.Configuration{BootConfig: []byte(cmp.Or(s.boot, pinned))}}
	for _, name := range s.files {
		in.Configuration.Files = append(in.Configuration.Files, node.File{Path: name, Owner: "root:root", Mode: 0o644})
	}
	if s.command != "" {
		in.Spec.PreNodeupCommands = []string{s.command}
	}
	if s.proxy != "" {
		in.Configuration.Environment = []node.Variable{{Name: "https_proxy", Value: s.proxy}}
	}
	if s.agent {
		in.Configuration.TrustedKeys = []ed25519.PublicKey{{1}}
	}
	summed, err := in.Summary()
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return summed
}

func compare(t *testing.T, from, to string) change.Change {
	return change.Compare(side{config: from}.summary(t), side{config: to}.summary(t))
}

func TestFieldsThatNeedReplacement(t *testing.T) {
	for _, c := range []struct{ from, to, why string }{
		{``, `useIPBasedNodeNames: true`, "second Node"},
		{``, `KubeletConfig: {hostnameOverride: a}`, "second Node"},
		{`KubeletConfig: {cpuManagerPolicy: static}`, `KubeletConfig: {}`, "KubeletConfig.cpuManagerPolicy changes"},
		{``, `KubeletConfig: {memoryManagerPolicy: Static}`, "checkpoint"},
		{`KubeletConfig: {cgroupDriver: systemd}`, `KubeletConfig: {cgroupDriver: cgroupfs}`, "cgroups"},
		{``, `KubeletConfig: {rootDir: /mnt}`, "old place"},
		{``, `containerdConfig: {root: /mnt}`, "old place"},
		{``, `containerdConfig: {configAdditions: {root: /mnt}}`, "configAdditions changes root"},
		{`containerdConfig: {configAdditions: {'plugins."a.b".snapshotter': x}}`, `containerdConfig: {configAdditions: {'plugins."a.b".snapshotter': z}}`, "snapshotter"},
		{`containerdConfig: {configOverride: a}`, `containerdConfig: {configOverride: b}`, "configOverride"},
		{``, `VolumeMounts: [{device: /dev/b, path: /b}]`, "format"},
		{`Networking: {calico: {}}`, `Networking: {cilium: {}}`, "Networking changes"},
		{`KubeProxy: {image: a}`, ``, "kube-proxy is turned off"},
		{`KubeProxy: {image: a}`, `KubeProxy: {image: a, proxyMode: ipvs}`, "proxyMode"},
		{`packages: [a, b]`, `packages: [b, c]`, "package a is dropped"},
		{`SysctlParameters: ["a.b = 1", "c=1"]`, `SysctlParameters: ["# a.b = 1", "c=2"]`, "sysctl a.b is dropped"},
		{`FileAssets: [{path: /etc/sysctl.d/a.conf}]`, ``, "/etc/sysctl.d/a.conf is dropped"},
		{``, `NTPUnmanaged: true`, "chrony"},
		{`InstallCNIAssets: true`, ``, "CNI plugins"},
		{`GVisor: {enabled: true}`, `GVisor: {enabled: false}`, "gVisor is turned off"},
		{`NvidiaGPU: {enabled: true, package: a}`, `NvidiaGPU: {enabled: true, package: b}`, "old driver"},
		{`Hooks: [[{name: update-engine, enabled: false}]]`, ``, "disables update-engine.service"},
		{``, `fromTheFuture: 1`, "fromTheFuture changes, which this version of capkops does not know"},
	} {
		NewWithT(t).Expect(compare(t, c.from, c.to).NeedsReplacement).To(ConsistOf(ContainSubstring(c.why)), "%+v", c)
	}
}

func TestTheRestThatNeedsReplacement(t *testing.T) {
	const hook = `EnableLifecycleHook: true`
	for why, c := range map[string]struct{ from, to side }{
		"preNodeupCommands changes": {side{command: "a"}, side{command: "b"}},
		"InstanceGroupName":         {side{}, side{boot: strings.Replace(pinned, "nodes", "other", 1)}},
		"configSource changes":      {side{}, side{boot: served}},
		"capkops-agent is dropped":  {side{agent: true}, side{}},
		"egress proxy":              {side{proxy: "a"}, side{proxy: "b"}},
		"enableLifecycleHook":       {side{boot: served, config: hook}, side{boot: served, config: hook}},
	} {
		NewWithT(t).Expect(change.Compare(c.from.summary(t), c.to.summary(t)).NeedsReplacement).To(ConsistOf(ContainSubstring(why)))
	}
	NewWithT(t).Expect(change.Compare(summary.Summary{}, side{}.summary(t)).NeedsReplacement).To(ConsistOf(ContainSubstring("damaged")))
}

func TestWhatChangesInPlace(t *testing.T) {
	removes := func(paths ...string) change.Change { return change.Change{Upgrade: node.Upgrade{RemovePaths: paths}} }
	installs := func(name string) change.Change { return change.Change{Installs: []string{name}} }
	for _, c := range []struct {
		from, to string
		want     change.Change
	}{
		{`KubernetesVersion: 1.33.4, CAs: {ca: a}, usesLegacyGossip: false`, `KubernetesVersion: 1.34.3, CAs: {ca: b}`, change.Change{}},
		{``, `KubeletConfig: {maxPods: 7, cpuManagerPolicy: none, nodeLabels: {a: b}}, EnableLifecycleHook: true`, change.Change{}},
		{`fromTheFuture: 1, KubeProxy: {proxyMode: iptables}`, `fromTheFuture: 1, KubeProxy: {image: b}`, change.Change{}},
		{`SysctlParameters: ["a=1"]`, `SysctlParameters: ["b=1\na = 2"]`, change.Change{}},
		{``, `containerdConfig: {configAdditions: {debug.level: info}}, Hooks: [[{name: a, enabled: false}]]`, change.Change{}},
		{`packages: [a]`, `packages: [a, b]`, installs("b")},
		{`NTPUnmanaged: true`, ``, installs("chrony")},
		{``, `NvidiaGPU: {enabled: true}`, installs("the NVIDIA driver")},
		{``, `KubeProxy: {proxyMode: nftables}`, installs("nftables")},
		{`FileAssets: [{name: a}, {name: b, path: /b}, {name: c, path: c}]`, `FileAssets: [{name: renamed, path: /b}]`, removes("/c", "/srv/kubernetes/assets/a")},
		{`containerdConfig: {registryMirrors: {"*": [a], r: [a]}}`, `containerdConfig: {registryMirrors: {r: [b]}}`, removes("/etc/containerd/certs.d/_default/hosts.toml")},
		{`containerdConfig: {version: 1.7.30}`, `containerdConfig: {version: 2.1.6}`, change.Change{}},
		{`Assets: {amd64: ["00@https://a/crictl-v1-linux-amd64.tar.gz"]}`, ``, removes("/opt/kops/bin/crictl", "/usr/local/bin/crictl")},
		{`KubeletConfig: {taints: ["a=b:NoSchedule", "node.cluster.x-k8s.io/uninitialized:NoSchedule"]}`, ``,
			change.Change{
				OldTaints: []bootstrapv1.Taint{{Key: "a", Value: "b", Effect: "NoSchedule"}}, DroppedTaints: []bootstrapv1.Taint{{Key: "a", Value: "b", Effect: "NoSchedule"}},
			}},
	} {
		NewWithT(t).Expect(compare(t, c.from, c.to)).To(Equal(c.want), "%+v", c)
	}
}

func TestDroppedFiles(t *testing.T) {
	g := NewWithT(t)
	const manifests, pod = `KubeletConfig: {podManifestPath: /m/}`, "/m/a pod.yaml"
	asFile, asAsset, none := side{config: manifests, files: []string{"/a", pod}}, side{config: manifests + `, FileAssets: [{path: ` + pod + `}]`}, side{config: manifests}
	between := func(from, to side) change.Change { return change.Compare(from.summary(t), to.summary(t)) }
	g.Expect(between(asFile, none)).To(Equal(change.Change{RemovesStaticPods: true}))
	g.Expect(between(asAsset, none)).To(Equal(change.Change{RemovesStaticPods: true, Upgrade: node.Upgrade{RemovePaths: []string{pod}}}))
	withContent := func(content string) side {
		return side{config: manifests + `, FileAssets: [{path: ` + pod + `, content: "` + content + `"}]`}
	}
	g.Expect(between(withContent(""), asFile)).To(BeZero())
	g.Expect(between(asFile, withContent(""))).To(BeZero())
	g.Expect(between(withContent("one"), withContent("renamed"))).To(Equal(change.Change{RemovesStaticPods: true}))
	g.Expect(between(asFile, withContent("renamed"))).To(Equal(change.Change{RemovesStaticPods: true}))
	g.Expect(between(side{files: []string{"/etc/capkops/nodeup/secrets/dockerconfig"}}, side{}).Upgrade.RemovePaths).To(ConsistOf("/root/.docker/config.json"))
}

func TestHooks(t *testing.T) {
	found := compare(t,
		`Hooks: [[{manifest: a}, {name: same, manifest: a}, {name: edited, execContainer: {image: i, command: [a]}}, {name: stopped, manifest: a}, {name: started, enabled: false}],
		         [{name: same, manifest: hidden}, {name: gone.timer, manifest: a}]]`,
		`Hooks: [[{name: same, manifest: a, enabled: true}, {name: edited, execContainer: {image: i, command: [b]}}, {name: stopped, manifest: a, enabled: false}],
		         [{manifest: a}, {name: same, manifest: other}, {name: empty}, {name: started, manifest: a}]]`)
	NewWithT(t).Expect(found).To(Equal(change.Change{Upgrade: node.Upgrade{
		HoldHooks:   []string{"same.service"},
		RunHooks:    []string{"edited.service", "kops-hook-0.service", "started.service"},
		RemoveHooks: []string{"gone.timer", "kops-hook-0-ig.service", "stopped.service"},
	}}))
}

func TestRefusal(t *testing.T) {
	g, current := NewWithT(t), change.Agent{FollowsUpgrade: true, WaitsForPackages: true}
	hooks := change.Change{Upgrade: node.Upgrade{HoldHooks: []string{"held.service"}, RunHooks: []string{"new.service"}}}
	g.Expect(hooks.Refusal(current, []string{"new.timer"})).To(ContainSubstring("safe for new.service, add"))
	g.Expect(hooks.Refusal(current, []string{"new"})).To(BeEmpty())
	g.Expect(hooks.Refusal(change.Agent{}, []string{"new"})).To(ContainSubstring("safe for held.service, add"))
	g.Expect(hooks.Refusal(change.Agent{}, []string{"new", "held.service"})).To(BeEmpty())

	for _, c := range []change.Change{{Installs: []string{"a"}}, {Upgrade: node.Upgrade{RemoveHooks: []string{"a"}}}, {Upgrade: node.Upgrade{RemovePaths: []string{"a"}}}} {
		g.Expect(c.Refusal(current, nil)).To(BeEmpty())
		g.Expect(c.Refusal(change.Agent{}, []string{"a"})).To(ContainSubstring("newer agent, or replace the Machine"))
	}
}

func TestANodeWithCustomizedFilesIsRefused(t *testing.T) {
	agent := change.Agent{FollowsUpgrade: true, WaitsForPackages: true, Customized: []string{"/etc/containerd/config.toml", "/etc/b"}}
	for _, c := range []change.Change{{}, {Upgrade: node.Upgrade{HoldHooks: []string{"gpu.service"}}}, {Upgrade: node.Upgrade{RunHooks: []string{"new.service"}}}} {
		NewWithT(t).Expect(c.Refusal(agent, []string{"gpu"})).To(And(
			ContainSubstring("/etc/containerd/config.toml, /etc/b: replace the Machine"), ContainSubstring("containerd.configAdditions")))
	}
}

func TestTheReleasesSummariesOpen(t *testing.T) {
	g, opened := NewWithT(t), 0
	for _, store := range released.Stores(t) {
		for _, n := range store.Nodes {
			if n.Summary == nil {
				continue
			}
			opened++
			stored := summary.Summary(n.Summary.Data)
			found := change.Compare(stored, stored)
			g.Expect(found.Refusal(change.Agent{FollowsUpgrade: true}, nil)).To(BeEmpty(), "%s/%s", store.Name, n.Name)
			g.Expect(found.OldTaints).To(ContainElements(n.Spec.Taints))
			g.Expect(stored.HasAgent()).To(Equal(len(n.Agent.Binaries) > 0 && n.Spec.Agent != bootstrapv1.AgentSkip))
			for _, file := range n.Spec.Files {
				g.Expect(stored.Files()).To(HaveKey(path.Clean(file.Path)))
			}
		}
	}
	g.Expect(opened).To(BeNumerically(">", 0))
}

// workerConfigs returns what a release of kOps publishes for the group nodes in each of its own test cases.
func workerConfigs(t *testing.T, release string) map[string]summary.Summary {
	g, configs := NewWithT(t), map[string]summary.Summary{}
	cases, err := teststore.Cases(release)
	g.Expect(err).NotTo(HaveOccurred())
	for _, c := range cases {
		store, err := c.Lay(t.TempDir())
		g.Expect(err).NotTo(HaveOccurred())
		if published, err := store.Read(teststore.WorkerConfig("nodes")); err == nil {
			published, err = yaml.YAMLToJSON(published)
			g.Expect(err).NotTo(HaveOccurred())
			configs[c.Name()] = side{config: string(published[1 : len(published)-1])}.summary(t)
		}
	}
	return configs
}

func TestANewerKopsNeedsNoReplacement(t *testing.T) {
	g, linked := NewWithT(t), workerConfigs(t, "")
	for _, release := range []string{"v1.35.0", "v1.36.0"} {
		compared := 0
		for name, old := range workerConfigs(t, release) {
			if now, found := linked[name]; found {
				compared++
				g.Expect(change.Compare(old, now).NeedsReplacement).To(BeEmpty(), "%s of %s", name, release)
			}
		}
		g.Expect(compared).To(BeNumerically(">", 50))
	}
}
