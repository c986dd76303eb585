package cli_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/preview"
	"github.com/capkops/capkops/internal/summary"
)

// configured stores the summary of a made-up configuration with one file, and returns a spec that has the file inline.
func (f *fixture) configured(digest, nodeupConfig, text string, edit ...func(*summary.Input)) bootstrapv1.KopsConfigSpec {
	in := summary.Input{
		NodeupConfig: []byte(nodeupConfig), Spec: bootstrapv1.KopsConfigSpec{Files: []bootstrapv1.File{{Path: "/etc/motd", Content: text}}},
		Configuration: node.Configuration{
			Digest: digest, KubernetesVersion: storeVersion, BootConfig: []byte("{}"), Files: []node.File{{Path: "/etc/motd", Owner: "root", Content: []byte(text)}},
		},
	}
	for _, change := range edit {
		change(&in)
	}
	f.Expect(summary.Keeper{Client: api.Client, Clock: clock.RealClock{}}.Keep(f.ctx, f.cluster.Name, f.controlPlane, in)).To(Succeed())
	return in.Spec
}

// drifted is a worker of a staged cluster as the manager would leave it.
func (f *fixture) drifted(name, from, to string, spec bootstrapv1.KopsConfigSpec) *worker {
	w := f.join(f.worker(name, storeVersion, spec))
	data := &corev1.Secret{ObjectMeta: f.meta(name)}
	data.Labels, data.Annotations = w.machine.Labels, map[string]string{node.ConfigurationAnnotation: from}
	f.create(data)
	f.retarget(w, to, "a new Machine would get another configuration")
	return w
}

func (f *fixture) retarget(w *worker, to, message string) {
	f.changeStatus(w.config, func() {
		w.config.Status.TargetConfiguration, w.config.Status.Conditions[1] = to, condition("UpToDate", "False", "Drifted", message)
		w.config.Status.Conditions[1].ObservedGeneration = w.config.Generation
	})
}

func TestChangesAreReadable(t *testing.T) {
	t.Parallel()
	f := staged(t)
	binary := func(digest string) []node.Artifact {
		return []node.Artifact{{Architecture: "amd64", SHA256: strings.Repeat(digest, 64)}}
	}
	agent := func(digest string) func(*summary.Input) {
		return func(in *summary.Input) {
			in.Configuration.Nodeup, in.Configuration.Agent = binary("0"), binary(digest)
			in.Configuration.TrustedKeys = append(in.Configuration.TrustedKeys, []byte("key"))
		}
	}
	const before = `{KubeletConfig: {nodeLabels: {team: a}, taints: ["old:NoSchedule"]}}`
	f.configured("old", before, "hello\n", agent("a"))
	spec := f.configured("new", `{KubeletConfig: {nodeLabels: {team: b}, taints: ["new:NoSchedule"], podPidsLimit: 10000000}}`, hostile, agent("b"))
	f.Expect(f.diff(f.drifted("a", "old", "new", spec))()).To(exits(2, `^  label team: a -> b$`, `^  taint: old:NoSchedule is removed\n  taint: new:NoSchedule is added$`,
		`^  kubelet podPidsLimit: unset -> 10000000$`, `^  the agent changes\n  file /etc/motd changes$`, `^    -hello\n    \+\\x1b\]0;x`))

	f.configured("released", before, "hello\n", func(in *summary.Input) { in.Spec.Files = nil })
	f.Expect(f.diff(f.drifted("b", "released", "new", spec))()).To(exits(2, "old text is not known: an earlier release"))

	f.create(
		&rbacv1.Role{ObjectMeta: f.meta("get"), Rules: []rbacv1.PolicyRule{{APIGroups: []string{"*"}, Resources: []string{"machines", "kopsconfigs", "secrets"}, Verbs: []string{"get"}}}},
		&rbacv1.RoleBinding{ObjectMeta: f.meta("get"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "get"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "get"}}})
	f.Eventually(func() result { return f.run("diff", "a", "--as=get") }).Should(exits(2, "the agent changes", "Machine a: not known", "^The order, .* not known: .*forbidden"))

	// Another KopsConfig has the same text inline.
	spec.Files[0].Content, spec.Files[0].ContentFrom = "", &bootstrapv1.FileSource{Secret: bootstrapv1.SecretKey{Name: "motd", Key: "motd"}}
	f.Expect(f.diff(f.drifted("c", "old", "new", spec))()).To(And(exits(2, "is a secret"), Not(exits(2, "hello|x1b"))))
}

