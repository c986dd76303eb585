//go:build e2e

package e2e

import (
	"crypto/sha256"
	"fmt"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	nodeapi "github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
)

// testMove follows an upgrade of the first node, with the ID before.
func testMove(c *cluster) {
	g := NewWithT(c.t)
	before := c.waitForAgents("nodes")[0]
	certificate := c.certificate(g, before.Name)
	node := c.node(g, before.Status.NodeRef.Name)
	secrets := c.secretDigests(g)
	g.Expect(secrets).To(And(HaveKey(*before.Spec.Bootstrap.DataSecretName), HaveKey(c.name+"-kubeconfig"), HaveKey(lab.CredentialsSecret)))
	results, packageRuns := c.record(g, before.Name).Results, c.countEvents(g, "PackagesPreparing")
	g.Expect(results).To(ContainElement(HaveField("Request.ID", "before")))

	c.move()

	c.waitForControlPlane(controlplanev1.StoreReadableCondition, metav1.ConditionTrue)
	c.waitForControlPlane(controlplanev1.AvailableCondition, metav1.ConditionTrue)
	var after clusterv1.Machine
	g.Expect(c.waitForWorkers("nodes")).To(ContainElement(HaveField("Name", before.Name), &after))
	g.Expect(after.UID).NotTo(Equal(before.UID), "the move makes each object anew")
	g.Expect(after.Spec).To(Equal(before.Spec))
	config := get[bootstrapv1.KopsConfig](g, c, after.Spec.Bootstrap.ConfigRef.Name)
	g.Expect(config.Status.DataSecretName).To(Equal(*before.Spec.Bootstrap.DataSecretName))
	g.Expect(c.secretDigests(g)).To(Equal(secrets))
	c.waitForGreeter("1.10.0", 2)
	g.Expect(c.countEvents(g, "PackagesPreparing")).To(Equal(packageRuns))

	c.t.Log("The key and the finished requests have moved too")
	g.Expect(c.record(g, after.Name).Results).To(Equal(results))
	g.Expect(c.certificate(g, after.Name)).To(Equal(certificate))
	c.patch(&after, annotation(nodeapi.UpgradeAnnotation, "after"))
	c.expectOutcome(after.Name, "after", bootstrapv1.OutcomeSucceeded)
	g.Expect(c.certificate(g, after.Name)).NotTo(Equal(certificate))

	c.steps(step{"scale up", testPackageOnNewNode})
	g.Expect(c.waitForWorkers("nodes")).To(ContainElement(HaveField("UID", after.UID)))
	scaled := c.secretDigests(g)
	for name, digest := range secrets {
		g.Expect(scaled).To(HaveKeyWithValue(name, digest))
	}
	g.Expect(c.node(g, node.Name)).To(And(HaveField("UID", node.UID), HaveField("Status.NodeInfo.BootID", node.Status.NodeInfo.BootID)))
}

// move takes the Cluster out to a directory, and brings it back to an empty namespace and a new manager.
func (c *cluster) move() {
	c.t.Helper()
	g, ctx, directory := NewWithT(c.t), c.t.Context(), c.t.TempDir()
	_, err := lab.Clusterctl(ctx, nil, "move", "--namespace", c.name, "--to-directory", directory)
	g.Expect(err).NotTo(HaveOccurred())

	g.Expect(env.Forget(ctx, c.name)).To(Succeed())
	g.Expect(lab.RestartManager(ctx)).To(Succeed())

	g.Expect(env.Management.Create(ctx, lab.Namespace(c.name))).To(Succeed())
	_, err = lab.Clusterctl(ctx, nil, "move", "--from-directory", directory, "--to-kubeconfig", lab.ManagementKubeconfig)
	g.Expect(err).NotTo(HaveOccurred())
}

func (c *cluster) secretDigests(g Gomega) map[string]string {
	var secrets corev1.SecretList
	g.Expect(env.Management.List(c.t.Context(), &secrets, client.InNamespace(c.name))).To(Succeed())
	digests := map[string]string{}
	for _, secret := range secrets.Items {
		digests[secret.Name] = fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, secret.Data)))
	}
	return digests
}
