package controllers_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/enroll"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/protocol"
	"github.com/capkops/capkops/internal/summary"
	"github.com/capkops/capkops/internal/test/scripted"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

// ownNode is one of kOps's own, in an instance group that no other test's Nodes name.
type ownNode struct {
	group, config string
	node          *corev1.Node
	kopsNode      *bootstrapv1.KopsNode
}

// ownGroup copies a group of the store and has the control plane enroll it.
func (f *fixture) ownGroup(name, role, original string) *ownNode {
	own := f.enrollGroup(name)
	own.config = path.Join("igconfig", role, own.group, "nodeupconfig.yaml")
	for from, to := range map[string]string{"instancegroup/" + original: "instancegroup/" + own.group, path.Join("igconfig", role, original, "nodeupconfig.yaml"): own.config} {
		content, err := f.store.Read(from)
		f.Expect(err).NotTo(HaveOccurred())
		f.Expect(f.store.Write(to, content)).To(Succeed())
	}
	return own
}

func (f *fixture) enrollGroup(name string) *ownNode {
	own := &ownNode{group: f.namespace + "-" + name}
	f.controlPlane.Spec.Enroll.Image = "registry.example.com/agent:test"
	f.controlPlane.Spec.Enroll.InstanceGroups = append(f.controlPlane.Spec.Enroll.InstanceGroups, own.group)
	own.node = scripted.NewNode(own.group, storeVersion)
	own.node.Annotations, own.node.Labels = nil, map[string]string{enroll.GroupLabel: own.group}
	own.kopsNode = &bootstrapv1.KopsNode{ObjectMeta: f.meta(f.cluster.Name + "-" + own.node.Name)}
	return own
}

// launchedNow is the report of a host that has booted from the store as it is.
func (f *fixture) launchedNow(own *ownNode) node.EnrollReport {
	config, err := f.store.Read(own.config)
	f.Expect(err).NotTo(HaveOccurred())
	version, err := f.store.Read(teststore.KopsVersion)
	f.Expect(err).NotTo(HaveOccurred())
	hash := sha256.Sum256(config)
	report := node.EnrollReport{
		Format: node.Format, InstanceGroup: own.group, KopsVersion: string(version),
		NodeupConfigHash: base64.StdEncoding.EncodeToString(hash[:]), ControlPlane: run.IsControlPlane(own.node),
	}
	if !report.ControlPlane {
		report.TrustedCAs = f.storeCAs()
		return report
	}
	manifests, err := filepath.Glob(f.store.Path("manifests/*/*.yaml"))
	f.Expect(manifests, err).To(HaveLen(3))
	for _, manifest := range manifests {
		content, err := os.ReadFile(manifest)
		f.Expect(err).NotTo(HaveOccurred())
		report.StaticPods = append(report.StaticPods, fmt.Sprintf("%x", sha256.Sum256(content)))
	}
	return report
}

func (f *fixture) storeCAs() []string {
	ca, _, err := f.store.CA()
	f.Expect(err).NotTo(HaveOccurred())
	return protocol.CAFingerprints(ca)
}

// enrolled plays the kubelet that runs the enrollment's pod, and the agent that then starts.
func (f *fixture) enrolled(own *ownNode, report node.EnrollReport) {
	f.t.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: enroll.PodNamespace, Name: enroll.PodName(own.node.UID)}}
	f.Eventually(f.exists(pod)).Should(BeTrue())
	pod.Status.Phase = corev1.PodSucceeded
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: pod.Spec.Containers[0].Name, State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: f.json(report)}},
	}}
	f.Expect(api.Client.Status().Update(f.ctx, pod)).To(Succeed())
	f.Eventually(f.condition(own.kopsNode, bootstrapv1.EnrolledCondition)).Should(isTrue())
	f.change(own.node, func() {
		own.node.Annotations = map[string]string{
			run.AgentAnnotation:               "v1.0.0",
			node.CertificatesExpireAnnotation: time.Now().Add(time.Hour).UTC().Format(time.RFC3339),
			node.HostAnnotation: f.json(node.HostStatus{Agent: "v1.0.0", Enrolled: true, OS: node.OSStatus{
				BootID: "first", Reboot: node.RebootRequired, RebootCause: "a",
			}}),
		}
	})
}

func (f *fixture) json(value any) string {
	text, err := json.Marshal(value)
	f.Expect(err).NotTo(HaveOccurred())
	return string(text)
}

