package statestore

import (
	"context"
	"sync"
	"time"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/launch"
	"github.com/capkops/capkops/internal/problem"
)

const groupRetryDelay = 5 * time.Second

// View is one snapshot of a store, and the groups that have been worked out from it.
type View struct {
	Snapshot *bootstrap.Snapshot
	Cluster  bootstrap.Cluster

	changed  func()
	mu       sync.Mutex
	groups   map[groupKey]*groupState
	launches map[string]func() (*launch.Group, error)
}

type groupKey struct{ name, version string }

type groupState struct {
	group   *bootstrap.Group
	err     error
	busy    bool
	retryAt time.Time
}

func newView(snapshot *bootstrap.Snapshot, changed func()) *View {
	return &View{Snapshot: snapshot, Cluster: snapshot.Cluster(), changed: changed, groups: map[groupKey]*groupState{}, launches: map[string]func() (*launch.Group, error){}}
}

// Group returns an instance group at a Kubernetes version, or at its own if that is empty. That may
// take downloads, so the first call starts the work and returns a waiting Problem; the Cache's
// Changes tell when to ask again.
func (v *View) Group(ctx context.Context, name, version string) (*bootstrap.Group, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	key := groupKey{name, version}
	state, ok := v.groups[key]
	if !ok {
		state = &groupState{err: problem.Wait(controlplanev1.WaitingForStoreReason, "the instance group's configuration is being worked out")}
		v.groups[key] = state
	}
	if state.err != nil && !state.busy && time.Now().After(state.retryAt) {
		state.busy = true
		go v.build(context.WithoutCancel(ctx), key, state)
	}
	return state.group, state.err
}

// Launch says how kOps launches a group's instances. All callers share the result, and must not change it.
func (v *View) Launch(group string) (*launch.Group, error) {
	v.mu.Lock()
	describe, known := v.launches[group]
	if !known {
		describe = sync.OnceValues(func() (*launch.Group, error) { return v.Snapshot.Launch(group, nil) })
		v.launches[group] = describe
	}
	v.mu.Unlock()
	return describe()
}

func (v *View) build(ctx context.Context, key groupKey, state *groupState) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	group, err := v.Snapshot.Group(ctx, key.name, key.version)
	err = AsProblem(err, bootstrapv1.StoreObjectInvalidReason)

	v.mu.Lock()
	news := err == nil || err.Error() != state.err.Error()
	*state = groupState{group: group, err: err, retryAt: time.Now().Add(groupRetryDelay)}
	if err == nil && key.version == "" {
		v.groups[groupKey{key.name, group.KubernetesVersion()}] = state
	}
	v.mu.Unlock()
	if news {
		v.changed()
	}
}
