package cli_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	clocktesting "k8s.io/utils/clock/testing"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/summary"
	"github.com/capkops/capkops/internal/test/teststore"
)

func (f *fixture) diff(w *worker, flags ...string) func() result {
	return func() result { return f.run("diff", append(flags, w.machine.Name)...) }
}

// summaries returns the text of the cluster's summaries, by digest.
func (f *fixture) summaries() map[string]string {
	secrets := &corev1.SecretList{}
	f.Expect(api.Client.List(f.ctx, secrets, client.InNamespace(f.namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: f.cluster.Name})).To(Succeed())
	texts := map[string]string{}
	for _, secret := range secrets.Items {
		if digest, ok := secret.Annotations[summary.Annotation]; ok {
			texts[digest] = fmt.Sprintf("%s", secret.Data)
		}
	}
	return texts
}

func TestDiffBeforeAndAfterAnUpgrade(t *testing.T) {
	f := live(t, "diff")
	setMaxPods := func(pods int64) {
		f.Expect(f.store.Set(teststore.WorkerConfig("nodes"), pods, "KubeletConfig", "maxPods")).To(Succeed())
	}
	w := f.join(f.worker("diff-a", "v1.33.4", bootstrapv1.KopsConfigSpec{}))
	f.worker("diff-b", "v1.33.4", bootstrapv1.KopsConfigSpec{})
	f.Eventually(f.diff(w)).Should(exits(0, "is up to date"))
	f.Eventually(f.summaries).Should(HaveLen(1))

	f.change(w.machine, func() { w.machine.Spec.Version = storeVersion })
	setMaxPods(77)
	f.Eventually(f.diff(w, "--verbose")).Should(exits(2,
		`^-kubernetes: v1.33.4\n\+kubernetes: v1.34.0\n kops: `, `^-amd64 \S+/v1.33.4/bin/linux/amd64/kubelet .*sha256:`, `^\+amd64 \S+/v1.34.0/bin/linux/amd64/kubelet `,
		`^\+\+\+ target/nodeup-config\n@@ `, `^\+  maxPods: 77$`))
	promised := f.diff(w, "--verbose")().Out
	f.Expect(f.diff(w)()).To(And(exits(2, `:\n  Kubernetes: v1.33.4 -> v1.34.0$`, `^  kubelet maxPods: \w+ -> 77$`), Not(exits(2, "sha256|[0-9a-f]{12}"))))
	f.Expect(f.diff(w, f.viewer())()).To(exits(2, "Kubernetes v1.34.0|another configuration", "cannot be shown: .*forbidden"))

	p := f.start("upgrade", "diff-a", "--wait")
	installed := f.serve(node.StateSucceeded, w).Configuration.Digest
	f.Expect(<-p.done).To(exits(0))
	f.Expect(promised).To(ContainSubstring(" -> %.12s\n", installed))
	f.Eventually(f.diff(w)).Should(exits(0, "is up to date"))

	setMaxPods(88)
	f.Eventually(f.diff(w)).Should(exits(2, `^  kubelet maxPods: 77 -> 88$`))
	f.Expect(f.diff(w)().Out).NotTo(ContainSubstring("v1.33.4"))

	hooks := []any{[]any{map[string]any{"name": "tune", "manifest": "ExecStart=/bin/true"}}}
	f.Expect(f.store.Set(teststore.WorkerConfig("nodes"), hooks, "Hooks")).To(Succeed())
	f.Eventually(f.diff(w)).Should(exits(2, "^  hook tune is added", "refused: .*tune.service.*repeatableHooks"))
	f.change(f.controlPlane, func() { f.controlPlane.Spec.RepeatableHooks = []string{"tune"} })
	f.Eventually(f.diff(w)).Should(exits(2, "drain and nodeup", "would run the hooks tune.service"))

	f.Expect(api.Client.Delete(f.ctx, &corev1.Secret{ObjectMeta: f.meta(summary.Name("diff", installed))})).To(Succeed())
	f.Expect(f.diff(w)()).To(exits(2, "would get another configuration", "has no summary of configuration "+installed[:12]))

	f.Expect(os.Remove(f.store.Path(teststore.CompletedSpec))).To(Succeed())
	f.Eventually(f.diff(w)).Should(exits(3, "would install is not known: .*kops update cluster"))
	f.Expect(f.run("doctor", "diff")).To(exits(2, "BROKEN +State store +KopsClusterNotApplied: .*kops update cluster"))
}

