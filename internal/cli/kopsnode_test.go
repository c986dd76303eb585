package cli_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/maintenance/schedule"
	"github.com/capkops/capkops/internal/test/testenv"
)

// enrolling is a staged cluster that has no Machine, and whose groups are enrolled.
func enrolling(t *testing.T) *fixture {
	t.Parallel()
	f := staged(t)
	f.change(f.controlPlane, func() { f.controlPlane.Spec.Enroll.InstanceGroups = []string{controlplanev1.AllInstanceGroups} })
	f.changeStatus(f.controlPlane, func() { f.controlPlane.Status.EtcdClusters = []controlplanev1.EtcdCluster{{Name: "main", Members: 1}} })
	f.setCondition(f.controlPlane, "NodesEnrolled", "True", "Enrolled", "")
	f.configured("current", "{UpdatePolicy: automatic}", "")
	return f
}

type conditioned interface {
	client.Object
	GetConditions() []metav1.Condition
	SetConditions([]metav1.Condition)
}

func (f *fixture) setCondition(object conditioned, conditionType string, status metav1.ConditionStatus, reason, message string) {
	f.changeStatus(object, func() {
		all, c := object.GetConditions(), condition(conditionType, status, reason, message)
		c.ObservedGeneration = object.GetGeneration()
		meta.SetStatusCondition(&all, c)
		object.SetConditions(all)
	})
}

func (f *fixture) nodeGroup(cluster, name string) *bootstrapv1.KopsNodeGroup {
	group := &bootstrapv1.KopsNodeGroup{ObjectMeta: f.meta(cluster + "-" + name), Spec: bootstrapv1.KopsNodeGroupSpec{ClusterName: cluster, InstanceGroup: name}}
	f.create(group)
	return group
}

// hostWithAgent is a worker that has only a Node.
func (f *fixture) hostWithAgent(name string) *worker {
	w := &worker{machine: &clusterv1.Machine{ObjectMeta: f.meta(name), Spec: clusterv1.MachineSpec{Version: storeVersion}}}
	f.register(w, "aws:///zone/"+f.namespace+"-"+name)
	w.machine = nil
	return f.reportOS(w, patchedOS)
}

// enrolled is a node of a staged cluster as the manager would leave it.
func (f *fixture) enrolled(name, group string, nodeType bootstrapv1.KopsNodeType) *worker {
	w := f.hostWithAgent(name)
	w.kopsNode = &bootstrapv1.KopsNode{ObjectMeta: f.meta(name), Spec: bootstrapv1.KopsNodeSpec{
		ClusterName: f.cluster.Name, NodeName: w.node.Name, NodeUID: w.node.UID, Type: nodeType, InstanceGroup: group,
		Enrollment: bootstrapv1.KopsNodeEnrollment{State: bootstrapv1.EnrollmentEnrolled},
	}}
	if nodeType != bootstrapv1.NodeTypeControlPlane {
		w.kopsNode.Spec.CreatedWith = "current"
	}
	w.kopsNode.Labels = map[string]string{bootstrapv1.NodeTypeLabel: string(nodeType), bootstrapv1.InstanceGroupLabel: group}
	f.create(w.kopsNode)
	f.changeStatus(w.kopsNode, func() {
		w.kopsNode.Status = bootstrapv1.KopsNodeStatus{Version: storeVersion, TargetConfiguration: w.kopsNode.Spec.CreatedWith, NodeupConfigOutdated: new(false)}
	})
	f.setCondition(w.kopsNode, "Enrolled", "True", "Enrolled", "")
	f.setCondition(w.kopsNode, "UpToDate", "True", "UpToDate", "")
	return w
}

func (f *fixture) printed(verb string, args ...string) (document map[string]any) {
	f.Expect(json.Unmarshal([]byte(f.run(verb, append(args, "-o", "json")...).Out), &document)).To(Succeed())
	return document
}

