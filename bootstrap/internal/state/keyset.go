package state

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/pki"
	"k8s.io/kops/upup/pkg/fi"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
	"github.com/capkops/capkops/bootstrap/internal/store"
	"github.com/capkops/capkops/internal/yamlinput"
)

// Keyset is a certificate authority through its rotations.
type Keyset struct {
	// Keypairs are sorted from the oldest.
	Keypairs []Keypair
	Primary  string
}

// Keypair is one generation of a certificate authority.
type Keypair struct {
	ID         string
	Distrusted bool
	// Certificate and PrivateKey are PEM. A keypair that is only trusted has no key.
	Certificate, PrivateKey []byte
}

// Find returns the keypair with an ID, or nil.
func (k *Keyset) Find(id string) *Keypair {
	for i := range k.Keypairs {
		if k.Keypairs[i].ID == id {
			return &k.Keypairs[i]
		}
	}
	return nil
}

// Trust returns the IDs and the certificates of the trusted keypairs. Those of signers count even
// if distrusted: until that is applied, the control plane's certificates come from them.
func (k *Keyset) Trust(signers ...string) (ids []string, bundle []byte) {
	for _, keypair := range k.Keypairs {
		if !keypair.Distrusted || slices.Contains(signers, keypair.ID) {
			ids, bundle = append(ids, keypair.ID), append(bundle, keypair.Certificate...)
		}
	}
	return ids, bundle
}

func (s *State) readKeyset(ctx context.Context, view *store.View, name string) (*Keyset, error) {
	if s.keptElsewhere(s.Cluster.Spec.ConfigStore.Keypairs, "pki") {
		return nil, problem.New(bootstrapv1.KeysetInvalidReason,
			"the cluster keeps its keypairs outside its directory in the state store, where capkops does not read: move them to %s and unset spec.keyStore", view.Location("pki"))
	}
	object := "pki/private/" + name + "/keyset.yaml"
	content, err := view.Get(ctx, object)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, problem.New(bootstrapv1.KeysetInvalidReason,
			"the keyset %s is missing: %s, or finish kops update cluster --yes if the cluster is new", view.Location(object), fixRestore)
	}
	if err != nil {
		return nil, err
	}
	keyset, err := parseKeyset(content)
	if errors.Is(err, yamlinput.ErrTooLarge) {
		return nil, undecodable(view, object, err, fixRestore)
	}
	if err != nil {
		return nil, problem.New(bootstrapv1.KeysetInvalidReason, "the keyset %s cannot be used: %v; %s", view.Location(object), err, fixRestore)
	}
	if keyset.Primary == "" {
		return nil, problem.New(bootstrapv1.KeysetInvalidReason,
			"every keypair in %s is distrusted: run kops trust keypair %s ID for the one that the cluster uses", view.Location(object), name)
	}
	return keyset, nil
}

func parseKeyset(content []byte) (*Keyset, error) {
	stored, err := decode[*kops.Keyset](content)
	if err != nil {
		return nil, err
	}
	keyset := &Keyset{}
	for _, item := range stored.Spec.Keys {
		if len(item.PublicMaterial) == 0 && item.DistrustTimestamp != nil {
			continue
		}
		certificate, err := pki.ParsePEMCertificate(item.PublicMaterial)
		if err != nil {
			return nil, errors.New("a certificate is missing or cut short")
		}
		keypair := Keypair{ID: item.Id, Distrusted: item.DistrustTimestamp != nil, PrivateKey: item.PrivateMaterial}
		if keypair.Certificate, err = certificate.AsBytes(); err != nil {
			return nil, errors.New("a certificate cannot be encoded")
		}
		keyset.Keypairs = append(keyset.Keypairs, keypair)
	}
	if len(stored.Spec.Keys) == 0 {
		return nil, errors.New("it has no keypairs")
	}
	// Both fields follow the keys, so either shows that none is lost.
	if stored.Spec.Type != kops.SecretTypeKeypair && keyset.Find(stored.Spec.PrimaryID) == nil {
		return nil, errors.New("it is cut short")
	}
	slices.SortFunc(keyset.Keypairs, func(a, b Keypair) int { return compareIDs(a.ID, b.ID) })
	if primary := fi.FindPrimary(stored); primary != nil {
		keyset.Primary = primary.Id
	}
	return keyset, nil
}

func compareIDs(a, b string) int {
	switch {
	case a == b:
		return 0
	case fi.KeysetItemIdOlder(a, b):
		return -1
	}
	return 1
}
