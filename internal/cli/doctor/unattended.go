package doctor

import (
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/preflight"
	"github.com/capkops/capkops/internal/summary"
)

// checkUnattendedUpgrades looks only at nodes that capkops patches. Where it merely reboots, something else must install the updates.
func (d *doctor) checkUnattendedUpgrades(ctx context.Context) finding {
	if d.PoliciesErr != nil {
		return found(warning, "what works against the policies is not known: %v", d.PoliciesErr).fix("run this as a user who may list KopsMaintenancePolicies")
	}
	patched := slices.DeleteFunc(slices.Clone(d.Workers), func(w snapshot.Worker) bool { return !followsUpdatePolicy(w) || d.patcher(w) == "" })
	if len(patched) == 0 {
		return finding{}
	}
	cluster := client.ObjectKeyFromObject(d.Cluster)
	secrets := snapshot.NewSecretReader(d.client, cluster, patched)
	reader := updatePolicyReader{secrets: secrets, judge: preflight.NewJudge(secrets, secrets), cluster: cluster, known: map[string]unattendedAnswer{}}
	var unattended []string
	var unknown, fix finding
	var unsummarized []string
	for _, w := range patched {
		switch on, err := reader.installed(ctx, w); {
		case isKopsNode(w) && errors.Is(err, snapshot.ErrNoFirstConfiguration):
			unsummarized = append(unsummarized, w.Key())
		case err != nil && unknown.text == "":
			unknown = found(unchecked, "%s: its updatePolicy is not known: %v", w.Title(), err)
		case on:
			if unattended = append(unattended, w.Key()); len(unattended) == 1 {
				fix = d.unattendedFinding(ctx, &reader, w)
			}
		}
	}
	switch {
	case len(unattended) > 0:
		f := found(warning, "kOps's updatePolicy is automatic on %s, %s", countAndName(unattended), fix.text)
		f.fixes = fix.fixes
		return f
	case unknown.text != "":
		return unknown
	case len(unsummarized) > 0:
		return found(warning, "kOps's updatePolicy is not known for %s, and by default it runs unattended-upgrades outside capkops's patches", countAndName(unsummarized)).
			fix("see that the kOps cluster, and any instance group that has its own, had updatePolicy: external when those nodes were launched")
	}
	return found(passed, "kOps's unattended upgrades are off where capkops patches (%s)", count(len(patched), snapshot.Noun(snapshot.Keys(patched)...)))
}

func (d *doctor) unattendedFinding(ctx context.Context, reader *updatePolicyReader, w snapshot.Worker) finding {
	f := found(warning, "so unattended-upgrades installs updates without a drain, and outside the windows, canary and holds of %s", d.patcher(w))
	if isEnrolled(w) {
		return f.fix("set updatePolicy: external in the kOps cluster, and in an instance group that has its own; run kops update cluster --yes and kops rolling-update cluster --yes")
	} else if isKopsNode(w) {
		return f.fix("set updatePolicy: external in the kOps cluster, and in an instance group that has its own; run kops update cluster --yes, and replace the pool's instances")
	}
	if w.Config != nil {
		if on, err := reader.in(ctx, w.Config.Status.TargetConfiguration); err == nil && !on {
			return f.fix("a new Machine would have them off: upgrade or replace the Machines, as capkops diff -n %s %s says", d.Cluster.Namespace, w.Key())
		}
	}
	return f.fix("set updatePolicy: external in the kOps cluster, and in an instance group that has its own; run kops update cluster --yes, and replace the Machines").
		fix(`or, to keep the Machines, add the file /etc/apt/apt.conf.d/99-no-unattended-upgrades with APT::Periodic::Enable "0"; to the KopsConfig's files, and upgrade them`)
}

// patcher names what has capkops patch the worker, or nothing.
func (d *doctor) patcher(w snapshot.Worker) string {
	for _, p := range d.PoliciesOf(w) {
		if p.Spec.Automatic.Patch || p.Spec.Patch.Updates != "" || len(p.Spec.Patch.Hold) > 0 {
			return "KopsMaintenancePolicy " + p.Name
		}
	}
	asks := func(object client.Object) bool {
		_, asked := object.GetAnnotations()[node.PatchAnnotation]
		return asked
	}
	if group := d.Group(capi.GroupKey(w.Holder)); asks(w.Holder) || (group != nil && asks(group)) {
		return "capkops patch"
	}
	return ""
}

// followsUpdatePolicy is true of the Debian family alone. On Flatcar nodeup masks locksmithd whatever the policy, and elsewhere it does nothing.
func followsUpdatePolicy(w snapshot.Worker) bool {
	image := w.NodeInfo().OSImage
	return strings.HasPrefix(image, "Debian") || strings.HasPrefix(image, "Ubuntu") || w.OS().PackageManager == "apt"
}

// updatePolicyReader reads each configuration's summary once.
type updatePolicyReader struct {
	secrets client.Reader
	judge   *preflight.Judge
	cluster client.ObjectKey
	known   map[string]unattendedAnswer
}

type unattendedAnswer struct {
	on  bool
	err error
}

// installed reports whether the configuration that the node really has runs unattended upgrades.
func (r *updatePolicyReader) installed(ctx context.Context, w snapshot.Worker) (bool, error) {
	digest, err := w.Installed(ctx, r.judge)
	if err != nil {
		return false, err
	}
	return r.in(ctx, digest)
}

func (r *updatePolicyReader) in(ctx context.Context, digest string) (bool, error) {
	if digest == "" {
		return false, snapshot.ErrNoFirstConfiguration
	}
	answer, known := r.known[digest]
	if !known {
		found, err := summary.Read(ctx, r.secrets, r.cluster, digest)
		answer = unattendedAnswer{on: err == nil && runsUnattendedUpgrades(found), err: err}
		r.known[digest] = answer
	}
	return answer.on, answer.err
}

var (
	// aptPart matches the files that apt reads, in the order of their names.
	aptPart    = regexp.MustCompile(`^/etc/apt/apt\.conf\.d/([\w:-]+|[\w:.-]+\.conf)$`)
	aptSetting = regexp.MustCompile(`(?im)^\s*APT::Periodic::(Enable|Unattended-Upgrade)\s+"([^"]*)"\s*;`)
)

// kopsAptPart is where nodeup turns unattended upgrades on or off.
const kopsAptPart = "/etc/apt/apt.conf.d/20auto-upgrades"

// runsUnattendedUpgrades takes kOps's updatePolicy, and what the KopsConfig's inline files make of that.
func runsUnattendedUpgrades(s summary.Summary) bool {
	if s.NodeupConfig()["UpdatePolicy"] == "external" {
		return false
	}
	enabled, unattended := true, true
	for _, file := range slices.Sorted(maps.Keys(s.Files())) {
		if !aptPart.MatchString(file) || file == kopsAptPart {
			continue
		}
		text, _ := s.Text(file)
		for _, setting := range aptSetting.FindAllStringSubmatch(string(text), -1) {
			if on := setting[2] != "0"; strings.EqualFold(setting[1], "Enable") {
				enabled = on
			} else if file > kopsAptPart {
				unattended = on
			}
		}
	}
	return enabled && unattended
}
