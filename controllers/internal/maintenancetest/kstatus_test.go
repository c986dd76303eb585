package maintenancetest

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

// unstructured returns the object as the API server has it.
func (f *fixture) unstructured(object client.Object) *unstructured.Unstructured {
	kind, err := api.Client.GroupVersionKindFor(object)
	f.Expect(err).NotTo(HaveOccurred())
	stored := &unstructured.Unstructured{}
	stored.SetGroupVersionKind(kind)
	f.Expect(api.Client.Get(f.ctx, client.ObjectKeyFromObject(object), stored)).To(Succeed())
	return stored
}

func (f *fixture) kstatus(object client.Object) *status.Result {
	result, err := status.Compute(f.unstructured(object))
	f.Expect(err).NotTo(HaveOccurred())
	return result
}

func judged(verdict status.Status, message string) types.GomegaMatcher {
	return And(HaveField("Status", verdict), HaveField("Message", ContainSubstring(message)))
}

var (
	isCurrent     = judged(status.CurrentStatus, "")
	isNotObserved = judged(status.InProgressStatus, "latest observed generation")
)

func TestKstatusBeforeTheManagerHasLooked(t *testing.T) {
	f := newFixture(t)
	config, template := &bootstrapv1.KopsConfig{ObjectMeta: f.inCluster("c")}, &bootstrapv1.KopsConfigTemplate{ObjectMeta: f.inCluster("t")}
	f.create(config, template)
	f.activate("1.0.0", bootstrapv1.DisruptionNone)
	for _, object := range []client.Object{f.controlPlane, config, f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{}), f.want("a")} {
		f.Expect(f.kstatus(object)).To(isNotObserved, "%T", object)
	}
	for _, withoutStatus := range []client.Object{template, f.instanceGroup("nodes"), get[bootstrapv1.KopsPackageBundle](f, f.namespace, "1.0.0")} {
		f.Expect(f.kstatus(withoutStatus)).To(isCurrent, "%T", withoutStatus)
	}
}

func TestKstatusOfAPolicy(t *testing.T) {
	f := newFixture(t)
	policy, deployment := f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{}), f.deployment(1)
	f.settle()
	f.Expect(f.kstatus(policy)).To(isCurrent)

	f.patch(policy, `{"spec":{"windows":[{"start":"00:00","duration":"24h","timeZone":"Europe/Atlantis"}]}}`)
	f.Expect(f.kstatus(policy)).To(isNotObserved)
	f.settle()
	f.Expect(f.kstatus(policy)).To(judged(status.FailedStatus, "Europe/Atlantis"))

	w := f.workers[0]
	w.HoldAt, w.Ending, w.Reason = node.StateApplying, node.StateRolledBack, "the kubelet will not start"
	f.patch(policy, `{"spec":{"windows":null}}`)
	f.annotate(deployment, node.RebootAnnotation, "a")
	f.settle()
	f.Expect(f.kstatus(policy)).To(isCurrent, "a run is no fault")

	f.disconnect()
	f.reconcile(f.scheduler, f.cluster.Name)
	f.Expect(f.kstatus(policy)).To(judged(status.InProgressStatus, f.maintaining().Message))

	f.connect(supplied)
	w.HoldAt = ""
	f.settle()
	f.Expect(f.kstatus(policy)).To(judged(status.FailedStatus, w.Reason))
	f.unannotate(deployment, node.RebootAnnotation)
	f.settle()
	f.Expect(f.kstatus(policy)).To(isCurrent)
}

func TestKstatusOfAPackage(t *testing.T) {
	f := newFixture(t)
	w, asked := f.worker(), f.want("a")
	f.settle()
	f.Expect(f.kstatus(asked)).To(judged(status.InProgressStatus, "bundle"))

	w.HoldAt = node.StateApplying
	f.activate("1.0.0", bootstrapv1.DisruptionNone)
	f.settle()
	f.Expect(f.kstatus(asked)).To(judged(status.InProgressStatus, w.Node))
	w.HoldAt = ""
	f.settle()
	f.Expect(f.kstatus(asked)).To(isCurrent)

	w.Ending, w.Reason = node.StateRolledBack, "its install command failed"
	f.activate("2.0.0", bootstrapv1.DisruptionNone)
	f.settle()
	f.Expect(f.kstatus(asked)).To(judged(status.FailedStatus, w.Reason))
}

