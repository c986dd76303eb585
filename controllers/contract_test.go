package controllers_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/contract"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

func TestCRDsMeetTheContract(t *testing.T) {
	g := NewWithT(t)
	for kind, group := range map[string]string{
		"KopsConfig":              bootstrapv1.GroupVersion.Group,
		"KopsConfigTemplate":      bootstrapv1.GroupVersion.Group,
		"KopsManagedControlPlane": controlplanev1.GroupVersion.Group,
	} {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		g.Expect(api.Client.Get(t.Context(), client.ObjectKey{Name: contract.CalculateCRDName(group, kind)}, crd)).To(Succeed())
		g.Expect(crd.Labels).To(HaveKeyWithValue("cluster.x-k8s.io/v1beta2", "v1beta1"))
		g.Expect(crd.Spec.Scope).To(Equal(apiextensionsv1.NamespaceScoped))
		g.Expect(crd.Spec.Names.ListKind).To(Equal(kind + "List"))
	}
}

func TestValidation(t *testing.T) {
	f := prepare(t, cloudStore)
	const config, template, controlPlane = "bootstrap.cluster.x-k8s.io/v1beta1, kind: KopsConfig",
		"bootstrap.cluster.x-k8s.io/v1beta1, kind: KopsConfigTemplate", "controlplane.cluster.x-k8s.io/v1beta1, kind: KopsManagedControlPlane"
	for manifest, refusal := range map[string]string{
		// As written for kOps's own experimental kinds.
		config:                "",
		config + ", spec: {}": "",
		template:              "",
		template + ", spec: {template: {spec: {}}}": "",

		config + ", spec: {instanceGroup: ../other}":                                                            "spec.instanceGroup",
		config + ", spec: {configSource: Served, taints: [{key: a, effect: NoSchedule}]}":                       "use Pinned",
		config + ", spec: {configSource: Served, kubelet: {maxPods: 9}}":                                        "use Pinned",
		config + ", spec: {kubelet: {shutdownGracePeriod: soon}}":                                               "shutdownGracePeriod",
		config + ", spec: {files: [{path: relative}]}":                                                          "path",
		config + ", spec: {files: [{path: /a}, {path: /a}]}":                                                    "Duplicate",
		config + ", spec: {files: [{path: /a, content: x, contentFrom: {secret: {name: s, key: k}}}]}":          "not both",
		controlPlane + ", spec: {stateStore: {url: 's3://b'}, clusterName: ../other}":                           "spec.clusterName",
		controlPlane + ", spec: {stateStore: {url: 's3://b'}, clusterName: a, apiAddresses: [api.example.com]}": "IP addresses",
	} {
		object := &unstructured.Unstructured{}
		f.Expect(yaml.Unmarshal([]byte("{metadata: {name: x, namespace: "+f.namespace+"}, apiVersion: "+manifest+"}"), object)).To(Succeed())
		err := api.Client.Create(f.ctx, object, client.DryRunAll, client.FieldValidation("Strict"))
		if refusal == "" {
			f.Expect(err).NotTo(HaveOccurred(), manifest)
		} else {
			f.Expect(err).To(MatchError(ContainSubstring(refusal)), manifest)
		}
	}
}

func TestTemplateAllowsTheDryRunOfAClusterClass(t *testing.T) {
	f := prepare(t, cloudStore)
	template := &bootstrapv1.KopsConfigTemplate{ObjectMeta: f.meta("workers")}
	f.create(template)
	template.Spec.Template.Spec.InstanceGroup = "other"
	f.Expect(api.Client.Update(f.ctx, template, client.DryRunAll)).To(Succeed())
}

