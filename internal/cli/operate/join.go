package operate

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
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

func (w worker) bareMetal() bool {
	return w.config != nil && slices.Contains(w.config.Finalizers, bootstrapv1.HostFinalizer)
}

func (w worker) joinHints() cloud.JoinHints {
	scheme, _, _ := strings.Cut(w.Spec.ProviderID, ":")
	hints := cloud.JoinHints{
		Identity: cmp.Or(identityHints[scheme], "give the instance the identity and the instance group's tag that kOps gives its own workers"),
		UserData: "see that the user data reaches the instance as it is, and that the image runs it",
		Network:  "give it the firewall rules of kOps's workers",
	}
	if w.bareMetal() {
		hints.Identity = "let kops-controller read Hosts in kops-system, keep the Machine's name as the hostname, and set the host's clock to within 300 s"
	} else if known, ok := supported.Named(scheme); ok {
		return known.JoinHints()
	}
	return hints
}

func (d *doctor) kopsControllers(ctx context.Context) ([]corev1.Pod, error) {
	pods, err := d.workload.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "k8s-app=kops-controller"})
	if err != nil {
		return nil, err
	}
	return pods.Items, nil
}

func (d *doctor) checkKopsController(ctx context.Context) finding {
	if d.nodesErr != nil {
		return found(unchecked, "%v", d.nodesErr).mend("run this as a user who may get the kubeconfig Secret, from where the workload cluster can be reached")
	}
	pods, err := d.kopsControllers(ctx)
	if err != nil {
		return found(unchecked, "its pods cannot be read: %v", err)
	}
	ready := 0
	for _, pod := range pods {
		if slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }) {
			ready++
		}
	}
	switch {
	case len(pods) == 0:
		return found(caution, "kube-system has no such pod; unless it runs elsewhere, no node can get its certificates").mend("kops update cluster --yes")
	case ready == 0:
		return found(broken, "none of its pods is Ready, so no node can get its certificates").
			mend("mend what kubectl describe pod -n kube-system %s shows in the workload cluster", pods[0].Name)
	}
	return found(sound, "%d of %s Ready", ready, count(len(pods), "pod"))
}

// checkJoin looks for why an instance has no Node. No condition can know: nodeup has no way to tell.
func (d *doctor) checkJoin(ctx context.Context, w worker) finding {
	if w.Status.NodeRef.IsDefined() {
		return finding{}
	}
	since := w.CreationTimestamp
	if provisioned := conditionOf(w.Machine, clusterv1.MachineInfrastructureReadyCondition); provisioned.Status == metav1.ConditionTrue {
		since = provisioned.LastTransitionTime
	}
	late := d.overdue(since, joinPatience)
	if f := d.checkNamesakes(w); f.verdict != sound {
		return f
	}
	if f := d.checkHost(ctx, w); f.verdict != sound {
		return f
	}
	if w.config != nil && w.config.Spec.ConfigSource == bootstrapv1.ConfigSourceServed && w.drift().State == bootstrapv1.DriftedReason {
		return found(late, "its configuration has changed since it booted, and a Served node's nodeup then stops at a hash mismatch").mend("delete the Machine")
	}
	log := d.readControllerLog(ctx)
	heard := log.about(w)
	if f := refusal(w, heard); f.verdict != sound {
		return f
	}
	const onHost = "on the host, journalctl -u kops-configuration -u kubelet names the step that fails"
	switch {
	case heard != "":
		return found(late, "kops-controller admitted it, but its kubelet has not registered").
			mend("let the instance download nodeup's assets and reach the API server on port 443").mend(onHost)
	case log.err != nil:
		return found(late, "the instance has no Node, and kops-controller's account of it cannot be read (%v)", log.err).
			mend("%s", w.joinHints().Identity).mend("let the instance download nodeup and reach kops-controller on port 3988").mend(onHost)
	}
	return found(late, "the instance has no Node, and kops-controller has not heard from its addresses lately").
		mend("%s", w.joinHints().UserData).
		mend("let the instance download nodeup and reach kops-controller on port 3988: %s", w.joinHints().Network).
		mend("if a load balancer hides its address, %s", w.joinHints().Identity)
}

// identities are the names and addresses that the Machine's Node may have.
func (w worker) identities() []string {
	identities := []string{w.Spec.ProviderID[strings.LastIndex(w.Spec.ProviderID, "/")+1:]}
	if w.bareMetal() {
		identities = append(identities, w.Name)
	}
	for _, address := range w.Status.Addresses {
		identities = append(identities, address.Address)
	}
	return slices.DeleteFunc(identities, func(identity string) bool { return identity == "" })
}

