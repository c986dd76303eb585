package controlplane

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/problem"
	"github.com/capkops/capkops/internal/protocol"
)

var ownedConditions = []string{
	clusterv1.PausedCondition,
	controlplanev1.AvailableCondition,
	controlplanev1.StoreReadableCondition,
	controlplanev1.KubeconfigReadyCondition,
	controlplanev1.SigningKeyReadyCondition,
	controlplanev1.CARotationSafeCondition,
	controlplanev1.VersionReachedCondition,
	bootstrapv1.ReconcilingCondition,
	bootstrapv1.StalledCondition,
}

func markTrue(s *scope, conditionType, reason, message string) {
	conditions.Set(s.controlPlane, metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: reason, Message: message})
}

// markProblem keeps what a condition last said while an answer is on its way, so that a restart
// of the manager does not make it flap. What it said of an earlier spec is not kept.
func (r *Reconciler) markProblem(s *scope, conditionType string, p *problem.Problem) {
	condition := metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: p.Reason, Message: p.Message}
	old := conditions.Get(s.controlPlane, conditionType)
	switch {
	case p.Waiting && old != nil && old.Status == metav1.ConditionTrue && old.ObservedGeneration == s.controlPlane.Generation:
		return
	case p.Waiting:
		condition.Status = metav1.ConditionUnknown
	case old == nil || old.Reason != p.Reason:
		r.Recorder.Eventf(s.controlPlane, nil, corev1.EventTypeWarning, p.Reason, "Adopt", "%s", p.Note())
	}
	conditions.Set(s.controlPlane, condition)
}

func reportNoCluster(controlPlane *controlplanev1.KopsManagedControlPlane) {
	conditions.Set(controlPlane, metav1.Condition{
		Type: controlplanev1.AvailableCondition, Status: metav1.ConditionUnknown, Reason: controlplanev1.WaitingForClusterReason,
		Message: "no Cluster owns this yet: name it in a Cluster's spec.controlPlaneRef",
	})
}

func (r *Reconciler) reportStore(s *scope) {
	if s.storeErr != nil {
		r.markProblem(s, controlplanev1.StoreReadableCondition, problem.From(s.storeErr))
		return
	}
	s.view.NoteHeldGroups(s.controlPlane)
	s.controlPlane.Status.StoreVersion = s.view.Cluster.KubernetesVersion
	s.controlPlane.Status.KopsVersion = s.view.Cluster.KopsVersion
	s.controlPlane.Status.CloudProvider = s.view.Cluster.CloudProvider
	s.controlPlane.Status.EtcdClusters = slices.Clone(s.view.Cluster.EtcdClusters)
	markTrue(s, controlplanev1.StoreReadableCondition, controlplanev1.StoreReadReason, strings.Join(s.view.Cluster.Warnings, "; "))
}

func (r *Reconciler) reportAPIServer(s *scope) {
	key := client.ObjectKeyFromObject(s.controlPlane)
	if s.kubeconfig == nil {
		r.probes.Forget(key)
		why := conditions.Get(s.controlPlane, controlplanev1.KubeconfigReadyCondition)
		conditions.Set(s.controlPlane, metav1.Condition{
			Type: controlplanev1.AvailableCondition, Status: metav1.ConditionFalse, Reason: controlplanev1.WaitingForKubeconfigReason,
			Message: "there is no kubeconfig: " + why.Message,
		})
		return
	}
	status := &s.controlPlane.Status
	if status.Initialization.ControlPlaneInitialized == nil {
		status.Initialization.ControlPlaneInitialized = new(true)
		r.Recorder.Eventf(s.controlPlane, nil, corev1.EventTypeNormal, "Adopted", "Adopt", "Adopted kOps cluster %s", s.controlPlane.Spec.ClusterName)
	}

	r.probes.Track(r.background, key, s.kubeconfig)
	s.probe = r.probes.Get(key, s.kubeconfig)
	switch probe := s.probe; {
	case probe.Pending():
		r.markProblem(s, controlplanev1.AvailableCondition, problem.Wait(controlplanev1.WaitingForAPIServerReason, "the API server is being asked for its version"))
	case probe.Err != nil:
		r.markProblem(s, controlplanev1.AvailableCondition, problem.New(controlplanev1.APIServerUnreachableReason,
			"the API server cannot be used (%v): check the route to it, spec.controlPlaneEndpoint and the kubeconfig", probe.Err))
	default:
		status.Version, status.Versions = probe.Value.Versions[0], nil
		for _, version := range probe.Value.Versions {
			status.Versions = append(status.Versions, clusterv1.StatusVersion{Version: version})
		}
		if s.view != nil && probe.Value.Certificate != nil {
			status.ServingKeypairID = keypairsOf(s.view.Cluster.CA)[protocol.IssuingCA(probe.Value.Certificate, s.view.Cluster.CACertificates)]
		}
		markTrue(s, controlplanev1.AvailableCondition, controlplanev1.AvailableReason, haltNotice(s.controlPlane))
	}
}

// haltNotice is the message of a true Available, which is the only condition of a control plane that clusterctl describe shows unasked.
func haltNotice(controlPlane *controlplanev1.KopsManagedControlPlane) string {
	if c := conditions.Get(controlPlane, controlplanev1.MaintainingCondition); c != nil && c.Reason == controlplanev1.MaintenanceHaltedReason {
		return "Maintenance has halted: " + c.Message
	}
	return ""
}
