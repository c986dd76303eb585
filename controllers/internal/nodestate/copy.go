package nodestate

import (
	"context"
	"crypto/ed25519"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/problem"
)

// CopySigner is the record.SignerOf the signing key. It is empty if that is lost or invalid, which the control plane reports.
func (s *Scope) CopySigner(ctx context.Context) (string, error) {
	key, err := s.copyKey(ctx)
	if key == nil {
		return "", err
	}
	return record.SignerOf(key), nil
}

func (s *Scope) copyKey(ctx context.Context) (ed25519.PrivateKey, error) {
	key, err := s.SigningKey(ctx)
	if problem.From(err) != nil {
		return nil, nil //nolint:nilerr // A run must be able to end without the key.
	}
	return key, err
}

// CopyRecord puts a copy of the Holder's record on its Node, unless that has it. The caller stores the Node.
func (s *Scope) CopyRecord(ctx context.Context, holder capi.Holder, n *corev1.Node) error {
	stored, err := s.Record(holder)
	if err != nil {
		return err
	}
	key, err := s.copyKey(ctx)
	if key == nil || !run.LacksCopy(n, capi.Key(holder), record.SignerOf(key), &stored) {
		return err
	}
	if higher, err := s.higherCopy(ctx, holder, n); higher != nil || err != nil {
		return err
	}
	sealed, err := record.Copy{Holder: capi.Key(holder), NodeUID: n.UID, Configuration: holder.GetAnnotations()[node.ConfigurationAnnotation], Record: stored}.Seal(key)
	SetAnnotation(n, bootstrapv1.MaintenanceCopyAnnotation, sealed)
	return err
}

// RecoverRecords does RecoverRecord for all the Holders and Nodes that have been read.
func (s *Scope) RecoverRecords(ctx context.Context) error {
	for _, n := range s.Nodes {
		key := record.CopyHeaderOf(n).Holder
		if s.Holders[key] == nil || !s.claimsLaterCopy(s.Holders[key], n) {
			continue
		}
		// Most often its run has only taken a step since the Holders were read.
		holder, err := s.ReadHolder(ctx, key, false)
		if holder != nil {
			s.Holders[key], err = s.RecoverRecord(ctx, holder, n)
		}
		if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			if err = s.Reread(ctx, key); err == nil && s.Holders[key] != nil {
				s.Holders[key], err = s.RecoverRecord(ctx, s.Holders[key], n)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// RecoverRecord replaces the Holder's record by the copy on its Node if that is later, as it is after
// a restore from backup or kubectl replace. It returns the Holder as it then is.
func (s *Scope) RecoverRecord(ctx context.Context, holder capi.Holder, n *corev1.Node) (capi.Holder, error) {
	later, err := s.higherCopy(ctx, holder, n)
	if later == nil {
		return holder, err
	}
	old, _ := s.Record(holder)
	if !later.Supersedes(&old) {
		return s.renumber(ctx, holder, old, later.Record.CopyNumber+1)
	}
	updated, err := withRecord(holder, &old, &later.Record)
	if err != nil {
		return holder, err
	}
	if later.Configuration != holder.GetAnnotations()[node.ConfigurationAnnotation] {
		setInstalled(updated, later.Configuration, later.Record.ManagedVersion)
	}
	if err := s.Patch(ctx, updated, holder); err != nil {
		return holder, fmt.Errorf("recovering the record of %s: %w", record.NameNode(capi.Key(holder)), err)
	}
	s.Announce(ctx, updated, nil, record.Event{Reason: "RecordRecovered", Message: "the maintenance record was out of date, and was recovered from its copy on Node " + n.Name})
	return updated, nil
}

// renumber has an outdated copy replaced, which would otherwise come back if the record were lost.
func (s *Scope) renumber(ctx context.Context, holder capi.Holder, stored record.Record, number uint64) (capi.Holder, error) {
	stored.CopyNumber = number
	text, err := record.Encode(stored)
	if err != nil {
		return holder, err
	}
	updated := holder.DeepCopyObject().(capi.Holder)
	SetAnnotation(updated, bootstrapv1.MaintenanceAnnotation, text)
	if err := s.Patch(ctx, updated, holder); err != nil {
		return holder, fmt.Errorf("numbering the record of %s: %w", record.NameNode(capi.Key(holder)), err)
	}
	return updated, nil
}

// claimsLaterCopy leaves a damaged record to a person.
func (s *Scope) claimsLaterCopy(holder capi.Holder, n *corev1.Node) bool {
	stored, damage := s.Record(holder)
	header := record.CopyHeaderOf(n)
	return damage == nil && header.Number > stored.CopyNumber && header.Holder == capi.Key(holder) && s.isNodeOf(holder, n)
}

// isNodeOf also knows the Node of a restored Machine, which has yet to get its nodeRef again.
func (s *Scope) isNodeOf(holder capi.Holder, n *corev1.Node) bool {
	machine, isMachine := holder.(*clusterv1.Machine)
	switch name := s.NodeName(holder); {
	case !isMachine:
		return holder.(*bootstrapv1.KopsNode).Spec.NodeUID == n.UID
	case name != "":
		return name == n.Name
	}
	return machine.Spec.ProviderID != "" && machine.Spec.ProviderID == n.Spec.ProviderID
}

// higherCopy returns the Node's copy if its number is above the record's. It fails if there may be one and no key is known to check it with.
func (s *Scope) higherCopy(ctx context.Context, holder capi.Holder, n *corev1.Node) (*record.Copy, error) {
	if !s.claimsLaterCopy(holder, n) {
		return nil, nil
	}
	trusted := secrets.TrustedKeys(s.ControlPlane)
	if key, err := s.SigningKey(ctx); err == nil {
		trusted = append(trusted, key.Public().(ed25519.PublicKey))
	} else if len(trusted) == 0 {
		return nil, err
	}
	return record.OpenCopy(n, trusted)
}