func TestTheManagerMaintainsAPoolThatACommandNames(t *testing.T) {
	f := live(t, "pooled")
	w := f.hostWithAgent("pooled-a")
	pool := &clusterv1.MachinePool{ObjectMeta: f.meta("pooled"), Spec: clusterv1.MachinePoolSpec{
		ClusterName: "pooled", ProviderIDList: []string{w.node.Spec.ProviderID},
		Template: clusterv1.MachineTemplateSpec{Spec: testenv.MachineSpec(f.cluster, "KopsConfig", testenv.PlaceholderMachineTemplate, "pooled")},
	}}
	pool.Labels = map[string]string{clusterv1.ClusterNameLabel: "pooled"}
	f.create(pool, &bootstrapv1.KopsConfig{ObjectMeta: f.meta("pooled")})
	w.kopsNode = &bootstrapv1.KopsNode{ObjectMeta: f.meta("pooled-" + w.node.Name)}
	f.Eventually(func() error { return f.get(w.kopsNode) }).Should(Succeed())

	p := f.start("reboot", "mp/pooled", "--wait", "--id", "kernel")
	f.Expect(f.serve(node.StateSucceeded, w).Reboot).To(BeTrue())
	f.Expect(<-p.done).To(exits(0, `^KopsNode pooled-live-pooled-a: reboot "kernel" Succeeded`, `^MachinePool pooled: reboot "kernel" .* 1/1 Completed`))
	p = f.start("reboot", "node/"+w.node.Name, "--wait")
	f.serve(node.StateFailed, w)
	f.Expect(<-p.done).To(exits(2, "the reboot of kopsnode/pooled-live-pooled-a did not succeed: .*no space left"))

	f.Expect(f.run("history", "mp/pooled")).To(exits(0, "^kopsnode/pooled-live-pooled-a +Reboot:kernel .* Succeeded$"))
	f.Expect(f.printed("history", "pooled")).To(And(HaveKeyWithValue("runs", BeEmpty()),
		HaveKeyWithValue("kopsNodeRuns", HaveEach(And(HaveKeyWithValue("kopsNode", w.kopsNode.Name), HaveKeyWithValue("group", "mp/pooled"), Not(HaveKey("machine")))))))
	f.Expect(f.run("upgrade", "mp/pooled", "--to", "v1.34.0")).To(exits(1, "set the MachinePool's spec.template.spec.version"))

	t.Log("The pool's Machine gives way to the KopsNode")
	w.machine = &clusterv1.Machine{ObjectMeta: f.meta("pooled-machine"), Spec: pool.Spec.Template.Spec}
	w.machine.Labels = map[string]string{clusterv1.MachinePoolNameLabel: pool.Name, clusterv1.ClusterNameLabel: "pooled"}
	f.create(w.machine)
	f.changeStatus(w.machine, func() { w.machine.Status.NodeRef.Name = w.node.Name })
	f.Expect(f.run("status", "pooled")).To(And(exits(0, "^pooled-live-pooled-a +live-pooled-a +mp/pooled +MachinePool "), Not(exits(0, "pooled-machine"))))
	for _, name := range []string{"node/" + w.node.Name, "machine/pooled-machine"} {
		f.Expect(f.run("pause", name)).To(exits(0, "^kopsnode/pooled-live-pooled-a: maintenance paused"))
	}
}

