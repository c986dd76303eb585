package enroll

import (
	"crypto/ed25519"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

var now = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

// unlabeledNode is the Input for a new Node without labels, in a cluster that enrolls every group.
func unlabeledNode(g *WithT) Input {
	in := Input{
		Settings: Settings{Cluster: &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "prod"}}, Groups: []string{"*"}, Image: "agent", Keys: []ed25519.PublicKey{{1}, {2}}},
		Node: &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "node", CreationTimestamp: metav1.NewTime(now), Labels: map[string]string{}},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		},
		MayStart: true, Now: now,
	}
	var err error
	in.KopsNode, err = in.NewKopsNode(in.Node, Claim{}, now)
	g.Expect(err).NotTo(HaveOccurred())
	return in
}

func withPod(in Input, status corev1.PodStatus) Input {
	step := Decide(in)
	in.KopsNode, in.Pod = step.Store, step.Start
	in.Pod.UID, in.Pod.CreationTimestamp, in.Pod.Status = "pod", metav1.NewTime(now), status
	in.KopsNode.Spec.Enrollment.Pod = bootstrapv1.KopsNodeEnrollmentPod{UID: "pod", Revision: step.Revision}
	return in
}

func exited(code int32, message string) corev1.PodStatus {
	ended := &corev1.ContainerStateTerminated{ExitCode: code, Message: message}
	return corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: containerName, State: corev1.ContainerState{Terminated: ended}}}}
}

func TestTheReportOutranksTheLabels(t *testing.T) {
	g := NewWithT(t)
	in := withPod(unlabeledNode(g), exited(0, `{"format":1,"instanceGroup":"control-plane-a","controlPlane":true}`))
	in.KopsNode, in.Pod = Decide(in).Store, nil
	g.Expect(in.KopsNode.Labels).To(And(HaveKeyWithValue(bootstrapv1.NodeTypeLabel, "ControlPlane"), HaveKeyWithValue(bootstrapv1.InstanceGroupLabel, "control-plane-a")))

	in.Node.Labels = map[string]string{GroupLabel: "nodes", run.KarpenterLabel: "default"}
	in.Keys[0], in.Keys[1] = in.Keys[1], in.Keys[0]
	g.Expect(Decide(in).Acts()).To(BeFalse())
	g.Expect(in.NewKopsNode(in.Node, Claim{}, now)).To(HaveField("Spec.Type", bootstrapv1.NodeTypeKarpenter))

	g.Expect(sets.List(in.WantedGroups([]string{"empty", "deleted"}, []*bootstrapv1.KopsNode{in.KopsNode}, StoreGroups{"empty"}))).To(Equal([]string{"control-plane-a", "empty"}))
}

func TestAPodThatGoesWrongIsDeletedAndEnrollsNothing(t *testing.T) {
	for cause, status := range map[string]corev1.PodStatus{
		"without a report":        exited(0, ""),
		"newer than this manager": exited(0, `{"format":2}`),
		"report is invalid":       exited(0, `{"format":1,"instanceGroup":"a/b"}`),
		"exited with status 127":  exited(127, ""),
		"OutOfpods":               {Phase: corev1.PodFailed, Reason: "OutOfpods"},
		"did not end within":      {Phase: corev1.PodPending},
	} {
		g := NewWithT(t)
		in := withPod(unlabeledNode(g), status)
		in.Now = now.Add(time.Hour)
		step := Decide(in)
		g.Expect(step).To(And(HaveField("DeletePod", true), HaveField("Start", BeNil()), HaveField("Store.Spec.Enrollment.State", bootstrapv1.EnrollmentEnrolling)), cause)
		g.Expect(step.Condition).To(And(HaveField("Reason", bootstrapv1.EnrollmentFailedReason), HaveField("Message", ContainSubstring(cause))))
	}
}

