package controlplane

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/daemonpods"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/protocol"
)

// keypairIDs maps the fingerprint of each trusted CA to its keypair ID.
type keypairIDs map[string]string

// keypairsOf indexes the store's trusted CAs.
func keypairsOf(ca bootstrap.CA) keypairIDs {
	keypairs := keypairIDs{}
	for _, keypair := range ca.Trusted {
		for _, fingerprint := range protocol.CAFingerprints(keypair.Certificate) {
			keypairs[fingerprint] = keypair.ID
		}
	}
	return keypairs
}

func (k keypairIDs) id(fingerprint string) string {
	if id, ok := k[fingerprint]; ok || fingerprint == "" {
		return id
	}
	return "distrusted"
}

// IDs gives the keypair ID for each fingerprint.
func (k keypairIDs) IDs(fingerprints []string) []string {
	var ids []string
	for _, fingerprint := range fingerprints {
		ids = append(ids, k.id(fingerprint))
	}
	return ids
}

// gatherRotation reads, from caches, which CAs each of a Cluster's workers and enrolled nodes has.
func gatherRotation(ctx context.Context, management, workload client.Reader, cluster client.ObjectKey, ca bootstrap.CA, daemonPods *daemonpods.State) (rotation, error) {
	c := rotation{Primary: ca.Primary, Applied: ca.Applied, AppliedTrust: ca.AppliedTrust}
	for _, keypair := range ca.Trusted {
		c.Trusted = append(c.Trusted, keypair.ID)
	}
	machines, pools, secrets, nodes := &clusterv1.MachineList{}, &clusterv1.MachinePoolList{}, &corev1.SecretList{}, &corev1.NodeList{}
	kopsNodes := &bootstrapv1.KopsNodeList{}
	for _, list := range []client.ObjectList{machines, pools, secrets, kopsNodes} {
		if err := management.List(ctx, list, client.InNamespace(cluster.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.Name}, client.UnsafeDisableDeepCopy); err != nil {
			return c, fmt.Errorf("listing the Cluster's objects: %w", err)
		}
	}
	if err := workload.List(ctx, nodes, client.UnsafeDisableDeepCopy); err != nil {
		return c, fmt.Errorf("listing Nodes: %w", err)
	}
	found, provisioned := map[string]string{}, map[string]string{}
	for _, n := range nodes.Items {
		found[n.Name] = n.Annotations[node.AuthoritiesAnnotation]
	}
	for _, secret := range secrets.Items {
		provisioned[secret.Name] = secret.Annotations[node.AuthoritiesAnnotation]
	}

	keypairs := keypairsOf(ca)
	c.Published = keypairs.IDs(daemonPods.CAs)
	for i := range machines.Items {
		machine := &machines.Items[i]
		if !machine.Spec.Bootstrap.ConfigRef.IsDefined() || machine.Spec.Bootstrap.DataSecretName == nil || !machine.DeletionTimestamp.IsZero() {
			continue
		}
		// An agent knows best. Without one, a node that was never upgraded is as its data says.
		said := found[machine.Status.NodeRef.Name]
		if said == "" && !metav1.HasAnnotation(machine.ObjectMeta, node.ConfigurationAnnotation) {
			said = provisioned[*machine.Spec.Bootstrap.DataSecretName]
		}
		c.Workers = append(c.Workers, keypairs.worker(machine.Name, said, daemonPods.Of(machine.Status.NodeRef.Name)))
	}
	for _, pool := range pools.Items {
		if name := pool.Spec.Template.Spec.Bootstrap.DataSecretName; name != nil {
			c.Workers = append(c.Workers, keypairs.worker(pool.Name, provisioned[*name], nil))
		}
		for _, ref := range pool.Status.NodeRefs {
			c.Workers = append(c.Workers, keypairs.worker(pool.Name+"/"+ref.Name, found[ref.Name], daemonPods.Of(ref.Name)))
		}
	}
	for i := range kopsNodes.Items {
		if n := &kopsNodes.Items[i]; countsAsEnrolled(n, found[n.Spec.NodeName] != "") {
			worker := keypairs.worker(capi.Key(n), found[n.Spec.NodeName], daemonPods.Of(n.Spec.NodeName))
			worker.Type = n.Spec.Type
			c.Workers = append(c.Workers, worker)
		}
	}
	return c, nil
}

// countsAsEnrolled is true of one of kOps's own nodes whose agent names its CAs, or should. A worker that
// is still to be enrolled counts too. The API server speaks for a control plane that is.
func countsAsEnrolled(n *bootstrapv1.KopsNode, says bool) bool {
	switch state := n.Spec.Enrollment.State; {
	case !capi.IsEnrolled(n):
		return false
	case says || state == bootstrapv1.EnrollmentEnrolled:
		return true
	default:
		return state == bootstrapv1.EnrollmentEnrolling && n.Spec.Type != bootstrapv1.NodeTypeControlPlane &&
			conditions.GetReason(n, bootstrapv1.EnrolledCondition) != bootstrapv1.NodeUnsupportedReason
	}
}

func (k keypairIDs) worker(name, annotation string, outdated []drift.OutdatedPod) rotationWorker {
	worker := rotationWorker{Name: name, OldPods: slices.ContainsFunc(outdated, func(pod drift.OutdatedPod) bool { return pod.OldCA })}
	var said node.Authorities
	if json.Unmarshal([]byte(annotation), &said) != nil || said.Issuer == "" {
		return worker
	}
	worker.Issuer, worker.Trusted = k.id(said.Issuer), k.IDs(said.Trusted)
	return worker
}
