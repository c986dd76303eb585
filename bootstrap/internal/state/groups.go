package state

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"io/fs"
	"regexp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
	"github.com/capkops/capkops/bootstrap/internal/release"
	"github.com/capkops/capkops/bootstrap/internal/store"
	"github.com/capkops/capkops/internal/yamlinput"
)

// Group is an instance group.
type Group struct {
	Name string
	// Role is empty if the group cannot be read.
	Role kops.InstanceGroupRole
	// Definition is a worker group with only the fields that may reach a node unapplied.
	Definition *kops.InstanceGroup
	// Declared is a worker group as it is in the store, applied or not. None of it reaches a node.
	Declared *kops.InstanceGroup `json:"-"`
	// Published is a worker group's applied configuration, byte for byte. Bare metal has none.
	Published []byte
	// ConfigHash is that of the applied configuration, of any role, as nodeup's boot configuration spells it.
	ConfigHash string
	// StaticPods are the digests of the manifests that a control-plane group's nodeup copies from the store.
	StaticPods []string
	Applied    Applied
	// Err says why the group cannot be used.
	Err error
}

// Applied is the part of a published configuration that every supported kOps writes alike.
type Applied struct {
	KubernetesVersion      string
	CAs, KeypairIDs        map[string]string
	ApiserverAdditionalIPs []string
	UsesNoneDNS            *bool `json:"usesNoneDNS"`
}

// Signer is the ID of the CA keypair that the group was applied with.
func (a Applied) Signer() string { return a.KeypairIDs[fi.CertificateIDCA] }

var groupName = regexp.MustCompile(`^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$`)

// Workers names the worker groups, and the groups whose role cannot be read.
func (s *State) Workers() []string {
	var workers []string
	for _, group := range s.Groups {
		if group.Role == "" || group.Role == kops.InstanceGroupRoleNode {
			workers = append(workers, group.Name)
		}
	}
	return workers
}

// Worker returns the worker group with a name, or the only one if name is empty.
func (s *State) Worker(name string) (*Group, error) {
	workers := s.Workers()
	switch {
	case name == "" && len(workers) == 1:
		name = workers[0]
	case name == "" && len(workers) == 0:
		return nil, problem.New(bootstrapv1.InstanceGroupNotFoundReason,
			"cluster %s has no worker group: make one of size 0 with kops create instancegroup, and apply it", s.Cluster.Name)
	case name == "":
		return nil, problem.New(bootstrapv1.InstanceGroupAmbiguousReason,
			"cluster %s has several worker groups (%s): name one as the instance group", s.Cluster.Name, listed(workers))
	}
	i := slices.IndexFunc(s.Groups, func(group *Group) bool { return group.Name == name })
	if i < 0 {
		return nil, problem.New(bootstrapv1.InstanceGroupNotFoundReason,
			"cluster %s has no instance group %q: name one of its worker groups (%s), or make it with kops create instancegroup",
			s.Cluster.Name, name, listed(workers))
	}
	if !slices.Contains(workers, name) {
		return nil, problem.New(bootstrapv1.InstanceGroupNotWorkerReason,
			"instance group %s has the role %s, and capkops makes only workers: name a group with the role Node (%s)", name, s.Groups[i].Role, listed(workers))
	}
	return s.Groups[i], s.Groups[i].Err
}

func (s *State) readGroups(ctx context.Context, view *store.View) error {
	names, err := view.List(ctx, "instancegroup")
	if err != nil {
		return err
	}
	for _, name := range names {
		// The rest are an editor's or a file manager's leavings.
		if groupName.MatchString(name) {
			s.Groups = append(s.Groups, &Group{Name: name})
		}
	}
	store.Each(len(s.Groups), func(i int) { s.Groups[i].Err = s.readGroup(ctx, view, s.Groups[i]) })
	return nil
}

func (s *State) readGroup(ctx context.Context, view *store.View, group *Group) error {
	object := "instancegroup/" + group.Name
	content, err := view.Get(ctx, object)
	if errors.Is(err, fs.ErrNotExist) {
		return damaged(view, object, "it is listed but cannot be found", fixRestore)
	}
	if err != nil {
		return err
	}
	definition, err := decode[*kops.InstanceGroup](content)
	if err != nil {
		return undecodable(view, object, err, fixRestore)
	}
	if !slices.Contains(kops.AllInstanceGroupRoles, definition.Spec.Role) {
		return damaged(view, object, "spec.role is missing or unknown", fixRestore)
	}
	group.Role = definition.Spec.Role
	isWorker := group.Role == kops.InstanceGroupRoleNode
	if isWorker {
		group.Definition, group.Declared = s.narrowed(group.Name, definition.Spec), definition
	}
	if s.BareMetal() || group.Role == kops.InstanceGroupRoleBastion {
		return nil
	}
	published, err := s.readPublished(ctx, view, group)
	if err != nil {
		return err
	}
	if isWorker {
		group.Published = published
	} else if group.StaticPods, err = readStaticPods(ctx, view, published); err != nil {
		return err
	}
	digest := sha256.Sum256(published)
	group.ConfigHash = base64.StdEncoding.EncodeToString(digest[:])
	return nil
}

func (s *State) narrowed(name string, spec kops.InstanceGroupSpec) *kops.InstanceGroup {
	if s.BareMetal() {
		spec.MinSize, spec.MaxSize = nil, nil
	} else {
		spec = kops.InstanceGroupSpec{Role: spec.Role, AdditionalUserData: spec.AdditionalUserData, CompressUserData: spec.CompressUserData}
	}
	return &kops.InstanceGroup{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
}

func (s *State) readPublished(ctx context.Context, view *store.View, group *Group) ([]byte, error) {
	object := "igconfig/" + group.Role.ToLowerString() + "/" + group.Name + "/nodeupconfig.yaml"
	content, err := view.Get(ctx, object)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, problem.New(bootstrapv1.InstanceGroupNotAppliedReason,
			"instance group %s has never been applied, so %s is missing: run kops update cluster --name %s --yes", group.Name, object, s.Cluster.Name)
	}
	if err != nil {
		return nil, err
	}
	var applied Applied
	if err := yamlinput.Unmarshal(plain(content), &applied); err != nil {
		return nil, undecodable(view, object, malformed(err), fixApply)
	}
	// kOps sorts the fields and always writes this one. Only a list of images to pull early follows it.
	if applied.UsesNoneDNS == nil {
		return nil, damaged(view, object, "it is cut short before usesNoneDNS", fixApply)
	}
	if _, err := release.ParseKopsKubernetes(applied.KubernetesVersion); err != nil || applied.Signer() == "" {
		return nil, damaged(view, object, "it lacks its Kubernetes version or its CA's keypair ID", fixApply)
	}
	group.Applied = applied
	return content, nil
}
