// Package preflight decides whether a node can be upgraded or rebooted, and what an upgrade would do to it.
// The manager and the CLI's preview both ask it. It only reads, and it reads no state store.
package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/cache"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/change"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/protocol"
	"github.com/capkops/capkops/internal/summary"
)

const (
	judgmentLifetime = 10 * time.Minute
	unknownRefusal   = "what the node has installed is not known, because Secret %s is gone or has been changed: restore it, or replace the Machine"
)

// Judge reads summaries and bootstrap Secrets, and remembers for a while what it has found in them.
type Judge struct {
	cached, live client.Reader
	// changes holds comparisons by digest, and guarded whether a Machine's user data runs only once.
	changes, guarded *cache.Expiring
}

// NewJudge takes two readers of the management cluster, which may be the same. It asks live for what cached lacks.
func NewJudge(cached, live client.Reader) *Judge {
	return &Judge{cached: cached, live: live, changes: cache.NewExpiring(), guarded: cache.NewExpiring()}
}

// Target is the configuration that a node is to get.
type Target struct {
	Digest, Version string
	// Summary is called only for a comparison that has not been made yet.
	Summary func() (summary.Summary, error)
	// Files are the KopsConfig's, for their onChange.
	Files []bootstrapv1.File
}

// TargetOf is for a caller that has rendered the configuration.
func TargetOf(in summary.Input) Target {
	return Target{Digest: in.Configuration.Digest, Version: in.Configuration.KubernetesVersion, Summary: in.Summary, Files: in.Spec.Files}
}

// Subject is a running node whose upgrade is to be judged.
type Subject struct {
	ControlPlane *controlplanev1.KopsManagedControlPlane
	Holder       capi.Holder
	// Node is nil if it is not at hand. Its agent is then taken to be current.
	Node *corev1.Node
	// CreatedWith is the digest of its first configuration, or empty if that is not known.
	CreatedWith string
	// Applied is set for an enrolled node, if the caller has just read the store.
	Applied *bootstrap.Cluster
}

// Installed is the digest of the configuration that it has now, or empty if that is not known.
func (s Subject) Installed() string {
	return cmp.Or(s.Holder.GetAnnotations()[node.ConfigurationAnnotation], s.CreatedWith)
}

// Judgment is what an upgrade would have to do, or why it must not be made.
type Judgment struct {
	change.Change
	Refusal string
	// Unfinished says that an upgrade by the first release made a change that needs replacement.
	Unfinished bool
	// Leftovers names the hooks, files and taints that such an upgrade has dropped and not removed.
	Leftovers []string
	// Cleans says that the node's agent removes hooks and files.
	Cleans bool
	// Units must take up the files that an upgrade would change.
	Units node.UnitActions
	// Reboots says that the node's agent is too old to see to those, so that only a reboot does.
	Reboots bool
	// NeedsUpdate says that run.NeedsUpdateWarning applies.
	NeedsUpdate bool

	difference change.Difference
}

// SameFiles are the paths of those that an upgrade would not change.
func (j *Judgment) SameFiles() []string { return j.difference.SameFiles }

// CreatedWith returns the digest of a node's first configuration, or nothing if that is not known.
func (j *Judge) CreatedWith(ctx context.Context, holder capi.Holder) (string, error) {
	if n, ok := holder.(*bootstrapv1.KopsNode); ok {
		return n.Spec.CreatedWith, nil
	}
	machine := holder.(*clusterv1.Machine)
	data, err := dataSecret(ctx, j.cached, machine)
	if data == nil && err == nil {
		data, err = dataSecret(ctx, j.live, machine)
	}
	if data == nil {
		return "", err
	}
	return data.Annotations[node.ConfigurationAnnotation], nil
}

// StoredTarget returns the target that the manager has published for a KopsConfig. Its error is
// summary.ErrMissing if there is none.
func (j *Judge) StoredTarget(ctx context.Context, holder capi.Holder, config *bootstrapv1.KopsConfig) (Target, error) {
	return j.storedTarget(ctx, holder, config.Status.TargetConfiguration, config.Spec.Files)
}

func (j *Judge) storedTarget(ctx context.Context, holder capi.Holder, digest string, files []bootstrapv1.File) (Target, error) {
	to, err := j.summary(ctx, holder, digest)
	first, _, _ := strings.Cut(string(to["versions"]), "\n")
	return Target{Digest: digest, Version: strings.TrimPrefix(first, "kubernetes: "), Files: files, Summary: func() (summary.Summary, error) { return to, err }}, err
}

