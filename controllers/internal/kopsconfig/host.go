package kopsconfig

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/controllers/internal/target"
	"github.com/capkops/capkops/controllers/internal/workload"
	"github.com/capkops/capkops/internal/problem"
)

const (
	hostNamespace = "kops-system"
	// hostAnnotation, on a KopsConfig and on its key's Secret, names the Host. The Machine may be
	// gone by the time that the Host must be found.
	hostAnnotation = node.Prefix + "host"
	// configAnnotation on a Host names the KopsConfig that made it, as namespace/name.
	configAnnotation = node.Prefix + "config"

	privateKeyEntry = "private.pem"
	publicKeyEntry  = "public.pem"

	// abandonAfter bounds how long the deletion of a Cluster waits for its API server.
	abandonAfter = 2 * time.Minute
)

// renderBareMetal gives the Machine a key of its own, and tells kops-controller of it by a Host.
func (r *Reconciler) renderBareMetal(ctx context.Context, s *scope, blueprint *target.Blueprint) (*bootstrap.Node, error) {
	if s.pool != nil {
		return nil, problem.New(bootstrapv1.OwnerUnsupportedReason,
			"a MachinePool's machines share their user data, but on bare metal each needs its own key and name: use a MachineDeployment")
	}
	if _, err := blueprint.Describe(); err != nil {
		return nil, err
	}
	key, err := r.hostKey(ctx, s)
	if err != nil {
		return nil, err
	}
	rendered, err := blueprint.Render(&bootstrap.Host{Name: s.machine.Name, PrivateKey: key.Data[privateKeyEntry]})
	if err != nil {
		return nil, err
	}
	if err := r.patchMetadata(ctx, s, func(config *bootstrapv1.KopsConfig) bool {
		changed := config.Annotations[hostAnnotation] != s.machine.Name
		metav1.SetMetaDataAnnotation(&config.ObjectMeta, hostAnnotation, s.machine.Name)
		return controllerutil.AddFinalizer(config, bootstrapv1.HostFinalizer) || changed
	}); err != nil {
		return nil, err
	}
	err = r.Workload.Do(ctx, s.clusterKey(), func(ctx context.Context, remote client.Client) error {
		return registerHost(ctx, remote, s, rendered.InstanceGroup, string(key.Data[publicKeyEntry]))
	})
	return rendered, hostProblem(err, bootstrapv1.HostNotRegisteredReason, s.machine.Name)
}

// hostKey has a Secret of its own, so that the bootstrap data can be written again with the same
// key while an instance may already be booting from the old.
func (r *Reconciler) hostKey(ctx context.Context, s *scope) (*corev1.Secret, error) {
	name := s.config.Name + "-host-key"
	secret, err := r.Secrets.Get(ctx, client.ObjectKey{Namespace: s.config.Namespace, Name: name})
	switch {
	case err != nil:
		return nil, err
	case secret == nil:
		private, public, err := bootstrap.NewHostKey()
		if err != nil {
			return nil, fmt.Errorf("making the host's key: %w", err)
		}
		return r.Secrets.Create(ctx, s.secretOwner(), name, secrets.Content{
			Annotations: map[string]string{hostAnnotation: s.machine.Name},
			Data:        map[string][]byte{privateKeyEntry: private, publicKeyEntry: public},
		})
	case !s.secretOwner().MayClaim(secret, hostAnnotation):
		return nil, conflict(secret)
	}
	_, err = r.Secrets.Update(ctx, s.secretOwner(), secret, secrets.Content{})
	return secret, err
}

// newHost is unstructured because only the bootstrap package may import kOps.
func newHost(name string) *unstructured.Unstructured {
	host := workload.NewHost()
	host.SetNamespace(hostNamespace)
	host.SetName(name)
	return host
}

func madeFor(host client.Object, config *bootstrapv1.KopsConfig) bool {
	return host.GetAnnotations()[configAnnotation] == client.ObjectKeyFromObject(config).String()
}

