package cli_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/schedule"
	"github.com/capkops/capkops/internal/test/testenv"
)

// These tests do not run in parallel, because every cluster shares kube-system and the manager's Deployment.

func (f *fixture) createForNow(object client.Object) {
	f.create(object)
	f.t.Cleanup(func() {
		f.Expect(api.Client.Delete(context.Background(), object, client.GracePeriodSeconds(0))).To(Succeed())
	})
}

// kopsController is a Ready pod on a Node whose kubelet, on loopback, serves the log.
func (f *fixture) kopsController(log *atomic.Value) *corev1.Pod {
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		text, _ := log.Load().(string)
		_, _ = io.WriteString(w, text)
	}))
	f.t.Cleanup(kubelet.Close)
	address := kubelet.Listener.Addr().(*net.TCPAddr)
	host := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: f.namespace + "-control-plane"}}
	host.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.IP.String()}}
	host.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(address.Port)
	f.createForNow(host)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: f.namespace, Labels: map[string]string{"k8s-app": "kops-controller"}},
		Spec:       corev1.PodSpec{NodeName: host.Name, Containers: []corev1.Container{{Name: "kops-controller", Image: "unused"}}},
	}
	f.createForNow(pod)
	f.changeStatus(pod, func() {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	})
	return pod
}

// Each fault is earlier in the chain than the one before, so it must hide it.
func TestDoctorNamesTheFirstFailedCheck(t *testing.T) {
	f := staged(t)
	pod, w := f.kopsController(&atomic.Value{}), f.joined("a")
	f.Expect(f.run("doctor")).To(exits(0, `ok +State store +prod.example.com has Kubernetes v1.34.3`, `ok +kops-controller +1 of 1 pod`, `ok +Agent`, "All checks passed"))
	f.Expect(f.run("doctor", f.viewer())).To(exits(3, "unchecked +kops-controller .*forbidden", "ok +Join", "No check failed, but some are waiting or could not be made"))
	f.annotate(w.node, node.ComponentAnnotationPrefix+"agent", "")
	f.Expect(f.run("doctor", "prod")).To(exits(0, "warning +Agent +Machine a: capkops-agent has not announced itself"))
	broken := func(check string, patterns ...string) {
		t.Helper()
		f.Expect(f.run("doctor")).To(exits(2, append(patterns, "BROKEN +"+check, "The first failed check is: "+check)...))
	}

	f.changeStatus(w.node, func() {
		w.node.Status.Conditions[0].Status, w.node.Status.Conditions[0].Message = "False", "no CNI"+hostile
	})
	f.Expect(f.run("doctor")).To(exits(3, "waiting +Node +Machine a: Node .* is not Ready: no CNI"))
	f.annotate(w.node, node.CertificatesExpireAnnotation, "2020-01-02T03:04:05Z")
	broken("Node", "certificates have expired", "Fix: +reboot the host")

	b := f.worker("b", storeVersion, bootstrapv1.KopsConfigSpec{})
	f.changeStatus(b.machine, func() {
		conditions.Set(b.machine, condition("InfrastructureReady", "False", "NotReady", "quota exceeded"))
	})
	broken("Instance", "Machine b: PlaceholderMachine b has no instance yet: quota exceeded")

	f.changeStatus(b.config, func() {
		conditions.Set(b.config, condition("Ready", "False", "FileSecretInvalid", "no Secret x: create it"))
	})
	broken("Bootstrap data", "Machine b: FileSecretInvalid: no Secret x: create it")
	f.Expect(f.run("doctor", "machine/a")).To(exits(2, "BROKEN +Node"))

	deployment := f.deployment("workers")
	f.change(deployment, func() { deployment.Spec.Replicas = new(int32(3)) })
	f.changeStatus(deployment, func() {
		conditions.Set(deployment, condition("ScalingUp", "True", "ScalingUp", "the template does not exist"))
	})
	broken("Machines", "workers has 0 of 3 Machines: the template does not exist")

	f.changeStatus(pod, func() { pod.Status.Conditions = nil })
	broken("kops-controller", "none of its pods is Ready")

	for _, fault := range [][2]string{{"Signing key", "SigningKeyReady"}, {"API server", "Available"}, {"Kubeconfig", "KubeconfigReady"}, {"State store", "StoreReadable"}} {
		f.changeStatus(f.controlPlane, func() { conditions.Set(f.controlPlane, condition(fault[1], "False", "Why", "cause: fix "+fault[1])) })
		broken(fault[0], "Why: cause: fix "+fault[1])
	}

	labels := map[string]string{clusterv1.ProviderNameLabel: "bootstrap-kops"}
	manager := &appsv1.Deployment{ObjectMeta: f.meta("manager"), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: pod.Spec.Containers}},
	}}
	manager.Labels = labels
	f.createForNow(manager)
	broken("Manager", "has no available pod")
	f.change(f.cluster, func() { f.cluster.Spec.Paused = new(true) })
	broken("Manager", "the Cluster is paused")
	f.Expect(api.Client.Delete(f.ctx, f.controlPlane)).To(Succeed())
	broken("Manager", "KopsManagedControlPlane prod does not exist")
}

