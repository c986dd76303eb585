package controllers_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/test/testenv"
)

// example returns the first manifest of a page of the manual, with some text replaced.
func (f *fixture) example(page string, replacements ...string) *unstructured.Unstructured {
	text, err := os.ReadFile("../docs/reference/" + page)
	f.Expect(err).NotTo(HaveOccurred())
	manifest := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(string(text))[1]
	object := &unstructured.Unstructured{}
	f.Expect(yaml.Unmarshal([]byte(strings.NewReplacer(replacements...).Replace(manifest)), object)).To(Succeed())
	object.SetNamespace(f.namespace)
	return object
}

func TestPackageValidation(t *testing.T) {
	f := prepare(t, cloudStore)
	const bundlePage, packagePage = "kopspackagebundle.md", "kopspackage.md"
	cases := [][4]string{
		{bundlePage, "version: 1.10.0", "version: v1.10.0", "should match"},
		{bundlePage, "path: /opt/exporter", "path: /opt/../etc", "should match"},
		{bundlePage, "path: /opt/exporter", "path: opt", "should match"},
		{bundlePage, "name: exporter.service", "name: ../exporter.service", "should match"},
		{bundlePage, "maxBytes: 67108864", "", "maxBytes: Required"},
		{bundlePage, "https://", "file://", "should match"},
		{bundlePage, "template:", "content: x\n        template:", "not both"},
		{packagePage, "version: latest", "version: v1", "whole version"},
		{packagePage, `":9200"`, `"a\nb"`, "should match"},
	}
	for _, name := range []string{"agent", "containerd", "kubelet", "nodeup", "runc"} {
		f.Expect(node.IsBuiltInComponent(name)).To(BeTrue())
		cases = append(cases, [4]string{bundlePage, "- name: exporter\n", "- name: " + name + "\n", "reports a component"})
	}
	for _, c := range cases {
		f.Expect(api.Client.Create(f.ctx, f.example(c[0], c[1], c[2]))).To(MatchError(ContainSubstring(c[3])), c[2])
	}

	bundle, asked := f.example(bundlePage), f.example(packagePage)
	patch := func(object client.Object, text string) error {
		return api.Client.Patch(f.ctx, object, client.RawPatch(client.Merge.Type(), []byte(text)))
	}
	for _, object := range []client.Object{bundle, asked} {
		f.Expect(api.Client.Create(f.ctx, object, client.FieldValidation("Strict"))).To(Succeed())
	}
	f.Expect(patch(bundle, `{"metadata":{"labels":{"a":"b"}}}`)).To(Succeed())
	changed := f.example(bundlePage, "--listen", "--other")
	changed.SetResourceVersion(bundle.GetResourceVersion())
	f.Expect(api.Client.Update(f.ctx, changed)).To(MatchError(ContainSubstring("cannot be changed")))
	f.Expect(patch(asked, `{"spec":{"packageName":"other"}}`)).To(MatchError(ContainSubstring("cannot be changed")))
	f.Eventually(f.latest(&bootstrapv1.KopsPackage{ObjectMeta: f.meta(asked.GetName())})).Should(HaveField("Status.Detail", ContainSubstring("there is no Cluster")))

	crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "kopspackagebundles.bootstrap.cluster.x-k8s.io"}}
	f.Expect(f.get(crd)).To(Succeed())
	f.Expect(crd.Labels).To(HaveKey("clusterctl.cluster.x-k8s.io/move"))
}

func (f *fixture) bundle(name string, version bootstrapv1.SemanticVersion) {
	f.create(&bootstrapv1.KopsPackageBundle{ObjectMeta: f.meta(name), Spec: bootstrapv1.KopsPackageBundleSpec{
		Version: version, Packages: []bootstrapv1.BundlePackage{{Name: "a", Versions: []bootstrapv1.PackageVersion{{Version: version}}}},
	}})
}