func TestRequestsOnEnrolledNodes(t *testing.T) {
	f := enrolling(t)
	a, master := f.enrolled("a", "nodes", bootstrapv1.NodeTypeWorker), f.enrolled("master", "masters", bootstrapv1.NodeTypeControlPlane)
	spot := f.enrolled("spot", "spot", bootstrapv1.NodeTypeKarpenter)
	nodes, masters := f.nodeGroup("prod", "nodes"), f.nodeGroup("prod", "masters")

	before := f.resourceVersions(a.kopsNode, master.kopsNode, spot.kopsNode, nodes, masters)
	for cause, args := range map[string][]string{
		"never runs nodeup on a control-plane node":            {"ig/masters"},
		"Karpenter replaces its nodes":                         {"node/" + spot.node.Name},
		"--to is for a MachineDeployment.* kops edit cluster":  {"kopsnode/a", "--to", "v1.34.3"},
		`no instance group "other" is enrolled.*spec.enroll`:   {"ig/other"},
		"no Machine or KopsNode .* spec.enroll.instanceGroups": {"node/unenrolled"},
	} {
		f.Expect(f.run("upgrade", args...)).To(exits(1, cause))
	}
	f.Expect(f.run("upgrade", "master", "--dry-run")).To(exits(2, "KopsNode master: refused: capkops never runs nodeup"))
	f.Expect(f.run("reboot", "ig/masters", "--dry-run").Out).To(ContainSubstring("allowControlPlaneDowntime"))
	f.change(f.controlPlane, func() { f.controlPlane.Spec.Enroll.AllowControlPlaneDowntime = true })
	f.Expect(f.run("reboot", "ig/masters", "--dry-run")).To(exits(2, "KopsNode master: drain and reboot", "^Quorum: .*a preview assumes"))
	f.Expect(f.run("diff", "ig/nodes")).To(exits(0, `^Instance group nodes \(1 KopsNode\)`, "^KopsNode a is up to date", "^Order: +kopsnode/a would start now$"))
	f.Expect(f.resourceVersions(a.kopsNode, master.kopsNode, spot.kopsNode, nodes, masters)).To(Equal(before))

	t.Log("Only an upgrade that changes the node warns of NeedsUpdate")
	f.change(f.controlPlane, func() { f.controlPlane.Spec.Enroll.AllowWorkerUpgrades = true })
	f.Expect(f.run("upgrade", "a", "--id", "renew")).To(And(exits(0, `^kopsnode/a: upgrade "renew" asked for`), Not(exits(0, "NeedsUpdate"))))
	f.Expect(f.run("cancel", "kopsnode/a")).To(exits(0, `^kopsnode/a: upgrade "renew" withdrawn`))
	f.configured("next", "{UpdatePolicy: automatic, KubeletConfig: {maxPods: 120}}", "")
	f.changeStatus(a.kopsNode, func() { a.kopsNode.Status.TargetConfiguration = "next" })
	f.setCondition(a.kopsNode, "UpToDate", "False", "Drifted", "kOps has applied another")
	f.Expect(f.run("upgrade", "ig/nodes", "--dry-run")).To(exits(2, "maxPods: unset -> 120", "drain and nodeup", "^ +kOps will still list the node as NeedsUpdate"))
	f.Expect(f.run("upgrade", "ig/nodes", "--id", "march", "--wait", "--timeout", "1s")).To(exits(3,
		"^Warning: KopsNode a: kOps will still list", `kubectl annotate -n \S+ kopsnodegroup/prod-nodes `))
	f.Expect(f.annotation(nodes, node.UpgradeAnnotation)).To(Equal("march"))

	t.Log("A group is approved, paused and canceled as a MachineDeployment is")
	f.setCanaries(schedule.Canary{Group: "ig/nodes", Request: marchUpgrade, State: schedule.CanaryAwaitingApproval, Nodes: []schedule.CanaryNode{{Machine: "kopsnode/a"}}})
	spec := withApproval
	spec.IncludeKopsNodes = true
	f.maintenancePolicy("careful", spec)
	f.Expect(f.run("pause", "ig/nodes")).To(exits(0, "^ig/nodes: maintenance paused"))
	f.Expect(f.run("resume", "a")).To(exits(0, "Still holds: .*capkops resume ig/nodes", "Still holds: .*run capkops approve ig/nodes"))
	f.Expect(f.printed("status")["clusters"]).To(ConsistOf(And(Not(HaveKey("canaries")), HaveKeyWithValue("groupCanaries", ConsistOf(HaveKeyWithValue("kopsNodes", ConsistOf("a")))))))
	f.Expect(f.run("approve", "a")).To(exits(1, "run capkops approve ig/nodes"))
	f.Expect(f.run("approve", "ig/nodes")).To(exits(0, `^ig/nodes: upgrade "march" approved$`))
	f.Expect(f.run("cancel", "a")).To(exits(0, "includes this KopsNode: run capkops cancel ig/nodes"))
	f.Expect(f.run("cancel", "ig/nodes")).To(exits(0, "withdrawn"))
	f.Expect(f.annotation(&bootstrapv1.KopsNodeGroup{ObjectMeta: f.meta(nodes.Name)}, node.ApproveAnnotation)).To(BeEmpty())

	t.Log("A configuration that is not known is never the same")
	f.change(a.kopsNode, func() { a.kopsNode.Spec.CreatedWith = "" })
	f.setCondition(a.kopsNode, "UpToDate", "Unknown", "ConfigurationUnknown", "kOps records no hash")
	f.Expect(f.run("diff", "a")).To(And(exits(3, "what it has installed is not known.*kOps records no hash", "refused: "), Not(exits(3, "up to date"))))
	f.setCondition(master.kopsNode, "UpToDate", "False", "Drifted", "its nodeup is older")
	f.Expect(f.run("diff", "master")).To(exits(2, "it has drifted: its nodeup is older"))

	f.nodeGroup("staging", "nodes")
	f.Expect(f.run("status", "ig/nodes")).To(exits(1, "write kopsnodegroup/prod-nodes or kopsnodegroup/staging-nodes"))
	f.Expect(f.run("resume", "kopsnodegroup/prod-nodes")).To(exits(0, "maintenance resumed"))
	for word, want := range map[string]string{"ig/": "ig/masters\nig/nodes\n", "kopsnode/s": "kopsnode/spot\n", "node/" + a.node.Name: "node/" + a.node.Name + "\n"} {
		f.Expect((<-f.startBare("__complete", "reboot", "--kubeconfig", api.KubeconfigPath(), "-n", f.namespace, word).done).Out).To(Equal(want + ":4\n"))
	}
}

