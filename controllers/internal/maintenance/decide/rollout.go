package decide

import (
	"fmt"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// Deployment is a MachineDeployment with its rollouts.
type Deployment struct {
	*clusterv1.MachineDeployment
	Rollouts bootstrapv1.MaintenanceRollouts
}

// NewDeployment reads a MachineDeployment's rollouts. If they are damaged they begin afresh,
// which repeats nothing, because each Machine remembers what it has done.
func NewDeployment(deployment *clusterv1.MachineDeployment) *Deployment {
	rollouts, _ := bootstrapv1.RolloutsOf(deployment)
	return &Deployment{MachineDeployment: deployment, Rollouts: rollouts}
}

func unfinished(rollout bootstrapv1.MaintenanceRollout) bool {
	return rollout.State == bootstrapv1.RolloutRunning || rollout.State == bootstrapv1.RolloutHalted
}

// active reports whether the request has been recorded as a rollout that has not ended.
func (d *Deployment) active(request Request) bool {
	rollout := d.Rollouts[request.Kind]
	return rollout.ID == request.ID && unfinished(rollout)
}

func (d *Deployment) upgrading() bool {
	if d == nil {
		return false
	}
	id, asked := Asked(d, bootstrapv1.MaintenanceUpgrade)
	rollout := d.Rollouts[bootstrapv1.MaintenanceUpgrade]
	return asked && (rollout.ID != id || rollout.State != bootstrapv1.RolloutCompleted)
}

// bornAtTarget reports whether the Machine came after the request and needs no work. It takes the
// Node's age too, because a move makes every Machine new.
func (d *Deployment) bornAtTarget(m *Machine, kind bootstrapv1.MaintenanceKind) bool {
	rollout := d.Rollouts[kind]
	if m.Node == nil || !m.CreationTimestamp.After(rollout.Started.Time) || !m.Node.CreationTimestamp.After(rollout.Started.Time) {
		return false
	}
	return kind != bootstrapv1.MaintenanceUpgrade || (m.Node.Status.NodeInfo.KubeletVersion == rollout.Version && m.DriftedSince.IsZero())
}

func (d *Deployment) waits(kind bootstrapv1.MaintenanceKind) string {
	if ptr.Deref(d.Spec.Paused, false) || metav1.HasAnnotation(d.ObjectMeta, clusterv1.PausedAnnotation) {
		return fmt.Sprintf("MachineDeployment %s is paused", d.Name)
	}
	if kind == bootstrapv1.MaintenanceUpgrade && d.Rollouts[kind].Version == "" {
		return "the target version is not known yet"
	}
	return ""
}

// HeldVersion is the version of the Deployment's unfinished upgrade, or nothing. One that halted
// before any node had that version holds none, so that a mistaken version does not stop scale-up.
func HeldVersion(rollouts bootstrapv1.MaintenanceRollouts) string {
	rollout := rollouts[bootstrapv1.MaintenanceUpgrade]
	if rollout.State == bootstrapv1.RolloutRunning || (rollout.State == bootstrapv1.RolloutHalted && rollout.Done > 0) {
		return rollout.Version
	}
	return ""
}

// Resolve returns the version that a Machine should have, or why that is not known.
type Resolve func(m *Machine) (version, waits string)

// Rollouts returns what the Deployment's rollouts should now say. Call it after Schedule.
func (w *World) Rollouts(d *Deployment, resolve Resolve) bootstrapv1.MaintenanceRollouts {
	if w.Paused {
		return d.Rollouts
	}
	rollouts := bootstrapv1.MaintenanceRollouts{}
	maps.Copy(rollouts, d.Rollouts)
	for _, kind := range Kinds {
		id, asked := Asked(d, kind)
		switch rollout, known := rollouts[kind]; {
		case !asked && unfinished(rollout):
			rollout.State, rollout.Message = bootstrapv1.RolloutWithdrawn, ""
			rollouts[kind] = rollout
		case !asked:
		case !known || rollout.ID != id || rollout.State == bootstrapv1.RolloutWithdrawn:
			// The target is resolved in a later pass, once the last one is no longer held.
			rollouts[kind] = bootstrapv1.MaintenanceRollout{ID: id, State: bootstrapv1.RolloutRunning, Started: stamp(w.Now)}
		case unfinished(rollout):
			rollouts[kind] = w.progress(d, Request{Kind: kind, Source: bootstrapv1.SourceMachineDeployment, ID: id}, resolve)
		}
	}
	return rollouts
}

func (w *World) progress(d *Deployment, request Request, resolve Resolve) bootstrapv1.MaintenanceRollout {
	rollout := d.Rollouts[request.Kind]
	rollout.State, rollout.Message, rollout.Done, rollout.Total = bootstrapv1.RolloutRunning, "", 0, 0
	var next *Machine
	inHand := false
	for _, m := range w.Machines {
		if m.deploymentName() != d.Name || m.leaving() {
			continue
		}
		rollout.Total++
		if !w.due(m, request) {
			rollout.Done += count(!carriedOut(&m.Record, request) || Mended(&m.Record, request))
			continue
		}
		inHand = inHand || (m.holds && m.Pending == nil)
		if next == nil {
			next = m
		}
	}
	for _, halt := range w.Ledger.Halts {
		if halt.Owner == d.Name && halt.Request == request {
			rollout.State, rollout.Message = bootstrapv1.RolloutHalted, halt.Message
			return rollout
		}
	}
	switch {
	case next == nil:
		rollout.State = bootstrapv1.RolloutCompleted
	case request.Kind == bootstrapv1.MaintenanceUpgrade && rollout.Version == "":
		rollout.Version, rollout.Message = resolve(next)
	case !inHand:
		rollout.Message = Bounded(next.account())
	}
	return rollout
}

// HeldVersion is the version of the unfinished upgrade that the Machine is part of, or nothing.
func (w *World) HeldVersion(m *Machine) string {
	if d := w.Deployments[m.deploymentName()]; d != nil {
		return HeldVersion(d.Rollouts)
	}
	return ""
}