func TestDoctorPassesOnTheInfrastructureCheck(t *testing.T) {
	f := staged(t)
	f.kopsController(&atomic.Value{})
	const findings, shown = "it differs:\n* one: put this\n* two: put that", "Fix: +it differs:\n +\\* one: put this\n +\\* two: put that\n"
	set := func(config *bootstrapv1.KopsConfig, ready metav1.Condition) {
		f.changeStatus(config, func() {
			conditions.Set(config, ready)
			conditions.Set(config, condition("InfrastructureValid", "False", "InfrastructureDiffers", findings))
		})
	}
	w := f.worker("a", storeVersion, bootstrapv1.KopsConfigSpec{})
	set(w.config, condition("Ready", "False", bootstrapv1.InfrastructureCannotJoinReason, findings))
	f.Expect(f.run("doctor")).To(exits(2, "BROKEN +Bootstrap data", shown))
	f.Expect(f.run("status")).To(exits(0, "Machine a is not as kOps would launch it"))
	set(w.config, condition("Ready", "True", "DataSecretCreated", ""))
	f.Expect(f.run("doctor")).To(exits(2, "warning +Bootstrap data", shown, "BROKEN +Instance"))
	f.Expect(api.Client.Delete(f.ctx, w.machine)).To(Succeed())

	pool := &clusterv1.MachinePool{ObjectMeta: f.meta("pool"), Spec: clusterv1.MachinePoolSpec{
		ClusterName: f.cluster.Name, Replicas: new(int32(2)), Template: clusterv1.MachineTemplateSpec{Spec: w.machine.Spec},
	}}
	f.create(pool)
	config := &bootstrapv1.KopsConfig{ObjectMeta: f.meta("pool")}
	config.Labels = map[string]string{clusterv1.ClusterNameLabel: f.cluster.Name}
	config.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(pool, clusterv1.GroupVersion.WithKind("MachinePool"))}
	f.create(config)
	set(config, condition("Ready", "True", "DataSecretCreated", ""))
	f.Expect(f.run("doctor")).To(exits(3, "waiting +Machines +MachinePool pool: 0 of 2 nodes have joined", shown))
}

func TestDoctorQuotesTheProvider(t *testing.T) {
	f := staged(t)
	f.kopsController(&atomic.Value{})
	w := f.worker("a", storeVersion, bootstrapv1.KopsConfigSpec{})
	f.changeStatus(w.machine, func() {
		conditions.Set(w.machine, condition("InfrastructureReady", "False", "NotReady", "0 of 2 completed"))
	})
	instance, _ := testenv.Placeholder(testenv.PlaceholderMachine, f.namespace, w.machine.Spec.InfrastructureRef.Name)
	f.Expect(client.IgnoreAlreadyExists(api.Client.Create(f.ctx, instance))).To(Succeed())
	f.Expect(api.Client.Status().Patch(f.ctx, instance, client.RawPatch(client.Merge.Type(), []byte(`{"status":{"conditions":[
		{"type":"Ready","status":"False","severity":"Error","message":"0 of 2 completed"},
		{"type":"InstanceReady","status":"False","severity":"Error","reason":"InstanceProvisionFailed","message":"unable to find subnet\n\u001b[2J"}]}}`)))).To(Succeed())
	f.Expect(f.run("doctor")).To(exits(2, "BROKEN +Instance +Machine a: the provider of PlaceholderMachine a reports: InstanceProvisionFailed: unable to find subnet"))

	// The manager also reads events, and the instance may have ended after it got its ID.
	f.change(w.machine, func() { w.machine.Spec.ProviderID = "gce://project/zone/a" })
	f.changeStatus(w.config, func() {
		conditions.Set(w.config, condition("InfrastructureValid", "False", bootstrapv1.InfrastructureLaunchFailedReason, "it reports: quota exceeded\nraise it"))
	})
	f.Expect(f.run("doctor")).To(exits(2, "ok +Bootstrap data", "BROKEN +Instance +Machine a: it reports: quota exceeded\n +Fix: +raise it"))
}

