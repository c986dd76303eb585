// Package run holds the kinds of run, and the state machine that takes one node through a run.
// It does no I/O and reads no clock.
package run

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/packages"
)

// Kind is all that sets one kind of run apart.
type Kind struct {
	Name bootstrapv1.MaintenanceKind
	// Annotation is how people ask for it, if they can.
	Annotation string
	// NeedsTarget says that it brings the node to the configuration in the state store, so that
	// its preflight checks resolve one and its rollouts hold a version.
	NeedsTarget bool
	// UpdatesOS says that it installs from the host's own repositories, which cannot be undone. Its rollouts therefore
	// always have first nodes and include new ones, and a node that it leaves unhealthy stays cordoned.
	UpdatesOS bool
	// Reboots reports whether the work may restart the host with the configuration that it has now.
	Reboots func(Work) bool
	// Blames, if set, names the packages that a failure halts. Otherwise it halts the request.
	Blames func(*record.Run) []bootstrapv1.PackageChange

	// plan includes the time that the agent needs beyond the usual.
	plan   func(Work) Plan
	drains func(*record.Run) bool
	// installs says that the node afterward has the target, and gets its labels and taints.
	installs bool
	// renews says that nodeup runs, and that the DaemonSet pods are afterward made what a new node's would be.
	renews bool
	// note takes into the record what the agent's report says beside its state.
	note func(*record.Record, node.Report)
	// objection says why a run that is prepared must not go on, or nothing.
	objection func(*record.Run) string
	// distrust says why the agent's report of success does not count, or nothing.
	distrust func(node.Report) string
	// verify says how the Node differs from one on which the run succeeded, or nothing.
	verify    func(*record.Run, *corev1.Node) string
	succeeded func(*record.Record, *corev1.Node) string
}

// Work is what the preflight checks have found for a request.
type Work struct {
	Node *corev1.Node
	// Configuration, and what follows it here, are for a kind that needs a target.
	Configuration  *node.Configuration
	VersionManaged bool
	// NeedsUpdate says that NeedsUpdateWarning applies.
	NeedsUpdate bool
	// Installed is the digest of the configuration that the node has.
	Installed string
	Action    bootstrapv1.MaintenanceAction
	Upgrade   node.Upgrade
	Units     node.UnitActions
	// RebootsForUnits is for an agent that does not know Units.
	RebootsForUnits bool
	// SameFiles are the paths of those that the installed configuration has too.
	SameFiles []string
	// Labels and Taints are the Configuration's, and DroppedTaints those that only an earlier one had.
	Labels                map[string]string
	Taints, DroppedTaints []bootstrapv1.Taint
	// Cleans is as in the run's renewal.
	Cleans bool
	// RemovesStaticPods says that a static pod's manifest goes or changes.
	RemovesStaticPods bool
	// StartupTaints are the keys that the cluster declares as such.
	StartupTaints []string
	// Packages is the node's pending change of packages, and NewNode says that it is the first.
	Packages *packages.Plan
	NewNode  bool
	// Patch is what the node's policies and its rollout's first nodes allow.
	Patch node.Patch
}

// Plan is the body of a run, and what its record must know of it.
type Plan struct {
	Body node.Body

	target            bootstrapv1.MaintenanceTarget
	action            bootstrapv1.MaintenanceAction
	from              bootstrapv1.MaintenanceRevision
	renewal           bootstrapv1.MaintenanceRenewal
	removesStaticPods bool
	packages          *bootstrapv1.PackageRun
	patch             *bootstrapv1.PatchRun
	extraTime         time.Duration
}

var kinds = []Kind{
	{
		Name: bootstrapv1.MaintenanceUpgrade, Annotation: node.UpgradeAnnotation, NeedsTarget: true, Reboots: func(Work) bool { return false },
		plan: planUpgrade, drains: always, installs: true, renews: true, verify: verifyUpgrade, succeeded: readyAtVersion,
	},
	{
		Name: bootstrapv1.MaintenancePatch, Annotation: node.PatchAnnotation, UpdatesOS: true, Reboots: func(Work) bool { return true },
		plan: planPatch, drains: patchDrains, note: notePatch, objection: patchObjection, distrust: distrustPatch, verify: verifyPatch, succeeded: patched,
	},
	{
		Name: bootstrapv1.MaintenanceReboot, Annotation: node.RebootAnnotation, Reboots: func(Work) bool { return true },
		plan: planReboot, drains: always, verify: verifyReboot, succeeded: rebooted,
	},
	{
		Name: bootstrapv1.MaintenancePackages, Blames: blamedPackages, Reboots: packagesReboot,
		plan: planPackages, drains: packagesDrain, note: notePackages, distrust: distrustPackages, verify: verifyPackages, succeeded: packagesInstalled,
	},
}

