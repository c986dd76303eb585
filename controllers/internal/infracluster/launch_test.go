package infracluster_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cloud/aws"
	"github.com/capkops/capkops/internal/cloud/gce"
	"github.com/capkops/capkops/internal/generate"
)

// These tests play the provider, with the conditions and events that its source writes. The lab runs AWS's own.

// launch starts one Machine, and returns its config and the provider's machine.
func (f *fixture) launch(kind schema.GroupVersionKind) (*bootstrapv1.KopsConfig, *unstructured.Unstructured) {
	f.create()
	f.patch(f.object("MachineDeployment"), "spec: {replicas: 1}")
	config, machine := f.readyAndValid(), &unstructured.Unstructured{}
	machine.SetGroupVersionKind(kind)
	f.Expect(api.Client.Get(f.ctx, client.ObjectKeyFromObject(config), machine)).To(Succeed())
	return config, machine
}

func (f *fixture) patchStatus(object client.Object, statusYAML string) {
	f.Expect(api.Client.Status().Patch(f.ctx, object, f.mergePatch("status: "+statusYAML), strict)).To(Succeed())
}

func TestTheProvidersConditionIsQuoted(t *testing.T) {
	f := withProviders(t).generate(awsStore)
	config, machine := f.launch(aws.Cloud{}.Kinds().Machine)
	valid := f.condition(config, bootstrapv1.InfrastructureValidCondition)
	instanceReady := func(fields string) {
		const since = "lastTransitionTime: '2026-01-01T00:00:00Z'"
		f.patchStatus(machine, "{conditions: [{type: Ready, status: 'False', severity: Error, message: 0 of 2 completed, "+since+"}, {type: InstanceReady, "+since+", "+fields+"}]}")
	}
	instanceReady("status: 'False', severity: Error, reason: InstanceProvisionFailed, message: 'StatusCode: 400, RequestID: 5c-1e, api error VcpuLimitExceeded'")
	f.Eventually(valid).Should(is(metav1.ConditionFalse, bootstrapv1.InfrastructureLaunchFailedReason,
		"the provider of AWSMachine "+machine.GetName()+" reports: InstanceProvisionFailed: StatusCode: 400, api error VcpuLimitExceeded\n"))

	f.patch(machine, "spec: {providerID: 'aws:///us-test-1a/i-1'}")
	f.patchStatus(machine, "{ready: true}")
	instanceReady("status: 'False', severity: Warning, reason: InstanceNotReady")
	f.Eventually(valid).Should(is(metav1.ConditionTrue, bootstrapv1.InfrastructureValidReason))
	instanceReady("status: 'False', severity: Error, reason: InstanceTerminated")
	f.Eventually(valid).Should(is(metav1.ConditionFalse, bootstrapv1.InfrastructureLaunchFailedReason, "reports: InstanceTerminated"))
}

func TestTheProvidersEventIsQuoted(t *testing.T) {
	f := withProviders(t).generate(gceStore)
	config, machine := f.launch(gce.Cloud{}.Kinds().Machine)
	event := func(eventType, message string, at time.Time) {
		f.Expect(api.Create(f.ctx, &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Namespace: f.namespace, GenerateName: "event-"},
			InvolvedObject: corev1.ObjectReference{Kind: machine.GetKind(), Namespace: f.namespace, Name: machine.GetName(), UID: machine.GetUID()},
			Type:           eventType, Message: message, LastTimestamp: metav1.NewTime(at),
		})).To(Succeed())
	}
	event(corev1.EventTypeWarning, "Reconcile error - googleapi: Error 403: Quota 'CPUS' exceeded", time.Now())
	valid := f.condition(config, bootstrapv1.InfrastructureValidCondition)
	f.Eventually(valid).Should(is(metav1.ConditionFalse, bootstrapv1.InfrastructureLaunchFailedReason, "Quota 'CPUS' exceeded"))
	event(corev1.EventTypeNormal, "GCPMachine instance is pending", time.Now().Add(time.Minute))
	f.Eventually(valid).Should(is(metav1.ConditionTrue, bootstrapv1.InfrastructureValidReason))
}

func TestGeneratedWorkersHeal(t *testing.T) {
	f := withProviders(t).generate(awsStore)
	f.launch(aws.Cloud{}.Kinds().Machine)
	f.replacesADeadNode(10 * time.Minute)
}

func TestAPoolIsUpToDateOnlyOnceItsProviderAndInstancesAre(t *testing.T) {
	f := withProviders(t)
	store := f.copyOf(awsStore)
	f.Expect(store.Set("instancegroup/nodes", map[string]any{"instances": []any{"m5.large", "m5a.large"}}, "spec", "mixedInstancesPolicy")).To(Succeed())
	result, err := f.tryGenerate(store, generate.Options{Pools: true})
	f.Expect(err).NotTo(HaveOccurred())
	f.load(result.YAML).create()
	config, pool := f.readyAndValid(), f.object("AWSMachinePool")
	upToDate := f.condition(config, bootstrapv1.UpToDateCondition)
	instances := func(id string) {
		f.patch(pool, "spec: {providerIDList: ["+id+"]}")
		f.Eventually(f.field("MachinePool", "spec", "providerIDList")).Should(ConsistOf(id))
	}
	f.patchStatus(pool, "{ready: true, replicas: 1, launchTemplateVersion: '1'}")
	instances("aws:///a/i-old")
	annotation := f.field("MachinePool", "metadata", "annotations", "kops.cluster.x-k8s.io/data-digest")
	before, err := annotation()
	f.Expect(before, err).NotTo(BeEmpty())
	f.Expect(upToDate()).To(HaveField("Status", metav1.ConditionTrue))

	f.patch(config, "spec: {preNodeupCommands: ['true']}")
	f.Eventually(annotation).ShouldNot(Equal(before), "the provider watches the pool, and not its Secret")
	f.Eventually(upToDate).Should(is(metav1.ConditionFalse, bootstrapv1.WaitingForLaunchTemplateReason, "version 1"))
	f.Consistently(upToDate).Should(HaveField("Reason", bootstrapv1.WaitingForLaunchTemplateReason))
	f.patchStatus(pool, "{launchTemplateVersion: '2'}")
	f.Eventually(upToDate).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, "i-old"))
	instances("aws:///a/i-new")
	f.Eventually(upToDate).Should(HaveField("Status", metav1.ConditionTrue))
}