func TestDoctorFindsWhyAnInstanceDoesNotJoin(t *testing.T) {
	f := staged(t)
	var log atomic.Value
	f.kopsController(&log)
	w := f.worker("a", storeVersion, bootstrapv1.KopsConfigSpec{})
	f.boot(w)
	f.changeStatus(w.machine, func() {
		w.machine.Status.Addresses = clusterv1.MachineAddresses{{Type: clusterv1.MachineInternalIP, Address: "192.0.2.1"}, {Type: clusterv1.MachineInternalIP, Address: "2001:db8::1"}}
	})
	f.Expect(f.run("doctor")).To(exits(3, "waiting +Join"))
	f.changeStatus(w.machine, func() { conditions.Set(w.machine, condition("InfrastructureReady", "True", "Ready", "")) })

	// The lines are as kops-controller's server.go writes them.
	for line, want := range map[string]string{
		"192.0.2.11:4000 verify err: another instance's":                                                           "has not heard from its addresses(.|\n)*port 3988",
		"192.0.2.1:4000 verify err: arn does not match" + hostile[:7]:                                              "refused it: verify err: arn does not match.*\n.*Fix: +give the instance the instance profile",
		"[2001:db8::1]:4000 callback challenge failed: timeout":                                                    "Fix: .*port 3987",
		`192.0.2.99:4000 node "` + f.namespace + `-a" already exists; denying to avoid node-impersonation attacks`: "delete the Ready Node of that name",
		`192.0.2.1:4000 cert "kubelet" issue err: request's keypair ID`:                                            "roll the control plane",
		"192.0.2.1:4000 (req.includeNodeConfig: false, req.certs.#: 3, req.keypairs.#: 1) success":                 "admitted it, but its kubelet has not registered",
	} {
		log.Store("2026-01-01T00:00:00Z I0101 00:00:00.000000       1 server.go:188] bootstrap " + line + "\n")
		f.Expect(f.run("doctor", "machine", "a")).To(exits(2, "BROKEN +Join +Machine a: ", want))
	}
	f.Expect(f.run("doctor", f.viewer())).To(exits(2, "log cannot be read", "the tag kops.k8s.io/instancegroup"))

	f.change(w.config, func() { w.config.Spec.ConfigSource = bootstrapv1.ConfigSourceServed })
	log.Store("2026-01-01T00:00:00Z I0101 00:00:00.000000       1 server.go:257] bootstrap failed to build node config: did not find InstanceGroup\n")
	f.Expect(f.run("doctor")).To(exits(2, "refused a Served node.*did not find InstanceGroup"))
	f.changeStatus(w.config, func() { conditions.Set(w.config, condition("UpToDate", "False", "Drifted", "")) })
	f.Expect(f.run("doctor")).To(exits(2, "hash mismatch"))

	f.change(w.config, func() { w.config.Finalizers = []string{bootstrapv1.HostFinalizer} })
	f.Expect(f.run("doctor")).To(exits(2, "Host kops-system/a is gone"))

	for _, sameName := range []struct {
		providerID string
		want       OmegaMatcher
	}{
		{"", exits(3, "without a provider ID, which kOps does not set on bare metal")},
		{"aws:///zone/another", exits(2, "has provider ID aws:///zone/another and the Machine has")},
		{w.machine.Spec.ProviderID, exits(3, "Cluster API has not tied it to the Machine")},
	} {
		f.register(w, sameName.providerID)
		f.Expect(f.run("doctor")).To(sameName.want)
		f.Expect(api.Client.Delete(f.ctx, w.node)).To(Succeed())
	}
}

func TestDoctorLeadsToTheFirstBootsLogAtOnce(t *testing.T) {
	f := staged(t)
	f.kopsController(&atomic.Value{})
	const logs = `/var/log/capkops-bootstrap.log names the step.*\n.*/var/log/cloud-init-output.log.*coreos-cloudinit.*\n.*journalctl -u kops-configuration`
	w := f.worker("a", storeVersion, bootstrapv1.KopsConfigSpec{})
	f.changeStatus(w.machine, func() {
		w.machine.Status.Addresses = clusterv1.MachineAddresses{{Type: clusterv1.MachineInternalIP, Address: "192.0.2.1"}}
	})
	f.Expect(f.run("doctor")).To(exits(2, "BROKEN +Instance", logs))
	f.boot(w)
	f.Expect(f.run("doctor")).To(exits(3, "waiting +Join .*\n +Fix: .*"+logs, "get-console-output .*--instance-id "+f.namespace+"-a\n", "if no log has a line from capkops"))
	f.change(w.machine, func() { w.machine.Spec.ProviderID = "gce://team/us-east1-b/a" })
	f.Expect(f.run("doctor")).To(exits(3, logs, "get-serial-port-output a --project team --zone us-east1-b\n"))

	f.annotate(f.join(w).node, node.FirstBootFailedAnnotation, "postNodeupCommands[1] failed with status 4"+hostile)
	f.Expect(f.run("doctor")).To(exits(2, `BROKEN +Node +Machine a: its first boot did not finish: postNodeupCommands\[1\] failed`, "journalctl -u capkops-bootstrap"))
}

