package enroll

import (
	"crypto/ed25519"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/labels/format"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

const (
	// GroupLabel on a Node names its instance group. kops-controller sets it after the Node has registered:
	// always on GCE, and on AWS if the group's spec.nodeLabels has it, as when kops created the group.
	GroupLabel = "kops.k8s.io/instancegroup"
	// templateLabelsAnnotation lists the labels that a KopsNode has from its pool, so that they go when the pool drops them.
	templateLabelsAnnotation = node.Prefix + "template-labels"
	// SuccessorAnnotation on a control plane holds a Successor, as JSON, until it has been created, in case the manager stops.
	SuccessorAnnotation = node.Prefix + "restoring-kopsnode"
	// claimDelay is how long Cluster API gets to claim a new Node.
	claimDelay = 2 * time.Minute
	// poolListingDelay is the longest that a provider should take to list a pool's new instance.
	poolListingDelay = 15 * time.Minute
)

// Settings are the same for all of a cluster's nodes.
type Settings struct {
	Cluster *clusterv1.Cluster
	// Groups are spec.enroll.instanceGroups.
	Groups []string
	// Image is empty if none is known.
	Image string
	Keys  []ed25519.PublicKey
}

func (s Settings) enrollsAll() bool {
	return slices.Contains(s.Groups, controlplanev1.AllInstanceGroups)
}

func (s Settings) enrolls(group string) bool {
	return s.enrollsAll() || slices.Contains(s.Groups, group)
}

// Own makes an object the Cluster's, so that clusterctl move takes it along.
func (s Settings) Own(object *metav1.ObjectMeta) {
	metav1.SetMetaDataLabel(object, clusterv1.ClusterNameLabel, s.Cluster.Name)
	object.Namespace = s.Cluster.Namespace
	object.OwnerReferences = util.EnsureOwnerRef(object.OwnerReferences, metav1.OwnerReference{
		APIVersion: clusterv1.GroupVersion.String(), Kind: clusterv1.ClusterKind, Name: s.Cluster.Name, UID: s.Cluster.UID,
	})
}

// Needs reports whether a Node that has no KopsNode should get one, and how long that must wait.
func (s Settings) Needs(n *corev1.Node, claims Claims, now time.Time) (needed bool, wait time.Duration) {
	switch claim := claims.ByNode[n.Name]; {
	case claim.Other || !n.DeletionTimestamp.IsZero():
		return false, 0
	case claim.Pool != nil:
		return true, 0
	case !s.enrolls(n.Labels[GroupLabel]) || hasAgentFromUserData(n):
		return false, 0
	case claims.Expecting:
		return true, max(0, n.CreationTimestamp.Add(claimDelay).Sub(now))
	}
	return true, 0
}

// NewKopsNode returns a Node's KopsNode, but for its name.
func (s Settings) NewKopsNode(n *corev1.Node, claim Claim, now time.Time) (*bootstrapv1.KopsNode, error) {
	object := &bootstrapv1.KopsNode{Spec: bootstrapv1.KopsNodeSpec{ClusterName: s.Cluster.Name, NodeName: n.Name, NodeUID: n.UID}}
	identify(&object.Spec, n, claim.Pool)
	s.setMetadata(object, claim.Pool)

	var abandoned record.Record
	requests := run.Requested(n.Annotations, bootstrapv1.SourceMachine)
	// A pool's node gets its KopsNode soon after it joins, unless a release that ignored requests on pools was running then.
	if claim.Pool != nil && now.Sub(n.CreationTimestamp.Time) > poolListingDelay {
		requests = append(requests, run.Requested(claim.Pool.Annotations, bootstrapv1.SourceMachineDeployment)...)
	}
	for _, request := range requests {
		abandoned = record.WithResult(abandoned, record.Result{
			Request: request, Outcome: bootstrapv1.OutcomeAbandoned, Time: record.Timestamp(now),
			Message: "this was asked before the node had a KopsNode, so it is not carried out: ask again with a new ID",
		}, requests)
	}
	text, err := record.Encode(abandoned)
	if text != "" {
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, bootstrapv1.MaintenanceAnnotation, text)
	}
	return object, err
}

