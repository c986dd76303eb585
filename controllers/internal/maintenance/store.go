package maintenance

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/maintenance/decide"
)

const (
	// ledgerAnnotation on a KopsManagedControlPlane holds its decide.Ledger as JSON.
	ledgerAnnotation    = node.Prefix + "maintenance-slots"
	blockMoveAnnotation = "clusterctl.cluster.x-k8s.io/block-move"
)

func lockedPatch(from client.Object) client.Patch {
	return client.MergeFromWithOptions(from, client.MergeFromWithOptimisticLock{})
}

// setJSON stores a value in an annotation, or removes the annotation if the value is empty.
func setJSON[T any](object *metav1.ObjectMeta, key string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encoding %s: %w", key, err)
	}
	if string(text) == "{}" {
		delete(object.Annotations, key)
	} else {
		metav1.SetMetaDataAnnotation(object, key, string(text))
	}
	return nil
}

func (p *pass) storeLedger(ctx context.Context, holdMove bool) error {
	updated := p.controlPlane.DeepCopy()
	if err := setJSON(&updated.ObjectMeta, ledgerAnnotation, p.world.Ledger); err != nil {
		return err
	}
	// Someone else's hold is theirs to lift.
	if holder, held := updated.Annotations[blockMoveAnnotation]; holdMove && !held {
		metav1.SetMetaDataAnnotation(&updated.ObjectMeta, blockMoveAnnotation, fieldOwner)
	} else if !holdMove && holder == fieldOwner {
		delete(updated.Annotations, blockMoveAnnotation)
	}
	if maps.Equal(updated.Annotations, p.controlPlane.Annotations) {
		return nil
	}
	if err := p.Client.Patch(ctx, updated, lockedPatch(p.controlPlane), client.FieldOwner(fieldOwner)); err != nil {
		return fmt.Errorf("recording the slots: %w", err)
	}
	p.controlPlane = updated
	return nil
}

// store writes a Machine's record if it has changed, and tells of the change.
func (p *pass) store(ctx context.Context, m *decide.Machine, record decide.Record) error {
	if decide.Unchanged(&m.Record, &record) {
		return nil
	}
	updated := m.DeepCopy()
	decide.MarkMachine(updated, &m.Record, &record)
	if err := setJSON(&updated.ObjectMeta, bootstrapv1.MaintenanceAnnotation, record); err != nil {
		return err
	}
	if err := p.Client.Patch(ctx, updated, lockedPatch(m.Machine), client.FieldOwner(fieldOwner)); err != nil {
		return fmt.Errorf("recording the maintenance of Machine %s: %w", m.Name, err)
	}
	event, worthTelling := decide.Story(&m.Record, &record)
	m.Machine, m.Record = updated, record
	if worthTelling {
		p.announce(ctx, m, event)
	}
	p.wakeIn(atOnce)
	return nil
}

func (p *pass) storeRollouts(ctx context.Context, d *decide.Deployment) error {
	rollouts := p.world.Rollouts(d, func(m *decide.Machine) (string, string) { return p.resolve(ctx, d, m) })
	held := decide.HeldVersion(rollouts)
	if equality.Semantic.DeepEqual(rollouts, d.Rollouts) && held == d.Annotations[bootstrapv1.RolloutVersionAnnotation] {
		return nil
	}
	updated := d.DeepCopy()
	if err := setJSON(&updated.ObjectMeta, bootstrapv1.RolloutsAnnotation, rollouts); err != nil {
		return err
	}
	if delete(updated.Annotations, bootstrapv1.RolloutVersionAnnotation); held != "" {
		metav1.SetMetaDataAnnotation(&updated.ObjectMeta, bootstrapv1.RolloutVersionAnnotation, held)
	}
	if err := p.Client.Patch(ctx, updated, lockedPatch(d.MachineDeployment), client.FieldOwner(fieldOwner)); err != nil {
		return fmt.Errorf("recording the rollout of MachineDeployment %s: %w", d.Name, err)
	}
	for _, kind := range decide.Kinds {
		if before, now := d.Rollouts[kind], rollouts[kind]; now.ID != before.ID || now.State != before.State {
			p.record(updated, decide.RolloutStory(kind, now))
		}
	}
	p.wakeIn(atOnce)
	return nil
}

// resolve finds a rollout's target, once the cache behind Targets has seen what was asked and
// no longer holds the last rollout's version.
func (p *pass) resolve(ctx context.Context, d *decide.Deployment, m *decide.Machine) (version, waits string) {
	p.wakeIn(shortPoll)
	cached := &clusterv1.MachineDeployment{}
	err := p.Client.Get(ctx, client.ObjectKeyFromObject(d), cached)
	if err == nil && (metav1.HasAnnotation(cached.ObjectMeta, bootstrapv1.RolloutVersionAnnotation) ||
		cached.Annotations[node.VersionAnnotation] != d.Annotations[node.VersionAnnotation]) {
		return "", "the target version is not known yet"
	}
	if err == nil {
		version, _, err = p.Targets.Version(ctx, p.controlPlane, m.Machine)
	}
	if err != nil {
		return "", decide.Bounded(err.Error())
	}
	return version, ""
}
