package nodestate

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
	"github.com/capkops/capkops/internal/packages"
)

// Snapshot is what the Scope has read, as the rules take it.
type Snapshot struct {
	schedule.Snapshot
	// Damage is why the state of the whole cluster cannot be trusted. No run may start then.
	Damage error
}

// Snapshot converts the objects that have been read.
func (s *Scope) Snapshot(ctx context.Context) (*Snapshot, error) {
	snapshot := &Snapshot{Snapshot: schedule.Snapshot{
		Now: s.client.Clock.Now(), Paused: s.Paused(), OnHold: capi.OnHold(s.ControlPlane), Policies: s.Policies, Nodes: make([]schedule.Node, 0, len(s.Holders)),
		ControlPlane: capi.ScheduleControlPlane(s.ControlPlane),
	}}
	snapshot.Table, snapshot.Damage = s.memory.tableOf(s.ControlPlane.Annotations)
	var newerFormat error
	if snapshot.Groups, newerFormat = capi.ScheduleGroups(s.ControlPlane, s.Groups); newerFormat != nil {
		snapshot.Damage = newerFormat
	}
	if err := s.addPackages(ctx, snapshot); err != nil {
		return nil, err
	}
	driftMatters := slices.ContainsFunc(s.Policies, func(p bootstrapv1.KopsMaintenancePolicy) bool { return p.Spec.Automatic.Drift })
	for _, holder := range s.Holders {
		stored, damage := s.Record(holder)
		n := capi.ScheduleNode(holder, stored, damage, s.Nodes)
		var err error
		if n.InheritedRequests, err = s.inheritedRequests(ctx, holder, &n); err != nil {
			return nil, err
		}
		if driftMatters || joinedAnUpgrade(&n, snapshot.Groups) {
			if n.DriftedSince, err = s.driftOf(ctx, holder); err != nil {
				return nil, err
			}
		}
		snapshot.Nodes = append(snapshot.Nodes, n)
	}
	s.addMissingNodes(&snapshot.Snapshot)
	return snapshot, nil
}

// Paused reports whether the Cluster or its control plane is.
func (s *Scope) Paused() bool { return annotations.IsPaused(s.Cluster, s.ControlPlane) }

func (s *Scope) addPackages(ctx context.Context, snapshot *Snapshot) error {
	if !s.packagesRead {
		return nil
	}
	if len(s.Packages) == 0 {
		s.memory.mu.Lock()
		defer s.memory.mu.Unlock()
		s.memory.catalog = parsedCatalog{}
		return nil
	}
	name := s.ControlPlane.Spec.PackageBundleName
	var bundle *bootstrapv1.KopsPackageBundle
	inputs := []string{name}
	if name != "" {
		var err error
		if bundle, err = read(ctx, s.memory, s.client.Cached, client.ObjectKey{Namespace: s.Cluster.Namespace, Name: name}, &bootstrapv1.KopsPackageBundle{}, false); err != nil {
			return err
		}
	}
	if bundle != nil {
		inputs = append(inputs, fmt.Sprint(bundle.UID, "/", bundle.Generation))
	}
	for i := range s.Packages {
		p := &s.Packages[i]
		inputs = append(inputs, fmt.Sprintf("%s/%d/%t/%q", p.UID, p.Generation, p.DeletionTimestamp.IsZero(), p.Annotations[node.RetryAnnotation]))
		snapshot.PackagesUnprotected = snapshot.PackagesUnprotected || (p.DeletionTimestamp.IsZero() && !controllerutil.ContainsFinalizer(p, bootstrapv1.PackageFinalizer))
	}
	slices.Sort(inputs)

	s.memory.mu.Lock()
	defer s.memory.mu.Unlock()
	if joined := strings.Join(inputs, " "); s.memory.catalog.inputs != joined {
		s.memory.catalog = parsedCatalog{inputs: joined, catalog: packages.NewCatalog(name, bundle, slices.Clone(s.Packages))}
	}
	snapshot.Packages = s.memory.catalog.catalog
	return nil
}

// Record returns a node's record, which must not be changed.
func (s *Scope) Record(holder capi.Holder) (record.Record, error) {
	return s.memory.recordOf(holder)
}

// NodeName is that of the Holder's Node.
func (s *Scope) NodeName(holder capi.Holder) string {
	r, _ := s.Record(holder)
	return capi.NodeName(holder, &r)
}

// inheritedRequests asks both templates, since a change reaches the MachineSet's a moment later.
func (s *Scope) inheritedRequests(ctx context.Context, holder capi.Holder, n *schedule.Node) (inherited []record.Request, err error) {
	if !slices.ContainsFunc(n.Requests, func(request record.Request) bool { return !record.CarriedOut(&n.Record, request) }) {
		return nil, nil
	}
	if deployment, ok := s.Groups[n.Group].(*clusterv1.MachineDeployment); ok {
		inherited = run.Requested(deployment.Spec.Template.Annotations, bootstrapv1.SourceMachine)
	}
	owner := metav1.GetControllerOfNoCopy(holder)
	if owner == nil || owner.Kind != "MachineSet" {
		return inherited, nil
	}
	set, err := read(ctx, s.memory, s.client.Cached, client.ObjectKey{Namespace: s.Cluster.Namespace, Name: owner.Name}, &clusterv1.MachineSet{}, false)
	if set != nil {
		inherited = append(inherited, run.Requested(set.Spec.Template.Annotations, bootstrapv1.SourceMachine)...)
	}
	return inherited, err
}

// joinedAnUpgrade reports whether the node is newer than an unfinished upgrade, and so is spared unless it has drifted.
func joinedAnUpgrade(n *schedule.Node, groups []schedule.Group) bool {
	for i := range groups {
		if groups[i].Name == n.Group {
			rollout := groups[i].Rollouts[bootstrapv1.MaintenanceUpgrade]
			return record.Unfinished(rollout) && n.Created.After(rollout.Started.Time)
		}
	}
	return false
}

func (s *Scope) driftOf(ctx context.Context, holder capi.Holder) (time.Time, error) {
	if n, ok := holder.(*bootstrapv1.KopsNode); ok {
		return capi.DriftedSince(n), nil
	}
	name := capi.KopsConfigName(holder)
	if name == "" {
		return time.Time{}, nil
	}
	config, err := read(ctx, s.memory, s.client.Cached, client.ObjectKey{Namespace: s.Cluster.Namespace, Name: name}, &bootstrapv1.KopsConfig{}, false)
	if config == nil {
		return time.Time{}, err
	}
	return capi.DriftedSince(config), nil
}