func TestStatusAndDoctorWithoutAMachine(t *testing.T) {
	f := enrolling(t)
	a, master := f.enrolled("a", "nodes", bootstrapv1.NodeTypeWorker), f.enrolled("master", "masters", bootstrapv1.NodeTypeControlPlane)
	group := f.nodeGroup("prod", "nodes")
	f.annotate(group, bootstrapv1.RolloutsAnnotation, encode(bootstrapv1.MaintenanceRollouts{
		bootstrapv1.MaintenanceReboot: {ID: "kernel", State: bootstrapv1.RolloutRunning, Started: metav1.Now(), Total: 1},
	}))
	f.Expect(f.run("status")).To(And(Not(exits(0, "Machine|Warning")), exits(0,
		`^Instance group nodes: reboot "kernel" .* 0/1 Running`, `^KOPSNODE +NODE +GROUP +TYPE +STATE `, `^a +\S+-a +ig/nodes +Worker +Ready +v1.34.0 +UpToDate +Idle `)))
	f.Expect(f.printed("status", "ig/nodes")["clusters"]).To(ConsistOf(And(
		HaveKeyWithValue("machines", BeEmpty()), HaveKeyWithValue("rollouts", BeEmpty()), HaveKeyWithValue("groupRollouts", ConsistOf(HaveKeyWithValue("group", "ig/nodes"))),
		HaveKeyWithValue("kopsNodes", ConsistOf(And(HaveKeyWithValue("name", "a"), HaveKeyWithValue("enrollment", HaveKeyWithValue("state", "Enrolled"))))))))
	f.Expect(f.run("doctor")).To(And(exits(0, `ok +Enrollment +done \(2 KopsNodes\)`, "ok +Drift", "All checks passed"), Not(exits(0, "Machine"))))

	f.annotate(master.node, node.CertificatesExpireAnnotation, time.Now().Add(24*time.Hour).UTC().Format(time.RFC3339))
	f.changeStatus(a.kopsNode, func() { a.kopsNode.Status.NodeupConfigOutdated = new(true) })
	policy := f.maintenancePolicy("nightly", bootstrapv1.KopsMaintenancePolicySpec{Patch: bootstrapv1.MaintenancePatchSettings{Updates: node.AllUpdates}})
	f.create(&bootstrapv1.KopsPackage{ObjectMeta: f.meta("tool"), Spec: bootstrapv1.KopsPackageSpec{ClusterName: "prod", PackageName: "tool"}})
	f.Expect(f.run("doctor")).To(exits(0, `warning +Node +KopsNode master: its certificates expire .*\n +Fix: .*kops rolling-update`,
		"warning +Drift +KopsNode a: it is neither rebooted nor patched",
		`warning +Selectors +no KopsMaintenancePolicy picks 2 KopsNodes \(a; master\).*includeKopsNodes \(KopsMaintenancePolicy nightly; KopsPackage tool\)`))
	f.change(policy, func() { policy.Spec.IncludeKopsNodes = true })
	f.Expect(f.run("doctor", "ig/nodes")).To(exits(0, `Selectors +a selector .*\(KopsPackage tool\)`, `warning +OS updates +kOps's updatePolicy is automatic on 1 KopsNode \(a\)`))
	f.Expect(f.run("doctor", "kopsnode/master")).To(And(exits(0, `warning +OS updates +kOps's updatePolicy is not known for 1 KopsNode`), Not(exits(0, "Selectors"))))

	f.setCondition(f.controlPlane, "NodesEnrolled", "False", "Incomplete", "there is no instance group typo")
	f.Expect(f.run("doctor")).To(exits(2, "BROKEN +Enrollment +Incomplete: there is no instance group typo"))
	f.setCondition(a.kopsNode, "Enrolled", "False", "EnrollmentFailed", "the image cannot be pulled"+hostile)
	f.Expect(f.run("doctor")).To(exits(2, "BROKEN +Enrollment +KopsNode a: EnrollmentFailed: the image cannot be pulled"))
	f.Expect(f.run("status")).To(exits(0, " Ready,EnrollmentFailed ", "^KopsNode a: EnrollmentFailed: the image cannot be pulled"))
}

