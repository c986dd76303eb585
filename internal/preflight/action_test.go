package preflight_test

import (
	"crypto/ed25519"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/protocol"
	"github.com/capkops/capkops/internal/summary"
	"github.com/capkops/capkops/internal/test/teststore"
)

type scenario struct {
	name, want string
	edit       func(*fixture)
}

func each(t *testing.T, scenarios []scenario, test func(*fixture, scenario)) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t), s)
		})
	}
}

// expectAnswers also has the agent change, which must not hide what needs a drain.
func expectAnswers(f *fixture, s scenario) {
	s.edit(f)
	f.Expect(f.answer()).To(MatchRegexp(s.want))
	if f.useAgent("b"); strings.HasPrefix(s.want, "Full") {
		f.Expect(f.answer()).To(MatchRegexp(s.want))
	} else {
		f.Expect(f.answer()).To(HavePrefix("Live: it differs only in the agent"))
	}
}

var noAction = bootstrapv1.FileOnChange{Action: bootstrapv1.FileActionNone}

func TestTheDifferenceDecides(t *testing.T) {
	served := func(f *fixture) { f.spec.ConfigSource = bootstrapv1.ConfigSourceServed; f.boot() }
	each(t, []scenario{
		{"nothing", "None", func(*fixture) {}},
		{"nothing on a served node", "None", served},
		{"onChange alone", "None", func(f *fixture) { f.spec.Files[0].OnChange = noAction }},
		{"the agent", "Live: it differs only in the agent$", func(f *fixture) { f.useAgent("c") }},
		{"an agent for fewer architectures", "Live: it differs only in the agent$", func(f *fixture) { f.agent.Binaries = f.agent.Binaries[1:] }},
		{"a trusted key", "Live: it differs only in trusted keys$", func(f *fixture) {
			f.agent.TrustedKeys = append(f.agent.TrustedKeys, slices.Repeat([]byte{1}, ed25519.PublicKeySize))
		}},
		{"a label", "Live: it differs only in labels$", func(f *fixture) { f.setLabel("team") }},
		{"a label of a served node", "Live: it differs only in labels$", func(f *fixture) { served(f); f.setLabel("team") }},
		{"a taint", "Live: it differs only in taints$", func(f *fixture) { f.addTaint("a", "NoSchedule") }},
		{"a dropped NoExecute", "Live", func(f *fixture) { f.addTaint("a", "NoExecute"); f.boot(); f.spec.Taints = nil }},
		{"a taint dropped after a live change", "Live", func(f *fixture) {
			f.addTaint("a", "NoSchedule")
			f.boot()
			f.useAgent("c")
			f.upgraded()
			f.spec.Taints = nil
		}},
		{"a startup taint, which is not set", "Live", func(f *fixture) { f.addTaint("node.cilium.io/agent-not-ready", "NoExecute") }},
		{"a new NoExecute", "Full: taint a evicts", func(f *fixture) { f.addTaint("a", "NoExecute") }},
		{"a changed NoExecute", "Full: taint a evicts", func(f *fixture) { f.addTaint("a", "NoExecute"); f.boot(); f.spec.Taints[0].Value = "b" }},

		{"a file's content", "Live: it differs only in /etc/message of the day$", func(f *fixture) { f.spec.Files[0].Content, f.spec.Files[0].OnChange = "new", noAction }},
		{"a file's mode", "Full: .*day changes and has no onChange", func(f *fixture) { f.spec.Files[0].Mode = "0600" }},
		{"a file's owner", "Full: .*day changes and has no onChange", func(f *fixture) { f.spec.Files[0].Owner = "nobody" }},
		{"a new file", "Live: it differs only in /etc/a$", func(f *fixture) { f.addFile("/etc//a", "Reload", "a.service") }},
		{"a dropped file", "Full: a file is dropped: /a", func(f *fixture) { f.addFile("/a", "None", ""); f.boot(); f.spec.Files = f.spec.Files[:1] }},
		{"the kubelet's file", "Full: .*kubelet.service", func(f *fixture) { f.addFile("/a", "Restart", "kubelet.service") }},
		{"containerd's file", "Full: .*containerd.service", func(f *fixture) { f.addFile("/a", "Reload", "containerd.service") }},
		{"a static pod", "Full: a static pod", func(f *fixture) {
			f.addFile("/etc/kubernetes/manifests/a.yaml", "None", "")
			f.boot()
			f.spec.Files[1].Content = "new"
		}},
		{"a file that nodeup writes over", "Full: nodeup writes the same file", func(f *fixture) {
			f.setInGroup(`[{"name":"a","path":"/a","content":"a"}]`, "FileAssets")
			f.boot()
			f.addFile("/a", "None", "")
		}},

		{"the version", "Full: the Kubernetes version", func(f *fixture) {
			f.Expect(f.store.Set(teststore.CompletedSpec, "1.34.9", "spec", "kubernetesVersion")).To(Succeed())
			f.setInGroup(`"1.34.9"`, "KubernetesVersion")
		}},
		{"a kubelet setting", "Full: the kubelet's configuration", func(f *fixture) { f.spec.Kubelet = &bootstrapv1.KubeletSettings{MaxPods: new(int32(7))} }},
		{"containerd", "Full: .*containerdConfig", func(f *fixture) { f.setInGroup(`"debug"`, "containerdConfig", "logLevel") }},
		{"a file asset", "Full: .*FileAssets", func(f *fixture) { f.setInGroup(`[{"name":"a","content":"a"}]`, "FileAssets") }},
		{"nodeup for its last architecture", "Full: nodeup or", func(f *fixture) {
			f.ControlPlane.Spec.Nodeup = teststore.NodeupDigests()
			f.ControlPlane.Spec.Nodeup[1].SHA256 = strings.Repeat("e", 64)
		}},
		{"a CA", "Full: the certificate authorities", func(f *fixture) { f.stageCA() }},
		{"a CA of a served node", "Full: the certificate authorities", func(f *fixture) { served(f); f.stageCA() }},
	}, expectAnswers)
}

