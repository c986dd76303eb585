package kopsconfig

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/capi"
)

// scope is what one reconcile knows. Every pointer but config may be nil.
type scope struct {
	config *bootstrapv1.KopsConfig
	// owner is machine or pool.
	owner        client.Object
	machine      *clusterv1.Machine
	pool         *clusterv1.MachinePool
	cluster      *clusterv1.Cluster
	controlPlane *controlplanev1.KopsManagedControlPlane
	// node is the Machine's Node, if the cache had it.
	node *corev1.Node
	// version is what a new node would have, once that has been asked.
	version *resolvedVersion

	// secret is the bootstrap Secret, once it is known to be this config's.
	secret *corev1.Secret
	// wasReady says that the stored status already names a Secret.
	wasReady bool
	// current is what a new node would be, if the running one is recorded to have that configuration.
	current *bootstrap.Node
	// refusal is why the node cannot be brought to that in place, once it has been compared.
	refusal string

	// waiting says that there is no data yet, because an input is not ready.
	waiting      bool
	requeueAfter time.Duration
	superseded   []objectVersion
}

func (r *Reconciler) gather(ctx context.Context, config *bootstrapv1.KopsConfig) (*scope, error) {
	s := &scope{config: config, wasReady: config.Status.DataSecretName != ""}
	if err := r.findOwner(ctx, s); err != nil {
		return nil, err
	}
	clusterName := config.Labels[clusterv1.ClusterNameLabel]
	if s.machine != nil {
		clusterName = s.machine.Spec.ClusterName
	} else if s.pool != nil {
		clusterName = s.pool.Spec.ClusterName
	}
	cluster := &clusterv1.Cluster{}
	if found, err := r.find(ctx, config.Namespace, clusterName, cluster); !found {
		return s, err
	}
	s.cluster = cluster
	var err error
	s.controlPlane, err = capi.ControlPlane(ctx, r.Client, cluster)
	return s, client.IgnoreNotFound(err)
}

// findOwner skips the MachineSet that owns a fresh copy of a template for a moment.
func (r *Reconciler) findOwner(ctx context.Context, s *scope) error {
	for _, ref := range s.config.OwnerReferences {
		if !strings.HasPrefix(ref.APIVersion, clusterv1.GroupVersion.Group+"/") {
			continue
		}
		switch ref.Kind {
		case "Machine":
			machine := &clusterv1.Machine{}
			found, err := r.find(ctx, s.config.Namespace, ref.Name, machine)
			if found {
				s.owner, s.machine = machine, machine
			}
			return err
		case "MachinePool":
			pool := &clusterv1.MachinePool{}
			found, err := r.find(ctx, s.config.Namespace, ref.Name, pool)
			if found {
				s.owner, s.pool = pool, pool
			}
			return err
		}
	}
	return nil
}

func (r *Reconciler) find(ctx context.Context, namespace, name string, into client.Object) (bool, error) {
	err := r.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, into)
	if client.IgnoreNotFound(err) != nil {
		return false, fmt.Errorf("reading %T %s: %w", into, name, err)
	}
	return err == nil, nil
}

func (s *scope) secretOwner() secrets.Owner {
	return secrets.Owner{Object: s.config, Kind: kind, ClusterName: s.cluster.Name}
}

func (s *scope) clusterKey() client.ObjectKey { return client.ObjectKeyFromObject(s.cluster) }

func (s *scope) requeueIn(delay time.Duration) {
	if s.requeueAfter == 0 || delay < s.requeueAfter {
		s.requeueAfter = delay
	}
}
