package operate

import (
	"cmp"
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
	Machines     []machineReport `json:"machines"`
}

type rolloutReport struct {
	MachineDeployment string `json:"machineDeployment"`
	Kind              string `json:"kind"`
	ID                string `json:"id"`
	State             string `json:"state"`
	Version           string `json:"version,omitempty"`
	Done              int32  `json:"done"`
	Total             int32  `json:"total"`
	Message           string `json:"message,omitempty"`
}

type machineReport struct {
	Name              string            `json:"name"`
	MachineDeployment string            `json:"machineDeployment,omitempty"`
	Node              string            `json:"node,omitempty"`
	State             string            `json:"state"`
	Cordoned          bool              `json:"cordoned,omitempty"`
	Version           string            `json:"version,omitempty"`
	Drift             driftReport       `json:"drift"`
	Maintenance       maintenanceReport `json:"maintenance"`
	// Components and Packages are nil if the Node was not read.
	Components   map[string]string `json:"components,omitzero"`
	Packages     map[string]string `json:"packages,omitzero"`
	Certificates certificateReport `json:"certificates"`
}

type driftReport struct {
	State   string `json:"state"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

type maintenanceReport struct {
	State   string `json:"state"`
	Kind    string `json:"kind,omitempty"`
	ID      string `json:"id,omitempty"`
	Message string `json:"message,omitempty"`
}

type certificateReport struct {
	State  string    `json:"state"`
	Expire time.Time `json:"expire,omitzero"`
}

const (
	stateUnknown  = "Unknown"
	stateIdle     = "Idle"
	stateWaiting  = "Waiting"
	stateBroken   = "Broken"
	stateReady    = "Ready"
	stateNotReady = "NotReady"
	stateValid    = "Valid"
	stateExpiring = "Expiring"
	stateExpired  = "Expired"

	expiryWarning = 30 * 24 * time.Hour
	// maxNodeText bounds a version that a node reports.
	maxNodeText = 64
)

func (f *fleet) report(now time.Time) clusterReport {
	r := clusterReport{Namespace: f.cluster.Namespace, Name: f.cluster.Name, Warnings: []string{}, Rollouts: []rolloutReport{}, Machines: []machineReport{}}
	warn := func(text string) { r.Warnings = append(r.Warnings, plain(text)) }
	if ptr.Deref(f.cluster.Spec.Paused, false) {
		warn("the Cluster is paused, so drift is as it was before")
	}
	if cp := f.controlPlane; cp == nil {
		warn("KopsManagedControlPlane " + f.cluster.Spec.ControlPlaneRef.Name + " does not exist: create it")
	} else {
		r.KopsCluster, r.Version, r.StoreVersion, r.KopsVersion = cp.Spec.ClusterName, plain(cp.Status.Version), plain(cp.Status.StoreVersion), plain(cp.Status.KopsVersion)
		for _, c := range cp.Status.Conditions {
			if worrying(c) {
				warn(c.Type + " is " + string(c.Status) + " (" + c.Reason + "): " + c.Message)
			}
		}
	}
	if i := slices.IndexFunc(f.workers, worker.mayNotJoin); i >= 0 {
		warn("the instance of Machine " + f.workers[i].Name + " is not as kOps would launch it: capkops doctor has the mend")
	}
	if f.nodesErr != nil {
		warn(f.nodesErr.Error())
	}
	for i := range f.deployments {
		rollouts, err := bootstrapv1.RolloutsOf(&f.deployments[i])
		if err != nil {
			warn(err.Error())
		}
		for _, work := range slices.Sorted(maps.Keys(rollouts)) {
			r.Rollouts = append(r.Rollouts, reportRollout(f.deployments[i].Name, work, rollouts[work]))
		}
	}
	for _, w := range f.workers {
		r.Machines = append(r.Machines, w.report(now))
	}
	return r
}

func worrying(c metav1.Condition) bool {
	switch c.Type {
	case controlplanev1.MaintainingCondition:
		return c.Reason == controlplanev1.MaintenanceStalledReason || c.Reason == controlplanev1.MaintenanceHaltedReason
	case clusterv1.PausedCondition:
		return false
	}
	return c.Status == metav1.ConditionFalse
}

func reportRollout(deployment string, work bootstrapv1.MaintenanceKind, rollout bootstrapv1.MaintenanceRollout) rolloutReport {
	return rolloutReport{
		MachineDeployment: deployment, Kind: plain(string(work)), ID: plain(rollout.ID), State: plain(string(rollout.State)),
		Version: plain(rollout.Version), Done: rollout.Done, Total: rollout.Total, Message: plain(rollout.Message),
	}
}

func (w worker) report(now time.Time) machineReport {
	r := machineReport{
		Name: w.Name, MachineDeployment: w.Labels[clusterv1.MachineDeploymentNameLabel], Node: plain(w.Status.NodeRef.Name),
		State: w.state(), Drift: w.drift(), Maintenance: reportMaintenance(w.Machine), Certificates: w.certificates(now),
	}
	if info := w.Status.NodeInfo; info != nil {
		r.Version = info.KubeletVersion
	}
	if w.node != nil {
		r.Version, r.Cordoned = w.node.Status.NodeInfo.KubeletVersion, w.node.Spec.Unschedulable
		r.Components, r.Packages = map[string]string{}, map[string]string{}
		for key, version := range w.node.Annotations {
			name, isComponent := strings.CutPrefix(key, node.ComponentAnnotationPrefix)
			if version = shorten(plain(version), maxNodeText); isComponent && node.IsBuiltInComponent(name) {
				r.Components[name] = version
			} else if isComponent {
				r.Packages[plain(name)] = version
			}
		}
	}
	r.Version = shorten(plain(cmp.Or(r.Version, w.Spec.Version)), maxNodeText)
	return r
}

func (w worker) state() string {
	ready := conditionOf(w.Machine, clusterv1.MachineNodeReadyCondition).Status
	switch {
	case !w.DeletionTimestamp.IsZero():
		return "Deleting"
	case !w.Status.NodeRef.IsDefined():
		return "Provisioning"
	case w.node != nil && string(nodeReady(w.node).Status) == string(metav1.ConditionTrue), w.node == nil && ready == metav1.ConditionTrue:
		return stateReady
	case w.node != nil, ready == metav1.ConditionFalse:
		return stateNotReady
	}
	return stateUnknown
}

func (w worker) drift() driftReport {
	c := conditionOf(w.config, bootstrapv1.UpToDateCondition)
	if ready := conditionOf(w.config, bootstrapv1.ReadyCondition); ready.Status == metav1.ConditionFalse {
		return driftReport{State: stateUnknown, Reason: ready.Reason, Message: plain(ready.Message)}
	}
	switch c.Status {
	case metav1.ConditionTrue:
		return driftReport{State: bootstrapv1.UpToDateReason}
	case metav1.ConditionFalse:
		return driftReport{State: bootstrapv1.DriftedReason, Message: plain(c.Message)}
	}
	return driftReport{State: stateUnknown, Reason: c.Reason, Message: plain(c.Message)}
}

func (w worker) certificates(now time.Time) certificateReport {
	if w.node != nil {
		if expire, err := time.Parse(time.RFC3339, w.node.Annotations[node.CertificatesExpireAnnotation]); err == nil && expire.UTC().Year() < 10000 {
			r := certificateReport{State: stateValid, Expire: expire.UTC()}
			if left := expire.Sub(now); left <= 0 {
				r.State = stateExpired
			} else if left <= expiryWarning {
				r.State = stateExpiring
			}
			return r
		}
	}
	states := map[string]string{
		bootstrapv1.CertificatesValidReason: stateValid, bootstrapv1.CertificatesExpiringReason: stateExpiring, bootstrapv1.CertificatesExpiredReason: stateExpired,
	}
	return certificateReport{State: cmp.Or(states[conditionOf(w.config, bootstrapv1.CertificatesValidCondition).Reason], stateUnknown)}
}

func reportMaintenance(machine *clusterv1.Machine) maintenanceReport {
	of := func(request bootstrapv1.MaintenanceRequest, state, message string) maintenanceReport {
		return maintenanceReport{State: plain(state), Kind: plain(string(request.Kind)), ID: plain(request.ID), Message: plain(message)}
	}
	switch record, err := bootstrapv1.MaintenanceOf(machine); {
	case err != nil:
		return maintenanceReport{State: stateUnknown, Message: plain(err.Error())}
	case record.Run != nil:
		return of(record.Run.Request, string(record.Run.Phase), record.Run.Message)
	case record.Broken != "":
		return maintenanceReport{State: stateBroken, Message: plain(record.Broken)}
	case record.Waiting != nil:
		return of(record.Waiting.Request, stateWaiting, record.Waiting.Message)
	case len(record.Results) > 0:
		last := record.Results[len(record.Results)-1]
		return of(last.Request, string(last.Outcome), last.Message)
	}
	return maintenanceReport{State: stateIdle}
}
