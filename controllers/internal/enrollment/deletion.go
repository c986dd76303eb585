package enrollment

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/enroll"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// remove takes the finalizer off first, so that the manager's own deletion is never taken for a person's.
func (s *scope) remove(ctx context.Context, object *bootstrapv1.KopsNode) error {
	released, err := s.release(ctx, object)
	if err != nil {
		return err
	}
	return client.IgnoreNotFound(s.Client.Delete(ctx, released, client.Preconditions{UID: &released.UID, ResourceVersion: &released.ResourceVersion}))
}

func (s *scope) release(ctx context.Context, object *bootstrapv1.KopsNode) (*bootstrapv1.KopsNode, error) {
	released := object.DeepCopy()
	if !controllerutil.RemoveFinalizer(released, bootstrapv1.KopsNodeFinalizer) {
		return released, nil
	}
	if err := s.Client.Patch(ctx, released, nodestate.LockedPatch(object)); err != nil {
		return nil, fmt.Errorf("releasing KopsNode %s: %w", object.Name, err)
	}
	return released, nil
}

// releaseAll is for a Cluster that is going, or has lost its control plane. Its nodes stay as they are.
func (s *scope) releaseAll(ctx context.Context) error {
	if len(s.kopsNodes) == 0 {
		return nil
	}
	if err := s.confirm(ctx); err != nil {
		return err
	}
	var errs []error
	for _, object := range s.kopsNodes {
		if !object.DeletionTimestamp.IsZero() {
			_, err := s.release(ctx, object)
			errs = append(errs, s.retryIfStale(err))
		}
	}
	if s.cluster != nil && s.enrolls() {
		s.abandonPods(ctx)
	}
	return errors.Join(errs...)
}

// abandonPods holds up no deletion. A pod that cannot be deleted ends at its deadline.
func (s *scope) abandonPods(ctx context.Context) {
	s.settings = enroll.Settings{Cluster: s.cluster}
	ro := &round{scope: s}
	var err error
	if ro.workload, err = s.workloadClient(ctx); err == nil {
		err = ro.readPods(ctx)
	}
	ro.deleteStrayPods(ctx, nil)
	if err := errors.Join(append(ro.errs, err)...); err != nil {
		ctrl.LoggerFrom(ctx).V(2).Info("Could not look for the pods of a Cluster that is being deleted", "error", err)
	}
}

// restoreDeleted puts a copy in the place of each KopsNode that a person has deleted, once its run has ended.
// It returns errStale if it has, since the cache then has neither.
func (s *scope) restoreDeleted(ctx context.Context) error {
	if text := s.controlPlane.Annotations[enroll.SuccessorAnnotation]; text != "" {
		if err := s.confirm(ctx); err != nil {
			return err
		}
		return s.finishRestoring(ctx, text)
	}
	var stale error
	for _, object := range s.kopsNodes {
		// Another's finalizer would keep the name taken.
		if object.DeletionTimestamp.IsZero() || !slices.Equal(object.Finalizers, []string{bootstrapv1.KopsNodeFinalizer}) {
			continue
		}
		if stored, _ := record.Read(object); stored.Run != nil {
			continue
		}
		if stale = s.restore(ctx, object); !errors.Is(stale, errStale) {
			break
		}
	}
	return stale
}

func (s *scope) restore(ctx context.Context, deleted *bootstrapv1.KopsNode) error {
	if err := s.confirm(ctx); err != nil {
		return err
	}
	text, err := json.Marshal(enroll.Successor(deleted))
	if err != nil {
		return err
	}
	// If the control plane has no room for the copy, the restoration goes on without that safeguard.
	if err := s.noteSuccessor(ctx, new(string(text))); err != nil && !apierrors.IsInvalid(err) {
		return err
	}
	if _, err := s.release(ctx, deleted); err != nil {
		return err
	}
	return s.finishRestoring(ctx, string(text))
}

// finishRestoring returns errStale when it has succeeded.
func (s *scope) finishRestoring(ctx context.Context, text string) error {
	successor := &bootstrapv1.KopsNode{}
	if json.Unmarshal([]byte(text), successor) == nil && successor.Spec.ClusterName == s.key.Name {
		disown(&successor.ObjectMeta)
		s.settings.Own(&successor.ObjectMeta)
		err := s.Client.Create(ctx, successor)
		if client.IgnoreAlreadyExists(err) != nil && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			return fmt.Errorf("creating the deleted KopsNode %s again: %w", successor.Name, err)
		}
	}
	if err := s.noteSuccessor(ctx, nil); err != nil {
		return err
	}
	return errStale
}

// noteSuccessor sets or removes the annotation. It needs no lock, since nobody else writes that key.
func (s *scope) noteSuccessor(ctx context.Context, text *string) error {
	value, err := json.Marshal(text)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, enroll.SuccessorAnnotation, value)
	if err := s.Client.Patch(ctx, s.controlPlane.DeepCopy(), client.RawPatch(client.Merge.Type(), patch)); err != nil {
		return fmt.Errorf("noting a deleted KopsNode on the control plane: %w", err)
	}
	return nil
}
