//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
)

const (
	// ownGroup is one that kops create cluster made, with one instance.
	ownGroup = "nodes-us-east-1c"
	// resident is a Deployment with one pod on the node.
	resident = "resident"
)

// This file's name puts the test after TestAWSJoin, whose kOps cluster and control plane it takes over.
func TestEnroll(t *testing.T) {
	transcribe(t)
	w := bootOwnWorker(newAWSCluster(t, prepareAWS(t, hostedCluster)[0]))
	w.step("enroll", ownWorker.testEnroll)
	w.step("patch", ownWorker.testPatch)
	w.step("reboot", ownWorker.testReboot)
	w.step("deleted KopsNode", ownWorker.testDeletedKopsNode)
	w.step("certificates", ownWorker.testRenewal)

	g := NewWithT(t)
	w.editWithKops("instancegroup", ownGroup, "--set=spec.kubelet.maxPods=55")
	w.cloud = w.cloudState(g)
	w.step("drift", ownWorker.testDrift)
	w.step("upgrade by opt-in", ownWorker.testUpgrade)
	w.step("unenroll", ownWorker.testUnenroll)
}

// ownWorker is a node that kOps's Auto Scaling group has launched.
type ownWorker struct {
	awsCluster
	// host is also the name of its Node.
	host    string
	archive lab.Archive
	// paths are those that the host had before it was enrolled.
	paths []string
	// cloud is what kops last left.
	cloud cloudState
}

func bootOwnWorker(c awsCluster) ownWorker {
	g, ctx := NewWithT(c.t), c.t.Context()
	host, err := c.kops.BootOwnWorker(ctx, ownGroup)
	g.Expect(err).NotTo(HaveOccurred())
	c.t.Cleanup(func() {
		if c.t.Failed() {
			g.Expect(lab.SaveLogs(context.Background(), "own-worker")).To(Succeed())
		}
		if !c.t.Failed() || !env.Keep {
			g.Expect(c.kops.ReplaceOwnWorker(context.Background(), ownGroup)).To(Succeed())
		}
	})
	w := ownWorker{awsCluster: c, host: string(host)}
	w.archive, err = lab.NewArchive(ctx)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(w.archive.Stable.Add(ctx, lab.Deb{Name: library, Version: "1.0"})).To(Succeed())

	g.Eventually(func(g Gomega) {
		n := c.node(g, w.host)
		g.Expect(serviceState(n)).To(Equal("Ready"))
		g.Expect(n.Spec.Taints).To(BeEmpty())
		g.Expect(n.Labels).To(HaveKeyWithValue("kops.k8s.io/instancegroup", ownGroup))
		c.run(g, w.host, "test -e /run/cloud-init/result.json && journalctl --unit kops-configuration | grep 'Finished kops-configuration'")
	}).Should(Succeed())
	g.Expect(c.node(g, w.host).ManagedFields).To(ContainElement(And(
		HaveField("Manager", "kops-controller"), HaveField("FieldsV1.String()", ContainSubstring("kops.k8s.io/instancegroup")))))
	g.Expect(c.run(g, w.host, "cat /var/lib/cloud/instance/user-data.txt")).To(Equal(string(userData(g, c.kopsTemplate(ownGroup)))))
	g.Expect(c.run(g, w.host, "cat /opt/kops/conf/kube_env.yaml")).To(ContainSubstring("NodeupConfigHash: "))

	g.Expect(host.ImportAgentImage(ctx)).To(Succeed())
	g.Expect(w.archive.Subscribe(ctx, host)).To(Succeed())
	c.run(g, w.host, "apt-get update --error-on=any; apt-get install --yes "+library)
	c.deployOn(resident, 1, w.host)
	w.paths, w.cloud = w.listPaths(g), w.cloudState(g)
	return w
}

// step runs a subtest, in which nothing may write to the store, launch an instance or end one.
func (w ownWorker) step(name string, run func(ownWorker)) {
	w.awsCluster.step(name, func(c awsCluster) {
		w.awsCluster = c
		run(w)
		g := NewWithT(c.t)
		g.Expect(w.cloudState(g)).To(Equal(w.cloud))
	})
}

