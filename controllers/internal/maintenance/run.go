package maintenance

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/maintenance/decide"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/drain"
	"github.com/capkops/capkops/internal/problem"
	"github.com/capkops/capkops/internal/protocol"
)

// begin starts a run that the stored ledger allows. If it is cut short, the next pass releases
// the slot, and with it the body.
func (p *pass) begin(ctx context.Context, start decide.Start) error {
	m, work := start.Machine, p.work[start.Machine.Name]
	key, err := secrets.LoadSigningKey(ctx, p.Client, p.controlPlane)
	if err != nil {
		return err
	}
	work.body.Format, work.body.ReportKey = node.Format, reportKey(key, start.RunID)
	sum, err := p.createBody(ctx, start.RunID, m.Node, work.body)
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err) {
		return p.store(ctx, m, p.world.Abort(start, err.Error()))
	} else if err != nil {
		return err
	}
	return p.store(ctx, m, p.world.Begin(start, work.target, sum))
}

// release removes what is left in the workload cluster of a slot that is gone.
func (p *pass) release(ctx context.Context, slot decide.Slot) error {
	m := p.world.Machine(slot.Machine)
	// A Machine that vanishes from a paused Cluster may have been moved, and its run with it.
	if slot.Run == "" || (m == nil && p.world.Paused) {
		return nil
	}
	if m == nil || !m.DeletionTimestamp.IsZero() {
		dropPlan := client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}}}`, node.PlanAnnotation))
		if err := p.workload.Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: slot.Node}}, dropPlan); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("removing the plan of Node %s: %w", slot.Node, err)
		}
	}
	return p.deleteBody(ctx, slot.Run)
}

// advance takes one run a step on: it observes, stores the next record, and makes the Node match.
func (p *pass) advance(ctx context.Context, m *decide.Machine) error {
	p.wakeIn(longPoll)
	if m.Node == nil {
		return p.store(ctx, m, p.world.Advance(m, decide.Observation{}))
	}
	key, keyErr := secrets.LoadSigningKey(ctx, p.Client, p.controlPlane)
	if keyErr != nil && problem.From(keyErr) == nil {
		return keyErr
	}
	seen, leaving, err := p.observe(ctx, m, key)
	if err != nil {
		return err
	}
	if keyErr != nil {
		seen.CannotSign = keyErr.Error()
	}
	if err := p.store(ctx, m, p.world.Advance(m, seen)); err != nil || m.Record.Run == nil {
		return err
	}
	if err := p.markNode(ctx, m, key); err != nil {
		return err
	}

	switch run := m.Record.Run; {
	case run.Phase == bootstrapv1.PhaseDraining && len(leaving) > 0:
		return p.evict(ctx, m, leaving)
	case run.Phase == bootstrapv1.PhaseEnding && seen.HasBody:
		p.wakeIn(atOnce)
		return p.deleteBody(ctx, run.ID)
	}
	return nil
}

// observe also returns the pods that have yet to leave. They are listed after the Node was read,
// so if that was cordoned, none can have come since.
func (p *pass) observe(ctx context.Context, m *decide.Machine, signingKey ed25519.PrivateKey) (seen decide.Observation, leaving []corev1.Pod, err error) {
	run := m.Record.Run
	var key []byte
	if key, seen.HasBody, err = p.readReportKey(ctx, run, signingKey); err != nil {
		return seen, nil, err
	}
	if report, err := protocol.OpenReport(m.Node.Annotations[node.AppliedAnnotation], key); err == nil && report.Run == run.ID {
		seen.Report = report
	}
	seen.OthersCordon = othersCordon(m.Node)
	if run.Phase != bootstrapv1.PhaseDraining && run.Phase != bootstrapv1.PhaseSettling {
		return seen, nil, nil
	}

	p.wakeIn(shortPoll)
	pods, err := drain.Pods(ctx, p.workload, m.Node.Name)
	if err != nil {
		return seen, nil, err
	}
	rules := m.Rules()
	if run.Phase == bootstrapv1.PhaseSettling {
		if rules.Workloads {
			seen.Unsettled, err = drain.UnreadyWorkloads(ctx, p.workload, run.Workloads)
		}
		if rules.DaemonSets {
			seen.Unsettled = append(seen.Unsettled, drain.UnreadyDaemonPods(pods, run.Workloads)...)
		}
		return seen, nil, err
	}

	if rules.Drain != bootstrapv1.DrainSkip {
		// Only a kubelet ends a terminating pod, and a forced drain waits for no finalizer.
		var giveUp time.Time
		if !decide.Ready(m.Node) || p.world.Forcing(m) {
			giveUp = p.world.Now
		}
		leaving = drain.MustLeave(pods, giveUp)
	}
	seen.Remaining = len(leaving)
	seen.Workloads, err = drain.Workloads(ctx, p.workload, pods, run.Workloads)
	return seen, leaving, err
}

// othersCordon reports whether the API server credits the cordon to someone else. That can only
// make the manager leave a cordon: whether it may remove one is recorded on the Machine.
func othersCordon(n *corev1.Node) bool {
	return n.Spec.Unschedulable && slices.ContainsFunc(n.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		var fields struct {
			Spec struct {
				Unschedulable *struct{} `json:"f:unschedulable"`
			} `json:"f:spec"`
		}
		return entry.Manager != fieldOwner && entry.FieldsV1 != nil &&
			json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) == nil && fields.Spec.Unschedulable != nil
	})
}

func (p *pass) evict(ctx context.Context, m *decide.Machine, pods []corev1.Pod) error {
	remove := drain.Evict
	if p.world.Forcing(m) {
		remove = drain.Delete
	}
	record := *m.Record.DeepCopy()
	record.Run.Message = decide.Bounded(decide.Summary(remove(ctx, p.workload, pods)))
	return p.store(ctx, m, record)
}

// markNode gives the Node the cordon, the shield and the plan that the stored record calls for.
func (p *pass) markNode(ctx context.Context, m *decide.Machine, key ed25519.PrivateKey) error {
	run, n := m.Record.Run, m.Node.DeepCopy()
	decide.MarkNode(n, &m.Record)
	if !decide.HasPlan(run) {
		delete(n.Annotations, node.PlanAnnotation)
	} else if key != nil {
		body := bodyMeta(run.ID)
		signed, err := protocol.Sign(node.Plan{
			Format: node.Format, NodeName: run.NodeName, NodeUID: run.NodeUID,
			Sequence: m.Record.Sequence, Run: run.ID, Step: run.Step, StartBy: run.StartBy.UTC(),
			Body: node.BodyReference{Namespace: body.Namespace, Name: body.Name, SHA256: run.BodySHA256},
		}, key)
		if err != nil {
			return err
		}
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, node.PlanAnnotation, signed)
	}
	if equality.Semantic.DeepEqual(m.Node, n) {
		return nil
	}
	if err := p.workload.Patch(ctx, n, lockedPatch(m.Node)); err != nil {
		return fmt.Errorf("updating Node %s: %w", n.Name, err)
	}
	m.Node = n
	p.wakeIn(atOnce)
	return nil
}