// StoredChange is Change for a caller that reads no store. If it has no summary of the target, it
// judges an upgrade that keeps the configuration.
func (j *Judge) StoredChange(ctx context.Context, s Subject, config *bootstrapv1.KopsConfig) (Judgment, error) {
	to, err := j.StoredTarget(ctx, s.Holder, config)
	if errors.Is(err, summary.ErrMissing) {
		to, _ = j.storedTarget(ctx, s.Holder, s.Installed(), nil) // Its Summary returns the error.
	}
	return j.Change(ctx, s, to)
}

// RebootRefusal says why the node would not come back from a reboot as it is, or nothing. It reads no store.
func (j *Judge) RebootRefusal(ctx context.Context, s Subject, config *bootstrapv1.KopsConfig) (string, error) {
	if n, ok := s.Holder.(*bootstrapv1.KopsNode); ok && capi.IsEnrolled(n) {
		s.CreatedWith = n.Spec.CreatedWith
		return enrolledRebootRefusal(s, n)
	}
	if upgraded := s.Holder.GetAnnotations()[node.ConfigurationAnnotation] != ""; upgraded {
		if why, err := j.hostRefusal(ctx, s); why != "" || err != nil {
			return why, err
		}
	}
	if config.Spec.ConfigSource != bootstrapv1.ConfigSourceServed {
		return "", nil
	}
	var err error
	if s.CreatedWith, err = j.CreatedWith(ctx, s.Holder); err != nil {
		return "", err
	}
	judgment, err := j.StoredChange(ctx, s, config)
	if !judgment.RejectsServed {
		return "", err
	}
	return "after a reboot its hooks would not run and its volumes not be mounted, because kops-controller now serves " +
		"another configuration than its nodeup accepts: upgrade the node first, or replace the Machine", nil
}

// Change judges the way from what the node has installed to a target.
func (j *Judge) Change(ctx context.Context, s Subject, to Target) (Judgment, error) {
	if why, err := j.refusal(ctx, s, to); why != "" || err != nil {
		return Judgment{Refusal: why}, err
	}
	found, err := j.compare(ctx, s, s.Installed(), to)
	if errors.Is(err, summary.ErrMissing) {
		return Judgment{Refusal: fmt.Sprintf(unknownRefusal, summary.Name(capi.ClusterName(s.Holder), s.Installed()))}, nil
	} else if err != nil {
		return Judgment{}, err
	}
	understands := func(field string) bool { return s.Node == nil || protocol.Understands(s.Node.Annotations, field) }
	agent := change.Agent{FollowsUpgrade: understands(protocol.FieldUpgrade), WaitsForPackages: understands(protocol.FieldApplyTimeout)}
	judgment := Judgment{Change: found.Change, Cleans: agent.FollowsUpgrade, NeedsUpdate: s.StaysNeedsUpdate(to.Digest), difference: found.Difference}
	if len(found.NeedsReplacement) == 0 && s.CreatedWith != s.Installed() {
		sinceFirstBoot, err := j.compare(ctx, s, s.CreatedWith, to)
		if err != nil && !errors.Is(err, summary.ErrMissing) {
			return Judgment{}, err
		}
		judgment.NeedsReplacement, judgment.Unfinished = sinceFirstBoot.NeedsReplacement, len(sinceFirstBoot.NeedsReplacement) > 0
		if stored, _ := record.Read(s.Holder); !stored.Cleaned {
			judgment.addLeftovers(sinceFirstBoot.Change, s.Node)
		}
	}
	var host node.HostStatus
	if s.Node != nil {
		host = protocol.HostStatus(s.Node.Annotations)
	}
	agent.Customized, judgment.Units = host.Customized, change.Units(to.Files, slices.Concat(found.Files, host.Modified))
	judgment.Reboots = len(judgment.Units.Reload)+len(judgment.Units.Restart) > 0 && !understands(protocol.FieldUnits)
	judgment.Refusal = judgment.Change.Refusal(agent, s.ControlPlane.Spec.RepeatableHooks)
	return judgment, nil
}

// refusal holds those that need no comparison.
func (j *Judge) refusal(ctx context.Context, s Subject, to Target) (string, error) {
	why, err := j.hostRefusal(ctx, s)
	switch why = cmp.Or(why, s.enrolledRefusal(to)); {
	case why != "" || err != nil || s.Installed() != "":
		return why, err
	case capi.TypeOf(s.Holder) == bootstrapv1.NodeTypeMachinePool:
		return "what the node has installed is not known, because it was launched with earlier bootstrap data and its agent does not say which: replace the instance", nil
	}
	return fmt.Sprintf(unknownRefusal, capi.KopsConfigName(s.Holder)), nil
}

