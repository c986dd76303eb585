package scheduler

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/controllers/internal/statestore"
	"github.com/capkops/capkops/controllers/internal/target"
	"github.com/capkops/capkops/controllers/internal/workload"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
	"github.com/capkops/capkops/internal/preflight"
	"github.com/capkops/capkops/internal/problem"
	"github.com/capkops/capkops/internal/summary"
)

// quietWait is how long a request may wait for the store before that is worth a write.
const quietWait = 10 * time.Second

// readKey is a request together with the key of the group or the node that has it.
type readKey struct {
	owner   string
	request record.Request
}

// storeRead is a read of the store that a request has asked for: when it is made, and once more
// when it is about to start after it was held back. While it waits it asks for none.
type storeRead struct {
	read  statestore.Read
	asked time.Time
	// askedIn is the round that has asked for it, and neededIn the latest that has needed it.
	askedIn, neededIn uint64
}

func (ro *round) storeReadFor(n *schedule.Node, request record.Request, starting bool) storeRead {
	key := readKey{n.Name, request}
	if request.Source == bootstrapv1.SourceMachineDeployment {
		key.owner = n.Group
	}
	ro.mu.Lock()
	defer ro.mu.Unlock()
	if known := ro.reads[key]; known == nil || (starting && known.askedIn <= ro.heldIn[n.Name]) {
		// A policy's request comes from the latest read, and at first needs no later one.
		if ro.reads[key] = (&storeRead{asked: ro.snapshot.Now, askedIn: ro.rounds}); known != nil || request.Source != bootstrapv1.SourcePolicy {
			ro.reads[key].read = ro.Stores.RequestRead(ro.scope.ControlPlane)
			ro.Targets.ForgetFileSecrets()
		}
	}
	ro.reads[key].neededIn = ro.rounds
	return *ro.reads[key]
}

// reviewReads notes which nodes are held back, and lets a request that is made again have a new read.
func (ro *round) reviewReads() {
	heldIn := map[string]uint64{}
	for name, wait := range ro.decision.Waits() {
		switch wait.Reason {
		case bootstrapv1.WaitForPreflightReason, controlplanev1.WaitingForStoreReason, bootstrapv1.WaitMaxUnavailableReason, bootstrapv1.WaitFailureDomainReason,
			bootstrapv1.WaitControlPlaneExclusiveReason:
			// It only waits for its turn.
			if before, ok := ro.heldIn[name]; ok {
				heldIn[name] = before
			}
		default:
			heldIn[name] = ro.rounds
		}
	}
	ro.heldIn = heldIn
	maps.DeleteFunc(ro.reads, func(key readKey, read *storeRead) bool {
		if key.request.Source != bootstrapv1.SourceMachineDeployment {
			return read.neededIn != ro.rounds && ro.decision.Verdicts[key.owner].Request != key.request
		}
		return !slices.ContainsFunc(ro.snapshot.Groups, func(g schedule.Group) bool { return g.Name == key.owner && slices.Contains(g.Requests, key.request) })
	})
}

func (ro *round) waitForStore(err error, read storeRead) record.Wait {
	wait := waitFor(err)
	if wait.Reason == controlplanev1.WaitingForStoreReason && ro.snapshot.Now.Before(read.asked.Add(quietWait)) {
		return schedule.PreflightPending
	}
	return wait
}

// applied is nil if the store cannot be read, which need not keep a worker from a reboot. The control plane's nodeup reads it at boot.
func (ro *round) applied(c *checked) (*bootstrap.Cluster, record.Wait) {
	read := ro.storeReadFor(c.Node, c.Request, c.HasSlot)
	err := ro.Stores.AwaitRead(ro.scope.ControlPlane, read.read)
	if waitFor(err).Reason == controlplanev1.WaitingForStoreReason || (err != nil && c.Type == bootstrapv1.NodeTypeControlPlane) {
		return nil, ro.waitForStore(err, read)
	}
	cluster, err := ro.Targets.Cluster(ro.scope.ControlPlane)
	switch {
	case err == nil:
		return &cluster, record.Wait{}
	case c.Type == bootstrapv1.NodeTypeControlPlane:
		return nil, waitFor(err)
	}
	return nil, record.Wait{}
}

