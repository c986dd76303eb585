package preflight

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/daemonsets"
	"github.com/capkops/capkops/internal/drain"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// Upgrade is a request to bring a node to a target.
type Upgrade struct {
	ControlPlane *controlplanev1.KopsManagedControlPlane
	Holder       capi.Holder
	Node         *corev1.Node
	Request      record.Request
	Target       Target
	// Minimal says that all of the node's policies want the least disruption.
	Minimal bool
	Now     time.Time
	// Pods is called at most once, and only if nothing else decides.
	Pods func(ctx context.Context, nodeName string) (Pods, error)
}

// Pods are those on a node, with the cluster's DaemonSets.
type Pods struct {
	Items      []corev1.Pod
	DaemonSets drift.DaemonSets
}

// ReadPods takes two readers of the workload cluster, which may be the same. The pods come from live.
func ReadPods(ctx context.Context, cached, live client.Reader, nodeName string) (pods Pods, err error) {
	if pods.DaemonSets, err = daemonsets.Read(ctx, cached); err == nil {
		pods.Items, err = drain.Pods(ctx, live, nodeName)
	}
	return pods, err
}

// Result is the answer to an Upgrade.
type Result struct {
	Judgment
	// Verdict has an Action if it has passed.
	Verdict schedule.Verdict
	// Why gives the reason for that Action, in words that follow "because".
	Why string
}

// Upgrade says whether a request is refused, must wait, or may start, and what it would then do.
func (j *Judge) Upgrade(ctx context.Context, u Upgrade) (Result, error) {
	if why := cmp.Or(run.CloudRefusal(u.ControlPlane.Status.CloudProvider), run.VersionRefusal(u.Node.Status.NodeInfo.KubeletVersion, u.Target.Version)); why != "" {
		return Result{Verdict: schedule.Verdict{Refused: why}}, nil
	}
	createdWith, err := j.CreatedWith(ctx, u.Holder)
	if err != nil {
		return Result{}, err
	}
	subject := Subject{ControlPlane: u.ControlPlane, Holder: u.Holder, Node: u.Node, CreatedWith: createdWith}
	judgment, err := j.Change(ctx, subject, u.Target)
	if err != nil {
		return Result{}, err
	}
	f := facts{Upgrade: u, judgment: judgment, installed: subject.Installed()}
	f.record, f.damage = record.Read(u.Holder)
	result, final := f.decide()
	if final {
		return result, nil
	}
	pods, err := u.Pods(ctx, u.Node.Name)
	if err != nil {
		return Result{}, err
	}
	f.pods = &pods
	result, _ = f.decide()
	return result, nil
}

// facts are all that the rules for an upgrade see.
type facts struct {
	Upgrade
	judgment  Judgment
	installed string
	record    record.Record
	damage    error
	// pods is nil until they are read.
	pods *Pods
}

// decide also reports whether its result holds whatever the node's pods are.
func (f *facts) decide() (result Result, final bool) {
	result.Judgment = f.judgment
	switch lost := drift.LostTaints(f.Node, f.keptTaints()); {
	case f.judgment.Refusal != "":
		result.Verdict = schedule.Refuse(f.Request, f.judgment.Refusal)
	case lost != "":
		result.Verdict = schedule.RefuseFor(f.Request, bootstrapv1.WaitNodeModifiedReason, lost)
	case f.Request.Source == bootstrapv1.SourcePolicy && drift.Edited(f.Node) != "":
		result.Verdict.Wait = record.Waitf(bootstrapv1.WaitNodeModifiedReason, "%s is not upgraded automatically, because %s: put that back, or annotate the Machine with %s=ID",
			record.NameNode(capi.Key(f.Holder)), drift.Edited(f.Node), node.UpgradeAnnotation)
	case schedule.FixesDrift(f.Request) && f.nothingToFix():
		result.Verdict.Wait = f.driftWait()
		return result, false
	default:
		result.Verdict = schedule.Verdict{From: f.installed, To: f.Target.Digest}
		result.Verdict.Action, result.Why = f.action()
		return result, result.Verdict.Action == bootstrapv1.ActionFull
	}
	return result, true
}

func (f *facts) lasting(taints []bootstrapv1.Taint) []bootstrapv1.Taint {
	return drift.WithoutStartupTaints(taints, f.ControlPlane.Spec.StartupTaints)
}

func (f *facts) keptTaints() []bootstrapv1.Taint {
	return slices.DeleteFunc(f.lasting(f.judgment.OldTaints), func(taint bootstrapv1.Taint) bool { return slices.Contains(f.judgment.DroppedTaints, taint) })
}

// differences are those of the node from the configuration that it is recorded to have, at the target's version.
func (f *facts) differences() []string {
	var outdated []drift.OutdatedPod
	if f.pods != nil {
		outdated = f.pods.DaemonSets.Outdated(f.pods.Items)
	}
	return drift.Differences(f.Node, drift.Installed{Digest: f.installed, Version: f.Target.Version, UpgradedNodeUID: f.record.UpgradedNodeUID}, outdated)
}

func (f *facts) nothingToFix() bool {
	removes := len(f.judgment.Upgrade.RemoveHooks) + len(f.judgment.Upgrade.RemovePaths) + len(drift.TaintsOn(f.Node, f.judgment.DroppedTaints))
	return f.Target.Digest == f.installed && len(f.differences()) == 0 && removes == 0
}

// driftWait is for a node that is called drifted, although no upgrade would change it.
func (f *facts) driftWait() record.Wait {
	if why := drift.Unfinished(f.Node); why != "" {
		return record.Waitf(bootstrapv1.WaitNodeModifiedReason, "on %s %s: annotate it with %s=ID", record.NameNode(capi.Key(f.Holder)), why, node.RebootAnnotation)
	}
	return record.Wait{Reason: bootstrapv1.WaitForDriftStatusReason, Message: "the drift is fixed, and the KopsConfig has yet to say so"}
}
