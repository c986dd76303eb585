// Package firstboot stands in for the KopsConfig controller where a test makes running nodes by hand.
package firstboot

import (
	"context"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/summary"
)

// Configuration returns what a node of the store's only worker group is created with. An empty
// version is the group's own.
func Configuration(ctx context.Context, source bootstrap.Source, version string, spec bootstrapv1.KopsConfigSpec) (summary.Input, error) {
	snapshot, err := bootstrap.Read(ctx, source)
	if err != nil {
		return summary.Input{}, err
	}
	group, err := snapshot.Group(ctx, spec.InstanceGroup, version)
	if err != nil {
		return summary.Input{}, err
	}
	described, err := group.Describe(bootstrap.Request{Spec: spec})
	if err != nil {
		return summary.Input{}, err
	}
	return summary.Input{Configuration: described.Configuration, NodeupConfig: described.NodeupConfig, Spec: spec}, nil
}