func (w ownWorker) testEnroll() {
	g, ctx := NewWithT(w.t), w.t.Context()
	// Were this one to pick the node, none of the later runs would start.
	ofMachines := w.createPolicy("machines", bootstrapv1.KopsMaintenancePolicySpec{Paused: true})
	ofGroup := w.createPolicy("own", bootstrapv1.KopsMaintenancePolicySpec{
		Selector: metav1.LabelSelector{MatchLabels: map[string]string{bootstrapv1.InstanceGroupLabel: ownGroup}},
		Drain:    bootstrapv1.MaintenanceDrain{LoadBalancerDelay: &metav1.Duration{}},
	})
	expectUndisturbed := w.watchForDisturbance()

	g.Expect(w.mustRun(strictly(enrollCommand(g)))).NotTo(ContainSubstring("infrastructure."))
	enrolled := w.waitUntilEnrolled()
	expectUndisturbed()
	g.Expect(enrolled.Spec.Type).To(Equal(bootstrapv1.NodeTypeWorker))
	g.Expect(w.node(g, w.host).Annotations).To(HaveKeyWithValue(node.ComponentAnnotationPrefix+"agent", lab.Version))
	g.Expect(w.controlPlane(g).Spec.Enroll.Image).To(BeEmpty(), "the manager knows its release's image")
	g.Expect(get[clusterv1.Cluster](g, w.cluster, w.kops.Name).Spec.InfrastructureRef.Kind).To(Equal("KopsManagedControlPlane"), "no provider is needed")
	g.Expect(w.mustRun("kubectl get machines,machinedeployments,machinepools --output=name")).To(BeEmpty())

	version := w.node(g, w.host).Status.NodeInfo.KubeletVersion
	w.waitForRow(`ig/%s +Worker +Enrolled +%s +UpToDate +Idle +NotRequired +%s`, ownGroup, regexp.QuoteMeta(version), w.certificatesExpire(g))
	g.Expect(w.capkops("status", "ig/"+ownGroup)).To(MatchRegexp(`%s +ig/%s +Worker +Ready +%s +UpToDate`, w.host, ownGroup, regexp.QuoteMeta(version)))
	g.Eventually(func(g Gomega) {
		expectCondition(g, w.controlPlane(g).Status.Conditions, controlplanev1.NodesEnrolledCondition, metav1.ConditionTrue)
		for policy, selected := range map[*bootstrapv1.KopsMaintenancePolicy]int32{ofMachines: 0, ofGroup: 1} {
			g.Expect(env.Management.Get(ctx, client.ObjectKeyFromObject(policy), policy)).To(Succeed())
			g.Expect(policy.Status).To(And(HaveField("ObservedGeneration", policy.Generation), HaveField("Machines", selected)), policy.Name)
		}
	}, "1m").Should(Succeed())
	g.Expect(w.capkops("doctor", "ig/"+ownGroup)).To(MatchRegexp(`ok +Enrollment `))
}

// enrollCommand is the guide's.
func enrollCommand(g Gomega) (command string) {
	guide, err := lab.EnrollmentGuide()
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(strings.Split(guide.Blocks("sh")[0], "\n")).To(ContainElement(HavePrefix("capkops generate "), &command))
	return command
}

func (w ownWorker) testPatch() {
	g := NewWithT(w.t)
	g.Expect(w.archive.Security.Add(w.t.Context(), lab.Deb{Name: library, Version: "1.1"})).To(Succeed())
	g.Expect(w.succeed("patch", "ig/"+ownGroup, "security")).To(ContainSubstring(library + " 1.0 -> 1.1"))
	g.Expect(w.run(g, w.host, "dpkg-query --show "+library)).To(Equal(library + "\t1.1\n"))
	g.Expect(w.boots(g, w.host)).To(Equal(1))
}

func (w ownWorker) testReboot() {
	g := NewWithT(w.t)
	w.run(g, w.host, "touch /var/run/reboot-required")
	// The agent looks for the file each minute, and whenever its Node changes.
	w.annotateNode(w.host, "example.com/changed", "kernel")
	w.waitForRow(` Required `)

	w.succeed("reboot", "node/"+w.host, "once")
	g.Expect(w.boots(g, w.host)).To(Equal(2))
	w.expectNodeupFinished(w.host)
	w.waitForRow(` UpToDate .* NotRequired `)
}

