package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/blang/semver/v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/protocol"
)

func (d *doctor) checkNode(_ context.Context, w snapshot.Worker) finding {
	certificates, _ := w.Certificates(d.now)
	rec, err := record.Read(w.Holder)
	status := record.StatusFrom(&rec, err)
	switch {
	case err != nil:
		return found(broken, "%s", status.Message)
	case rec.Run != nil && status.Failed():
		return found(broken, "%s", status.Message).fix("bring the host back, or delete the Machine")
	case status.InProgress():
		return found(waiting, "its %s is %s: %s", record.Describe(status.Request), status.State, status.Message)
	case rec.Broken != "":
		return found(broken, "maintenance left it out of service: %s", rec.Broken).fix("fix and uncordon the node, ask for the work again, or delete the Machine")
	case certificates == protocol.CertificatesExpired:
		return found(broken, "its certificates have expired").fix("reboot the host, which renews them, or replace the Machine")
	case d.NodesErr != nil && w.State() == snapshot.NotReady:
		return found(broken, "its Node is not Ready: %s", snapshot.Condition(w.Machine(), clusterv1.MachineNodeReadyCondition).Message).fix("fix that on the host, or replace the Machine")
	case d.NodesErr != nil:
		return found(unchecked, "its Node cannot be read")
	case w.Node == nil && isKopsNode(w):
		return found(waiting, "Node %s no longer exists, and the manager has yet to delete its KopsNode", w.NodeName())
	case w.Node == nil:
		return found(broken, "Node %s no longer exists", w.NodeName()).fix("restart the host's kubelet, which registers it again, or delete the Machine")
	}
	return worstOf(d.checkVersion(w, status), checkPostCommands(w), d.checkNodeStatus(w))
}

func (d *doctor) checkVersion(w snapshot.Worker, status record.Status) finding {
	runs := w.Node.Status.NodeInfo.KubeletVersion
	if w.WantedVersion() == "" || runs == "" || sameVersion(runs, w.WantedVersion()) {
		return finding{}
	}
	f := found(broken, "Node %s runs kubelet %s, but the Machine's version is %s", w.Node.Name, term.Shorten(runs, maxQuote), w.WantedVersion())
	// Cluster API's in-place update changes the Machine first.
	if status.State == record.StateWaiting && status.Request.Kind == bootstrapv1.MaintenanceUpgrade {
		return found(waiting, "%s, and its %s waits: %s", f.text, record.Describe(status.Request), status.Message)
	}
	return f.fix("capkops upgrade -n %s %s, or replace the Machine", d.Cluster.Namespace, w.Key())
}

// sameVersion overlooks the leading v and a build's metadata.
func sameVersion(a, b string) bool {
	first, firstErr := semver.ParseTolerant(a)
	second, secondErr := semver.ParseTolerant(b)
	return firstErr == nil && secondErr == nil && first.EQ(second)
}

const cloudTaint = "node.cloudprovider.kubernetes.io/uninitialized"

func (d *doctor) checkNodeStatus(w snapshot.Worker) finding {
	tainted := func(key string) bool {
		return slices.ContainsFunc(w.Node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
	}
	certificates, _ := w.Certificates(d.now)
	late := d.overdue(w.Node.CreationTimestamp, nodeTimeout)
	switch ready := run.ReadyCondition(w.Node); {
	case tainted(cloudTaint):
		return found(late, "Node %s still has the taint %s", w.Node.Name, cloudTaint).fix("get the cloud controller manager running, with permission to read this instance")
	case ready.Status == corev1.ConditionFalse:
		return found(late, "Node %s is not Ready: %s", w.Node.Name, term.Shorten(ready.Message, maxQuote)).
			fix("if that names the network plugin, get its pod on this node running; else fix it on the host, or replace the Machine")
	case ready.Status != corev1.ConditionTrue:
		return found(late, "Node %s has stopped reporting: %s", w.Node.Name, term.Shorten(cmp.Or(ready.Message, "the kubelet has not reported"), maxQuote)).
			fix("start the host and its kubelet, or replace the Machine")
	case tainted(clusterv1.NodeUninitializedTaint.Key):
		return found(late, "Node %s still has the taint %s", w.Node.Name, clusterv1.NodeUninitializedTaint.Key).fix("get Cluster API's own manager running")
	case certificates == protocol.CertificatesExpiring:
		return found(warning, "its certificates expire within %d days", protocol.ExpiryWarning/(24*time.Hour)).fix("%s", d.renewal(w))
	}
	return finding{}
}

// renewal says how the node gets new certificates.
func (d *doctor) renewal(w snapshot.Worker) string {
	upgrade := fmt.Sprintf("capkops upgrade -n %s %s", d.Cluster.Namespace, w.Key())
	if state, _, _ := w.Drift(); isEnrolled(w) && state != bootstrapv1.UpToDateReason {
		upgrade = "its configuration is not known to be current, so replace it with kops rolling-update cluster, unless " + upgrade + " --dry-run shows no refusal"
	}
	return cmp.Or(run.TypeRefusal(capi.TypeOf(w.Holder), bootstrapv1.MaintenanceUpgrade), upgrade)
}

func (d *doctor) checkAgent(_ context.Context, w snapshot.Worker) finding {
	switch configured := snapshot.Condition(w.Config, bootstrapv1.AgentConfiguredCondition); {
	case w.Node == nil:
		return found(unchecked, "its Node cannot be read")
	case run.HasAgent(w.Node):
		return finding{}
	case isEnrolled(w):
		return found(warning, "capkops-agent has not announced itself, so the node cannot be upgraded, rebooted or patched in place").
			fix("on the host, journalctl -u capkops-agent says why")
	case w.Config == nil:
		return found(warning, "it has no KopsConfig of its own, so it can change only by replacement")
	case configured.Status == metav1.ConditionFalse:
		return found(warning, "%s", configured.Message)
	}
	return found(warning, "capkops-agent has not announced itself, so the node cannot be upgraded, rebooted or patched in place").
		fix("let the host download it from the control plane's spec.agent or capkops's release; a node that was provisioned without it must be replaced")
}