// Successor returns the KopsNode that takes the place of one that someone has deleted.
func Successor(deleted *bootstrapv1.KopsNode) *bootstrapv1.KopsNode {
	deleted = deleted.DeepCopy()
	return &bootstrapv1.KopsNode{Spec: deleted.Spec, ObjectMeta: metav1.ObjectMeta{
		Name: deleted.Name, Labels: deleted.Labels, Annotations: deleted.Annotations, Finalizers: []string{bootstrapv1.KopsNodeFinalizer},
	}}
}

// identify sets a KopsNode's type and group.
func identify(spec *bootstrapv1.KopsNodeSpec, n *corev1.Node, pool *clusterv1.MachinePool) {
	switch {
	case spec.Type == bootstrapv1.NodeTypeControlPlane:
	case pool != nil:
		if spec.Type != bootstrapv1.NodeTypeMachinePool {
			*spec = bootstrapv1.KopsNodeSpec{ClusterName: spec.ClusterName, NodeName: spec.NodeName, NodeUID: spec.NodeUID, Type: bootstrapv1.NodeTypeMachinePool}
		}
		spec.MachinePoolName, spec.KopsConfigName = pool.Name, capi.KopsConfigName(pool)
		return
	case spec.Type == bootstrapv1.NodeTypeMachinePool:
		// A pool lets go of an instance before its Node is deleted.
		return
	case run.IsControlPlane(n):
		spec.Type = bootstrapv1.NodeTypeControlPlane
	case run.IsKarpenters(n):
		spec.Type = bootstrapv1.NodeTypeKarpenter
	default:
		spec.Type = bootstrapv1.NodeTypeWorker
	}
	// A kubelet may set the label, so the host's report outranks it.
	reported := spec.Enrollment.Revision != "" || spec.Enrollment.State == bootstrapv1.EnrollmentUnenrolled
	if label := n.Labels[GroupLabel]; label != "" && !reported {
		spec.InstanceGroup = label
	}
}

func (s Settings) setMetadata(object *bootstrapv1.KopsNode, pool *clusterv1.MachinePool) {
	pooled := object.Spec.Type == bootstrapv1.NodeTypeMachinePool
	if pooled && pool != nil {
		copyTemplateLabels(&object.ObjectMeta, pool.Spec.Template.Labels)
	}
	s.Own(&object.ObjectMeta)
	for key, value := range map[string]string{
		bootstrapv1.NodeTypeLabel: string(object.Spec.Type), bootstrapv1.InstanceGroupLabel: object.Spec.InstanceGroup, bootstrapv1.MachinePoolLabel: object.Spec.MachinePoolName,
	} {
		if delete(object.Labels, key); value != "" {
			object.Labels[key] = format.MustFormatValue(value)
		}
	}
	if object.DeletionTimestamp.IsZero() {
		controllerutil.AddFinalizer(object, bootstrapv1.KopsNodeFinalizer)
	}
}

func copyTemplateLabels(object *metav1.ObjectMeta, template map[string]string) {
	for key := range strings.SplitSeq(object.Annotations[templateLabelsAnnotation], ",") {
		delete(object.Labels, key)
	}
	for key, value := range template {
		metav1.SetMetaDataLabel(object, key, value)
	}
	if delete(object.Annotations, templateLabelsAnnotation); len(template) > 0 {
		metav1.SetMetaDataAnnotation(object, templateLabelsAnnotation, strings.Join(slices.Sorted(maps.Keys(template)), ","))
	}
}

// withoutMarks returns a Node without what the agent and the manager wrote on it. Requests stay, and so does a cordon.
func withoutMarks(n *corev1.Node, claim Claim) *corev1.Node {
	n = n.DeepCopy()
	kept := append(run.Annotations(), node.ApproveAnnotation, node.PausedAnnotation)
	if claim.Other {
		kept = append(kept, node.LabelsAnnotation, node.FirstBootFailedAnnotation) // These are its Machine's.
	}
	maps.DeleteFunc(n.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, node.Prefix) && !slices.Contains(kept, key) })
	run.MarksAtRest{}.Apply(n)
	return n
}