// checkTarget resolves the configuration that the node is to get.
func (ro *round) checkTarget(ctx context.Context, c *checked) schedule.Verdict {
	read := ro.storeReadFor(c.Node, c.Request, c.HasSlot)
	var verdict schedule.Verdict
	err := ro.Stores.AwaitRead(ro.scope.ControlPlane, read.read)
	if err == nil {
		verdict, err = ro.resolveTarget(ctx, c)
	}
	if err == nil {
		return verdict
	}
	// An in-place update cannot be asked for again, so it waits for whatever a person can fix.
	if known := problem.From(err); known != nil && c.Request.Source != bootstrapv1.SourceInPlaceUpdate {
		switch known.Reason {
		case bootstrapv1.VersionSkewReason, bootstrapv1.KubernetesVersionInvalidReason, bootstrapv1.ServedConflictReason:
			return schedule.Verdict{Refused: known.Message}
		}
	}
	return schedule.Verdict{Wait: ro.waitForStore(err, read)}
}

func (ro *round) resolveTarget(ctx context.Context, c *checked) (schedule.Verdict, error) {
	controlPlane := ro.scope.ControlPlane
	provider, err := ro.Targets.CloudProvider(ctx, controlPlane)
	if why := run.CloudRefusal(provider); err != nil || why != "" {
		return schedule.Verdict{Refused: why}, err
	}
	version, err := ro.Targets.Version(ctx, controlPlane, c.holder)
	if err != nil {
		return schedule.Verdict{}, err
	}
	// The cache behind Targets may not have seen the held version yet.
	if version.Managed && c.HeldVersion != "" {
		version.Value = c.HeldVersion
	}
	config, err := capi.ReadConfig(ctx, ro.readerFor(c), c.holder)
	if err != nil {
		return schedule.Verdict{}, err
	}
	described, err := ro.Targets.Upgrade(ctx, controlPlane, config, version.Value)
	// A version that no new Machine could have comes first, since the other refusals advise replacement.
	tooNew := problem.From(err) != nil && problem.From(err).Reason == bootstrapv1.VersionSkewReason
	if why := run.VersionRefusal(c.work.Node.Status.NodeInfo.KubeletVersion, version.Value); why != "" && !tooNew {
		return schedule.Verdict{Refused: why}, nil
	}
	if err != nil {
		return schedule.Verdict{}, err
	}
	// A KopsConfig that someone has edited asks for what it says. An edited template asks for what no upgrade would give.
	template := target.Template{Reader: ro.readerFor(c), ControlPlane: controlPlane, Config: config, Version: version.Value, Digest: described.Configuration.Digest}
	if difference, edited, err := ro.Targets.TemplateDifference(ctx, template); err != nil || edited {
		return schedule.Refuse(c.Request, difference), err
	}
	work := c.work
	work.Configuration, work.VersionManaged, work.Labels, work.Taints = &described.Configuration, version.Managed, described.Labels, described.Taints
	return ro.checkChange(ctx, c, work, summary.Input{Configuration: described.Configuration, NodeupConfig: described.NodeupConfig, Spec: config.Spec})
}

// checkChange compares the target with what the node has, and completes the work.
func (ro *round) checkChange(ctx context.Context, c *checked, work run.Work, to summary.Input) (schedule.Verdict, error) {
	found, err := ro.judge(ctx, c, to)
	if err != nil || !found.Verdict.Passed() || !c.HasSlot {
		return found.Verdict, err
	}
	work.Upgrade, work.DroppedTaints, work.RemovesStaticPods, work.Cleans = found.Upgrade, found.DroppedTaints, found.RemovesStaticPods, found.Cleans
	work.Installed, work.Action, work.SameFiles = found.Verdict.From, found.Verdict.Action, found.SameFiles()
	work.Units, work.RebootsForUnits, work.NeedsUpdate = found.Units, found.Reboots, found.NeedsUpdate
	c.work = work
	// The node's next upgrade will start from this summary.
	keeper := summary.Keeper{Client: ro.State.Cached, Clock: ro.State.Clock}
	return found.Verdict, keeper.Keep(ctx, ro.scope.Cluster.Name, ro.scope.ControlPlane, to)
}