// The manager then makes another, since the group is still enrolled.
func (w ownWorker) testDeletedKopsNode() {
	g := NewWithT(w.t)
	old, expectUndisturbed := w.kopsNode(g), w.watchForDisturbance()
	w.mustRun("kubectl delete kopsnode " + old.Name + " --wait=false")
	g.Eventually(w.kopsNode, "1m").ShouldNot(HaveField("UID", old.UID))
	w.waitUntilEnrolled()
	expectUndisturbed()
}

func (w ownWorker) testRenewal() {
	g := NewWithT(w.t)
	certificate := w.certificate(g, w.host)
	g.Expect(w.succeed("upgrade", "ig/"+ownGroup, "renew")).NotTo(ContainSubstring("NeedsUpdate"))
	g.Expect(w.certificate(g, w.host)).NotTo(Equal(certificate))
	w.waitForRow(` UpToDate .* %s`, w.certificatesExpire(g))
}

func (w ownWorker) testDrift() {
	g := NewWithT(w.t)
	expectUndisturbed := w.watchForDisturbance()
	w.readStoreAgain()
	w.waitForRow(` Drifted `)
	g.Expect(w.preview("diff", "ig/"+ownGroup)).To(ContainSubstring("maxPods"))
	for verb, says := range map[string]string{"upgrade": "spec.enroll.allowWorkerUpgrades", "reboot": "nodeup would fail"} {
		id := "refused-" + verb
		_, err := w.capkops(verb, "kopsnode/"+w.kopsNode(g).Name, "--id="+id, "--wait", "--timeout=1m")
		g.Expect(err).To(exitedWith2)
		g.Expect(w.result(g, id)).To(endedAs(bootstrapv1.OutcomeRefused, says, "kops rolling-update"))
	}
	expectUndisturbed()
}

func (w ownWorker) testUpgrade() {
	g := NewWithT(w.t)
	w.patch(w.controlPlane(g), `{"spec":{"enroll":{"allowWorkerUpgrades":true}}}`)
	g.Eventually(w.controlPlane).Should(Satisfy(func(seen *controlplanev1.KopsManagedControlPlane) bool {
		return seen.Status.ObservedGeneration == seen.Generation
	}))
	g.Expect(w.succeed("upgrade", "kopsnode/"+w.kopsNode(g).Name, "opted-in")).To(ContainSubstring("kOps will still list the node as NeedsUpdate"))
	g.Expect(w.node(g, w.host).Status.Capacity.Pods().Value()).To(BeEquivalentTo(55))
	w.waitForRow(` UpToDate `)
}

func (w ownWorker) testUnenroll() {
	g := NewWithT(w.t)
	g.Expect(w.traces(g)).To(ContainElements(HavePrefix("path "), HavePrefix("text "), HavePrefix("unit "), HavePrefix("process "), HavePrefix("annotation ")))
	expectUndisturbed := w.watchForDisturbance()

	w.mustRun(`kubectl patch kopsmanagedcontrolplane prod.example.com --type merge --patch '{"spec":{"enroll":{"instanceGroups":null}}}'`)
	g.Eventually(func() string { return w.mustRun("kubectl get kopsnodes,kopsnodegroups --output=name") }, "2m").Should(BeEmpty())
	w.waitForOnlyResident()
	// The kubelet needs a moment to remove the last pod's directories.
	g.Eventually(w.traces, "30s").Should(BeEmpty())
	g.Expect(slices.DeleteFunc(w.listPaths(g), func(path string) bool {
		_, old := slices.BinarySearch(w.paths, path)
		return old
	})).To(BeEmpty(), "paths that the host did not have before it was enrolled")
	expectUndisturbed()
}

func (w ownWorker) createPolicy(name string, spec bootstrapv1.KopsMaintenancePolicySpec) *bootstrapv1.KopsMaintenancePolicy {
	spec.ClusterName = w.kops.Name
	policy := &bootstrapv1.KopsMaintenancePolicy{ObjectMeta: metav1.ObjectMeta{Namespace: w.name, Name: name}, Spec: spec}
	NewWithT(w.t).Expect(env.Management.Create(w.t.Context(), policy)).To(Succeed())
	return policy
}