// withoutKopsNodes answers as a management cluster does that lacks their CRDs.
type withoutKopsNodes struct{ client.Reader }

func (r withoutKopsNodes) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	switch list.(type) {
	case *bootstrapv1.KopsNodeList, *bootstrapv1.KopsNodeGroupList:
		return &meta.NoKindMatchError{}
	}
	return r.Reader.List(ctx, list, options...)
}

func TestWithoutAccessToKopsNodes(t *testing.T) {
	t.Parallel()
	f := staged(t)
	w := f.joined("a")
	f.create(
		&rbacv1.Role{ObjectMeta: f.meta("old"), Rules: []rbacv1.PolicyRule{{
			APIGroups: []string{"*"}, Verbs: []string{"get", "list", "patch"},
			Resources: []string{"clusters", "machines", "machinedeployments", "kopsconfigs", "kopsmanagedcontrolplanes", "kopsmaintenancepolicies", "secrets"},
		}}},
		&rbacv1.RoleBinding{ObjectMeta: f.meta("old"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "old"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "old"}}})
	f.Eventually(func() result { return f.run("status", "--as=old") }).Should(Equal(f.run("status")))
	f.Expect(f.run("doctor", "--as=old")).To(exits(0))

	f.change(f.controlPlane, func() { f.controlPlane.Spec.Enroll.InstanceGroups = []string{"nodes"} })
	f.Expect(f.run("status")).To(exits(0, "^Warning: whether the groups in spec.enroll are enrolled is not known"))
	f.Expect(f.run("doctor")).To(exits(3, "waiting +Enrollment"))
	f.setCondition(f.controlPlane, "NodesEnrolled", "True", "Enrolled", "")
	f.Expect(f.run("status", "--as=old")).To(exits(0, "^Warning: the KopsNodes .* cannot be read .*may list kopsnodes", "^a "))
	f.Expect(f.run("doctor", "--as=old")).To(exits(3, "unchecked +Enrollment"))
	f.Expect(f.run("reboot", "node/"+w.node.Name, "--as=old")).To(exits(0, "^machine/a: reboot"))
	f.Expect(f.run("history", "--as=old")).To(exits(0))

	read, err := snapshot.ReadManagement(f.ctx, withoutKopsNodes{api.Client}, f.cluster)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(snapshot.Keys(read.Workers)).To(ConsistOf("a"))
	f.Expect(read.Unseen()).To(MatchError(ContainSubstring("clusterctl upgrade")))
}