func TestMachineDeploymentGetsOneSecretForEachMachine(t *testing.T) {
	f := adopted(t, cloudStore)
	deployment, templates := testenv.NewDeployment(f.cluster, "workers", 3, bootstrapv1.KopsConfigSpec{})
	deployment.Spec.Template.Spec.Version = storeVersion
	templates[1].(*bootstrapv1.KopsConfigTemplate).Spec.Template.ObjectMeta.Labels = map[string]string{"from": "template"}
	f.create(append(templates, deployment)...)

	for _, w := range f.workersOf(deployment, 3) {
		f.Expect(f.ready(w)).To(ContainSubstring("nodeup node config starting"))
		f.Expect(w.secret.Data).To(HaveLen(1))
		f.Expect(w.secret.Type).To(Equal(clusterv1.ClusterSecretType))
		f.Expect(w.secret.Labels).To(HaveKeyWithValue(clusterv1.ClusterNameLabel, f.cluster.Name))
		f.Expect(metav1.IsControlledBy(w.secret, w.config)).To(BeTrue())

		f.Expect(w.config.Labels).To(HaveKeyWithValue("from", "template"))
		f.Expect(w.config.Finalizers).To(BeEmpty())
		f.Expect(w.config.Status).To(And(
			HaveField("DataSecretName", w.config.Name),
			HaveField("Initialization.DataSecretCreated", HaveValue(BeTrue())),
			HaveField("Ready", true),
			HaveField("ObservedGeneration", w.config.Generation),
			HaveField("Conditions", ConsistOf(
				is(metav1.ConditionTrue, bootstrapv1.DataSecretCreatedReason),
				is(metav1.ConditionTrue, bootstrapv1.UpToDateReason),
				is(metav1.ConditionFalse, bootstrapv1.NoAgentSourceReason, "spec.agent"),
				is(metav1.ConditionFalse, "Idle"),
				is(metav1.ConditionFalse, clusterv1.NotPausedReason)))))
		f.Eventually(f.condition(w.machine, clusterv1.MachineBootstrapConfigReadyCondition)).Should(isTrue())
		f.Eventually(f.events).Should(event(corev1.EventTypeNormal, bootstrapv1.DataSecretCreatedReason, w.config.Name))
	}
}

func (f *fixture) workersOf(deployment *clusterv1.MachineDeployment, count int) []*worker {
	f.t.Helper()
	machines := &clusterv1.MachineList{}
	f.Eventually(func() ([]clusterv1.Machine, error) {
		err := api.Client.List(f.ctx, machines, client.InNamespace(f.namespace), client.MatchingLabels{clusterv1.MachineDeploymentNameLabel: deployment.Name})
		return machines.Items, err
	}).Should(HaveLen(count))
	var workers []*worker
	for _, machine := range machines.Items {
		meta := f.meta(machine.Spec.Bootstrap.ConfigRef.Name)
		workers = append(workers, &worker{machine: &machine, config: &bootstrapv1.KopsConfig{ObjectMeta: meta}, secret: &corev1.Secret{ObjectMeta: meta}})
	}
	return workers
}

func (f *fixture) pool(name string) (*clusterv1.MachinePool, *worker) {
	w := &worker{config: &bootstrapv1.KopsConfig{ObjectMeta: f.meta(name)}, secret: &corev1.Secret{ObjectMeta: f.meta(name)}}
	pool := &clusterv1.MachinePool{ObjectMeta: f.meta(name), Spec: clusterv1.MachinePoolSpec{
		ClusterName: f.cluster.Name,
		Replicas:    new(int32(1)),
		Template:    clusterv1.MachineTemplateSpec{Spec: testenv.MachineSpec(f.cluster, "KopsConfig", testenv.PlaceholderMachinePool, name)},
	}}
	placeholder, _ := testenv.Placeholder(testenv.PlaceholderMachinePool, f.namespace, name)
	f.create(placeholder, w.config, pool)
	return pool, w
}

// runInPool plays the provider of a pool whose one instance has this Node.
func (f *fixture) runInPool(pool *clusterv1.MachinePool, node *corev1.Node) {
	placeholder, _ := testenv.Placeholder(testenv.PlaceholderMachinePool, f.namespace, pool.Name)
	running := client.RawPatch(client.Merge.Type(), []byte(`{"spec":{"providerIDList":["`+node.Spec.ProviderID+`"]},`+
		`"status":{"ready":true,"replicas":1,"initialization":{"provisioned":true}}}`))
	f.Expect(api.Client.Patch(f.ctx, placeholder, running)).To(Succeed())
	f.Expect(api.Client.Status().Patch(f.ctx, placeholder, running)).To(Succeed())
}

