// Package decide holds every decision of in-place maintenance, as functions of what was observed.
// It does no I/O and reads no clock.
package decide

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/packages"
)

// Short names for the records that this package works on.
type (
	Record  = bootstrapv1.MaintenanceRecord
	Request = bootstrapv1.MaintenanceRequest
	Run     = bootstrapv1.MaintenanceRun
	Outcome = bootstrapv1.MaintenanceOutcome
)

// World is one cluster at one moment. The Ledger, and the Machines that it names, must be
// fresh. The other Machines may come from a stale cache.
type World struct {
	Now         time.Time
	Paused      bool
	Ledger      Ledger
	Machines    []*Machine
	Deployments map[string]*Deployment
	Policies    []*Policy
	// Packages is nil if the cluster has no KopsPackage.
	Packages *packages.Catalog

	byName   map[string]*Machine
	fallback *Policy
}

// Machine is a Machine with its Node and its record. The API objects are only read.
type Machine struct {
	*clusterv1.Machine
	// Node is nil before the machine has joined, and after its Node was deleted.
	Node *corev1.Node
	// DriftedSince is zero unless the KopsConfig says that the node has drifted.
	DriftedSince time.Time
	Record       Record
	// Damaged is why the record cannot be read. Such a Machine is left alone and counts as down.
	Damaged error

	// Pending is the request that is next for the Machine, and Waits why it cannot start.
	Pending *Request
	Waits   string
	// Packages is nil if the World's is.
	Packages *packages.Plan

	policies []*Policy
	holds    bool
	down     string
}

// NewMachine reads a Machine's record.
func NewMachine(machine *clusterv1.Machine) *Machine {
	m := &Machine{Machine: machine}
	m.Record, m.Damaged = bootstrapv1.MaintenanceOf(machine)
	return m
}

// NodeName is that of the Machine's Node. A run remembers it, because a move drops nodeRef.
func (m *Machine) NodeName() string {
	if m.Record.Run != nil {
		return m.Record.Run.NodeName
	}
	return m.Status.NodeRef.Name
}

// Busy reports whether the Machine's record entitles it to a slot.
func (m *Machine) Busy() bool { return m.Record.Run != nil || m.Record.Broken != "" }

func (m *Machine) nodeDeleted() bool { return m.Node == nil && m.NodeName() != "" }

func (m *Machine) leaving() bool { return !m.DeletionTimestamp.IsZero() || m.nodeDeleted() }

func (m *Machine) deploymentName() string { return m.Labels[clusterv1.MachineDeploymentNameLabel] }

// whyDown says why the node serves no new pods, or nothing if it does.
func (m *Machine) whyDown() string {
	switch {
	case m.nodeDeleted():
		return ""
	case m.Damaged != nil:
		return m.Damaged.Error()
	case m.Node == nil:
		return "it has no Node yet"
	case !m.DeletionTimestamp.IsZero():
		return "it is being deleted"
	case !Ready(m.Node):
		return "its Node is not Ready"
	case m.Node.Spec.Unschedulable:
		return "its Node is cordoned"
	case m.awaitsPackages():
		return "its Node is new and has yet to get its packages"
	}
	return ""
}

// Index matches Machines with policies. Call it once the World's fields are filled in.
func (w *World) Index() {
	slices.SortFunc(w.Machines, func(a, b *Machine) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(w.Policies, func(a, b *Policy) int { return cmp.Compare(a.Name, b.Name) })
	w.byName = make(map[string]*Machine, len(w.Machines))
	w.fallback = fallbackPolicy()
	for _, m := range w.Machines {
		w.byName[m.Name] = m
		m.down = m.whyDown()
		m.policies = nil
		for _, p := range w.Policies {
			if p.selects(m) {
				m.policies = append(m.policies, p)
			}
		}
		if m.policies == nil {
			m.policies = []*Policy{w.fallback}
		}
		for _, p := range m.policies {
			p.members = append(p.members, m)
		}
	}
	for _, p := range w.Policies {
		p.open, p.opens = p.windows.at(w.Now)
	}
}

// Machine returns the Machine of that name, or nil.
func (w *World) Machine(name string) *Machine { return w.byName[name] }

// Ready reports whether the Node's Ready condition is true.
func Ready(n *corev1.Node) bool { return readyCondition(n).Status == corev1.ConditionTrue }

func readyCondition(n *corev1.Node) corev1.NodeCondition {
	for _, condition := range n.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

func hasAgent(n *corev1.Node) bool {
	return metav1.HasAnnotation(n.ObjectMeta, node.ComponentAnnotationPrefix+"agent")
}

// stamp gives a time as it comes back from JSON, so that a record equals its stored form.
func stamp(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }
