// Package state reads what kOps last applied to a cluster.
package state

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/model"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/upup/pkg/fi"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
	"github.com/capkops/capkops/bootstrap/internal/release"
	"github.com/capkops/capkops/bootstrap/internal/store"
	"github.com/capkops/capkops/internal/yamlinput"
)

const (
	completedSpec = "cluster-completed.spec"
	kopsVersion   = "kops-version.txt"
	dockerConfig  = "secrets/dockerconfig"

	// CiliumCA names the keyset of Cilium's etcd clients.
	CiliumCA = "etcd-clients-ca-cilium"

	fixApply   = "run kops update cluster --yes, which writes it"
	fixRestore = "restore it from an earlier version"
)

// State is one cluster as applied. Nothing may change it once it is read, and its JSON holds
// all of it that can reach a node.
type State struct {
	Cluster    *kops.Cluster
	Kops       release.Kops
	Kubernetes release.Kubernetes
	CA         *Keyset
	// CiliumCA is read only on bare metal. Elsewhere the published configurations hold it.
	CiliumCA *Keyset
	// Groups are sorted by name.
	Groups []*Group
	// DockerConfig is the store's secret of that name, or nil.
	DockerConfig []byte
	// DockerConfigErr says why it is unknown whether there is one.
	DockerConfigErr error
}

var clusterName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)

// Read takes one consistent view of a cluster. watch may be nil.
func Read(ctx context.Context, from *store.Store, name string, watch *store.Watch) (*State, error) {
	if !clusterName.MatchString(name) {
		return nil, problem.New(bootstrapv1.InvalidSourceReason,
			"%q is not a cluster's name: give the name that kops get clusters prints, such as prod.example.com", name)
	}
	return store.Consistently(ctx, from, name, watch, func(view *store.View) (*State, error) { return read(ctx, view, name) })
}

func read(ctx context.Context, view *store.View, name string) (*State, error) {
	spec, err := view.Get(ctx, completedSpec)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, absentCluster(ctx, view, name)
	}
	if err != nil {
		return nil, err
	}
	s := &State{}
	if s.Kops, err = readKopsVersion(ctx, view, name); err != nil {
		return nil, err
	}
	if err := s.parseCluster(view, spec, name); err != nil {
		return nil, err
	}
	if s.CA, err = s.readKeyset(ctx, view, fi.CertificateIDCA); err != nil {
		return nil, err
	}
	if s.BareMetal() && model.UseCiliumEtcd(s.Cluster) {
		if s.CiliumCA, err = s.readKeyset(ctx, view, CiliumCA); err != nil {
			return nil, err
		}
	}
	s.DockerConfig, s.DockerConfigErr = s.readDockerConfig(ctx, view)
	return s, s.readGroups(ctx, view)
}

// BareMetal says that the cluster has no cloud, and so no published configurations.
func (s *State) BareMetal() bool { return s.Cluster.GetCloudProvider() == kops.CloudProviderMetal }