func TestDoctorFailsForAWrongVersionOrABrokenNode(t *testing.T) {
	f := staged(t)
	f.kopsController(&atomic.Value{})
	w := f.joined("a")
	f.changeStatus(w.node, func() { w.node.Status.NodeInfo.KubeletVersion = storeVersion + "+build" })
	f.Expect(f.run("doctor")).To(exits(0, "ok +Node"))
	f.changeStatus(w.node, func() { w.node.Status.NodeInfo.KubeletVersion = "v1.33.4" })
	f.Expect(f.run("doctor")).To(exits(2, "BROKEN +Node .* runs kubelet v1.33.4, but the Machine's version is "+storeVersion, "Fix: +capkops upgrade"))

	f.annotate(w.machine, bootstrapv1.MaintenanceAnnotation,
		`{"waiting":{"request":{"kind":"Upgrade","id":"1","source":"InPlaceUpdate"},"message":"no window is open"}}`)
	f.Expect(f.run("doctor")).To(exits(3, "waiting +Node .* runs kubelet v1.33.4.*no window is open"))
	f.annotate(w.machine, bootstrapv1.MaintenanceAnnotation, `{"broken":"the rollback failed"}`)
	f.Expect(f.run("doctor")).To(exits(2, "BROKEN +Node .*out of service: the rollback failed"))
}

func TestDoctorFailsForAHaltedRollout(t *testing.T) {
	f := staged(t)
	f.kopsController(&atomic.Value{})
	deployment := f.deployment("workers", f.joined("a"))
	f.joined("other")
	f.Expect(f.run("doctor")).To(exits(0, "ok +Rollouts"))
	halted := func(want string) {
		t.Helper()
		f.Expect(f.run("doctor")).To(exits(2, "ok +Node", "BROKEN +Rollouts +"+want))
		f.Expect(f.run("doctor", "machine/a")).To(exits(2, "BROKEN +Rollouts +"+want))
		f.Expect(f.run("doctor", "machine/other")).To(exits(0, "ok +Rollouts"))
	}
	f.annotate(deployment, bootstrapv1.RolloutsAnnotation,
		`{"Upgrade":{"id":"1","state":"Halted","started":"2026-01-01T00:00:00Z","done":1,"total":3,"message":"halted at Machine gone"}}`)
	halted("MachineDeployment workers, with 1 of 3 Machines done: halted at Machine gone")

	// Only the slot table knows of the halt of a policy's or a package's rollout.
	f.annotate(deployment, bootstrapv1.RolloutsAnnotation, "")
	table, err := schedule.Table{Halts: []schedule.Halt{{
		Owner: "nightly", Machine: "a", Message: "halted at Machine a: pause and unpause",
		Request: bootstrapv1.MaintenanceRequest{Kind: bootstrapv1.MaintenanceUpgrade, ID: "1", Source: bootstrapv1.SourcePolicy},
	}}}.Encode()
	f.Expect(err).NotTo(HaveOccurred())
	f.annotate(f.controlPlane, schedule.TableAnnotation, table)
	halted("halted at Machine a: pause and unpause")
	f.annotate(f.controlPlane, schedule.TableAnnotation, "{")
	f.Expect(f.run("doctor")).To(exits(2, "BROKEN +Rollouts .*is damaged"))
}

func TestDoctorOnAJoinedMachineThatCanNoLongerBeRendered(t *testing.T) {
	t.Parallel()
	f := staged(t)
	w := f.joined("a")
	f.setCondition(w.config, bootstrapv1.UpToDateCondition, metav1.ConditionUnknown, bootstrapv1.FileSecretInvalidReason, "Secret token does not exist")
	f.Expect(f.run("doctor")).To(exits(0, `warning +Bootstrap data +Machine a: its drift is unknown \(FileSecretInvalid\): Secret token does not exist`, "ok +Node"))
}
