package inplace

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
)

const (
	retrySeconds = 5
	queued       = "waiting for its turn"
)

// updateMachine takes only a name from its caller, who is not authenticated. What to do, and
// whether to do anything, comes from the API server.
func (h *hooks) updateMachine(ctx context.Context, request *runtimehooksv1.UpdateMachineRequest, response *runtimehooksv1.UpdateMachineResponse) {
	waits, err := h.update(ctx, client.ObjectKeyFromObject(&request.Desired.Machine))
	response.Status, response.Message = runtimehooksv1.ResponseStatusSuccess, waits
	if err != nil {
		response.Status, response.Message = runtimehooksv1.ResponseStatusFailure, err.Error()
	} else if waits != "" {
		response.RetryAfterSeconds = retrySeconds
	}
}

// update returns what the update waits for, or nothing once it is done.
func (h *hooks) update(ctx context.Context, key client.ObjectKey) (string, error) {
	machine, config := &clusterv1.Machine{}, &bootstrapv1.KopsConfig{}
	if err := h.live.Get(ctx, key, machine); err != nil {
		return "", fmt.Errorf("reading the Machine: %w", err)
	}
	if !metav1.HasAnnotation(machine.ObjectMeta, clusterv1.UpdateInProgressAnnotation) {
		return "", errors.New("the Machine is not marked for an in-place update")
	}
	if err := h.live.Get(ctx, client.ObjectKey{Namespace: key.Namespace, Name: machine.Spec.Bootstrap.ConfigRef.Name}, config); err != nil {
		return "", fmt.Errorf("reading the Machine's KopsConfig: %w", err)
	}
	spec, err := json.Marshal(config.Spec)
	if err != nil {
		return "", err
	}

	// The ID names the desired state. Its random end tells a return to an earlier state from the first visit.
	desired := fmt.Sprintf("%.8x-", sha256.Sum256(append(spec, machine.Spec.Version...)))
	id := machine.Annotations[bootstrapv1.InPlaceUpdateAnnotation]
	if !strings.HasPrefix(id, desired) {
		updated := machine.DeepCopy()
		metav1.SetMetaDataAnnotation(&updated.ObjectMeta, bootstrapv1.InPlaceUpdateAnnotation, desired+strings.ToLower(rand.Text()[:8]))
		err := h.client.Patch(ctx, updated, client.MergeFromWithOptions(machine, client.MergeFromWithOptimisticLock{}))
		if err != nil && !apierrors.IsConflict(err) {
			return "", fmt.Errorf("asking for the upgrade: %w", err)
		}
		return queued, nil
	}
	stored, err := record.Read(machine)
	if err != nil {
		return "", err
	}
	return progress(&stored, record.Request{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourceInPlaceUpdate, ID: id})
}

func progress(stored *record.Record, request record.Request) (string, error) {
	switch status := record.StatusFrom(stored, nil); {
	case record.Satisfied(stored, request):
		return "", nil
	case stored.Run == nil && record.CarriedOut(stored, request):
		result := stored.Result(request)
		return "", fmt.Errorf("%s: %s; upgrade the Machine by annotation, or delete it", result.Outcome, result.Message)
	case stored.Run != nil || stored.Waiting != nil:
		return fmt.Sprintf("%s: %s", status.State, status.Message), nil
	}
	return queued, nil
}
