package doctor

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/cloud/supported"
)

// maxQuote bounds what is repeated of a node or a log.
const maxQuote = 400

// identityHints are what kops-controller knows an instance by on the clouds that have no package, by scheme of provider ID.
var identityHints = map[string]string{
	"azure": "give the VM the tag kops.k8s.io_instancegroup, and a network interface named as its lower-cased computer name, " +
		"in the cluster's subscription and resource group",
	"hcloud":       "give the server the label kops.k8s.io/instance-group, and put it on the cluster's private network",
	"openstack":    "give the server the metadata KopsInstanceGroup, and let it reach kops-controller from its own address, without NAT or a proxy",
	"digitalocean": "give the droplet the tag kops-instancegroup:GROUP and a private address",
	"scaleway":     "give the server the tag noprefix=kops.k8s.io/instance-group=GROUP and an IPv4 address in IPAM, in the control plane's zone",
	"linode":       "give the instance the tag kops.k8s.io/instance-group:GROUP and a private IPv4 address",
}

func bareMetal(w machine) bool {
	return w.Config != nil && slices.Contains(w.Config.Finalizers, bootstrapv1.HostFinalizer)
}

func joinHints(w machine) cloud.JoinHints {
	scheme, _, _ := strings.Cut(w.Spec.ProviderID, ":")
	hints := cloud.JoinHints{
		Identity: cmp.Or(identityHints[scheme], "give the instance the identity and the instance group's tag that kOps gives its own workers"),
		UserData: "see that the user data reaches the instance as it is, and that the image runs it",
		Network:  "give it the firewall rules of kOps's workers",
	}
	if bareMetal(w) {
		hints.Identity = "let kops-controller read Hosts in kops-system, keep the Machine's name as the hostname, and set the host's clock to within 300 s"
	} else if known, ok := supported.Named(scheme); ok {
		return known.JoinHints()
	}
	return hints
}

// checkJoin looks for why an instance has no Node. No condition can know: nodeup has no way to tell.
func (d *doctor) checkJoin(ctx context.Context, w machine) finding {
	if w.Status.NodeRef.IsDefined() {
		return finding{}
	}
	since := w.CreationTimestamp
	if provisioned := snapshot.Condition(w.Machine, clusterv1.MachineInfrastructureReadyCondition); provisioned.Status == metav1.ConditionTrue {
		since = provisioned.LastTransitionTime
	}
	late := d.overdue(since, joinTimeout)
	if f := d.checkNodesOfSameName(w); f.verdict != passed {
		return f
	}
	if f := d.checkHost(ctx, w); f.verdict != passed {
		return f
	}
	if drift, _, _ := w.Drift(); w.Config != nil && w.Config.Spec.ConfigSource == bootstrapv1.ConfigSourceServed && drift == bootstrapv1.DriftedReason {
		return found(late, "its configuration has changed since it booted, and a Served node's nodeup then stops at a hash mismatch").fix("delete the Machine")
	}
	log := d.readControllerLog(ctx)
	heard := log.about(w)
	if f := refusal(w, heard); f.verdict != passed {
		return f
	}
	switch {
	case heard != "":
		return withFirstBootLogs(found(late, "kops-controller admitted it, but its kubelet has not registered"), w).
			fix("if they show timeouts, let the instance download nodeup's assets and reach the API server on port 443")
	case log.err != nil:
		return withJoinHints(found(late, "the instance has no Node, and kops-controller's log cannot be read (%v)", log.err), w)
	}
	return withJoinHints(found(late, "the instance has no Node, and kops-controller has not heard from its addresses lately"), w)
}

// withJoinHints gives each cause with the sign of it in the host's logs, since nothing else tells them apart.
func withJoinHints(f finding, w machine) finding {
	hints := joinHints(w)
	return withFirstBootLogs(f, w).
		fix("if no log has a line from capkops, %s", hints.UserData).
		fix("if a download or kops-controller's port 3988 times out, %s", hints.Network).
		fix("if kops-controller refuses nodeup, %s", hints.Identity)
}

// identitiesOf returns the names and addresses that the Machine's Node may have.
func identitiesOf(w machine) []string {
	identities := []string{w.Spec.ProviderID[strings.LastIndex(w.Spec.ProviderID, "/")+1:]}
	if bareMetal(w) {
		identities = append(identities, w.Name)
	}
	for _, address := range w.Status.Addresses {
		identities = append(identities, address.Address)
	}
	return slices.DeleteFunc(identities, func(identity string) bool { return identity == "" })
}

// checkNodesOfSameName looks for a Node that Cluster API has not matched, or that blocks the join.
func (d *doctor) checkNodesOfSameName(w machine) finding {
	identities := identitiesOf(w)
	if i := slices.IndexFunc(d.Nodes, func(n corev1.Node) bool { return n.Spec.ProviderID == w.Spec.ProviderID }); i >= 0 {
		return found(d.overdue(d.Nodes[i].CreationTimestamp, controllerTimeout), "Node %s has joined, but Cluster API has not tied it to the Machine", d.Nodes[i].Name).
			fix("get Cluster API's own manager running, and let it reach the workload cluster")
	}
	for i := range d.Nodes {
		n := &d.Nodes[i]
		switch {
		case !slices.Contains(identities, n.Name):
		case n.Spec.ProviderID == "" && bareMetal(w):
			return found(d.overdue(n.CreationTimestamp, controllerTimeout), "Node %s has joined without a provider ID, which kOps does not set on bare metal", n.Name).
				fix("have the infrastructure provider set the Node's spec.providerID to %s, or patch it yourself", w.Spec.ProviderID)
		case n.Spec.ProviderID == "":
			return found(d.overdue(n.CreationTimestamp, nodeTimeout), "Node %s has joined without a provider ID", n.Name).
				fix("get the cloud controller manager running, with permission to read this instance")
		default:
			return found(broken, "Node %s has provider ID %s and the Machine has %s; kops-controller admits no second node of a Ready Node's name",
				n.Name, term.Shorten(n.Spec.ProviderID, maxQuote), w.Spec.ProviderID).
				fix("if that Node is another host's or a dead one's, delete it or rename this instance; else make the two providers agree on the ID")
		}
	}
	return finding{}
}

func (d *doctor) checkHost(ctx context.Context, w machine) finding {
	if !bareMetal(w) || d.NodesErr != nil {
		return finding{}
	}
	err := d.Workload.RESTClient().Get().AbsPath("/apis/kops.k8s.io/v1alpha2/namespaces/kops-system/hosts", w.Name).Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return found(broken, "Host kops-system/%s is gone from the workload cluster, so kops-controller does not know its key", w.Name).fix("replace the Machine")
	}
	return finding{}
}