func TestMachinePoolDataFollowsTheStore(t *testing.T) {
	f := adopted(t, cloudStore)
	pool, w := f.pool("pool")
	f.Eventually(f.latest(pool)).Should(HaveField("Spec.Template.Spec.Bootstrap.DataSecretName", HaveValue(Equal(w.secret.Name))))
	first, err := f.data(w.secret)()
	f.Expect(err).NotTo(HaveOccurred())

	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: f.namespace}, Spec: corev1.NodeSpec{ProviderID: "test://" + f.namespace}}
	f.create(node)
	f.runInPool(pool, node)
	f.Eventually(f.latest(node)).Should(HaveField("Labels", HaveKeyWithValue("kops.k8s.io/instancegroup", groupLabel)))
	f.change(node, func() { node.Annotations["kops.k8s.io/needs-update"] = "" })
	f.Eventually(f.condition(w.config, bootstrapv1.UpToDateCondition)).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, "kops.k8s.io/needs-update"))

	f.stageCA()
	f.Eventually(f.data(w.secret)).ShouldNot(Equal(first))
	f.Expect(f.latest(w.config)()).To(HaveField("Status.DataSecretName", w.secret.Name))
	f.Eventually(f.condition(w.config, bootstrapv1.UpToDateCondition)).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, node.Spec.ProviderID))
}

func TestPause(t *testing.T) {
	f := adopted(t, cloudStore)
	w := f.plainWorker("worker")
	data := f.ready(w)

	f.setPaused(true)
	f.Eventually(f.condition(w.config, clusterv1.PausedCondition)).Should(is(metav1.ConditionTrue, clusterv1.PausedReason, "spec.paused"))
	f.Eventually(f.condition(f.controlPlane, clusterv1.PausedCondition)).Should(isTrue())
	f.change(w.config, func() { metav1.SetMetaDataAnnotation(&w.config.ObjectMeta, clusterv1.PausedAnnotation, "") })
	f.stageCA()
	f.Consistently(f.data(w.secret)).Should(Equal(data))

	f.setPaused(false)
	f.Eventually(f.condition(w.config, clusterv1.PausedCondition)).Should(is(metav1.ConditionTrue, clusterv1.PausedReason, "annotation"))
	f.Consistently(f.data(w.secret)).Should(Equal(data))

	f.change(w.config, func() { delete(w.config.Annotations, clusterv1.PausedAnnotation) })
	f.Eventually(f.data(w.secret)).ShouldNot(Equal(data))
	f.Eventually(f.condition(w.config, clusterv1.PausedCondition)).Should(is(metav1.ConditionFalse, clusterv1.NotPausedReason))
}

func TestConfigWithoutAnOwnerIsLeftAlone(t *testing.T) {
	f := adopted(t, cloudStore)
	orphan := &bootstrapv1.KopsConfig{ObjectMeta: f.meta("orphan")}
	orphan.Labels = map[string]string{clusterv1.ClusterNameLabel: f.cluster.Name}
	f.create(orphan)
	created := orphan.ResourceVersion
	f.ready(f.plainWorker("owned"))
	f.Expect(f.latest(orphan)()).To(HaveField("ResourceVersion", created))
}

func TestDataWaitsForInfrastructure(t *testing.T) {
	f := prepare(t, cloudStore)
	placeholder, ref := testenv.Placeholder(testenv.PlaceholderMachine, f.namespace, "network")
	f.cluster.Spec.InfrastructureRef = ref
	f.create(placeholder)
	w := f.adopt().plainWorker("worker")
	f.refused(w, bootstrapv1.WaitingForInfrastructureReason)

	provisioned := client.RawPatch(client.Merge.Type(), []byte(`{"status":{"initialization":{"provisioned":true}}}`))
	f.Expect(api.Client.Status().Patch(f.ctx, placeholder, provisioned)).To(Succeed())
	f.ready(w)
}