// checkNamesakes looks for a Node that Cluster API has not matched, or that stands in the way.
func (d *doctor) checkNamesakes(w worker) finding {
	identities := w.identities()
	if i := slices.IndexFunc(d.nodes, func(n corev1.Node) bool { return n.Spec.ProviderID == w.Spec.ProviderID }); i >= 0 {
		return found(d.overdue(d.nodes[i].CreationTimestamp, controllerPatience), "Node %s has joined, but Cluster API has not tied it to the Machine", d.nodes[i].Name).
			mend("get Cluster API's own manager running, and let it reach the workload cluster")
	}
	for i := range d.nodes {
		n := &d.nodes[i]
		switch {
		case !slices.Contains(identities, n.Name):
		case n.Spec.ProviderID == "" && w.bareMetal():
			return found(d.overdue(n.CreationTimestamp, controllerPatience), "Node %s has joined without a provider ID, which kOps does not set on bare metal", n.Name).
				mend("have the infrastructure provider set the Node's spec.providerID to %s, or patch it yourself", w.Spec.ProviderID)
		case n.Spec.ProviderID == "":
			return found(d.overdue(n.CreationTimestamp, nodePatience), "Node %s has joined without a provider ID", n.Name).
				mend("get the cloud controller manager running, with the right to read this instance")
		default:
			return found(broken, "Node %s has provider ID %s and the Machine has %s; kops-controller admits no second node of a Ready Node's name",
				n.Name, shorten(n.Spec.ProviderID, maxQuote), w.Spec.ProviderID).
				mend("if that Node is another host's or a dead one's, delete it or rename this instance; else make the two providers agree on the ID")
		}
	}
	return finding{}
}

func (d *doctor) checkHost(ctx context.Context, w worker) finding {
	if !w.bareMetal() || d.nodesErr != nil {
		return finding{}
	}
	err := d.workload.RESTClient().Get().AbsPath("/apis/kops.k8s.io/v1alpha2/namespaces/kops-system/hosts", w.Name).Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return found(broken, "Host kops-system/%s is gone from the workload cluster, so kops-controller does not know its key", w.Name).mend("replace the Machine")
	}
	return finding{}
}

// controllerLog is the end of kops-controller's log, the one place that says why it refused an instance.
type controllerLog struct {
	lines []string
	// err is why no pod's log could be read.
	err error
}

// bootstrapLine matches what kops-controller logs of a request: the caller's address, and what became of it.
var bootstrapLine = regexp.MustCompile(`\bbootstrap \[?([0-9a-fA-F.:]+?)\]?:\d+ (.*)`)

func (d *doctor) readControllerLog(ctx context.Context) *controllerLog {
	if d.controllerLog != nil {
		return d.controllerLog
	}
	log := &controllerLog{err: d.nodesErr}
	if d.controllerLog = log; log.err != nil {
		return log
	}
	pods, err := d.kopsControllers(ctx)
	log.err = cmp.Or(err, errors.New("kube-system has no pod of it"))
	read := false
	for _, pod := range pods {
		options := &corev1.PodLogOptions{Container: "kops-controller", Timestamps: true, TailLines: new(int64(5000)), LimitBytes: new(int64(8 << 20))}
		text, err := d.workload.Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
		if err != nil {
			log.err = err
			continue
		}
		read = true
		log.lines = append(log.lines, slices.DeleteFunc(linesOf(text), func(line string) bool { return !strings.Contains(line, "bootstrap ") })...)
	}
	if read {
		log.err = nil
	}
	slices.Sort(log.lines) // By the timestamp that each begins with.
	return log
}

// about returns kops-controller's latest word on an instance, or nothing.
func (l *controllerLog) about(w worker) string {
	identities := w.identities()
	var anonymous string
	for _, line := range slices.Backward(l.lines) {
		if match := bootstrapLine.FindStringSubmatch(line); match != nil {
			names := func(identity string) bool { return strings.Contains(match[2], `"`+identity+`"`) }
			if slices.Contains(identities, match[1]) || slices.ContainsFunc(identities, names) {
				return match[2]
			}
		} else if _, text, ok := strings.Cut(line, "bootstrap "+noConfig); ok && anonymous == "" {
			anonymous = noConfig + text
		}
	}
	if w.config != nil && w.config.Spec.ConfigSource == bootstrapv1.ConfigSourceServed {
		return anonymous
	}
	return ""
}

// noConfig begins the one refusal in which kops-controller names no caller.
const noConfig = "failed to build node config"

func refusal(w worker, heard string) finding {
	f := found(broken, "kops-controller refused it: %s", shorten(heard, maxQuote))
	switch {
	case heard == "" || strings.HasSuffix(heard, "success"):
		return finding{}
	case strings.HasPrefix(heard, noConfig):
		return found(broken, "kops-controller refused a Served node, and does not say which: %s", shorten(heard, maxQuote)).mend("%s", w.joinHints().Identity)
	case strings.Contains(heard, "already exists"):
		return f.mend("delete the Ready Node of that name if it is stale, or rename this instance; then reboot the instance")
	case strings.Contains(heard, "callback challenge"):
		return f.mend("let the control plane reach the instance on port 3987")
	case strings.Contains(heard, "issue err"):
		return f.mend("if the CA is being rotated, roll the control plane; then replace the Machine")
	}
	return f.mend("%s", w.joinHints().Identity)
}