func (f *fixture) agentOf(n *corev1.Node) *scripted.Agent {
	f.Expect(f.get(f.controlPlane)).To(Succeed())
	return &scripted.Agent{Client: api.Client, Node: n.Name, Trusted: secrets.TrustedKeys(f.controlPlane), Now: time.Now}
}

// stepping polls an object while the agent works.
func (f *fixture) stepping(agent *scripted.Agent, object client.Object) func() (client.Object, error) {
	return func() (client.Object, error) {
		if _, err := agent.Step(f.ctx); err != nil {
			return nil, err
		}
		return object, f.get(object)
	}
}

func (f *fixture) askUpgrade(n *bootstrapv1.KopsNode) {
	f.Expect(api.Client.Patch(f.ctx, n, client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"a"}}}`, node.UpgradeAnnotation)))).To(Succeed())
}

func upgraded() types.GomegaMatcher {
	return HaveField("Status.MaintenanceResults", ConsistOf(HaveField("Outcome", bootstrapv1.OutcomeSucceeded)))
}

func nodeupConfigOutdated(outdated bool) types.GomegaMatcher {
	return HaveField("Status.NodeupConfigOutdated", HaveValue(Equal(outdated)))
}

func (f *fixture) summaryOf(digest string) error {
	_, err := summary.Read(f.ctx, api.Client, client.ObjectKeyFromObject(f.cluster), digest)
	return err
}

func TestTheStatusOfAnEnrolledWorker(t *testing.T) {
	f := prepare(t, cloudStore)
	s3, own := f.overS3(), f.ownGroup("worker", "node", "nodes")
	f.controlPlane.Spec.Enroll.AllowWorkerUpgrades = true
	f.adopt().create(own.node)
	n, upToDate := own.kopsNode, f.condition(own.kopsNode, bootstrapv1.UpToDateCondition)
	f.Eventually(upToDate).Should(is(metav1.ConditionUnknown, bootstrapv1.ConfigurationUnknownReason, "until it is enrolled"))
	f.Expect(n.Status.NodeupConfigOutdated).To(BeNil())

	f.enrolled(own, f.launchedNow(own))
	f.Eventually(upToDate).Should(is(metav1.ConditionTrue, bootstrapv1.UpToDateReason, "launch template are not compared"))
	first := n.Spec.CreatedWith
	f.Expect(f.summaryOf(first)).To(Succeed())
	f.Expect(n).To(And(nodeupConfigOutdated(false), HaveField("Status.TargetConfiguration", first)))
	f.Eventually(f.condition(n, bootstrapv1.CertificatesValidCondition)).
		Should(is(metav1.ConditionFalse, bootstrapv1.CertificatesExpiringReason, "annotate the KopsNode with "+node.UpgradeAnnotation))
	f.Expect(f.shell("kubectl get kopsnodes")).To(MatchRegexp(`ig/%s +Worker +Enrolled +%s +UpToDate +Idle +Required +20\d\d-`, own.group, storeVersion))

	t.Log("kOps applies a change, and an agent that claims to have it is not believed")
	f.Expect(f.store.Set(own.config, int64(77), "KubeletConfig", "maxPods")).To(Succeed())
	f.Eventually(upToDate).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, "applied another configuration", "kops rolling-update", node.UpgradeAnnotation))
	f.Expect(n).To(And(nodeupConfigOutdated(true), HaveField("Spec.CreatedWith", first)))
	f.change(own.node, func() {
		own.node.Annotations[node.HostAnnotation] = f.json(node.HostStatus{
			Agent: "v1.0.0", Enrolled: true, Configuration: n.Status.TargetConfiguration, Understands: []string{protocol.FieldUpgrade, protocol.FieldApplyTimeout},
		})
	})
	f.Eventually(f.condition(n, bootstrapv1.RebootRequiredCondition)).Should(BeZero())
	f.Expect(upToDate()).To(is(metav1.ConditionFalse, bootstrapv1.DriftedReason))
	f.Expect(f.scrape()).To(And(HaveKeyWithValue("capkops_nodes_drifted", 1.0), HaveKeyWithValue("capkops_nodes Idle", 1.0)))

	s3.SetFault(teststore.Forbid)
	f.Eventually(upToDate).Should(is(metav1.ConditionUnknown, bootstrapv1.StoreForbiddenReason))
	f.Expect(n).To(And(nodeupConfigOutdated(true), HaveField("Status.TargetConfiguration", BeEmpty())))
	f.Expect(f.latest(f.controlPlane)()).To(HaveField("Status.EtcdClusters", ConsistOf(
		controlplanev1.EtcdCluster{Name: "main", Members: 1}, controlplanev1.EtcdCluster{Name: "events", Members: 1})))
	s3.SetFault(teststore.NoFault)
	f.Eventually(upToDate).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason))

	f.askUpgrade(n)
	f.Eventually(f.stepping(f.agentOf(own.node), n)).Should(upgraded())
	f.Eventually(upToDate).Should(is(metav1.ConditionTrue, bootstrapv1.UpToDateReason, run.NeedsUpdateWarning))
	f.Expect(n).To(And(nodeupConfigOutdated(false), HaveField("Spec.CreatedWith", first)))

	t.Log("Of the summaries that are old enough to go, those that the KopsNode refers to stay")
	keeper := summary.Keeper{Client: api.Client, Clock: clocktesting.NewFakePassiveClock(time.Now().Add(2 * time.Hour))}
	for _, digest := range []string{"unused", "newest"} {
		f.Expect(keeper.Keep(f.ctx, f.cluster.Name, f.controlPlane, summary.Input{Configuration: node.Configuration{Digest: digest}})).To(Succeed())
	}
	f.Expect(f.summaryOf("unused")).To(MatchError(summary.ErrMissing))
	f.Expect(errors.Join(f.summaryOf(first), f.summaryOf(n.Status.TargetConfiguration))).To(Succeed())

	t.Log("A move drops the status")
	f.setPaused(true)
	f.Eventually(f.condition(n, clusterv1.PausedCondition)).Should(isTrue())
	f.dropStatus(n)
	f.Eventually(f.condition(n, clusterv1.PausedCondition)).Should(isTrue())
	f.Expect(upToDate()).To(BeZero())
	f.setPaused(false)
	f.Eventually(upToDate).Should(is(metav1.ConditionTrue, bootstrapv1.UpToDateReason, run.NeedsUpdateWarning))
	f.Expect(n).To(And(nodeupConfigOutdated(false), upgraded()))

	cni, _ := f.daemonPod(appsv1.OnDeleteDaemonSetStrategyType, own.node)
	f.Expect(cni.Revise(f.ctx)).To(Succeed())
	f.Eventually(upToDate).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, "/cni-old is of an earlier revision"))
	f.change(own.node, func() { own.node.Annotations[drift.NeedsUpdateAnnotation] = "" })
	f.Eventually(upToDate).Should(And(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, drift.NeedsUpdateAnnotation),
		HaveField("Message", HaveSuffix("replace it with kops rolling-update cluster"))))
}

// It runs alone, because all tests share their Nodes, and a control-plane Node's version shows in each control plane's status.
func TestTheStatusOfControlPlaneAndKarpenterNodes(t *testing.T) {
	f := prepareAnother(t, cloudStore)
	master, karpenter := f.ownGroup("master", "control-plane", "master-us-test-1a"), f.ownGroup("karpenter", "node", "nodes")
	master.node.Labels["node-role.kubernetes.io/control-plane"], karpenter.node.Labels[run.KarpenterLabel] = "", "default"
	f.Expect(f.store.Set(karpenter.config, []any{"karpenter.sh/unregistered=:NoExecute"}, "KubeletConfig", "taints")).To(Succeed())
	f.adopt().create(master.node, karpenter.node)
	t.Cleanup(func() { f.Expect(api.Client.Delete(context.Background(), master.node)).To(Succeed()) })
	for own, advice := range map[*ownNode]string{master: "kops rolling-update cluster --force", karpenter: "delete the Node"} {
		f.enrolled(own, f.launchedNow(own))
		f.Eventually(f.condition(own.kopsNode, bootstrapv1.CertificatesValidCondition)).Should(is(metav1.ConditionFalse, bootstrapv1.CertificatesExpiringReason, advice))
		f.Eventually(f.condition(own.kopsNode, bootstrapv1.UpToDateCondition)).Should(isTrue())
		f.Expect(own.kopsNode).To(nodeupConfigOutdated(false))
	}
	f.Expect(master.kopsNode).To(And(HaveField("Spec.CreatedWith", BeEmpty()), HaveField("Status.TargetConfiguration", BeEmpty())))

	t.Log("kOps applies a change to etcd, which leaves the group's configuration as it is")
	const etcd = "manifests/etcd/main-master-us-test-1a.yaml"
	manifest, err := f.store.Read(etcd)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(f.store.Replace(etcd, "--containerized=true", "--containerized=true --backup-interval=1h")).To(Succeed())
	f.Eventually(f.condition(master.kopsNode, bootstrapv1.UpToDateCondition)).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, "manifest for etcd", "--force"))
	f.Expect(master.kopsNode).To(nodeupConfigOutdated(true))
	f.Expect(f.store.Write(etcd, manifest)).To(Succeed())
	f.Eventually(f.latest(master.kopsNode)).Should(nodeupConfigOutdated(false))
	f.Expect(os.Remove(f.store.Path(etcd))).To(Succeed())
	f.Eventually(f.latest(master.kopsNode)).Should(HaveField("Status.NodeupConfigOutdated", BeNil()))
	f.Expect(f.store.Write(etcd, manifest)).To(Succeed())
	f.Eventually(f.condition(master.kopsNode, bootstrapv1.UpToDateCondition)).Should(isTrue())

	t.Log("One agent names the old CA, and the other says nothing")
	f.change(master.node, func() {
		master.node.Annotations[node.AuthoritiesAnnotation] = f.json(node.Authorities{Issuer: f.storeCAs()[0], Trusted: f.storeCAs()})
	})
	f.stageCA()
	f.Eventually(f.condition(f.controlPlane, controlplanev1.CARotationSafeCondition)).Should(is(metav1.ConditionFalse, controlplanev1.CAStagedReason,
		"lack the staged CA, so replace them with kops rolling-update cluster: kopsnode/"+master.kopsNode.Name,
		"lack the staged CA, so let Karpenter replace them, or delete their Nodes: kopsnode/"+karpenter.kopsNode.Name))
	f.Eventually(f.condition(master.kopsNode, bootstrapv1.UpToDateCondition)).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, "kops rolling-update"))
	f.Expect(master.kopsNode).To(nodeupConfigOutdated(true))
	f.Eventually(f.condition(karpenter.kopsNode, bootstrapv1.UpToDateCondition)).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, "other CAs", "Karpenter replaces"))
	f.Expect(karpenter.kopsNode).To(nodeupConfigOutdated(false))

	t.Log("kOps applies a Kubernetes that the API server lacks, so the group cannot be rendered")
	f.Expect(f.store.Set(karpenter.config, "1.35.0", "KubernetesVersion")).To(Succeed())
	f.Eventually(f.latest(karpenter.kopsNode)).Should(And(nodeupConfigOutdated(true), HaveField("Status.TargetConfiguration", BeEmpty())))
	f.Consistently(f.condition(karpenter.kopsNode, bootstrapv1.UpToDateCondition), refreshInterval).
		Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, "applied another configuration"))

	f.Expect(os.Remove(f.store.Path(master.config))).To(Succeed())
	f.Eventually(f.condition(master.kopsNode, bootstrapv1.UpToDateCondition)).Should(is(metav1.ConditionUnknown, bootstrapv1.StoreObjectInvalidReason, "kops update cluster"))
}

func TestTheStatusOfAnEnrolledBareMetalHost(t *testing.T) {
	f := prepare(t, &metalStore.Store)
	groups, err := os.ReadDir(f.store.Path("instancegroup"))
	f.Expect(err).NotTo(HaveOccurred())
	definition, err := f.store.Read("instancegroup/" + groups[len(groups)-1].Name())
	f.Expect(definition, err).To(ContainSubstring("role: Node"))
	own := f.enrollGroup("metal")
	f.Expect(f.store.Write("instancegroup/"+own.group, definition)).To(Succeed())
	f.adopt().create(own.node)
	f.Eventually(f.latest(own.kopsNode)).Should(nodeupConfigOutdated(false))

	f.Eventually(f.latest(f.controlPlane)).ShouldNot(HaveField("Status.KopsVersion", BeEmpty()))
	f.enrolled(own, node.EnrollReport{Format: node.Format, InstanceGroup: own.group, KopsVersion: f.controlPlane.Status.KopsVersion, TrustedCAs: f.storeCAs()})
	f.Eventually(f.condition(own.kopsNode, bootstrapv1.UpToDateCondition)).Should(is(metav1.ConditionUnknown, bootstrapv1.ConfigurationUnknownReason, "no hash"))
	f.Expect(own.kopsNode).To(And(nodeupConfigOutdated(false), HaveField("Spec.CreatedWith", BeEmpty())))
}

func TestTheStatusOfAPoolsNode(t *testing.T) {
	f := prepare(t, cloudStore).withAgent().adopt()
	pool, w := f.pool("pool")
	f.Eventually(f.latest(w.config)).ShouldNot(HaveField("Status.TargetConfiguration", BeEmpty()))
	first := w.config.Status.TargetConfiguration
	f.Expect(f.summaryOf(first)).To(Succeed())

	joined := scripted.NewNode(f.namespace, storeVersion)
	joined.Annotations = nil
	f.create(joined)
	f.runInPool(pool, joined)
	n := &bootstrapv1.KopsNode{ObjectMeta: f.meta(f.cluster.Name + "-" + joined.Name)}
	upToDate, poolUpToDate := f.condition(n, bootstrapv1.UpToDateCondition), f.condition(w.config, bootstrapv1.UpToDateCondition)
	f.Eventually(upToDate).Should(is(metav1.ConditionUnknown, bootstrapv1.ConfigurationUnknownReason, "its agent has yet to say"))
	f.change(joined, func() {
		metav1.SetMetaDataAnnotation(&joined.ObjectMeta, run.AgentAnnotation, "v1.0.0")
		scripted.Announce(joined, first, time.Now())
	})
	f.Eventually(upToDate).Should(isTrue())
	f.Expect(n).To(And(HaveField("Spec.CreatedWith", first), HaveField("Status.Group", "mp/pool"), HaveField("Status.NodeupConfigOutdated", BeNil())))

	machine := &clusterv1.Machine{ObjectMeta: f.meta("of-pool"), Spec: testenv.MachineSpec(f.cluster, "", testenv.PlaceholderMachine, "of-pool")}
	machine.Labels, machine.Spec.Bootstrap = map[string]string{clusterv1.MachinePoolNameLabel: pool.Name}, clusterv1.Bootstrap{DataSecretName: new("")}
	machine.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(pool, clusterv1.GroupVersion.WithKind("MachinePool"))}
	placeholder, _ := testenv.Placeholder(testenv.PlaceholderMachine, f.namespace, machine.Name)
	f.create(placeholder, machine)
	f.Expect(api.Provision(f.ctx, machine, joined.Spec.ProviderID)).To(Succeed())
	f.Eventually(f.latest(machine)).Should(HaveField("Status.NodeRef.Name", joined.Name))

	f.Expect(f.store.Set(teststore.WorkerConfig("nodes"), "new", "KubeletConfig", "nodeLabels", "team")).To(Succeed())
	f.Eventually(upToDate).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, "annotate the KopsNode"))
	f.Eventually(poolUpToDate).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, joined.Spec.ProviderID, "capkops upgrade mp/pool"))
	f.Expect(f.scrape()).To(And(HaveKeyWithValue("capkops_nodes_drifted", 1.0), HaveKeyWithValue("capkops_nodes Idle", 1.0)))

	agent := f.agentOf(joined)
	agent.HoldAt = node.StateApplying
	f.askUpgrade(n)
	protected := HaveField("Annotations", HaveKey(clusterv1.MachineSkipRemediationAnnotation))
	f.Eventually(f.stepping(agent, machine)).Should(protected)
	agent.HoldAt = ""
	f.Eventually(f.stepping(agent, n)).Should(upgraded())
	f.Eventually(f.latest(machine)).ShouldNot(protected)
	f.Eventually(upToDate).Should(isTrue())
	f.Eventually(poolUpToDate).Should(isTrue())

	t.Log("Someone else's mark stays, and so do the upgrade's labels")
	f.change(machine, func() {
		metav1.SetMetaDataAnnotation(&machine.ObjectMeta, clusterv1.MachineSkipRemediationAnnotation, "")
	})
	f.Consistently(f.latest(machine), refreshInterval).Should(protected)
	f.Expect(f.latest(joined)()).To(HaveField("Labels", HaveKeyWithValue("team", "new")))
	f.Expect(n.Spec.CreatedWith).To(Equal(first))
}
