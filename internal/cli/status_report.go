package cli

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// reportFormat rises only when a field of report is removed or changes its meaning.
const reportFormat = 1

// report is what status prints as JSON or YAML. Its text has been through plain.
type report struct {
	Format   int             `json:"format"`
	Clusters []clusterReport `json:"clusters"`
}

type clusterReport struct {
	Namespace    string          `json:"namespace"`
	Name         string          `json:"name"`
	KopsCluster  string          `json:"kopsCluster,omitempty"`
	Version      string          `json:"version,omitempty"`
	StoreVersion string          `json:"storeVersion,omitempty"`
	KopsVersion  string          `json:"kopsVersion,omitempty"`
	Warnings     []string        `json:"warnings"`
	Rollouts     []rolloutReport `json:"rollouts"`
	Canaries     []canaryReport  `json:"canaries,omitempty"`
	Machines     []machineReport `json:"machines"`
	// Programs take the keys above to hold only Machines and MachineDeployments.
	GroupRollouts []rolloutReport `json:"groupRollouts,omitempty"`
	GroupCanaries []canaryReport  `json:"groupCanaries,omitempty"`
	KopsNodes     []machineReport `json:"kopsNodes,omitempty"`

	ifEmpty string
}

// groupReport names a MachineDeployment, or else another group as the commands take it.
type groupReport struct {
	MachineDeployment string `json:"machineDeployment,omitempty"`
	Group             string `json:"group,omitempty"`
}

func reportGroup(key string) groupReport {
	if snapshot.HasKopsNodes(key) {
		return groupReport{Group: term.Plain(key)}
	}
	return groupReport{MachineDeployment: term.Plain(key)}
}

func (r groupReport) groupKey() string { return r.MachineDeployment + r.Group }

func (r groupReport) hasKopsNodes() bool { return r.Group != "" }

type canaryReport struct {
	groupReport
	Kind      string   `json:"kind"`
	ID        string   `json:"id"`
	State     string   `json:"state"`
	Machines  []string `json:"machines,omitzero"`
	KopsNodes []string `json:"kopsNodes,omitempty"`

	line term.Cell
}