func absentCluster(ctx context.Context, view *store.View, name string) error {
	if _, err := view.Get(ctx, "config"); err == nil {
		return notApplied(name, completedSpec)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	others := "its clusters cannot be listed"
	switch names, err := view.Store().Clusters(ctx); {
	case errors.Is(err, store.ErrNoBucket):
		return problem.New(bootstrapv1.StoreUnreachableReason, "cannot read %s: %v; correct the store's URL", view.Store().URL, err)
	case errors.Is(err, fs.ErrNotExist):
		others = "the directory does not exist"
	case err == nil:
		others = "it has " + listed(slices.DeleteFunc(names, func(name string) bool { return !clusterName.MatchString(name) }))
	}
	return problem.New(bootstrapv1.KopsClusterNotFoundReason,
		"the state store %s has no cluster %s (%s): correct the cluster's name or the store's URL", view.Store().URL, name, others)
}

func notApplied(name, missing string) error {
	return problem.New(bootstrapv1.KopsClusterNotAppliedReason,
		"cluster %s has no %s, so kOps has never applied it: run kops update cluster --name %s --yes", name, missing, name)
}

func readKopsVersion(ctx context.Context, view *store.View, name string) (release.Kops, error) {
	content, err := view.Get(ctx, kopsVersion)
	if errors.Is(err, fs.ErrNotExist) {
		err = notApplied(name, kopsVersion)
	}
	if err != nil {
		return release.Kops{}, err
	}
	version, err := release.ParseKops(string(plain(content)))
	if err != nil {
		return version, damaged(view, kopsVersion, "it does not hold a version such as "+release.Linked.String(), fixApply)
	}
	return version, version.CheckServed()
}

func (s *State) parseCluster(view *store.View, content []byte, name string) (err error) {
	s.Cluster, err = decode[*kops.Cluster](content)
	if err != nil {
		return undecodable(view, completedSpec, err, fixApply)
	}
	// kOps sorts the fields and always writes this one, which is nearly the last.
	var end struct {
		Spec struct {
			Topology struct{ DNS struct{ Type kops.DNSType } }
		}
	}
	dnsTypes := []kops.DNSType{kops.DNSTypePublic, kops.DNSTypePrivate, kops.DNSTypeNone}
	if yamlinput.Unmarshal(plain(content), &end) != nil || !slices.Contains(dnsTypes, end.Spec.Topology.DNS.Type) {
		return damaged(view, completedSpec, "it is cut short before spec.topology.dns.type", fixApply)
	}
	if s.Cluster.Name != name {
		return damaged(view, completedSpec, "it describes another cluster", fixApply)
	}
	if s.Cluster.GetCloudProvider() == "" || s.Cluster.Spec.KubeAPIServer == nil {
		return damaged(view, completedSpec, "it lacks a known cloud provider or spec.kubeAPIServer", fixApply)
	}
	if s.Kubernetes, err = release.ParseKopsKubernetes(s.Cluster.Spec.KubernetesVersion); err != nil {
		return damaged(view, completedSpec, "spec.kubernetesVersion names no version such as 1.34.3", "correct it with kops edit cluster, and apply it")
	}
	return nil
}

func (s *State) readDockerConfig(ctx context.Context, view *store.View) ([]byte, error) {
	if s.keptElsewhere(s.Cluster.Spec.ConfigStore.Secrets, "secrets") {
		return nil, problem.New(bootstrapv1.DockerConfigUndecidedReason, "the cluster keeps its secrets outside its directory in the state store")
	}
	content, err := view.Get(ctx, dockerConfig)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var secret fi.Secret
	if json.Unmarshal(plain(content), &secret) != nil || len(secret.Data) == 0 {
		return nil, damaged(view, dockerConfig, "it is not a kOps secret", "replace it with kops create secret dockerconfig --force")
	}
	return secret.Data, nil
}

// keptElsewhere says that the cluster has moved one of its directories. Such a location is never
// followed: permission to read one cluster must not reach beyond it.
func (s *State) keptElsewhere(location, dir string) bool {
	location = path.Clean(location)
	return location != "." && location != path.Join(s.Cluster.Spec.ConfigStore.Base, dir) &&
		!strings.HasSuffix(location, "/"+s.Cluster.Name+"/"+dir)
}

var (
	yamlLine   = regexp.MustCompile(`yaml: (line \d+):`)
	typedField = regexp.MustCompile(`into Go struct field \w*\.([\w.]+) of type`)
)

// decode reads a kOps object. kOps's own errors are not passed on, since they may quote it.
func decode[T any](content []byte) (_ T, err error) {
	defer problem.Recover(&err)
	content = plain(content)
	var object any
	if err = yamlinput.Check(content); err == nil {
		object, _, err = kopscodecs.Decode(content, nil) //nolint:forbidigo // Its size was just checked.
	}
	typed, ok := object.(T)
	if err != nil || !ok {
		return typed, malformed(err)
	}
	return typed, nil
}

func malformed(err error) error {
	if errors.Is(err, yamlinput.ErrTooLarge) {
		return err
	}
	if refused, ok := errors.AsType[*field.Error](err); ok {
		return fmt.Errorf("kOps %s refuses its field %s", release.Linked, refused.Field)
	}
	if err != nil {
		if line := yamlLine.FindStringSubmatch(err.Error()); line != nil {
			return errors.New("its YAML breaks at " + line[1])
		}
		if name := typedField.FindStringSubmatch(err.Error()); name != nil {
			return errors.New("the value of " + name[1] + " has the wrong type")
		}
	}
	return errors.New("it is empty or cut short, or its kind or a value is not as kOps writes it")
}

// plain drops a byte-order mark, and the carriage returns of Windows line ends.
func plain(content []byte) []byte {
	return bytes.ReplaceAll(bytes.TrimPrefix(content, []byte("\uFEFF")), []byte("\r\n"), []byte("\n"))
}

// undecodable explains an error that has been through malformed.
func undecodable(view *store.View, object string, err error, fix string) error {
	if errors.Is(err, yamlinput.ErrTooLarge) {
		return problem.New(bootstrapv1.StoreObjectTooLargeReason, "%s is too large: %v, which kOps never writes; %s", view.Location(object), err, fix)
	}
	return damaged(view, object, err.Error(), fix)
}

func damaged(view *store.View, object, cause, fix string) error {
	return problem.New(bootstrapv1.StoreObjectInvalidReason, "%s is damaged: %s; %s", view.Location(object), cause, fix)
}

func listed(names []string) string {
	const most = 30
	switch {
	case len(names) == 0:
		return "none"
	case len(names) > most:
		return strings.Join(names[:most], ", ") + " and more"
	}
	return strings.Join(names, ", ")
}
