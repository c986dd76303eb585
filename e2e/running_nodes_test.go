//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
)

// This file's name puts its tests right after TestRotateCA, which leaves them three nodes. So a whole run boots none for them.

func TestLiveChange(t *testing.T) {
	transcribe(t)
	c := threeNodes(t)
	c.steps(
		step{"agent and file", testLiveAgentAndFile}, step{"broken unit", testLiveBrokenUnit},
		step{"no difference", testNoDifference}, step{"label and taint", testLiveLabelAndTaint})
}

func TestCanary(t *testing.T) {
	transcribe(t)
	c := threeNodes(t)
	// Nothing but the canary holds the other nodes back.
	c.editPolicy(`{"maxUnavailable":"100%","canary":{"nodes":1,"soak":"2s","requireApproval":true}}`)
	c.steps(
		step{"bad change", testBadCanary}, step{"unhealthy in the soak", testUnhealthyCanary},
		step{"approval", testApproval}, step{"store edit", testStoreEditInRollout})
}

func TestPatch(t *testing.T) {
	transcribe(t)
	p := newPatchedNodes(threeNodes(t))
	p.steps(
		p.step("report", patchedNodes.testReport), p.step("security updates", patchedNodes.testSecurityUpdates),
		p.step("broken canary", patchedNodes.testBrokenCanary), p.step("automatic reboot", patchedNodes.testAutomaticReboot))
}

// sharedWorkers names the MachineDeployment that these tests change, its template and its policy.
const sharedWorkers = "shared"

// spare is the cluster that the last test has left running, if any.
var spare *cluster

// threeNodes returns a cluster whose sharedWorkers are three and up to date, under a policy of the least disruption.
func threeNodes(t *testing.T) *cluster {
	t.Helper()
	g, c := NewWithT(t), spare
	if spare = nil; c == nil {
		c = newCluster(t)
		c.addSharedWorkers(3)
	} else {
		c = c.in(t)
		c.removeAtEnd()
	}
	c.shared = true

	g.Expect(env.Management.DeleteAllOf(t.Context(), &bootstrapv1.KopsMaintenancePolicy{}, client.InNamespace(c.name))).To(Succeed())
	c.addPolicy(sharedWorkers, "1", sharedWorkers)
	c.editPolicy(`{"disruption":"Minimal"}`)
	machines := c.waitForAgents(sharedWorkers)
	g.Expect(machines).To(HaveLen(3))
	for _, machine := range machines {
		c.waitForBaseline(machine.Name)
	}
	c.waitForShared(metav1.ConditionTrue)
	return c
}

func removeSpare(t *testing.T) {
	t.Helper()
	if c := spare; c != nil {
		spare = nil
		NewWithT(t).Expect(env.Remove(t.Context(), c.name)).To(Succeed())
	}
}

// The unit reads its file once. With brokenBanner it starts, as far as systemd can tell, and then exits.
const (
	bannerUnit    = "banner.service"
	bannerPath    = "/etc/lab/banner.conf"
	brokenBanner  = "BANNER='unterminated"
	bannerService = `[Service]
ExecStart=/bin/sh -ec '. ` + bannerPath + `; echo "BANNER=$$BANNER" >/run/banner; exec sleep infinity'
ExecStopPost=/bin/rm -f /run/banner
[Install]
WantedBy=multi-user.target
`
)

func bannerFiles(content string) []bootstrapv1.File {
	return []bootstrapv1.File{
		{Path: "/etc/systemd/system/" + bannerUnit, Content: bannerService},
		{Path: bannerPath, Content: content + "\n", OnChange: bootstrapv1.FileOnChange{Action: bootstrapv1.FileActionRestart, Unit: bannerUnit}},
	}
}

func (c *cluster) addSharedWorkers(replicas int32) {
	c.t.Helper()
	c.addWorkers(workers{
		name: sharedWorkers, replicas: replicas, annotations: map[string]string{node.VersionAnnotation: lab.KubernetesVersion},
		config: bootstrapv1.KopsConfigSpec{Files: bannerFiles("BANNER=first"), PostNodeupCommands: []string{"systemctl enable --now " + bannerUnit}},
	})
}

