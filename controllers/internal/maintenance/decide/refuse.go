package decide

import (
	"fmt"
	"time"

	"github.com/blang/semver/v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// agentGrace is how long a rollout gives the agent of a new Node to announce itself.
const agentGrace = 5 * time.Minute

// Verdict says whether a request can be met. The zero value says that it can.
type Verdict struct {
	// Refused is why it never can be.
	Refused string
	// Waits is why that cannot be told yet.
	Waits string
}

// Unfit judges a request by what the Machine and its Node are.
func (w *World) Unfit(m *Machine, request Request) Verdict {
	ref := m.Spec.Bootstrap.ConfigRef
	switch {
	case metav1.HasLabel(m.ObjectMeta, clusterv1.MachinePoolNameLabel):
		return Verdict{Refused: "the node belongs to a MachinePool, whose instances change only by replacement"}
	case ref.APIGroup != bootstrapv1.GroupVersion.Group || ref.Kind != "KopsConfig":
		return Verdict{Refused: "the Machine was not bootstrapped from a KopsConfig: replace it with one that is"}
	case m.Node == nil:
		return Verdict{Waits: "the Machine has no Node"}
	case m.Node.Status.NodeInfo.OperatingSystem != "linux":
		return Verdict{Refused: fmt.Sprintf("the node runs %s and the agent needs Linux: replace the Machine", quote(m.Node.Status.NodeInfo.OperatingSystem))}
	case hasAgent(m.Node):
		return Verdict{}
	case request.Source != bootstrapv1.SourceMachine && w.Now.Before(m.Node.CreationTimestamp.Add(agentGrace)):
		return Verdict{Waits: "the node is new and its agent has not announced itself yet"}
	}
	return Verdict{Refused: "the node has no capkops-agent: see the KopsConfig's AgentConfigured condition, and replace the Machine"}
}

// CloudRefusal says why nodes of a cloud cannot be upgraded, or nothing.
func CloudRefusal(provider string) string {
	if provider == "openstack" {
		return "on OpenStack kops-controller issues no certificates to a registered node: replace the Machine"
	}
	return ""
}

// VersionRefusal says why a kubelet cannot go from one version to another in place, or nothing.
func VersionRefusal(from, to string) string {
	current, err := semver.ParseTolerant(from)
	if err != nil {
		return fmt.Sprintf("the kubelet's version %s cannot be understood: replace the Machine", quote(from))
	}
	target, err := semver.ParseTolerant(to)
	switch {
	case err != nil:
		return fmt.Sprintf("%s is not a version: write it as v1.34.3", quote(to))
	case target.LT(current):
		return fmt.Sprintf("%s to %s is a downgrade: replace the Machine", from, to)
	case target.Major != current.Major || target.Minor > current.Minor+1:
		return fmt.Sprintf("%s to %s skips a minor version: upgrade to v%d.%d first, or replace the Machine", from, to, current.Major, current.Minor+1)
	}
	return ""
}
