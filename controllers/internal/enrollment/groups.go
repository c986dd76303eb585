package enrollment

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/enroll"
)

func (s *scope) storeGroups() enroll.StoreGroups {
	if view, _ := s.Stores.View(s.controlPlane); view != nil {
		return view.Cluster.InstanceGroups
	}
	return nil
}

func (s *scope) reconcileGroups(ctx context.Context) error {
	existing := make([]string, len(s.groups))
	for i, group := range s.groups {
		existing[i] = group.Spec.InstanceGroup
	}
	wanted := s.settings.WantedGroups(existing, s.kopsNodes, s.storeGroups())
	var errs []error
	note := func(name string, err error) {
		if s.retryIfStale(err) != nil {
			errs = append(errs, fmt.Errorf("keeping the KopsNodeGroup of instance group %s: %w", name, err))
		}
	}
	for _, group := range s.groups {
		note(group.Spec.InstanceGroup, s.updateGroup(ctx, group, wanted.Has(group.Spec.InstanceGroup)))
	}
	for _, name := range sets.List(wanted.Delete(existing...)) {
		note(name, s.createGroup(ctx, name))
	}
	return errors.Join(errs...)
}

func (s *scope) createGroup(ctx context.Context, name string) error {
	if err := s.confirm(ctx); err != nil {
		return err
	}
	group := &bootstrapv1.KopsNodeGroup{Spec: bootstrapv1.KopsNodeGroupSpec{ClusterName: s.key.Name, InstanceGroup: name}}
	s.settings.DescribeGroup(group)
	return createNamed(ctx, s, group, name, func(other *bootstrapv1.KopsNodeGroup) string { return other.Spec.InstanceGroup })
}

func (s *scope) updateGroup(ctx context.Context, group *bootstrapv1.KopsNodeGroup, wanted bool) error {
	updated := group.DeepCopy()
	s.settings.DescribeGroup(updated)
	if !group.DeletionTimestamp.IsZero() || (wanted && equality.Semantic.DeepEqual(updated.ObjectMeta, group.ObjectMeta)) {
		return nil
	}
	if err := s.confirm(ctx); err != nil {
		return err
	}
	if !wanted {
		return s.Client.Delete(ctx, updated, client.Preconditions{UID: &group.UID})
	}
	return s.Client.Patch(ctx, updated, nodestate.LockedPatch(group))
}