func (ro *round) judge(ctx context.Context, c *checked, to summary.Input) (preflight.Result, error) {
	upgrade := preflight.Upgrade{
		ControlPlane: ro.scope.ControlPlane, Holder: c.holder, Node: c.work.Node,
		Request: c.Request, Target: preflight.TargetOf(to), Minimal: c.Minimal, Now: ro.snapshot.Now, Pods: ro.nodePods,
	}
	found, err := ro.Targets.Judge.Upgrade(ctx, upgrade)
	nothingToDo := found.Verdict.Action == bootstrapv1.ActionNone
	if err != nil || !c.fresh || (found.Refusal == "" && !nothingToDo) {
		return found, err
	}
	// Consent to a hook, or another agent, may have been given a moment before the request.
	upgrade.ControlPlane = &controlplanev1.KopsManagedControlPlane{}
	if err := ro.State.Live.Get(ctx, client.ObjectKeyFromObject(ro.scope.ControlPlane), upgrade.ControlPlane); err != nil {
		return preflight.Result{}, fmt.Errorf("reading the control plane: %w", err)
	}
	if !nothingToDo {
		return ro.Targets.Judge.Upgrade(ctx, upgrade)
	}
	if upgrade.ControlPlane.Generation != ro.scope.ControlPlane.Generation {
		found.Verdict = schedule.Verdict{Wait: schedule.PreflightPending}
	}
	return found, nil
}

// nodePods reads the pods afresh, since those that a run has just renewed may still be in a cache.
func (ro *round) nodePods(ctx context.Context, nodeName string) (pods preflight.Pods, err error) {
	live, cached, err := workload.Readers(ctx, ro.State.Clusters, ro.scope.Key())
	if err == nil {
		pods, err = preflight.ReadPods(ctx, cached, live, nodeName)
	}
	return pods, nodestate.Explain(err)
}

func (ro *round) readerFor(c *checked) client.Reader {
	if c.fresh {
		return ro.State.Live
	}
	return ro.State.Cached
}

// rolloutTarget finds the version of a group's rollout, if one lacks it.
func (ro *round) rolloutTarget(ctx context.Context, group capi.Group) schedule.Target {
	name, request, needed := ro.decision.NeedsTarget(capi.Key(group))
	if !needed {
		return schedule.Target{}
	}
	read := ro.storeReadFor(&schedule.Node{Name: name, Group: capi.Key(group)}, request, false)
	version, err := ro.rolloutVersion(ctx, group, ro.scope.Holders[name], read)
	found := schedule.Target{Version: version, Wait: ro.waitForStore(err, read)}
	if err == nil && version == "" {
		found.Wait = schedule.PreflightPending
	}
	if err != nil && found.Wait != schedule.PreflightPending {
		ro.wakeIn(Poll)
	} else {
		ro.wakeIn(Soon)
	}
	return found
}

// rolloutVersion has none until the cache behind Targets has seen what was asked, and no longer
// holds the last rollout's version.
func (ro *round) rolloutVersion(ctx context.Context, group capi.Group, holder capi.Holder, read storeRead) (string, error) {
	if err := ro.Stores.AwaitRead(ro.scope.ControlPlane, read.read); err != nil {
		return "", err
	}
	if deployment, ok := group.(*clusterv1.MachineDeployment); ok {
		cached := &clusterv1.MachineDeployment{}
		if err := ro.State.Cached.Get(ctx, client.ObjectKeyFromObject(deployment), cached); err != nil {
			return "", err
		}
		if metav1.HasAnnotation(cached.ObjectMeta, bootstrapv1.RolloutVersionAnnotation) || cached.Annotations[node.VersionAnnotation] != deployment.Annotations[node.VersionAnnotation] {
			return "", nil
		}
	}
	version, err := ro.Targets.Version(ctx, ro.scope.ControlPlane, holder)
	return version.Value, err
}
