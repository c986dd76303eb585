package maintenancetest

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/scheduler"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/test/teststore"
)

func (f *fixture) closedWindow() {
	start := f.clock.Now().UTC().Add(6 * time.Hour).Format("15:04")
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{Windows: []bootstrapv1.MaintenanceWindow{{Start: start, Duration: metav1.Duration{Duration: time.Hour}}}})
}

func (f *fixture) needSecret(name string) {
	for _, w := range f.workers {
		f.patch(get[bootstrapv1.KopsConfig](f, f.namespace, w.Node), `{"spec":{"files":[{"path":"/etc/x","contentFrom":{"secret":{"name":%q,"key":"k"}}}]}}`, name)
	}
}

func (f *fixture) costOfARead() int64 {
	f.readStore()
	before := f.s3.Requests()
	f.readStore()
	return f.s3.Requests() - before
}

func TestAWaitCostsOneWriteOfEachObjectAndOneReadOfTheStore(t *testing.T) {
	for reason, arrange := range map[string]func(*fixture){
		bootstrapv1.FileSecretInvalidReason: func(f *fixture) {
			f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{})
			f.needSecret("missing")
		},
		bootstrapv1.WaitWindowClosedReason: (*fixture).closedWindow,
		bootstrapv1.WaitPolicyPausedReason: func(f *fixture) { f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{Paused: true}) },
	} {
		t.Run(reason, func(t *testing.T) {
			f := newFixture(t)
			w := f.worker()
			arrange(f)
			f.settle()
			oneRead, writes, before := f.costOfARead(), f.writes, f.s3.Requests()
			f.annotate(w.machine(), node.UpgradeAnnotation, "one")
			f.settle()
			for range 30 {
				f.after(scheduler.Poll)
			}
			f.Expect(w.record().Waiting).To(HaveField("Reason", reason))
			f.Expect(f.policyStatus().WaitingReason).To(Equal(reason))
			f.Expect(f.writes-writes).To(BeNumerically("<=", 4), "the Machine, its Node's event, the control plane and the policy")
			f.Expect(f.s3.Requests() - before).To(Equal(oneRead))
		})
	}
}

func TestARolloutThatWaitedGoesOnWhenItCan(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(5)
	f.needSecret("late")
	f.annotate(deployment, node.UpgradeAnnotation, "one")
	f.settle()
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade)).To(And(HaveField("Reason", bootstrapv1.FileSecretInvalidReason), HaveField("Message", ContainSubstring("Secret late"))))
	f.expectNoWrite()

	oneRead, before := f.costOfARead(), f.s3.Requests()
	f.create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "late"}, StringData: map[string]string{"k": "v"}})
	f.settle()
	f.Expect(f.applied()).To(HaveEach(1))
	f.Expect(f.s3.Requests()-before).To(Equal(oneRead), "it reads the store once when it goes on, and not for each node")
}

func TestARequestIsAnsweredFromALaterReadOfTheStore(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.readStore()
	f.applyVersion("v1.34.5")
	f.annotate(w.machine(), node.UpgradeAnnotation, "one")
	f.settle()
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, "v1.34.5"))
}

func TestARequestThatWasHeldBackStartsFromALaterReadOfTheStore(t *testing.T) {
	for name, askedOf := range map[string]func(*fixture) client.Object{
		"a rollout":   func(f *fixture) client.Object { return f.deploymentNow() },
		"one Machine": func(f *fixture) client.Object { return f.workers[0].machine() },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.deployment(1)
			policy := f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{Paused: true})
			f.annotate(askedOf(f), node.UpgradeAnnotation, "one")
			f.settle()
			outdated := f.workers[0].targetDigest(newVersion)
			f.Expect(f.store.Set(teststore.WorkerConfig("nodes"), 77.0, "KubeletConfig", "maxPods")).To(Succeed())
			f.patch(policy, `{"spec":{"paused":false}}`)
			f.settle()
			f.readStore()
			f.Expect(f.workers[0].Applied).To(ConsistOf(HaveField("Configuration.Digest", And(Equal(f.workers[0].targetDigest(newVersion)), Not(Equal(outdated))))))
		})
	}
}

func TestARefusalWaitsForNoWindow(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(3)
	f.closedWindow()
	alone, last := f.workers[0], f.workers[2]
	f.patchStatus(last.node(), `{"nodeInfo":{"kubeletVersion":"v1.34.9"}}`)
	f.annotate(deployment, node.UpgradeAnnotation, "all")
	f.settle()
	f.Expect(last.record()).To(ended(bootstrapv1.OutcomeRefused, "is a downgrade"))
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade).State).To(Equal(bootstrapv1.RolloutHalted))

	f.askForVersion("v1.33.3")
	f.annotate(alone.machine(), node.UpgradeAnnotation, "one")
	f.settle()
	f.Expect(alone.record()).To(ended(bootstrapv1.OutcomeRefused, "is a downgrade"))
}

func TestAFailureCountsForAsLongAsItsRequestStays(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{})
	f.applyVersion("v1.33.3")
	expect := func(state record.State, failed int) {
		f.t.Helper()
		f.settle()
		f.Expect(record.StatusOf(w.machine()).State).To(Equal(state))
		f.Expect(f.policyStatus().Failed).To(BeEquivalentTo(failed))
	}
	f.annotate(w.machine(), node.UpgradeAnnotation, "one")
	expect("Refused", 1)
	f.unannotate(w.machine(), node.UpgradeAnnotation)
	expect(record.StateIdle, 0)
	f.annotate(w.machine(), node.UpgradeAnnotation, "one")
	expect("Refused", 1)
	f.Expect(w.events()).To(ConsistOf("UpgradeRefused"))

	f.applyVersion(newVersion)
	w.HoldAt = node.StateApplying
	f.annotate(w.node(), node.UpgradeAnnotation, "two")
	expect("Applying", 0)
	w.HoldAt = ""
	expect("Succeeded", 0)
}

func TestProgressOfManyRunsIsWrittenSeldomAndTheirEndAtOnce(t *testing.T) {
	f := newFixture(t)
	f.annotate(f.deployment(6), node.RebootAnnotation, "one")
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{
		MaxUnavailable: new(intstr.FromInt(6)), Drain: bootstrapv1.MaintenanceDrain{LoadBalancerDelay: &metav1.Duration{}},
	})
	f.holdAll(node.StateApplying)
	f.settle()
	f.Expect(f.policyStatus().Nodes).To(And(HaveLen(6), HaveEach(HaveField("State", "Preparing"))))
	f.after(f.reconcileAll().RequeueAfter)
	f.Expect(f.policyStatus().Nodes).To(HaveEach(HaveField("State", "Applying")))
	f.holdAll("")
	f.settle()
	f.Expect(f.rollout(bootstrapv1.MaintenanceReboot).State).To(Equal(bootstrapv1.RolloutCompleted))
	f.expectIdle()
}
