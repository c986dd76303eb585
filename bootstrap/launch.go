package bootstrap

import (
	"context"
	"reflect"
	"slices"

	"github.com/capkops/capkops/bootstrap/internal/instances"
	"github.com/capkops/capkops/bootstrap/internal/state"
	"github.com/capkops/capkops/bootstrap/internal/store"
	"github.com/capkops/capkops/internal/launch"
)

// Workers names the worker groups, and those too damaged to tell, in order.
func (s *Snapshot) Workers() []string { return s.state.Workers() }

// Launch describes the instances that kOps launches for a worker group on AWS or GCE. The store
// does not record what was applied of that, so unapplied edits show here, and [Snapshot.Digest]
// does not cover it. sshKeys, from [ReadSSHKeys], may be nil.
func (s *Snapshot) Launch(group string, sshKeys [][]byte) (*launch.Group, error) {
	worker, err := s.state.Worker(group)
	if err != nil {
		return nil, err
	}
	return instances.Describe(s.state, worker, sshKeys)
}

// SameLaunches reports whether [Snapshot.Launch] says the same of another Snapshot that has the same Digest.
func (s *Snapshot) SameLaunches(other *Snapshot) bool {
	return slices.EqualFunc(s.state.Groups, other.state.Groups, func(a, b *state.Group) bool { return reflect.DeepEqual(a.Declared, b.Declared) })
}

// ReadSSHKeys returns the public keys that kOps puts on a cluster's instances.
func ReadSSHKeys(ctx context.Context, source Source) ([][]byte, error) {
	opened, err := store.Open(source.StateStore, (*store.S3Credentials)(source.S3))
	if err != nil {
		return nil, err
	}
	return state.ReadSSHKeys(ctx, opened, source.ClusterName)
}