// KindOf returns the row of a kind that record.Read has let through.
func KindOf(name bootstrapv1.MaintenanceKind) *Kind {
	for i := range kinds {
		if kinds[i].Name == name {
			return &kinds[i]
		}
	}
	return nil
}

// Plan returns what the agent is to do.
func (k *Kind) Plan(work Work, rules Rules) Plan {
	plan := k.plan(work)
	plan.Body.ApplyTimeoutSeconds = int64(rules.ApplyTimeout.Seconds())
	// A rollback may take as long again.
	plan.extraTime += 2 * rules.ApplyTimeout
	return plan
}

// Annotations returns all by which people ask for a run.
func Annotations() []string {
	var annotations []string
	for i := range kinds {
		if kinds[i].Annotation != "" {
			annotations = append(annotations, kinds[i].Annotation)
		}
	}
	return annotations
}

// Requested returns what an object's annotations ask for, in the order in which a node gets it.
func Requested(annotations map[string]string, source bootstrapv1.MaintenanceSource) []record.Request {
	var requests []record.Request
	for i := range kinds {
		if value, ok := annotations[kinds[i].Annotation]; ok {
			requests = append(requests, record.Request{Kind: kinds[i].Name, Source: source, ID: record.RequestID(value)})
		}
	}
	return requests
}

// Drains reports whether the run takes its node out of service.
func Drains(run *record.Run) bool { return kindOfRun(run).drains(run) }

// MayReboot reports whether the run may restart the host with the configuration that it has now.
func MayReboot(run *record.Run) bool {
	if run.Packages != nil {
		return run.Packages.Disruption == bootstrapv1.DisruptionReboot
	}
	return KindOf(run.Request.Kind).Reboots(Work{})
}

func always(*record.Run) bool { return true }

func planUpgrade(work Work) Plan {
	body := node.Body{Configuration: work.Configuration, Upgrade: work.Upgrade, Units: work.Units, Reboot: work.RebootsForUnits}
	if work.Action == bootstrapv1.ActionLive {
		body = node.Body{Live: &node.Live{From: work.Installed, Configuration: *work.Configuration, Unchanged: work.SameFiles}, Units: work.Units}
	}
	return Plan{
		action: work.Action, from: record.Revision(kubeletVersion(work.Node), work.Installed),
		renewal: bootstrapv1.MaintenanceRenewal{
			Labels: work.Labels, Taints: drift.WithoutStartupTaints(work.Taints, work.StartupTaints),
			DroppedTaints: drift.WithoutStartupTaints(work.DroppedTaints, work.StartupTaints), Cleans: work.Cleans,
		},
		removesStaticPods: work.RemovesStaticPods,
		Body:              body,
		target: bootstrapv1.MaintenanceTarget{
			Version: work.Configuration.KubernetesVersion, Digest: work.Configuration.Digest, Managed: work.VersionManaged, NeedsUpdate: work.NeedsUpdate,
		},
	}
}

func verifyUpgrade(run *record.Run, n *corev1.Node) string {
	if run.Reboots && n.Status.NodeInfo.BootID == run.BootID {
		return "the boot ID has not changed"
	}
	return cmp.Or(verifyVersion(run, n), verifyHeartbeat(run, n))
}

func verifyVersion(run *record.Run, n *corev1.Node) string {
	if version := n.Status.NodeInfo.KubeletVersion; version != run.Target.Version {
		return fmt.Sprintf("the kubelet is at %s, not %s", record.Quote(version), run.Target.Version)
	}
	return ""
}

func verifyHeartbeat(run *record.Run, n *corev1.Node) string {
	if heartbeat := ReadyCondition(n).LastHeartbeatTime; heartbeat.Equal(&run.Heartbeat) {
		return "the kubelet has not reported since the work began"
	}
	return ""
}

func readyAtVersion(_ *record.Record, n *corev1.Node) string {
	return "the node is Ready at " + kubeletVersion(n)
}

func kubeletVersion(n *corev1.Node) string {
	return record.TruncateTo(n.Status.NodeInfo.KubeletVersion, 64)
}