func (w ownWorker) controlPlane(g Gomega) *controlplanev1.KopsManagedControlPlane {
	return get[controlplanev1.KopsManagedControlPlane](g, w.cluster, get[clusterv1.Cluster](g, w.cluster, w.kops.Name).Spec.ControlPlaneRef.Name)
}

func (w ownWorker) kopsNode(g Gomega) *bootstrapv1.KopsNode {
	var nodes bootstrapv1.KopsNodeList
	g.Expect(env.Management.List(w.t.Context(), &nodes, client.InNamespace(w.name))).To(Succeed())
	g.Expect(nodes.Items).To(HaveExactElements(HaveField("Spec.NodeName", w.host)))
	return &nodes.Items[0]
}

// waitUntilEnrolled also waits until the node is up to date, and the pod that enrolled it has gone.
func (w ownWorker) waitUntilEnrolled() (enrolled *bootstrapv1.KopsNode) {
	w.t.Helper()
	NewWithT(w.t).Eventually(func(g Gomega) {
		enrolled = w.kopsNode(g)
		expectCondition(g, enrolled.Status.Conditions, bootstrapv1.EnrolledCondition, metav1.ConditionTrue)
		expectCondition(g, enrolled.Status.Conditions, bootstrapv1.UpToDateCondition, metav1.ConditionTrue)
	}, "2m").Should(Succeed())
	w.waitForOnlyResident()
	return enrolled
}

func (w ownWorker) waitForOnlyResident() {
	w.t.Helper()
	NewWithT(w.t).Eventually(func(g Gomega) string {
		return w.kubectl(g, "get", "pods", "--all-namespaces", "--field-selector=spec.nodeName="+w.host, "--output=name")
	}, "1m").Should(MatchRegexp(`^pod/%s-\S+\n$`, resident))
}

func (w ownWorker) waitForRow(pattern string, args ...any) {
	w.t.Helper()
	NewWithT(w.t).Eventually(func() string { return w.mustRun("kubectl get kopsnodes") }, "1m").Should(MatchRegexp(fmt.Sprintf(pattern, args...)))
}

// succeed has the CLI ask for a run and wait for it, and returns the message of its result.
func (w ownWorker) succeed(verb, target, id string) string {
	w.t.Helper()
	g, cordons := NewWithT(w.t), watchNodes(w.t, func(n *corev1.Node) bool { return n.Spec.Unschedulable })
	_, err := w.capkops(verb, target, "--id="+id, "--wait", "--timeout=3m")
	g.Expect(err).NotTo(HaveOccurred())
	result := w.result(g, id)
	g.Expect(result).To(endedAs(bootstrapv1.OutcomeSucceeded))
	g.Expect(serviceState(w.node(g, w.host))).To(Equal("Ready"))
	g.Expect(cordons()).To(HaveKeyWithValue(w.host, []bool{false, true, false}))
	return result.Message
}

func (w ownWorker) result(g Gomega, id string) (result bootstrapv1.MaintenanceResult) {
	record, err := bootstrapv1.MaintenanceOf(w.kopsNode(g))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(record.Results).To(ContainElement(HaveField("Request.ID", id), &result))
	return result
}

// certificatesExpire reads the kubelet's certificates on the host, and gives the earlier end as kubectl prints it.
func (w ownWorker) certificatesExpire(g Gomega) string {
	const layout = "notAfter=2006-01-02 15:04:05Z\n"
	ends := slices.Collect(strings.Lines(w.run(g, w.host, `end() { openssl x509 -noout -enddate -dateopt iso_8601; }
		end </srv/kubernetes/kubelet-server.crt; awk '/client-certificate-data/ {print $2}' /var/lib/kubelet/kubeconfig | base64 -d | end`)))
	first, err := time.Parse(layout, slices.Min(ends))
	g.Expect(err).NotTo(HaveOccurred())
	return first.Format(time.RFC3339)
}