func TestPreviewOfWhatHoldsARollout(t *testing.T) {
	t.Parallel()
	f := staged(t)
	f.configured("old", "{}", "old")
	spec := f.configured("new", "{}", "new")
	a, b := f.drifted("a", "old", "new", spec), f.drifted("b", "old", "new", spec)
	deployment := f.deployment("workers", a, b)
	dryRun := func(flags ...string) result { return f.run("upgrade", append(flags, "md/workers", "--dry-run")...) }
	f.Expect(dryRun()).To(exits(2, `2 Machines \(a, b\): drain and nodeup`, "^Order: +a would start now, then b$", "no KopsMaintenancePolicy applies"))
	f.Expect(f.run("upgrade", "node/"+b.node.Name, "--dry-run")).To(exits(2, "^Order: +b would start now$"))
	f.Expect(dryRun(f.viewer())).To(And(exits(2, "cannot be shown: .*forbidden", `\(a, b\): not known: the Nodes cannot be read`, "^Order: +a, b$", "^Eviction: not known"),
		Not(exits(2, "drain and|would start"))))

	opens := time.Now().UTC().Add(5 * time.Hour)
	policy := f.policyWith(bootstrapv1.KopsMaintenancePolicySpec{
		MaxUnavailable: ptr.To(intstr.FromString("100%")), MaxUnavailablePerFailureDomain: ptr.To(intstr.FromInt32(1)),
		Windows: []bootstrapv1.MaintenanceWindow{{Start: opens.Format("15:04"), TimeZone: "UTC", Duration: metav1.Duration{Duration: time.Hour}}},
	})
	f.change(deployment, func() { deployment.Spec.Paused = ptr.To(true) })
	f.Expect(dryRun()).To(exits(2, "^Order: +a, b$", "^Limits: +2 at a time, 1 in each failure domain", "^Window: +the next opens "+opens.Format("Mon 2006-01-02 15:04 UTC"),
		"^Held: +MachineDeployment workers is paused"))

	f.budgetFor("db", 0)
	f.runningPod("job", a, map[string]string{"app": "db", clusterv1.PodDrainLabel: "wait-completed"})
	unready := f.runningPod("unready", a, map[string]string{"app": "db"})
	f.changeStatus(unready, func() { unready.Status.Conditions = nil })
	f.Expect(dryRun()).To(exits(2, "no PodDisruptionBudget would block"))
	twice := f.runningPod("twice", b, map[string]string{"app": "cache"})
	second := &policyv1.PodDisruptionBudget{ObjectMeta: f.meta("second"), Spec: f.budgetFor("cache", 1).Spec}
	f.create(second)
	f.Expect(dryRun()).To(exits(2, `\S+/cache and \S+/second cover the same pods.* on Machine b$`))
	// The API server agrees.
	evict := func(pod *corev1.Pod) error {
		return api.Client.SubResource("eviction").Create(f.ctx, pod, &policyv1.Eviction{})
	}
	f.Expect(evict(twice)).NotTo(Succeed())
	f.Expect(evict(unready)).To(Succeed())
	f.change(policy, func() { policy.Spec.Drain.Mode = bootstrapv1.DrainSkip })
	f.Expect(dryRun()).To(exits(2, "cordon without a drain", "no pod would be evicted"))

	template := &bootstrapv1.KopsConfigTemplate{ObjectMeta: f.meta("workers")}
	template.Spec.Template.Spec.InstanceGroup = "nodes"
	f.create(template)
	f.annotate(b.config, clusterv1.TemplateClonedFromNameAnnotation, "workers")
	f.annotate(b.config, clusterv1.TemplateClonedFromGroupKindAnnotation, "KopsConfigTemplate."+bootstrapv1.GroupVersion.Group)
	f.retarget(b, "new", capi.TemplateDiffers+"workers"+capi.TemplateBesides+"more")
	f.Expect(dryRun().Out).NotTo(ContainSubstring("refused"))
	f.change(template, func() { template.Spec.Template.Spec.InstanceGroup = "other" })
	f.Expect(dryRun()).To(exits(2, "Machine b: refused: the KopsConfig differs from KopsConfigTemplate workers$"))

	f.retarget(a, "", "")
	f.Expect(f.run("diff", "md/workers")).To(exits(2, "Machine a: not known"))
	f.retarget(b, "", "")
	f.Expect([]result{dryRun(), f.run("diff", "md/workers")}).To(HaveEach(exits(3, "the manager has yet to look")))
}

