package kopsconfig

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/infracluster"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/cloud"
)

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machinepools,verbs=patch

const (
	// outdatedAnnotation holds an outdated on a pool's Secret, so that it changes together with the data.
	outdatedAnnotation = node.Prefix + "outdated"
	// dataDigestAnnotation on a MachinePool changes with its data. Providers watch pools, and not Secrets.
	dataDigestAnnotation = node.Prefix + "data-digest"

	launchTemplatePoll = 5 * time.Second
)

// outdated is what a pool still has of earlier configurations.
type outdated struct {
	// Revision is that of a launch template that has the earlier Configuration. It is empty once
	// the provider has made the next.
	Revision      string `json:"revision,omitempty"`
	Configuration string `json:"configuration,omitempty"`
	// Instances are the provider IDs of those that were launched before then.
	Instances []string `json:"instances,omitempty"`
}

func (o outdated) isZero() bool { return o.Revision == "" && len(o.Instances) == 0 }

// poolState is a pool as one reconcile finds it.
type poolState struct {
	// revision is empty if the provider does not tell, or has yet to after a move.
	revision  string
	instances []string
	// before and after are the configurations of the Secret and of what is about to be written to it.
	before, after string
}

func (o outdated) next(pool poolState) outdated {
	waited := o.Revision != ""
	if waited && pool.revision != "" && pool.revision != o.Revision {
		o.Revision, o.Configuration = "", ""
	}
	if pool.before != pool.after && o.Revision == "" && pool.revision != "" {
		o.Revision, o.Configuration = pool.revision, pool.before
	}
	// A change that is taken back before the provider has seen it leads to no new revision.
	if o.Configuration == pool.after {
		o.Revision, o.Configuration = "", ""
	}
	if pool.before != pool.after || waited {
		o.Instances = slices.Clone(pool.instances)
	}
	o.Instances = slices.DeleteFunc(o.Instances, func(id string) bool { return !slices.Contains(pool.instances, id) })
	return o
}

// trackPool works out what a pool will still have of earlier data, and notes that in the content to be written.
func (r *Reconciler) trackPool(ctx context.Context, s *scope, content secrets.Content) (behind outdated, err error) {
	if s.pool == nil || s.secret == nil {
		return behind, nil
	}
	pool := poolState{instances: s.pool.Spec.ProviderIDList, after: content.Annotations[node.ConfigurationAnnotation]}
	if pool.before = pool.after; !secrets.Holds(s.secret, content.Data) {
		pool.before = s.secret.Annotations[node.ConfigurationAnnotation]
	}
	noted, found := s.secret.Annotations[outdatedAnnotation]
	if found && json.Unmarshal([]byte(noted), &behind) != nil {
		behind = outdated{Instances: slices.Clone(pool.instances)}
	}
	if pool.before != pool.after || behind.Revision != "" {
		if pool.revision, err = infracluster.PoolRevision(ctx, r.Live, s.pool); err != nil {
			return behind, err
		}
	}
	if behind = behind.next(pool); found || !behind.isZero() {
		note, err := json.Marshal(behind)
		content.Annotations[outdatedAnnotation] = string(note)
		return behind, err
	}
	return behind, nil
}

// LaunchedWith reports whether an instance is known to have been launched with the data that its pool's Secret now holds.
func LaunchedWith(secret *corev1.Secret, pool *clusterv1.MachinePool, providerID string) bool {
	var behind outdated
	if noted, found := secret.Annotations[outdatedAnnotation]; found && json.Unmarshal([]byte(noted), &behind) != nil {
		return false
	}
	return behind.Revision == "" && !slices.Contains(behind.Instances, providerID) && slices.Contains(pool.Spec.ProviderIDList, providerID)
}

// wakePool has the pool's provider read the Secret again.
func (r *Reconciler) wakePool(ctx context.Context, s *scope, data []byte) error {
	if s.pool == nil || s.pool.Annotations[dataDigestAnnotation] == cloud.Digest(data) {
		return nil
	}
	pool := s.pool.DeepCopy()
	metav1.SetMetaDataAnnotation(&pool.ObjectMeta, dataDigestAnnotation, cloud.Digest(data))
	if err := r.Client.Patch(ctx, pool, client.MergeFrom(s.pool)); err != nil {
		return fmt.Errorf("telling MachinePool %s of its new data: %w", pool.Name, err)
	}
	return nil
}