type rolloutReport struct {
	groupReport
	Kind    string `json:"kind"`
	ID      string `json:"id"`
	State   string `json:"state"`
	Version string `json:"version,omitempty"`
	Done    int32  `json:"done"`
	Total   int32  `json:"total"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

// machineReport is of a Machine or a KopsNode.
type machineReport struct {
	Name string `json:"name"`
	groupReport
	Type        string            `json:"type,omitempty"`
	Enrollment  stateReport       `json:"enrollment,omitzero"`
	Node        string            `json:"node,omitempty"`
	State       string            `json:"state"`
	Cordoned    bool              `json:"cordoned,omitempty"`
	Version     string            `json:"version,omitempty"`
	Drift       stateReport       `json:"drift"`
	Maintenance maintenanceReport `json:"maintenance"`
	// Components and Packages are nil if the Node was not read.
	Components   map[string]string `json:"components,omitzero"`
	Packages     map[string]string `json:"packages,omitzero"`
	Certificates certificateReport `json:"certificates"`
	OS           osReport          `json:"os,omitzero"`

	key string
}

type stateReport struct {
	State   string `json:"state"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

type maintenanceReport struct {
	State   string `json:"state"`
	Kind    string `json:"kind,omitempty"`
	ID      string `json:"id,omitempty"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`

	status record.Status
}

type certificateReport struct {
	State  string    `json:"state"`
	Expire time.Time `json:"expire,omitzero"`
}

// maxNodeText bounds a version that a node reports.
const maxNodeText = 64

func reportCluster(s *snapshot.Snapshot, now time.Time) clusterReport {
	r := clusterReport{Namespace: s.Cluster.Namespace, Name: s.Cluster.Name, Warnings: []string{}, ifEmpty: ifEmpty(s)}
	warn := func(text string) { r.Warnings = append(r.Warnings, term.Plain(text)) }
	if ptr.Deref(s.Cluster.Spec.Paused, false) {
		warn("the Cluster is paused, so drift is as it was before")
	}
	if cp := s.ControlPlane; cp == nil {
		warn("KopsManagedControlPlane " + s.Cluster.Spec.ControlPlaneRef.Name + " does not exist: create it")
	} else {
		r.KopsCluster, r.Version, r.StoreVersion, r.KopsVersion = cp.Spec.ClusterName, term.Plain(cp.Status.Version), term.Plain(cp.Status.StoreVersion), term.Plain(cp.Status.KopsVersion)
		for _, c := range cp.Status.Conditions {
			if needsWarning(c) {
				warn(c.Type + " is " + string(c.Status) + " (" + c.Reason + "): " + c.Message)
			}
		}
	}
	if i := slices.IndexFunc(s.Workers, mayNotJoin); i >= 0 {
		warn("the instance of Machine " + s.Workers[i].Key() + " is not as kOps would launch it: capkops doctor has the fix")
	}
	for _, pause := range s.Holds() {
		warn(pause)
	}
	for _, wait := range s.GateWaits() {
		if wait.OfPolicy {
			warn(wait.String())
		}
	}
	for _, canary := range s.Canaries() {
		r.Canaries = append(r.Canaries, reportCanary(canary))
	}
	for _, err := range []error{s.NodesErr, s.Unseen(), unreportedEnrollment(s)} {
		if err != nil {
			warn(err.Error())
		}
	}
	for _, group := range s.Groups {
		rollouts, err := record.ReadRollouts(group)
		if err != nil {
			warn(err.Error())
		}
		for _, work := range slices.Sorted(maps.Keys(rollouts)) {
			r.Rollouts = append(r.Rollouts, reportRollout(capi.Key(group), work, rollouts[work]))
		}
	}
	for _, w := range s.Workers {
		r.Machines = append(r.Machines, reportMachine(w, now))
	}
	r.Rollouts, r.GroupRollouts = partition(r.Rollouts, rolloutReport.hasKopsNodes)
	r.Canaries, r.GroupCanaries = partition(r.Canaries, canaryReport.hasKopsNodes)
	r.Machines, r.KopsNodes = partition(r.Machines, func(m machineReport) bool { return record.IsKopsNode(m.key) })
	return r
}

func ifEmpty(s *snapshot.Snapshot) string {
	if s.ExpectsKopsNodes() {
		return "No nodes to show."
	}
	return "No Machines."
}

func unreportedEnrollment(s *snapshot.Snapshot) error {
	if c := snapshot.Condition(s.ControlPlane, controlplanev1.NodesEnrolledCondition); s.Enrolls() && c.Status == metav1.ConditionUnknown {
		return errors.New("whether the groups in spec.enroll are enrolled is not known: " + cmp.Or(c.Message, "the manager has not said yet; capkops doctor may tell why"))
	}
	return nil
}

func mayNotJoin(w snapshot.Worker) bool {
	return w.NodeName() == "" && snapshot.Condition(w.Config, bootstrapv1.InfrastructureValidCondition).Status == metav1.ConditionFalse
}

func needsWarning(c metav1.Condition) bool {
	switch c.Type {
	case controlplanev1.MaintainingCondition:
		return c.Reason == controlplanev1.MaintenanceStalledReason || c.Reason == controlplanev1.MaintenanceHaltedReason
	case clusterv1.PausedCondition:
		return false
	}
	return c.Status == metav1.ConditionFalse
}

func reportRollout(group string, work bootstrapv1.MaintenanceKind, rollout bootstrapv1.MaintenanceRollout) rolloutReport {
	return rolloutReport{
		groupReport: reportGroup(group), Kind: term.Plain(string(work)), ID: term.Plain(rollout.ID), State: term.Plain(string(rollout.State)),
		Version: term.Plain(rollout.Version), Done: rollout.Done, Total: rollout.Total, Reason: term.Plain(rollout.Reason), Message: term.Plain(rollout.Message),
	}
}

func reportCanary(canary snapshot.Canary) canaryReport {
	r := canaryReport{
		groupReport: reportGroup(canary.Group), Kind: term.Plain(string(canary.Request.Kind)), ID: term.Plain(canary.Request.ID),
		State: string(canary.State), line: term.Cell{Text: canary.Describe(), Color: term.Cyan},
	}
	if !r.hasKopsNodes() {
		r.Machines = []string{}
	}
	for _, n := range canary.Nodes {
		if name, isKopsNode := strings.CutPrefix(term.Plain(n.Machine), record.KopsNodePrefix); isKopsNode {
			r.KopsNodes = append(r.KopsNodes, name)
		} else {
			r.Machines = append(r.Machines, name)
		}
	}
	if command := canary.ApproveCommand(); command != "" {
		r.line.Text += ": run " + command
	}
	return r
}

func reportMachine(w snapshot.Worker, now time.Time) machineReport {
	drift, reason, message := w.Drift()
	certificates, expiry := w.Certificates(now)
	r := machineReport{
		Name: w.Holder.GetName(), key: w.Key(), groupReport: reportGroup(capi.GroupKey(w.Holder)), Node: term.Plain(w.NodeName()),
		Type: string(capi.TypeOf(w.Holder)), Enrollment: stateReport{State: w.Enrollment().Reason, Message: term.Plain(w.Enrollment().Message)},
		State: w.State(), Drift: stateReport{State: drift, Reason: reason, Message: term.Plain(message)},
		Maintenance: reportMaintenance(record.StatusOf(w.Holder)), Certificates: certificateReport{State: string(certificates), Expire: expiry},
		OS: reportOS(w),
	}
	if w.Node != nil {
		r.Cordoned = w.Node.Spec.Unschedulable
		r.Components, r.Packages = map[string]string{}, map[string]string{}
		for key, version := range w.Node.Annotations {
			name, isComponent := strings.CutPrefix(key, node.ComponentAnnotationPrefix)
			if version = term.Shorten(term.Plain(version), maxNodeText); isComponent && node.IsBuiltInComponent(name) {
				r.Components[name] = version
			} else if isComponent {
				r.Packages[term.Plain(name)] = version
			}
		}
	}
	r.Version = term.Shorten(term.Plain(cmp.Or(w.NodeInfo().KubeletVersion, w.WantedVersion())), maxNodeText)
	return r
}

func reportMaintenance(status record.Status) maintenanceReport {
	return maintenanceReport{
		State: string(status.State), Kind: term.Plain(string(status.Request.Kind)), ID: term.Plain(status.Request.ID),
		Reason: term.Plain(status.Reason), Message: term.Plain(status.Message), status: status,
	}
}