func TestSecretOwnershipIsFixed(t *testing.T) {
	f := adopted(t, cloudStore)
	w := f.plainWorker("worker")
	data := f.boot(w)
	for name, damage := range map[string]func(){
		"lost":            func() { w.secret.OwnerReferences = nil },
		"from a backup":   func() { w.secret.OwnerReferences[0].UID = "00000000-0000-0000-0000-000000000000" },
		"lost with label": func() { w.secret.OwnerReferences, w.secret.Labels = nil, nil },
	} {
		f.change(w.secret, damage)
		f.Eventually(f.latest(w.secret)).Should(And(
			HaveField("OwnerReferences", ConsistOf(And(HaveField("UID", w.config.UID), HaveField("Controller", HaveValue(BeTrue()))))),
			HaveField("Labels", HaveKey(clusterv1.ClusterNameLabel))), name)
		f.Expect(f.data(w.secret)()).To(Equal(data))
	}
}

func TestSecretOfAnotherIsLeftAlone(t *testing.T) {
	f := adopted(t, cloudStore)
	for name, owners := range map[string][]metav1.OwnerReference{
		"controlled": {{APIVersion: "v1", Kind: "ConfigMap", Name: "keeper", UID: "1", Controller: new(true)}},
		"handmade":   nil,
	} {
		foreign := &corev1.Secret{ObjectMeta: f.meta(name), StringData: map[string]string{"value": "precious"}}
		foreign.OwnerReferences = owners
		f.create(foreign)
		created := foreign.ResourceVersion

		w := f.plainWorker(name)
		f.Eventually(f.condition(w.config, bootstrapv1.ReadyCondition)).Should(is(metav1.ConditionFalse, bootstrapv1.SecretConflictReason, name))
		f.Eventually(f.events).Should(event(corev1.EventTypeWarning, bootstrapv1.SecretConflictReason, name))
		f.Expect(w.config.Status.DataSecretName).To(BeEmpty())
		f.Expect(f.latest(foreign)()).To(HaveField("ResourceVersion", created))

		f.Expect(api.Client.Delete(f.ctx, foreign)).To(Succeed())
		f.Expect(f.ready(w)).NotTo(Equal("precious"))
	}
}

func TestStatusIsRebuiltAfterAMoveWithoutTheStore(t *testing.T) {
	f := prepare(t, cloudStore)
	s3 := f.overS3()
	f.adopt()
	running, unused := f.plainWorker("running"), f.plainWorker("unused")
	data := map[*worker]string{running: f.boot(running), unused: f.ready(unused)}

	f.setPaused(true)
	s3.SetFault(teststore.Forbid)
	// Another spelling of the URL has the manager forget the store, as a new one would not know it.
	f.change(f.controlPlane, func() { f.controlPlane.Spec.StateStore.URL = s3.URL })
	for _, object := range []conditioned{running.config, unused.config, f.controlPlane} {
		f.Eventually(f.condition(object, clusterv1.PausedCondition)).Should(isTrue())
		f.dropStatus(object)
	}
	f.dropStatus(running.machine)
	f.setPaused(false)

	for w, before := range data {
		f.Expect(f.ready(w)).To(Equal(before))
		f.Expect(w.config.Status.Initialization.DataSecretCreated).To(HaveValue(BeTrue()))
		f.Eventually(f.condition(w.config, bootstrapv1.UpToDateCondition)).Should(is(metav1.ConditionUnknown, bootstrapv1.StoreForbiddenReason))
	}
	f.Eventually(f.latest(f.controlPlane)).Should(HaveField("Status.Initialization.ControlPlaneInitialized", HaveValue(BeTrue())))
}

func TestSpecChangeInPlaceDoesNotRewriteUsedData(t *testing.T) {
	f := adopted(t, cloudStore)
	w := f.plainWorker("worker")
	data := f.boot(w)
	f.change(w.config, func() { w.config.Spec.Kubelet = &bootstrapv1.KubeletSettings{MaxPods: new(int32(17))} })
	f.Eventually(f.condition(w.config, bootstrapv1.UpToDateCondition)).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason))
	f.Expect(f.ready(w)).To(Equal(data))
}
