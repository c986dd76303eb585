package kopsconfig

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/metrics"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/problem"
)

const dataKey = "value"

var errJustBooted = errors.New("the Machine has booted, and the cache has yet to show it")

// IsDataSecret reports whether a Secret holds a KopsConfig's bootstrap data.
func IsDataSecret(secret *corev1.Secret) bool {
	controller := metav1.GetControllerOfNoCopy(secret)
	return controller != nil && controller.Kind == kind.Kind && metav1.HasAnnotation(secret.ObjectMeta, node.ConfigurationAnnotation)
}

func (r *Reconciler) reconcileData(ctx context.Context, s *scope) error {
	if slices.ContainsFunc(s.config.Spec.Files, func(file bootstrapv1.File) bool { return file.ContentFrom != nil }) {
		s.requeueIn(r.RefreshInterval)
	}
	// A Machine keeps the first name that it is given. A pool follows ours.
	if s.machine != nil && s.machine.Spec.Bootstrap.DataSecretName != nil {
		name := *s.machine.Spec.Bootstrap.DataSecretName
		if name != s.config.Name {
			markReady(s, name)
			return reportProblem(s, problem.New(bootstrapv1.ConfigurationUnknownReason,
				"the Machine was given Secret %s, which this KopsConfig did not write: replace the Machine to have it managed", name))
		}
	}
	if s.machine != nil && capi.HasBooted(s.machine) {
		markReady(s, s.config.Name)
		return reportProblem(s, r.compare(ctx, s))
	}
	if !s.owner.GetDeletionTimestamp().IsZero() {
		return nil
	}
	return reportProblem(s, r.keepCurrent(ctx, s))
}

// keepCurrent makes data that no instance has used, or that a pool will use again, follow the store.
func (r *Reconciler) keepCurrent(ctx context.Context, s *scope) error {
	// Before the first Secret a miss in the cache is trusted, since creating it tells the truth.
	find := r.Secrets.Cached
	if s.config.Status.DataSecretName != "" || s.machine != nil && s.machine.Spec.Bootstrap.DataSecretName != nil {
		find = r.Secrets.Get
	}
	if err := r.claimSecret(ctx, s, find); err != nil {
		return err
	}
	if s.secret != nil {
		markReady(s, s.secret.Name)
	}
	rendered, err := r.render(ctx, s)
	if err != nil {
		return err
	}
	content, err := secretContent(rendered)
	if err != nil {
		return err
	}
	behind, err := r.trackPool(ctx, s, content)
	if err != nil {
		return err
	}
	if err := r.writeSecret(ctx, s, rendered, content); err != nil {
		return err
	}
	markReady(s, s.secret.Name)
	if s.pool == nil {
		markUpToDate(s, rendered)
	} else {
		err = reportProblem(s, r.judgePool(ctx, s, rendered, behind))
	}
	r.publishTarget(ctx, s, rendered)
	return errors.Join(err, r.wakePool(ctx, s, rendered.UserData))
}

// claimSecret finds the Secret and fixes its owner reference, or reports that it is another's.
func (r *Reconciler) claimSecret(ctx context.Context, s *scope, find func(context.Context, client.ObjectKey) (*corev1.Secret, error)) error {
	secret, err := find(ctx, client.ObjectKeyFromObject(s.config))
	if secret == nil {
		return err
	}
	if !s.secretOwner().MayClaim(secret, node.ConfigurationAnnotation) {
		return conflict(secret)
	}
	s.secret = secret
	_, err = r.Secrets.Update(ctx, s.secretOwner(), secret, secrets.Content{})
	return err
}

func conflict(secret *corev1.Secret) *problem.Problem {
	whose := "was not written by capkops"
	if controller := metav1.GetControllerOfNoCopy(secret); controller != nil {
		whose = fmt.Sprintf("is controlled by %s %s", controller.Kind, controller.Name)
	}
	return problem.New(bootstrapv1.SecretConflictReason,
		"Secret %s %s, so it is left alone: delete it, or give the KopsConfig another name", secret.Name, whose)
}