// addLeftovers asks no removal of an agent that cannot make it, since the upgrade that brings a newer one must go ahead.
func (j *Judgment) addLeftovers(sinceFirstBoot change.Change, n *corev1.Node) {
	hooks, paths := sinceFirstBoot.Upgrade.RemoveHooks, sinceFirstBoot.Upgrade.RemovePaths
	earlier := slices.DeleteFunc(slices.Clone(sinceFirstBoot.DroppedTaints), func(taint bootstrapv1.Taint) bool { return slices.Contains(j.DroppedTaints, taint) })
	j.Leftovers, j.DroppedTaints = slices.Concat(hooks, paths), slices.Concat(j.DroppedTaints, earlier)
	if n != nil {
		j.Leftovers = append(j.Leftovers, drift.TaintsOn(n, earlier)...)
	}
	if j.Cleans {
		j.Upgrade.RemoveHooks, j.Upgrade.RemovePaths = union(j.Upgrade.RemoveHooks, hooks), union(j.Upgrade.RemovePaths, paths)
		j.RemovesStaticPods = j.RemovesStaticPods || sinceFirstBoot.RemovesStaticPods
	}
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

type comparison struct {
	change.Change
	change.Difference
}

// compare lets all Machines that are configured alike share one comparison.
func (j *Judge) compare(ctx context.Context, s Subject, installed string, target Target) (comparison, error) {
	key := [...]string{string(s.ControlPlane.UID), installed, target.Digest}
	if known, ok := j.changes.Get(key); ok {
		return known.(comparison), nil
	}
	to, err := target.Summary()
	from := to
	if err == nil && installed != target.Digest {
		from, err = j.summary(ctx, s.Holder, installed)
	}
	if err != nil {
		return comparison{}, err
	}
	found := comparison{change.Compare(from, to), change.Diff(from, to)}
	j.changes.Set(key, found, judgmentLifetime)
	return found, nil
}

func (j *Judge) summary(ctx context.Context, holder capi.Holder, digest string) (summary.Summary, error) {
	if digest == "" {
		return nil, summary.ErrMissing
	}
	cluster := client.ObjectKey{Namespace: holder.GetNamespace(), Name: capi.ClusterName(holder)}
	found, err := summary.Read(ctx, j.cached, cluster, digest)
	if errors.Is(err, summary.ErrMissing) {
		return summary.Read(ctx, j.live, cluster, digest)
	}
	return found, err
}

func (j *Judge) hostRefusal(ctx context.Context, s Subject) (string, error) {
	var osImage string
	machine, isMachine := s.Holder.(*clusterv1.Machine)
	if s.Node != nil {
		osImage = s.Node.Status.NodeInfo.OSImage
	} else if isMachine && machine.Status.NodeInfo != nil {
		osImage = machine.Status.NodeInfo.OSImage
	}
	if !run.RepeatsUserData(osImage) || capi.IsEnrolled(s.Holder) {
		return run.OSRefusal(osImage), nil
	}
	if isMachine {
		if once, err := j.runsOnce(ctx, machine); once || err != nil {
			return "", err
		}
	} else if protocol.HostStatus(s.Node.Annotations).Configuration != "" {
		// A pool keeps no earlier user data. Any that names the configuration to the agent also runs only once.
		return "", nil
	}
	return run.UserDataRefusal, nil
}

// runsOnce asks the API server, since the cache holds only a digest of user data.
func (j *Judge) runsOnce(ctx context.Context, machine *clusterv1.Machine) (bool, error) {
	if known, ok := j.guarded.Get(machine.UID); ok {
		return known.(bool), nil
	}
	data, err := dataSecret(ctx, j.live, machine)
	if data == nil {
		return false, err
	}
	once := bootstrap.RunsOnce(data.Data["value"])
	j.guarded.Set(machine.UID, once, judgmentLifetime)
	return once, nil
}

// dataSecret returns nil if the Machine's KopsConfig has none, or if the Machine was given another.
func dataSecret(ctx context.Context, reader client.Reader, machine *clusterv1.Machine) (*corev1.Secret, error) {
	name, secret := capi.KopsConfigName(machine), &corev1.Secret{}
	if given := machine.Spec.Bootstrap.DataSecretName; given != nil && *given != name {
		return nil, nil
	}
	if err := reader.Get(ctx, client.ObjectKey{Namespace: machine.Namespace, Name: name}, secret); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading Secret %s: %w", name, err)
	}
	return secret, nil
}
