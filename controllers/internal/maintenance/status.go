package maintenance

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/maintenance/decide"
)

// report writes where things stand to the control plane, the policies and the MachineDeployments.
func (p *pass) report(ctx context.Context) error {
	errs := []error{p.tolerate(p.setCondition(ctx, p.world.Condition())), p.reportPackages(ctx)}
	for _, policy := range p.world.Policies {
		errs = append(errs, p.tolerate(p.reportPolicy(ctx, policy)))
	}
	for _, d := range p.world.Deployments {
		errs = append(errs, p.tolerate(p.storeRollouts(ctx, d)))
	}
	return errors.Join(errs...)
}

// stall says why nothing can be done, if there is anything to do.
func (p *pass) stall(ctx context.Context, why string) error {
	if !metav1.HasAnnotation(p.controlPlane.ObjectMeta, ledgerAnnotation) {
		return nil
	}
	return p.setCondition(ctx, metav1.Condition{
		Type: controlplanev1.MaintainingCondition, Status: metav1.ConditionUnknown, Reason: controlplanev1.MaintenanceStalledReason, Message: why,
	})
}

func (p *pass) setCondition(ctx context.Context, condition metav1.Condition) error {
	updated := p.controlPlane.DeepCopy()
	condition.ObservedGeneration = updated.Generation
	if !meta.SetStatusCondition(&updated.Status.Conditions, condition) {
		return nil
	}
	if err := p.Client.Status().Patch(ctx, updated, lockedPatch(p.controlPlane)); err != nil {
		return fmt.Errorf("setting the %s condition: %w", condition.Type, err)
	}
	p.controlPlane = updated
	return nil
}

func (p *pass) reportPolicy(ctx context.Context, policy *decide.Policy) error {
	updated := policy.DeepCopy()
	// The owner is what makes clusterctl move take the policy along.
	owner := metav1.OwnerReference{APIVersion: clusterv1.GroupVersion.String(), Kind: clusterv1.ClusterKind, Name: p.cluster.Name, UID: p.cluster.UID}
	if !slices.ContainsFunc(updated.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.UID == owner.UID }) {
		updated.OwnerReferences = util.EnsureOwnerRef(updated.OwnerReferences, owner)
		if err := p.Client.Patch(ctx, updated, lockedPatch(policy.KopsMaintenancePolicy)); err != nil {
			return fmt.Errorf("adopting KopsMaintenancePolicy %s: %w", policy.Name, err)
		}
	}

	status, conditions := p.world.PolicyStatus(policy), updated.Status.Conditions
	for _, condition := range status.Conditions {
		condition.ObservedGeneration = policy.Generation
		meta.SetStatusCondition(&conditions, condition)
	}
	if status.Conditions = conditions; equality.Semantic.DeepEqual(status, policy.Status) {
		return nil
	}
	updated.Status = status
	if err := p.Client.Status().Update(ctx, updated); err != nil {
		return fmt.Errorf("writing the status of KopsMaintenancePolicy %s: %w", policy.Name, err)
	}
	return nil
}

func eventType(event decide.Event) string {
	if event.Warning {
		return corev1.EventTypeWarning
	}
	return corev1.EventTypeNormal
}

func (p *pass) record(object client.Object, event decide.Event) {
	p.recorder.Eventf(object, nil, eventType(event), event.Reason, "Maintain", "%s", event.Message)
}

// announce tells of an event on a Machine and on its Node.
func (p *pass) announce(ctx context.Context, m *decide.Machine, event decide.Event) {
	ctrl.LoggerFrom(ctx).Info(event.Message, "Machine", m.Name, "reason", event.Reason)
	p.record(m.Machine, event)
	if m.Node != nil {
		p.recordOnNode(ctx, m.Node, event)
	}
}

// recordOnNode writes to the workload cluster, where the manager has no recorder.
func (p *pass) recordOnNode(ctx context.Context, n *corev1.Node, event decide.Event) {
	now := metav1.NewTime(p.world.Now)
	if err := p.workload.Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, GenerateName: "capkops-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: n.Name, UID: n.UID},
		Source:         corev1.EventSource{Component: fieldOwner},
		Type:           eventType(event), Reason: event.Reason, Message: event.Message,
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Recording an event", "Node", n.Name)
	}
}

// refuseStrays answers requests on Nodes that have no Machine. There is nowhere to record the
// answer, so it is given once by each process.
func (p *pass) refuseStrays(ctx context.Context, nodes []corev1.Node) {
	if p.world.Paused {
		return
	}
	key := client.ObjectKeyFromObject(p.cluster)
	value, _ := p.strays.Load(key)
	answered, _ := value.(sets.Set[string])
	var known sets.Set[string]
	strays := sets.New[string]()
	for i := range nodes {
		n := &nodes[i]
		for _, kind := range decide.Kinds {
			id, asked := decide.Asked(n, kind)
			if asked && known == nil {
				known = p.knownNodes()
			}
			if !asked || known.Has(n.Name) {
				continue
			}
			if known.Has(n.Spec.ProviderID) {
				p.wakeIn(shortPoll) // Its Machine is about to find it.
				continue
			}
			request := decide.Describe(decide.Request{Kind: kind, ID: id})
			if strays.Insert(string(n.UID) + request); !answered.Has(string(n.UID) + request) {
				p.recordOnNode(ctx, n, decide.Event{Warning: true, Reason: string(kind) + string(bootstrapv1.OutcomeRefused),
					Message: request + ": the node has no Machine; those of a MachinePool, and kOps's own, change only by replacement"})
			}
		}
	}
	p.strays.Store(key, strays)
}

// knownNodes holds the Machines' Node names and provider IDs.
func (p *pass) knownNodes() sets.Set[string] {
	known := sets.New[string]()
	for _, m := range p.world.Machines {
		known.Insert(m.NodeName(), m.Spec.ProviderID)
	}
	return known.Delete("")
}