// secretContent notes beside the data what must be known of a node without the store.
func secretContent(rendered *bootstrap.Node) (secrets.Content, error) {
	labels, labelsErr := json.Marshal(rendered.Labels)
	authorities, authoritiesErr := json.Marshal(rendered.Authorities)
	return secrets.Content{
		Annotations: map[string]string{
			node.ConfigurationAnnotation: rendered.Configuration.Digest,
			node.LabelsAnnotation:        string(labels),
			node.AuthoritiesAnnotation:   string(authorities),
		},
		Data: map[string][]byte{dataKey: rendered.UserData},
	}, cmp.Or(labelsErr, authoritiesErr)
}

func (r *Reconciler) writeSecret(ctx context.Context, s *scope, rendered *bootstrap.Node, content secrets.Content) (err error) {
	if s.secret == nil {
		if s.config.Status.DataSecretName != "" {
			if err := r.confirmUnused(ctx, s); err != nil {
				return err
			}
		}
		s.secret, err = r.Secrets.Create(ctx, s.secretOwner(), s.config.Name, content)
		if err == nil {
			r.announceSecret(s, rendered)
		}
		if !apierrors.IsAlreadyExists(err) {
			return err
		}
		if claimErr := r.claimSecret(ctx, s, r.Secrets.Get); s.secret == nil || claimErr != nil {
			return cmp.Or(claimErr, err)
		}
	}

	changed := !secrets.Holds(s.secret, content.Data)
	if changed {
		if err := r.confirmUnused(ctx, s); err != nil {
			return err
		}
	}
	if _, err := r.Secrets.Update(ctx, s.secretOwner(), s.secret, content); err != nil {
		return err
	}
	if changed {
		r.Recorder.Eventf(s.config, s.secret, corev1.EventTypeNormal, "DataSecretUpdated", "Render", "Wrote the bootstrap data again, because what it is made from has changed")
	}
	return nil
}

func (r *Reconciler) announceSecret(s *scope, rendered *bootstrap.Node) {
	if s.config.Status.DataSecretName == "" {
		metrics.SecretWritten(r.Clock.Since(s.config.CreationTimestamp.Time))
	}
	if r.creationEvents.TryAccept() {
		r.Recorder.Eventf(s.config, s.secret, corev1.EventTypeNormal, bootstrapv1.DataSecretCreatedReason, "Render",
			"Wrote bootstrap data for instance group %s at Kubernetes %s", rendered.InstanceGroup, rendered.Configuration.KubernetesVersion)
	}
}

// confirmUnused asks the API server, since the cache may not know yet that the instance has booted.
func (r *Reconciler) confirmUnused(ctx context.Context, s *scope) error {
	if s.machine == nil {
		return nil
	}
	machine := s.machine.DeepCopy()
	if err := r.Live.Get(ctx, client.ObjectKeyFromObject(machine), machine); err != nil {
		return fmt.Errorf("reading the Machine: %w", err)
	}
	if capi.HasBooted(machine) {
		return errJustBooted
	}
	return nil
}

// render makes the user data, and all else that must exist before an instance may boot from it.
func (r *Reconciler) render(ctx context.Context, s *scope) (*bootstrap.Node, error) {
	if !ptr.Deref(s.cluster.Status.Initialization.InfrastructureProvisioned, false) {
		return nil, problem.Wait(bootstrapv1.WaitingForInfrastructureReason, "the infrastructure of Cluster %s is not provisioned yet", s.cluster.Name)
	}
	blueprint, version, err := r.blueprint(ctx, s)
	if err != nil {
		return nil, err
	}
	if err := r.awaitPackages(ctx, s, blueprint); err != nil {
		return nil, err
	}
	var rendered *bootstrap.Node
	if blueprint.BareMetal {
		rendered, err = r.renderBareMetal(ctx, s, blueprint)
	} else {
		rendered, err = blueprint.Render(nil)
	}
	if err != nil {
		return nil, err
	}
	if err := r.checkInfrastructure(ctx, s, rendered.InstanceGroup); err != nil {
		return nil, err
	}
	reportAgent(s, blueprint.HasAgent())
	return rendered, r.recordVersion(ctx, s, version)
}
