package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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

const judgmentLifetime = 10 * time.Minute

// Subject is a running node whose upgrade is to be judged.
type Subject struct {
	ControlPlane *controlplanev1.KopsManagedControlPlane
	Machine      *clusterv1.Machine
	// Node is nil if it is not at hand. Its agent is then taken to be current.
	Node *corev1.Node
	// CreatedWith is the digest of its first configuration, or empty if that is not known.
	CreatedWith string
}

// Installed is the digest of the configuration that it has now, or empty if that is not known.
func (s Subject) Installed() string {
	return cmp.Or(s.Machine.Annotations[node.ConfigurationAnnotation], s.CreatedWith)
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
}

// CreatedWith returns the digest of a Machine's first configuration, or nothing if that is not known.
func (r *Resolver) CreatedWith(ctx context.Context, machine *clusterv1.Machine) (string, error) {
	data, err := dataSecret(ctx, r.client, machine)
	if data == nil && err == nil {
		data, err = dataSecret(ctx, r.liveSecrets, machine)
	}
	if data == nil {
		return "", err
	}
	return data.Annotations[node.ConfigurationAnnotation], nil
}

// Judge judges an upgrade to a configuration.
func (r *Resolver) Judge(ctx context.Context, s Subject, to summary.Input) (Judgment, error) {
	return r.judge(ctx, s, to.Configuration.Digest, to.Summary)
}

// JudgeStored is Judge for a replica that reads no store. If it has no summary of the target, it
// judges an upgrade that keeps the configuration.
func (r *Resolver) JudgeStored(ctx context.Context, s Subject, digest string) (Judgment, error) {
	to, err := r.summary(ctx, s.Machine, digest)
	if errors.Is(err, summary.ErrMissing) {
		digest = s.Installed()
		to, err = r.summary(ctx, s.Machine, digest)
	}
	return r.judge(ctx, s, digest, func() (summary.Summary, error) { return to, err })
}

// RebootRefusal says why the node would not come back from a reboot as it is, or nothing. It reads no store.
func (r *Resolver) RebootRefusal(ctx context.Context, s Subject, config *bootstrapv1.KopsConfig) (string, error) {
	if upgraded := s.Machine.Annotations[node.ConfigurationAnnotation] != ""; upgraded {
		if why, err := r.hostRefusal(ctx, s); why != "" || err != nil {
			return why, err
		}
	}
	if config.Spec.ConfigSource != bootstrapv1.ConfigSourceServed {
		return "", nil
	}
	var err error
	if s.CreatedWith, err = r.CreatedWith(ctx, s.Machine); err != nil {
		return "", err
	}
	judgment, err := r.JudgeStored(ctx, s, config.Status.TargetConfiguration)
	if !judgment.RejectsServed {
		return "", err
	}
	return "after a reboot its hooks would not run and its volumes not be mounted, because kops-controller now serves " +
		"another configuration than its nodeup accepts: upgrade the node first, or replace the Machine", nil
}

func (r *Resolver) judge(ctx context.Context, s Subject, digest string, summarize func() (summary.Summary, error)) (Judgment, error) {
	if why, err := r.hostRefusal(ctx, s); why != "" || err != nil {
		return Judgment{Refusal: why}, err
	}
	const unknown = "what the node has installed is not known, because Secret %s is gone or has been changed: restore it, or replace the Machine"
	if s.Installed() == "" {
		return Judgment{Refusal: fmt.Sprintf(unknown, capi.KopsConfigName(s.Machine))}, nil
	}
	found, err := r.compare(ctx, s, s.Installed(), digest, summarize)
	if errors.Is(err, summary.ErrMissing) {
		return Judgment{Refusal: fmt.Sprintf(unknown, summary.Name(s.Machine.Spec.ClusterName, s.Installed()))}, nil
	} else if err != nil {
		return Judgment{}, err
	}
	understands := func(field string) bool { return s.Node == nil || protocol.Understands(s.Node.Annotations, field) }
	agent := change.Agent{FollowsUpgrade: understands(protocol.FieldUpgrade), WaitsForPackages: understands(protocol.FieldApplyTimeout)}
	judgment := Judgment{Change: found, Cleans: agent.FollowsUpgrade}
	if len(found.NeedsReplacement) == 0 && s.CreatedWith != s.Installed() {
		sinceFirstBoot, err := r.compare(ctx, s, s.CreatedWith, digest, summarize)
		if err != nil && !errors.Is(err, summary.ErrMissing) {
			return Judgment{}, err
		}
		judgment.NeedsReplacement, judgment.Unfinished = sinceFirstBoot.NeedsReplacement, len(sinceFirstBoot.NeedsReplacement) > 0
		if stored, _ := record.Read(s.Machine); !stored.Cleaned {
			judgment.addLeftovers(sinceFirstBoot, s.Node)
		}
	}
	if s.Node != nil {
		agent.Customized = protocol.HostStatus(s.Node.Annotations).Customized
	}
	judgment.Refusal = judgment.Change.Refusal(agent, s.ControlPlane.Spec.RepeatableHooks)
	return judgment, nil
}