func TestTheNodeDecides(t *testing.T) {
	type result = record.Result
	each(t, []scenario{
		{"the default", "Full: not all of its policies", func(f *fixture) { f.Minimal = false }},
		{"the first release's agent", "Full: its agent is too old", func(f *fixture) { delete(f.Node.Annotations, node.HostAnnotation) }},
		{"no digest", "Full: its agent does not say which", func(f *fixture) { f.editHost(func(h *node.HostStatus) { h.Configuration = "" }) }},
		{"another digest", "Full: its agent reports another", func(f *fixture) { f.editHost(func(h *node.HostStatus) { h.Configuration = "other" }) }},
		{"an edit", "Full: these files were changed", func(f *fixture) { f.editHost(func(h *node.HostStatus) { h.Modified = []string{"/a"} }) }},
		{"an unfinished boot", "Full: nodeup has not run", func(f *fixture) { f.editHost(func(h *node.HostStatus) { h.NodeupUnfinished = true }) }},
		{"a failed first boot", "Full: a command", func(f *fixture) { f.Node.Annotations[node.FirstBootFailedAnnotation] = "" }},
		{"needs-update", "Full: it is annotated", func(f *fixture) { f.Node.Annotations[drift.NeedsUpdateAnnotation] = "" }},
		{"another kubelet", "Full: its kubelet is at", func(f *fixture) { f.Node.Status.NodeInfo.KubeletVersion = "v1.33.0" }},
		{"another version on the Machine", "Full: the Machine's version", func(f *fixture) { f.Machine.Spec.Version = "v1.33.0" }},
		{"not Ready", "Full: the Node is not Ready", func(f *fixture) { f.Node.Status.Conditions[0].Status = corev1.ConditionUnknown }},
		{"a leftover", "Full: .*left behind /a", func(f *fixture) {
			f.setInGroup(`[{"name":"a","path":"/a","content":"a"}]`, "FileAssets")
			f.boot()
			f.setInGroup(`[]`, "FileAssets")
			f.upgraded()
		}},

		{"broken", "Full: .*broken", func(f *fixture) { f.Machine.Annotations[bootstrapv1.MaintenanceAnnotation] = `{"broken":"why"}` }},
		{"a damaged record", "Full: .*damaged", func(f *fixture) { f.Machine.Annotations[bootstrapv1.MaintenanceAnnotation] = "{" }},
		{"unsettled", "Full: .*Unsettled", func(f *fixture) {
			packages := record.Request{Kind: bootstrapv1.MaintenancePackages, Source: bootstrapv1.SourcePackage}
			f.remember(result{Outcome: "Unsettled", Action: "Live"}, result{Outcome: "Failed"}, result{Outcome: "Succeeded", Request: packages}, result{Outcome: "Succeeded", Action: "None"})
		}},
		{"nodeup rolled back", "Full: .*RolledBack", func(f *fixture) { f.remember(result{Outcome: "RolledBack"}) }},
		{"failures that left nothing", "None", func(f *fixture) {
			f.remember(result{Outcome: "Unsettled"}, result{Outcome: "Succeeded"}, result{Outcome: "RolledBack", Action: "Live"}, result{Outcome: "Failed"}, result{Outcome: "Refused"})
		}},

		{"expiring certificates", "Full: .*near their expiry", func(f *fixture) { f.Now = f.Now.AddDate(0, 11, 15) }},
		{"an unknown expiry", "Full: .*when its certificates", func(f *fixture) { delete(f.Node.Annotations, node.CertificatesExpireAnnotation) }},
		{"a policy's renewal", "Full: a policy renews", func(f *fixture) { f.Request.Source, f.Request.ID = bootstrapv1.SourcePolicy, "certificates-1" }},
		{"up with a rotation", "None", func(f *fixture) { f.stageCA(); f.boot() }},
		{"a CA that it lacks", "Full: it is not known to trust", func(f *fixture) { f.stageCA(); f.upgraded() }},
		{"silent in a rotation", "Full: it is not known to trust", func(f *fixture) { f.stageCA(); f.boot(); delete(f.Node.Annotations, node.AuthoritiesAnnotation) }},
		{"the old issuer", "Full: .*that now signs", func(f *fixture) {
			id := f.stageCA()
			f.boot()
			f.Expect(f.store.PromoteCA(id)).To(Succeed())
			f.Expect(f.store.ApplyCA()).To(Succeed())
			f.upgraded()
		}},
	}, expectAnswers)
}

