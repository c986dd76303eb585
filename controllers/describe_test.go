package controllers_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

func TestClusterctlDescribesAHaltedRollout(t *testing.T) {
	f := fromMetalFlavor(t).adopt()
	deployment, templates := testenv.NewDeployment(f.cluster, "workers", 1, bootstrapv1.KopsConfigSpec{InstanceGroup: teststore.MetalGroup})
	// Its one Machine then need not be Ready for the Cluster to be available.
	deployment.Spec.Rollout.Strategy = clusterv1.MachineDeploymentRolloutStrategy{
		Type: clusterv1.RollingUpdateMachineDeploymentStrategyType, RollingUpdate: clusterv1.MachineDeploymentRolloutStrategyRollingUpdate{MaxUnavailable: new(intstr.FromInt32(1))},
	}
	f.create(append(templates, deployment)...)
	// A Node that does not say that it runs Linux is refused, which halts the rollout.
	f.join(f.workersOf(deployment, 1)[0])
	f.expectAvailable()
	describe := func(flags ...string) string {
		out := f.clusterctl(append([]string{"describe", "cluster", f.cluster.Name, "--namespace", f.namespace}, flags...)...)
		return strings.Join(strings.Fields(out), " ")
	}
	available := f.condition(f.cluster, clusterv1.ClusterAvailableCondition)
	const halt = `reboot "kernel" halted at Machine workers-`

	f.change(deployment, func() { metav1.SetMetaDataAnnotation(&deployment.ObjectMeta, node.RebootAnnotation, "kernel") })
	f.Eventually(available).Should(is(metav1.ConditionTrue, clusterv1.ClusterAvailableReason, halt))
	f.Expect(describe()).To(MatchRegexp(`KopsManagedControlPlane\S* \S*main True Available \S+ Maintenance has halted: ` + halt))
	f.Expect(describe("--show-conditions", "KopsManagedControlPlane")).To(MatchRegexp(`Maintaining False Halted \S+ ` + halt))

	f.change(deployment, func() { delete(deployment.Annotations, node.RebootAnnotation) })
	f.Eventually(f.condition(f.controlPlane, controlplanev1.AvailableCondition)).Should(And(isTrue(), HaveField("Message", "")))
}