// addLeftovers asks no removal of an agent that cannot make it, since the upgrade that brings a newer one must go ahead.
func (j *Judgment) addLeftovers(sinceFirstBoot change.Change, n *corev1.Node) {
	hooks, paths := sinceFirstBoot.Upgrade.RemoveHooks, sinceFirstBoot.Upgrade.RemovePaths
	j.Leftovers, j.DroppedTaints = slices.Concat(hooks, paths), slices.Concat(j.DroppedTaints, sinceFirstBoot.DroppedTaints)
	if n != nil {
		j.Leftovers = append(j.Leftovers, drift.TaintsOn(n, sinceFirstBoot.DroppedTaints)...)
	}
	if j.Cleans {
		j.Upgrade.RemoveHooks, j.Upgrade.RemovePaths = union(j.Upgrade.RemoveHooks, hooks), union(j.Upgrade.RemovePaths, paths)
		j.RemovesStaticPods = j.RemovesStaticPods || sinceFirstBoot.RemovesStaticPods
	}
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// compare lets all Machines that are configured alike share one comparison.
func (r *Resolver) compare(ctx context.Context, s Subject, installed, digest string, summarize func() (summary.Summary, error)) (change.Change, error) {
	key := [...]string{string(s.ControlPlane.UID), installed, digest}
	if known, ok := r.changes.Get(key); ok {
		return known.(change.Change), nil
	}
	to, err := summarize()
	from := to
	if err == nil && installed != digest {
		from, err = r.summary(ctx, s.Machine, installed)
	}
	if err != nil {
		return change.Change{}, err
	}
	found := change.Compare(from, to)
	r.changes.Set(key, found, judgmentLifetime)
	return found, nil
}

func (r *Resolver) summary(ctx context.Context, machine *clusterv1.Machine, digest string) (summary.Summary, error) {
	if digest == "" {
		return nil, summary.ErrMissing
	}
	cluster := client.ObjectKey{Namespace: machine.Namespace, Name: machine.Spec.ClusterName}
	found, err := summary.Read(ctx, r.client, cluster, digest)
	if errors.Is(err, summary.ErrMissing) {
		return summary.Read(ctx, r.liveSecrets, cluster, digest)
	}
	return found, err
}

func (r *Resolver) hostRefusal(ctx context.Context, s Subject) (string, error) {
	var osImage string
	if s.Node != nil {
		osImage = s.Node.Status.NodeInfo.OSImage
	} else if info := s.Machine.Status.NodeInfo; info != nil {
		osImage = info.OSImage
	}
	if !run.RepeatsUserData(osImage) {
		return run.OSRefusal(osImage), nil
	}
	if once, err := r.runsOnce(ctx, s.Machine); once || err != nil {
		return "", err
	}
	return run.UserDataRefusal, nil
}

// runsOnce asks the API server, since the cache holds only a digest of user data.
func (r *Resolver) runsOnce(ctx context.Context, machine *clusterv1.Machine) (bool, error) {
	if known, ok := r.guarded.Get(machine.UID); ok {
		return known.(bool), nil
	}
	data, err := dataSecret(ctx, r.liveSecrets, machine)
	if data == nil {
		return false, err
	}
	once := bootstrap.RunsOnce(data.Data["value"])
	r.guarded.Set(machine.UID, once, judgmentLifetime)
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