func TestTheActiveBundle(t *testing.T) {
	f := prepare(t, cloudStore)
	f.controlPlane.Spec.PackageBundleName = "nine"
	otherCluster, otherControlPlane := testenv.NewCluster(f.namespace, "other", f.controlPlane.Spec)
	ours := &bootstrapv1.KopsPackage{ObjectMeta: f.meta("ours"), Spec: bootstrapv1.KopsPackageSpec{ClusterName: f.cluster.Name, PackageName: "a"}}
	theirs := &bootstrapv1.KopsPackage{ObjectMeta: f.meta("theirs"), Spec: bootstrapv1.KopsPackageSpec{ClusterName: otherCluster.Name, PackageName: "a"}}
	f.adopt().create(otherControlPlane, otherCluster, ours, theirs)
	upToDate := f.condition(f.controlPlane, controlplanev1.PackageBundleUpToDateCondition)
	f.Eventually(upToDate).Should(is(metav1.ConditionFalse, controlplanev1.PackageBundleNotFoundReason))

	f.bundle("nine", "1.9.0")
	f.bundle("two", "1.2.0")
	f.Eventually(upToDate).Should(isTrue())
	f.bundle("a-ten", "1.10.0")
	f.Eventually(upToDate).Should(is(metav1.ConditionFalse, controlplanev1.NewerPackageBundleReason, "a-ten (1.10.0)"))
	f.Expect(f.controlPlane.Status.NewerPackageBundleName).To(Equal("a-ten"))
	for _, asked := range []client.Object{ours, theirs} {
		f.Eventually(f.latest(asked)).Should(HaveField("Status.TargetVersion", "1.9.0 (latest)"))
	}

	f.change(f.controlPlane, func() { f.controlPlane.Spec.PackageBundleName = "a-ten" })
	f.Eventually(f.latest(ours)).Should(HaveField("Status.TargetVersion", "1.10.0 (latest)"))
	f.Consistently(f.latest(theirs)).Should(HaveField("ResourceVersion", theirs.ResourceVersion))
	f.Expect(upToDate()).To(isTrue())

	f.Expect(api.Client.Delete(f.ctx, ours)).To(Succeed())
	f.Eventually(f.exists(ours)).Should(BeFalse())
	f.Expect(api.Client.Delete(f.ctx, otherControlPlane)).To(Succeed())
}

func TestOnlyASelectedNodeJoinsTainted(t *testing.T) {
	f := prepare(t, cloudStore)
	f.withAgent().adopt()
	before := f.plainWorker("before")
	f.Expect(f.boot(before)).NotTo(ContainSubstring(node.PackagesTaint))

	asked := &bootstrapv1.KopsPackage{ObjectMeta: f.meta("a"), Spec: bootstrapv1.KopsPackageSpec{ClusterName: f.cluster.Name, PackageName: "a"}}
	f.create(asked)
	f.Eventually(f.latest(asked)).Should(HaveField("Status.SelectedNodes", BeEquivalentTo(1)))
	selected := f.plainWorker("selected")
	served := f.worker("served", storeVersion, bootstrapv1.KopsConfigSpec{ConfigSource: bootstrapv1.ConfigSourceServed})
	agentless := f.worker("agentless", storeVersion, bootstrapv1.KopsConfigSpec{Agent: bootstrapv1.AgentSkip})
	f.Expect(f.boot(selected)).To(ContainSubstring(node.PackagesTaint + ":NoSchedule"))
	f.Expect(f.boot(served)).NotTo(ContainSubstring(node.PackagesTaint))
	f.Expect(f.boot(agentless)).NotTo(ContainSubstring(node.PackagesTaint))
	f.Expect([]*worker{selected, served}).To(HaveEach(Satisfy(awaitsPackages)))
	f.Expect([]*worker{before, agentless}).NotTo(ContainElement(Satisfy(awaitsPackages)))
	f.Expect(selected.secret.Annotations[node.ConfigurationAnnotation]).To(Equal(before.secret.Annotations[node.ConfigurationAnnotation]), "the taint is no drift")

	t.Log("With no package left for it, the node is let in")
	n := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: f.namespace},
		Spec:       corev1.NodeSpec{ProviderID: selected.machine.Spec.ProviderID, Taints: []corev1.Taint{{Key: node.PackagesTaint, Effect: corev1.TaintEffectNoSchedule}}},
	}
	f.Expect(api.Client.Delete(f.ctx, asked)).To(Succeed())
	f.Eventually(f.exists(asked)).Should(BeFalse())
	f.create(n)
	f.Eventually(f.latest(n)).ShouldNot(HaveField("Spec.Taints", ContainElement(HaveField("Key", node.PackagesTaint))))
}

func awaitsPackages(w *worker) bool {
	return metav1.HasAnnotation(w.machine.ObjectMeta, node.AwaitsPackagesAnnotation)
}