type countingReader struct {
	client.Reader
	requests int
}

func (c *countingReader) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	c.requests++
	return c.Reader.Get(ctx, key, object, options...)
}

func (c *countingReader) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	c.requests++
	return c.Reader.List(ctx, list, options...)
}

func TestPreviewDoesNotGrowWithTheGroup(t *testing.T) {
	t.Parallel()
	f := staged(t)
	f.configured("old", "{}", "old")
	spec, deployment := f.configured("new", "{}", "new"), f.deployment("workers")
	f.budgetFor("db", 0)
	size := 0
	growTo := func(machines int) (requests, lines int) {
		for ; size < machines; size++ {
			w := f.drifted(fmt.Sprint("m", size), "old", "new", spec)
			f.change(w.machine, func() { w.machine.Labels[clusterv1.MachineDeploymentNameLabel] = "workers" })
			f.runningPod(w.machine.Name, w, map[string]string{"app": "db"})
		}
		reader := &countingReader{Reader: api.Client}
		f.Expect(preview.Make(f.ctx, reader, preview.Question{Object: deployment, Kind: bootstrapv1.MaintenanceUpgrade, ID: "x"})).Error().NotTo(HaveOccurred())
		shown := f.run("diff", "md/workers")
		f.Expect(shown).To(exits(2, fmt.Sprintf("it holds %d pods on %[1]d Machines", size)))
		return reader.requests, strings.Count(shown.Out, "\n")
	}
	requests, lines := growTo(2)
	moreRequests, moreLines := growTo(10)
	f.Expect([]int{moreRequests, moreLines}).To(Equal([]int{requests, lines}))
	f.Expect(f.run("diff", "md/workers").Out).To(And(ContainSubstring("and 7 more"), Not(ContainSubstring("m9"))))
	f.Expect(f.run("diff", "md/workers", "--verbose").Out).To(ContainSubstring("m9"))
}

func TestABadVersionIsNotWritten(t *testing.T) {
	t.Parallel()
	f := staged(t)
	deployment := f.deployment("workers", f.join(f.worker("a", "v1.32.5", bootstrapv1.KopsConfigSpec{ConfigSource: bootstrapv1.ConfigSourceServed})))
	for want, args := range map[string][]string{
		"write a whole version":         {"md/workers", "--to", "1.33"},
		`--to is ""`:                    {"md/workers", "--to="},
		"is for a MachineDeployment":    {"a", "--to", "v1.33.0"},
		"on Machine a, .* a downgrade":  {"md/workers", "--to", "v1.32.4"},
		"skips a minor":                 {"md/workers", "--to", "v1.34.3"},
		"newer than":                    {"md/workers", "--to", "v1.34.4"},
		"only get the state store's":    {"md/workers", "--to", "v1.33.0"},
		"would be refused.*a downgrade": {"md/workers", "--to", "v1.32.4", "--dry-run"},
		"give --dry-run too":            {"md/workers", "--verbose"},
	} {
		f.Expect(f.run("upgrade", args...)).To(exits(1, want))
	}
	f.Expect(f.get(deployment)).To(Succeed())
	f.Expect(deployment.Annotations).To(BeEmpty())

	f.Expect(f.run("upgrade", "md/workers")).To(exits(0))
	f.Expect(f.run("upgrade", "md/workers", "--to", "v1.32.5")).To(exits(1, "was asked for already, without version v1.32.5"))
	f.change(deployment, func() { deployment.Spec.Template.Spec.Version = "v1.32.5" })
	f.Expect(f.run("upgrade", "md/workers", "--to", "v1.32.5", "--id", "new")).To(exits(1, "pins its version to v1.32.5"))
	f.Expect(f.annotation(deployment, node.VersionAnnotation)).To(BeEmpty())
}