func TestNoPodStarts(t *testing.T) {
	for why, edit := range map[string]func(*Input){
		"Container-Optimized OS": func(in *Input) { in.Node.Status.NodeInfo.OSImage = "Container-Optimized OS from Google" },
		"is damaged":             func(in *Input) { in.KopsNode.Annotations = map[string]string{bootstrapv1.MaintenanceAnnotation: "{"} },
		"is paused":              func(in *Input) { in.KopsNode.Annotations = map[string]string{clusterv1.PausedAnnotation: ""} },
		"no signing key":         func(in *Input) { in.Keys = nil },
		"failed twice": func(in *Input) {
			revision := in.installation().revision()
			in.Failure, in.Now = Failure{}.Next(revision, "", now).Next(revision, "failed twice", now), now.Add(firstRetry)
		},
	} {
		g := NewWithT(t)
		in := unlabeledNode(g)
		edit(&in)
		step := Decide(in)
		g.Expect(step.Acts()).To(BeFalse(), why)
		g.Expect(step.Condition.Message).To(ContainSubstring(why))
	}
}

func TestAYoungNodeWaitsOnlySoLongForItsClaim(t *testing.T) {
	g := NewWithT(t)
	in := unlabeledNode(g)
	claims := FindClaims([]corev1.Node{*in.Node}, nil, []clusterv1.MachinePool{{}})
	for age, want := range map[time.Duration]time.Duration{0: claimDelay, time.Hour: 0} {
		needed, wait := in.Needs(in.Node, claims, now.Add(age))
		g.Expect(needed).To(BeTrue())
		g.Expect(wait).To(Equal(want))
	}
}

func TestARequestThatAnEarlierReleaseIgnoredOnAPoolIsNotCarriedOut(t *testing.T) {
	g := NewWithT(t)
	in, pool := unlabeledNode(g), &clusterv1.MachinePool{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{node.UpgradeAnnotation: "old"}}}
	for age, abandoned := range map[time.Duration]bool{time.Minute: false, time.Hour: true} {
		object, err := in.NewKopsNode(in.Node, Claim{Pool: pool}, now.Add(age))
		g.Expect(err).NotTo(HaveOccurred())
		stored, _ := record.Read(object)
		g.Expect(record.CarriedOut(&stored, run.Requested(pool.Annotations, bootstrapv1.SourceMachineDeployment)[0])).To(Equal(abandoned))
	}
}

func TestANamedGroupIsNotEnrolledWhileItsNodesMayLackTheirLabel(t *testing.T) {
	g := NewWithT(t)
	in, tally := unlabeledNode(g), &Tally{}
	in.Groups = []string{"nodes"}
	g.Expect(tally.Condition(in.Settings, nil).Status).To(Equal(metav1.ConditionTrue))
	tally.Skip(in.Node, Claim{})
	g.Expect(tally.Condition(in.Settings, nil).Status).To(Equal(metav1.ConditionFalse))
}

func TestAPoolOutranksItsMachines(t *testing.T) {
	g := NewWithT(t)
	pools := []clusterv1.MachinePool{{ObjectMeta: metav1.ObjectMeta{Name: "spot"}}}
	pools[0].Spec.Template.Spec.Bootstrap.ConfigRef = clusterv1.ContractVersionedObjectReference{APIGroup: bootstrapv1.GroupVersion.Group, Kind: "KopsConfig", Name: "spot"}
	machine := clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{clusterv1.MachinePoolNameLabel: "spot"}}}
	machine.Status.NodeRef.Name = "a"
	g.Expect(FindClaims([]corev1.Node{*unlabeledNode(g).Node}, []clusterv1.Machine{machine}, pools).ByNode).To(Equal(map[string]Claim{"a": {Pool: &pools[0]}}))
}

func TestNamesAreValidAndDistinct(t *testing.T) {
	g := NewWithT(t)
	seen := sets.New[string]()
	for _, name := range []string{"ip-10-0-0-1.ec2.internal", "Big_Nodes", "big-nodes", strings.Repeat("a.", 126) + "a", strings.Repeat("a.", 126) + "b"} {
		for _, candidate := range Names("prod", name) {
			g.Expect(validation.IsDNS1123Subdomain(candidate)).To(BeEmpty())
			g.Expect(seen).NotTo(HaveKey(candidate))
			seen.Insert(candidate)
		}
	}
}