func TestKstatusOfAControlPlaneAndAConfig(t *testing.T) {
	tracked := func(objects ...client.Object) {
		for _, object := range objects {
			object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{"kustomize.toolkit.fluxcd.io/name": "prod", "app.kubernetes.io/instance": "prod"}))
			object.SetAnnotations(map[string]string{"argocd.argoproj.io/tracking-id": "prod"})
		}
	}
	f := newNamespace(t)
	tracked(f.cluster, f.controlPlane)
	m := startWholeManager(f)
	await := func(object client.Object, matcher types.GomegaMatcher) {
		t.Helper()
		m.Eventually(func() any { return m.kstatus(object) }, 2*time.Minute, 50*time.Millisecond).Should(matcher)
	}
	await(m.controlPlane, isCurrent)
	_, unowned := testenv.NewCluster(m.namespace, "unowned", controlplanev1.KopsManagedControlPlaneSpec{StateStore: m.controlPlane.Spec.StateStore, ClusterName: "other.example.com"})
	m.create(unowned)
	await(unowned, judged(status.InProgressStatus, "no Cluster owns this yet"))

	t.Log("A KopsConfig waits for its instance group, fails for a role that it cannot have, and gets its data")
	machine := &clusterv1.Machine{ObjectMeta: m.inCluster("m"), Spec: testenv.MachineSpec(m.cluster, "KopsConfig", testenv.PlaceholderMachine, "m")}
	tracked(machine)
	m.create(machine)
	config := &bootstrapv1.KopsConfig{ObjectMeta: m.inCluster("m"), Spec: bootstrapv1.KopsConfigSpec{InstanceGroup: "later"}}
	config.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(machine, clusterv1.GroupVersion.WithKind("Machine"))}
	tracked(config)
	m.create(config)
	await(config, judged(status.InProgressStatus, `"later"`))
	for _, group := range []string{controlPlaneGroup, "nodes", controlPlaneGroup} {
		if m.patch(config, `{"spec":{"instanceGroup":%q}}`, group); group == "nodes" {
			await(config, isCurrent)
		} else {
			await(config, judged(status.FailedStatus, controlPlaneGroup))
		}
	}

	t.Log("No Secret that the manager has created looks like Flux's or Argo CD's")
	created := &corev1.SecretList{}
	m.Expect(api.Client.List(m.ctx, created, client.InNamespace(m.namespace))).To(Succeed())
	m.Expect(created.Items).To(ContainElement(HaveField("Name", config.Name)))
	m.Expect(created.Items).NotTo(ContainElement(Or(HaveField("Labels", ContainElement("prod")), HaveField("Annotations", ContainElement("prod")))))

	t.Log("What was read with the old credentials says nothing of the new")
	m.create(m.s3.Credentials(m.namespace, "new"))
	m.s3.SetFault(teststore.Hang)
	m.patch(m.controlPlane, `{"spec":{"stateStore":{"credentialsSecretName":"new"}}}`)
	await(m.controlPlane, Not(isNotObserved))
	m.Expect(m.kstatus(m.controlPlane)).NotTo(isCurrent)
	m.s3.SetFault(teststore.NoFault)
	await(m.controlPlane, isCurrent)

	m.patch(m.controlPlane, `{"spec":{"version":"v1.99.0"}}`)
	await(m.controlPlane, judged(status.InProgressStatus, "waiting for kOps"))
	m.patch(get[corev1.Secret](m.fixture, m.namespace, secrets.SigningKeyName(m.controlPlane).Name), `{"data":{"key":"AAAA"}}`)
	await(m.controlPlane, judged(status.FailedStatus, "is not an Ed25519 key"))
}
