package snapshot

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/preflight"
	"github.com/capkops/capkops/internal/protocol"
)

// Worker is a Machine or a KopsNode with its KopsConfig and its Node, where those were found.
type Worker struct {
	Holder capi.Holder
	// Config has a KopsNode's own status.
	Config *bootstrapv1.KopsConfig
	Node   *corev1.Node
}

// NewWorker takes the KopsConfig that the Holder names, or nil.
func NewWorker(holder capi.Holder, config *bootstrapv1.KopsConfig) Worker {
	if n, ok := holder.(*bootstrapv1.KopsNode); ok {
		config = capi.ConfigOf(n, config)
		config.Generation = n.Generation
	}
	return Worker{Holder: holder, Config: config}
}

// Key is also how a command takes it.
func (w Worker) Key() string { return capi.Key(w.Holder) }

// Title gives its kind and its name.
func (w Worker) Title() string { return record.NameNode(w.Key()) }

// Machine is nil for a KopsNode.
func (w Worker) Machine() *clusterv1.Machine {
	machine, _ := w.Holder.(*clusterv1.Machine)
	return machine
}

// KopsNode is nil for a Machine.
func (w Worker) KopsNode() *bootstrapv1.KopsNode {
	n, _ := w.Holder.(*bootstrapv1.KopsNode)
	return n
}

// Labels are those that selectors see.
func (w Worker) Labels() labels.Set {
	if n := w.KopsNode(); n != nil {
		return labels.Merge(n.Labels, labels.Set{bootstrapv1.NodeTypeLabel: string(n.Spec.Type)})
	}
	return w.Holder.GetLabels()
}

// NodeName is empty until a Machine has joined.
func (w Worker) NodeName() string { return capi.NodeName(w.Holder, &record.Record{}) }

// Deleting reports whether the Machine or the KopsNode is being deleted.
func (w Worker) Deleting() bool { return !w.Holder.GetDeletionTimestamp().IsZero() }

// WantedVersion is that in a Machine's spec.
func (w Worker) WantedVersion() string {
	if machine := w.Machine(); machine != nil {
		return machine.Spec.Version
	}
	return ""
}

// Enrollment is zero unless the node is one of kOps's own. Its reason follows the spec while the condition is absent or lags.
func (w Worker) Enrollment() metav1.Condition {
	if !capi.IsEnrolled(w.Holder) {
		return metav1.Condition{}
	}
	c, state := Condition(w.KopsNode(), bootstrapv1.EnrolledCondition), w.KopsNode().Spec.Enrollment.State
	if c.Reason == "" || (c.Reason == bootstrapv1.EnrolledReason && state != bootstrapv1.EnrollmentEnrolled) {
		return metav1.Condition{Type: c.Type, Status: metav1.ConditionUnknown, Reason: string(cmp.Or(state, bootstrapv1.EnrollmentEnrolling))}
	}
	return c
}

// StaysNeedsUpdate foresees run.NeedsUpdateWarning from the KopsNode's status, for a caller that may read no summary.
func (w Worker) StaysNeedsUpdate() bool {
	n := w.KopsNode()
	if capi.TypeOf(w.Holder) != bootstrapv1.NodeTypeWorker || n.Spec.CreatedWith == "" {
		return false
	}
	return preflight.Subject{Holder: n, Node: w.Node, CreatedWith: n.Spec.CreatedWith}.StaysNeedsUpdate(cmp.Or(n.Status.TargetConfiguration, n.Spec.CreatedWith))
}

// States of a Worker. Unknown is also a state of its drift and of its certificates.
const (
	Ready    = "Ready"
	NotReady = "NotReady"
	Unknown  = "Unknown"
)

// State is Provisioning, Deleting or one of the constants. It goes by the Machine's condition if the Node was not read.
func (w Worker) State() string {
	ready := Condition(w.Machine(), clusterv1.MachineNodeReadyCondition).Status
	switch {
	case w.Deleting():
		return "Deleting"
	case w.NodeName() == "":
		return "Provisioning"
	case w.Node != nil && run.Ready(w.Node), w.Node == nil && ready == metav1.ConditionTrue:
		return Ready
	case w.Node != nil, ready == metav1.ConditionFalse:
		return NotReady
	}
	return Unknown
}

// Drift returns UpToDate, Drifted or Unknown, with the KopsConfig's explanation.
func (w Worker) Drift() (state, reason, message string) {
	if ready := Condition(w.Config, bootstrapv1.ReadyCondition); ready.Status == metav1.ConditionFalse {
		return Unknown, ready.Reason, ready.Message
	}
	switch c := Condition(w.Config, bootstrapv1.UpToDateCondition); c.Status {
	case metav1.ConditionTrue:
		// The condition follows the record a moment later.
		if stored, _ := record.Read(w.Holder); stored.Broken != "" {
			return bootstrapv1.DriftedReason, "", "a run has left the node broken"
		}
		return bootstrapv1.UpToDateReason, "", ""
	case metav1.ConditionFalse:
		return bootstrapv1.DriftedReason, "", c.Message
	default:
		return Unknown, c.Reason, c.Message
	}
}

var certificateStates = map[string]protocol.CertificateState{
	bootstrapv1.CertificatesValidReason:    protocol.CertificatesValid,
	bootstrapv1.CertificatesExpiringReason: protocol.CertificatesExpiring,
	bootstrapv1.CertificatesExpiredReason:  protocol.CertificatesExpired,
}

// Certificates goes by the KopsConfig's condition, and gives only a KopsNode's time, if the Node does not say when they expire.
func (w Worker) Certificates(now time.Time) (state protocol.CertificateState, expiry time.Time) {
	if w.Node != nil {
		if expiry, ok := protocol.CertificatesExpiry(w.Node.Annotations); ok {
			return protocol.CertificateStateAt(expiry, now), expiry
		}
	}
	if n := w.KopsNode(); n != nil && !n.Status.CertificatesExpire.IsZero() {
		expiry = n.Status.CertificatesExpire.UTC()
		return protocol.CertificateStateAt(expiry, now), expiry
	}
	return cmp.Or(certificateStates[Condition(w.Config, bootstrapv1.CertificatesValidCondition).Reason], Unknown), time.Time{}
}