func TestDiffShowsNoSecret(t *testing.T) {
	f := live(t, "secrets")
	source := &corev1.Secret{ObjectMeta: f.meta("token")}
	f.create(source)
	specWith := func(word string) bootstrapv1.KopsConfigSpec {
		f.change(source, func() { source.Data = map[string][]byte{"token": []byte(word)} })
		registry := base64.StdEncoding.EncodeToString([]byte(`{"auths":{"r":{"auth":"` + word + `"}}}`))
		f.Expect(f.store.Write(teststore.DockerConfig, []byte(`{"Data":"`+registry+`"}`))).To(Succeed())
		config := teststore.WorkerConfig("nodes")
		f.Expect(f.store.Set(config, []any{map[string]any{"name": "a", "path": "/etc/asset", "content": word}}, "FileAssets")).To(Succeed())
		f.Expect(f.store.Set(config, []any{[]any{map[string]any{"name": "h.service", "manifest": "Environment=A=" + word}}}, "Hooks")).To(Succeed())
		f.Expect(f.store.Set(config, []any{"https://u:" + word + "@mirror.example.com/?sig=" + word}, "containerdConfig", "registryMirrors", "r")).To(Succeed())
		return bootstrapv1.KopsConfigSpec{
			DockerConfig: bootstrapv1.DockerConfigEmbed, PreNodeupCommands: []string{"login " + word},
			Files: []bootstrapv1.File{{Path: "/etc/token", ContentFrom: &bootstrapv1.FileSource{Secret: bootstrapv1.SecretKey{Name: "token", Key: "token"}}}},
		}
	}
	w := f.worker("secrets-a", storeVersion, specWith("sesame-1"))
	f.Eventually(f.summaries).Should(ContainElement(ContainSubstring("mirror.example.com")))
	f.join(w)
	spec := specWith("sesame-2")
	f.change(w.config, func() { w.config.Spec = spec })

	f.Eventually(f.diff(w, "--verbose")).Should(exits(2, `^\+/etc/token root:root 0600 <hidden>$`, `^\+\S+/dockerconfig root:root 0600 <hidden>$`,
		`^\+.*content: <hidden>$`, `^\+.*manifest: <hidden>$`, `^\+.*https://<hidden>@mirror.example.com/\?<hidden>$`, "needs replacement", "^ +preNodeupCommands changes"))
	f.Expect(f.diff(w)()).To(exits(2, `^  file /etc/token changes\n +its content is a secret`, `^  file asset /etc/asset changes$`, `^  hook h.service changes$`))
	f.Expect(f.diff(w)().Out + f.diff(w, "--verbose")().Out).NotTo(MatchRegexp("sesame|<hidden:|and nodeup, because"))
	f.Expect(f.summaries()).To(HaveEach(Not(MatchRegexp(`sesame|"Data"`))))
}

func TestUnusedSummariesAreDeleted(t *testing.T) {
	t.Parallel()
	f := staged(t)
	keep := func(now time.Time, digests ...string) {
		for _, digest := range digests {
			keeper := summary.Keeper{Client: api.Client, Clock: clocktesting.NewFakePassiveClock(now)}
			f.Expect(keeper.Keep(f.ctx, "prod", f.controlPlane, summary.Input{Configuration: node.Configuration{Digest: digest}})).To(Succeed())
		}
	}
	w := f.joined("a")
	data := &corev1.Secret{ObjectMeta: f.meta("a")}
	data.Labels, data.Annotations = w.machine.Labels, map[string]string{node.ConfigurationAnnotation: "first-boot"}
	f.create(data)
	f.annotate(w.machine, node.ConfigurationAnnotation, "installed")
	f.annotate(w.machine, bootstrapv1.MaintenanceAnnotation, encode(bootstrapv1.MaintenanceRecord{Run: &bootstrapv1.MaintenanceRun{Target: bootstrapv1.MaintenanceTarget{Digest: "running"}}}))
	f.changeStatus(w.config, func() { w.config.Status.TargetConfiguration = "target" })

	keep(time.Now(), "unused", "first-boot", "installed", "running", "target")
	f.Expect(f.summaries()).To(HaveLen(5))
	keep(time.Now().Add(2*time.Hour), "newest")
	f.Expect(f.summaries()).To(And(HaveLen(5), HaveKey("newest"), Not(HaveKey("unused"))))
	f.Expect(f.get(data)).To(Succeed())
}