func registerHost(ctx context.Context, remote client.Client, s *scope, instanceGroup, publicKey string) error {
	host := newHost(s.machine.Name)
	_, err := controllerutil.CreateOrUpdate(ctx, remote, host, func() error {
		if host.GetResourceVersion() == "" {
			host.SetAnnotations(map[string]string{configAnnotation: client.ObjectKeyFromObject(s.config).String()})
			host.SetLabels(map[string]string{clusterv1.ClusterNameLabel: s.cluster.Name})
		} else if !madeFor(host, s.config) {
			return problem.New(bootstrapv1.HostNotRegisteredReason,
				"the workload cluster already has a Host %s/%s that is not this Machine's: delete it if its machine is gone, or name the Machine otherwise",
				hostNamespace, host.GetName())
		}
		return errors.Join(
			unstructured.SetNestedField(host.Object, instanceGroup, "spec", "instanceGroup"),
			unstructured.SetNestedField(host.Object, publicKey, "spec", "publicKey"))
	})
	return err
}

func removeHost(ctx context.Context, remote client.Client, config *bootstrapv1.KopsConfig) error {
	host := newHost(config.Annotations[hostAnnotation])
	err := remote.Get(ctx, client.ObjectKeyFromObject(host), host)
	if err == nil && madeFor(host, config) {
		err = remote.Delete(ctx, host, client.Preconditions{UID: new(host.GetUID())})
	}
	if meta.IsNoMatchError(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}

func hostProblem(err error, reason, name string) error {
	switch {
	case err == nil || problem.From(err) != nil || errors.Is(err, workload.ErrBusy) || apierrors.IsConflict(err):
		return err
	case meta.IsNoMatchError(err) || apierrors.IsNotFound(err):
		return problem.New(reason, "the workload cluster lacks kOps's Host CRD or the namespace %s: install both, as kOps's bare-metal guide says", hostNamespace)
	case apierrors.IsForbidden(err):
		return problem.New(reason, "the kubeconfig may not change Host %s/%s: grant it get, create, update and delete on hosts.kops.k8s.io", hostNamespace, name)
	case errors.Is(err, clustercache.ErrClusterNotConnected):
		return problem.Wait(reason, "Host %s/%s waits for a connection to the workload cluster: the KopsManagedControlPlane's Available condition says why", hostNamespace, name)
	}
	return fmt.Errorf("changing Host %s: %w", name, err)
}

// reconcileDelete removes the Host, which would otherwise let the old key join as this node.
func (r *Reconciler) reconcileDelete(ctx context.Context, s *scope) error {
	if !controllerutil.ContainsFinalizer(s.config, bootstrapv1.HostFinalizer) {
		return nil
	}
	name := s.config.Annotations[hostAnnotation]
	if name != "" {
		err := clustercache.ErrClusterNotConnected
		if s.cluster != nil {
			err = r.Workload.Do(ctx, s.clusterKey(), func(ctx context.Context, remote client.Client) error {
				return removeHost(ctx, remote, s.config)
			})
		}
		if err != nil && !r.mayAbandonHost(s) {
			s.requeueIn(problemRetry)
			return reportProblem(s, hostProblem(err, bootstrapv1.HostNotRemovedReason, name))
		}
		if err != nil {
			r.Recorder.Eventf(s.config, nil, corev1.EventTypeWarning, bootstrapv1.HostNotRemovedReason, "Delete",
				"The workload cluster is out of reach: delete its Host %s/%s by hand", hostNamespace, name)
		}
	}
	return client.IgnoreNotFound(r.patchMetadata(ctx, s, func(config *bootstrapv1.KopsConfig) bool {
		return controllerutil.RemoveFinalizer(config, bootstrapv1.HostFinalizer)
	}))
}

func (r *Reconciler) mayAbandonHost(s *scope) bool {
	return s.cluster == nil || !s.cluster.DeletionTimestamp.IsZero() && r.Clock.Since(s.config.DeletionTimestamp.Time) > abandonAfter
}

// patchMetadata writes what change did, if it reports a change, and keeps this reconcile's status.
func (r *Reconciler) patchMetadata(ctx context.Context, s *scope, change func(*bootstrapv1.KopsConfig) bool) error {
	changed := s.config.DeepCopy()
	if !change(changed) {
		return nil
	}
	if err := r.patch(ctx, s, changed, s.config); err != nil {
		return fmt.Errorf("changing the KopsConfig's finalizers: %w", err)
	}
	s.config.ObjectMeta = changed.ObjectMeta
	return nil
}
