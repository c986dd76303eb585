// Package target answers one question for every controller: what should this node be now?
// A new Machine is created with the answer, an upgrade moves to it, and drift is the difference.
package target

import (
	"context"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/controllers/internal/statestore"
	"github.com/capkops/capkops/internal/preflight"
	"github.com/capkops/capkops/internal/problem"
)

// Resolver never waits for a store or a workload cluster. What it cannot answer yet is a Problem.
type Resolver struct {
	client       client.Reader
	liveSecrets  client.Reader
	stores       *statestore.Cache
	defaultAgent []node.Artifact
	fileSecrets  *cache.Expiring
	// fileEpoch is part of each key in fileSecrets.
	fileEpoch atomic.Uint64
	renders   renders

	// Judge is shared by all controllers, so that each comparison is made once.
	Judge *preflight.Judge
}

// NewResolver returns a Resolver that reads Cluster API's objects from cached, and the Secrets
// of files from live.
func NewResolver(cached, live client.Reader, stores *statestore.Cache, defaultAgent []node.Artifact) *Resolver {
	return &Resolver{
		client: cached, liveSecrets: live, stores: stores, defaultAgent: defaultAgent,
		fileSecrets: cache.NewExpiring(), renders: renders{cache.NewExpiring()}, Judge: preflight.NewJudge(cached, live),
	}
}

// Cluster returns what the latest read of the store says of the cluster.
func (r *Resolver) Cluster(controlPlane *controlplanev1.KopsManagedControlPlane) (bootstrap.Cluster, error) {
	view, err := r.stores.View(controlPlane)
	if err != nil {
		return bootstrap.Cluster{}, err
	}
	return view.Cluster, nil
}

// CloudProvider returns kOps's name for the cluster's cloud. Only the leader reads stores, so
// another replica answers from the status.
func (r *Resolver) CloudProvider(_ context.Context, controlPlane *controlplanev1.KopsManagedControlPlane) (string, error) {
	cluster, err := r.Cluster(controlPlane)
	if err != nil && controlPlane.Status.CloudProvider != "" {
		return controlPlane.Status.CloudProvider, nil
	}
	return cluster.CloudProvider, err
}

// Blueprint is all that goes into a node but a bare-metal host's identity, from one view of the store.
type Blueprint struct {
	BareMetal bool

	group   *bootstrap.Group
	request bootstrap.Request
	renders renders
}

// Blueprint gathers what a node of this config and version is made from.
func (r *Resolver) Blueprint(ctx context.Context, controlPlane *controlplanev1.KopsManagedControlPlane, config *bootstrapv1.KopsConfig, version string) (*Blueprint, error) {
	view, err := r.stores.View(controlPlane)
	if err != nil {
		return nil, err
	}
	applied := view.Snapshot.KopsVersionOf(config.Spec.InstanceGroup)
	if given := strings.TrimPrefix(controlPlane.Spec.NodeupVersion, "v"); given != "" && given != applied {
		return nil, problem.New(controlplanev1.NodeupVersionMismatchReason,
			"KopsManagedControlPlane %s gives the nodeup of kOps %s, but the instance group was applied with kOps %s: update its spec.nodeup and spec.nodeupVersion",
			controlPlane.Name, given, applied)
	}
	ceiling, err := controlPlaneVersion(controlPlane, view.Cluster)
	if err != nil {
		return nil, err
	}
	if err := bootstrap.CheckVersionSkew(version, ceiling); err != nil {
		return nil, statestore.AsProblem(err, bootstrapv1.VersionSkewReason)
	}
	blueprint := &Blueprint{BareMetal: view.Cluster.BareMetal, request: bootstrap.Request{Spec: config.Spec}, renders: r.renders}
	if blueprint.group, err = view.Group(ctx, config.Spec.InstanceGroup, version); err != nil {
		return nil, err
	}
	if blueprint.request.Agent, err = r.agent(controlPlane, config); err != nil {
		return nil, err
	}
	if blueprint.request.FileContents, err = r.fileContents(ctx, controlPlane, config); err != nil {
		return nil, err
	}
	return blueprint, nil
}

// AwaitPackages has the node join with the packages taint, where it can.
func (b *Blueprint) AwaitPackages() { b.request.AwaitPackages = true }

// Render makes a new node's user data. host is nil except on bare metal.
// The result may be shared with other Machines, and must not be changed.
func (b *Blueprint) Render(host *bootstrap.Host) (*bootstrap.Node, error) {
	if host == nil {
		return usable(b.renders.render(b.group, b.request))
	}
	request := b.request
	request.Host = host
	return usable(b.group.Render(request))
}

// Describe gives a node's configuration and labels, for a node that needs no user data.
func (b *Blueprint) Describe() (*bootstrap.Node, error) {
	return usable(b.group.Describe(b.request))
}

// HasAgent reports whether the node gets capkops-agent.
func (b *Blueprint) HasAgent() bool { return b.request.Agent != nil }

func usable(rendered *bootstrap.Node, err error) (*bootstrap.Node, error) {
	if err != nil {
		return nil, statestore.AsProblem(err, bootstrapv1.InvalidConfigReason)
	}
	for _, warning := range rendered.Warnings {
		if warning.Reason == bootstrapv1.APIAddressUnknownReason {
			return nil, &problem.Problem{Reason: warning.Reason, Message: warning.Message}
		}
	}
	return rendered, nil
}

// Upgrade returns what an upgrade installs: what a new Machine with this config and version
// would be created with. It waits while the node could not get its certificates.
func (r *Resolver) Upgrade(ctx context.Context, controlPlane *controlplanev1.KopsManagedControlPlane, config *bootstrapv1.KopsConfig, version string) (*bootstrap.Node, error) {
	blueprint, err := r.Blueprint(ctx, controlPlane, config, version)
	if err != nil {
		return nil, err
	}
	described, err := blueprint.Describe()
	if err != nil {
		return nil, err
	}
	if serving := controlPlane.Status.ServingKeypairID; serving != "" && serving != described.SigningCA {
		return nil, problem.Wait(controlplanev1.WaitingForSignerReason,
			"kops-controller still signs with CA keypair %s and would refuse a request for %s: roll the control plane", serving, described.SigningCA)
	}
	return described, nil
}

func (r *Resolver) agent(controlPlane *controlplanev1.KopsManagedControlPlane, config *bootstrapv1.KopsConfig) (*bootstrap.Agent, error) {
	binaries := r.defaultAgent
	if len(controlPlane.Spec.Agent) > 0 {
		binaries = nil
		for _, binary := range controlPlane.Spec.Agent {
			binaries = append(binaries, node.Artifact{Architecture: binary.Architecture, URLs: binary.URLs, SHA256: strings.ToLower(binary.SHA256)})
		}
	}
	if len(binaries) == 0 || config.Spec.Agent == bootstrapv1.AgentSkip {
		return nil, nil
	}
	keys := secrets.TrustedKeys(controlPlane)
	if len(keys) == 0 {
		return nil, blockedBy(controlPlane, controlplanev1.SigningKeyReadyCondition)
	}
	return &bootstrap.Agent{Binaries: binaries, TrustedKeys: keys}, nil
}