func TestALiveChangeTakesNoPodAway(t *testing.T) {
	notNew := &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "environment", Operator: corev1.NodeSelectorOpNotIn, Values: []string{"new"}}},
	}}}}}
	each(t, []scenario{
		{"an outdated pod", "Full: .*earlier revision", func(f *fixture) {
			f.daemon(corev1.PodSpec{})
			f.revised[0].Labels = map[string]string{appsv1.DefaultDaemonSetUniqueLabelKey: "new"}
		}},
		{"an intolerant pod", "Full: .*does not tolerate", func(f *fixture) { f.daemon(corev1.PodSpec{}); f.addTaint("a", "NoSchedule") }},
		{"a preference", "Live", func(f *fixture) { f.daemon(corev1.PodSpec{}); f.addTaint("a", "PreferNoSchedule") }},
		{"a tolerant pod", "Live", func(f *fixture) {
			f.daemon(corev1.PodSpec{Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}})
			f.addTaint("a", "NoSchedule")
		}},
		{"a selector", "Full: .*selects it", func(f *fixture) {
			f.daemon(corev1.PodSpec{NodeSelector: map[string]string{"team": "old"}})
			f.setLabel("team")
		}},
		{"an affinity for a label that the summary hides", "Full: .*selects it", func(f *fixture) { f.daemon(corev1.PodSpec{Affinity: notNew}); f.setLabel("environment") }},
		{"another label", "Live", func(f *fixture) { f.daemon(corev1.PodSpec{Affinity: notNew}); f.setLabel("team") }},
	}, expectAnswers)
}

func TestADifferenceThatNoSummaryShowsNeedsADrain(t *testing.T) {
	f := newFixture(t)
	f.addFile("/a", "None", "")
	f.boot()
	slices.Reverse(f.spec.Files)
	f.Expect(f.answer()).To(MatchRegexp("Full: .*does not show"))
	f.Expect(summary.Sections).To(HaveLen(8), "a new section needs a rule in change.Diff")
}

func TestPodsAreReadOnlyIfTheyMayDecide(t *testing.T) {
	f := newFixture(t)
	f.Minimal = false
	f.Expect(f.answer()).To(HavePrefix("Full"))
	f.Expect(f.podReads).To(BeZero())
	f.Minimal = true
	f.Expect(f.answer()).To(HavePrefix("None"))
	f.Expect(f.podReads).To(Equal(1))
}

func TestUnitsFollowTheFilesThatChange(t *testing.T) {
	f := newFixture(t)
	f.addFile("/same", "Restart", "same.service")
	f.addFile("/edited", "Reload", "edited.service")
	f.boot()
	f.addFile("/a", "Reload", "a.service")
	f.addFile("/b", "Restart", "a.service")
	f.addFile("/c", "Reload", "c.service")
	f.addFile("/d", "None", "")
	live := f.judge()
	f.Expect(live.Units).To(Equal(node.UnitActions{Reload: []string{"c.service"}, Restart: []string{"a.service"}}))
	f.Expect(live.SameFiles()).To(ConsistOf("/same", "/edited", f.spec.Files[0].Path))

	f.Minimal = false
	f.editHost(func(h *node.HostStatus) { h.Modified = []string{"/edited"} })
	f.Expect(f.judge().Units).To(Equal(node.UnitActions{Reload: []string{"c.service", "edited.service"}, Restart: []string{"a.service"}}))

	f.editHost(func(h *node.HostStatus) { h.Modified, h.Understands = nil, []string{protocol.FieldUpgrade} })
	f.Expect(f.judge()).To(And(HaveField("Verdict.Action", bootstrapv1.ActionFull), HaveField("Reboots", true)))
	f.spec.Files = slices.Delete(f.spec.Files, 3, 6)
	f.Expect(f.judge()).To(And(HaveField("Verdict.Action", bootstrapv1.ActionFull), HaveField("Reboots", false)), "a file that needs no unit")
}