// banner returns what the running unit has read, which must be what the file now holds.
func (c *cluster) banner(g Gomega, name string) string {
	return c.run(g, name, "systemctl is-active --quiet "+bannerUnit+"; cmp /run/banner "+bannerPath+"; tr -d '\\n' </run/banner")
}

func (c *cluster) setBanner(content string) {
	c.t.Helper()
	c.editConfigs(sharedWorkers, `{"files":`+indented(NewWithT(c.t), bannerFiles(content))+`}`)
}

// editConfigs patches the spec of a MachineDeployment's template and of its Machines' KopsConfigs, and waits until the manager has seen that.
func (c *cluster) editConfigs(deployment, spec string) {
	c.t.Helper()
	g := NewWithT(c.t)
	c.patch(get[bootstrapv1.KopsConfigTemplate](g, c, deployment), `{"spec":{"template":{"spec":`+spec+`}}}`)
	machines := c.machines(g, deployment)
	for _, machine := range machines {
		c.patch(c.config(g, machine), `{"spec":`+spec+`}`)
	}
	g.Eventually(func(g Gomega) {
		for _, machine := range machines {
			config := c.config(g, machine)
			g.Expect(config.Status.ObservedGeneration).To(Equal(config.Generation))
		}
	}).Should(Succeed())
}

// editPolicy patches the spec of the policy, and waits until the manager has scheduled by it.
func (c *cluster) editPolicy(spec string) {
	c.t.Helper()
	policy := get[bootstrapv1.KopsMaintenancePolicy](NewWithT(c.t), c, sharedWorkers)
	c.patch(policy, `{"spec":`+spec+`}`)
	NewWithT(c.t).Eventually(func(g Gomega) int64 {
		return get[bootstrapv1.KopsMaintenancePolicy](g, c, sharedWorkers).Status.ObservedGeneration
	}).Should(Equal(policy.Generation))
}

// labelInStore has kops give the workers' instance group a label.
func (c *cluster) labelInStore(key, value string) {
	c.t.Helper()
	g := NewWithT(c.t)
	g.Expect(lab.SetGroup(c.t.Context(), lab.InstanceGroup, fmt.Sprintf("nodeLabels: {%s: %s}", key, value))).To(Succeed())
	_, err := lab.Kops(c.t.Context(), "update", "cluster", "--yes")
	g.Expect(err).NotTo(HaveOccurred())
	c.readStoreAgain()
}

func (c *cluster) waitForShared(upToDate metav1.ConditionStatus) (machines []clusterv1.Machine) {
	c.t.Helper()
	machines = c.machines(NewWithT(c.t), sharedWorkers)
	for _, machine := range machines {
		c.waitForConfig(machine, bootstrapv1.UpToDateCondition, upToDate)
	}
	return machines
}

func (c *cluster) upgradeShared(id string, flags ...string) (string, error) {
	c.t.Helper()
	return c.capkops(append([]string{"upgrade", "md/" + sharedWorkers, "--id=" + id}, flags...)...)
}

func (c *cluster) upgradeSharedAndWait(id string) error {
	c.t.Helper()
	_, err := c.upgradeShared(id, "--wait", "--timeout=5m")
	return err
}

// resultsOf returns the results that the shared Machines have for a request, by name. None may have a run.
func (c *cluster) resultsOf(g Gomega, id string) map[string]bootstrapv1.MaintenanceResult {
	results := map[string]bootstrapv1.MaintenanceResult{}
	for _, machine := range c.machines(g, sharedWorkers) {
		record := c.record(g, machine.Name)
		g.Expect(record.Run).To(BeNil(), machine.Name)
		for _, result := range record.Results {
			if result.Request.ID == id {
				results[machine.Name] = result
			}
		}
	}
	return results
}

func succeededBy(action bootstrapv1.MaintenanceAction) OmegaMatcher {
	return And(HaveField("Outcome", bootstrapv1.OutcomeSucceeded), HaveField("Action", action))
}
