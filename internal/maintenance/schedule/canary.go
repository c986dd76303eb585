package schedule

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// CanaryState is how far a canary has come.
type CanaryState string

// The states of a canary.
const (
	CanaryRunning          CanaryState = "Running"
	CanarySoaking          CanaryState = "Soaking"
	CanaryAwaitingApproval CanaryState = "AwaitingApproval"
	CanaryPassed           CanaryState = "Passed"
	// CanaryIdle has not passed, and no node waits for it. It is kept for those that yet may.
	CanaryIdle CanaryState = "Idle"
)

// Canary is the first few nodes of a group to get a change. It is part of the slot table, so that
// no stale cache or restart lets one more node through. A group has at most one for each kind and source of request.
type Canary struct {
	// Group is empty for the nodes that have none, whose approval goes on one of Nodes.
	Group string `json:"group,omitempty"`
	// Request has the ID that approves it. Where each node has an ID of its own, that one is made up.
	Request record.Request `json:"request"`
	// Targets, which are digests of configurations, and Packages are what it has tried.
	Targets  []string        `json:"targets,omitempty"`
	Packages []CanaryPackage `json:"packages,omitempty"`
	// Causes are those of the required reboots that it has tried.
	Causes []string `json:"causes,omitempty"`
	// Window is the ID of the automatic patch in which the other nodes get what it has tried.
	Window string `json:"window,omitempty"`
	// Held are the targets that a rollout's nodes had when it began, and Changed is a Machine that now has another.
	Held    []string `json:"held,omitempty"`
	Changed string   `json:"changed,omitempty"`
	// Approved says that the rollout was, at the canary for another of its targets.
	Approved bool `json:"approved,omitempty"`

	Nodes []CanaryNode `json:"nodes,omitempty"`
	// Lost counts the KopsNodes in a row that were removed before they had soaked.
	Lost  int         `json:"lost,omitempty"`
	State CanaryState `json:"state"`
	// Passed is when it did.
	Passed metav1.Time `json:"passed,omitzero"`
}

// CanaryPackage is a change of one package. A removal has no version.
type CanaryPackage struct {
	Name     bootstrapv1.PackageName     `json:"name"`
	Version  bootstrapv1.SemanticVersion `json:"version,omitempty"`
	Revision string                      `json:"revision"`
}

// CanaryNode is one node of a Canary.
type CanaryNode struct {
	Machine string `json:"machine"`
	// Run is set until it has succeeded.
	Run CanaryRun `json:"run,omitzero"`
	// Patch is the ID of the run by which it has tried updates. Those are in its record, since they may be many.
	Patch string `json:"patch,omitempty"`
	// Baseline is zero until the soak begins.
	Baseline run.Baseline `json:"baseline,omitzero"`
	Soaked   bool         `json:"soaked,omitempty"`
	// Fault is how it has failed while its policy was paused. A pause lifts halts, so this one is made afterward.
	Fault string `json:"fault,omitempty"`
}

func (n *CanaryNode) restartSoak() {
	if !n.Soaked {
		n.Baseline = run.Baseline{}
	}
}

// CanaryRun is the run by which a node tries a change.
type CanaryRun struct {
	ID      string      `json:"id"`
	Started metav1.Time `json:"started"`
}

type canaryKey struct {
	group  string
	kind   bootstrapv1.MaintenanceKind
	source bootstrapv1.MaintenanceSource
}

func (k *Canary) key() canaryKey { return canaryKey{k.Group, k.Request.Kind, k.Request.Source} }

// canaryKey reports whether the node's pending request goes through a canary, and through which.
func (m *member) canaryKey() (canaryKey, bool) {
	if m.pending == nil || m.pending.Source == bootstrapv1.SourceMachine || m.firstPackages() {
		return canaryKey{}, false
	}
	key := canaryKey{m.Group, m.pending.Kind, m.pending.Source}
	return key, key.covers(m)
}

// covers reports whether such a request goes through the canary on this node.
func (k canaryKey) covers(m *member) bool {
	if k.updatesOS() {
		return m.Group == k.group && (k.isRollout() || m.patchesAutomatically())
	}
	return m.Group == k.group && canaryRulesOf(m).Nodes > 0
}

// isRollout tells a request on a MachineDeployment, which stops if its target changes, from those that start again from a canary.
func (k canaryKey) isRollout() bool { return k.source == bootstrapv1.SourceMachineDeployment }

func (k *Canary) has(machine string) bool {
	return slices.ContainsFunc(k.Nodes, func(n CanaryNode) bool { return n.Machine == machine })
}

func (k *Canary) running() bool {
	return slices.ContainsFunc(k.Nodes, func(n CanaryNode) bool { return n.Run.ID != "" })
}

func (k *Canary) soaked() bool {
	return !slices.ContainsFunc(k.Nodes, func(n CanaryNode) bool { return !n.Soaked })
}

func (k Canary) clone() *Canary {
	k.Targets, k.Packages, k.Causes, k.Nodes = slices.Clone(k.Targets), slices.Clone(k.Packages), slices.Clone(k.Causes), slices.Clone(k.Nodes)
	return &k
}

// canaryRules returns those of each group that has a canary.
func (c *Cluster) canaryRules() map[string]CanaryRules {
	if !slices.ContainsFunc(c.policies, func(p *policy) bool { return p.Spec.Canary.Nodes > 0 }) {
		return nil
	}
	groups := map[string][]*member{}
	for _, m := range c.members {
		groups[m.Group] = append(groups[m.Group], m)
	}
	rules := map[string]CanaryRules{}
	for name, members := range groups {
		rules[name] = canaryRulesOf(members...)
	}
	return rules
}

// canaryRulesFor gives a patch one first node even where no policy asks for a canary.
func (c *Cluster) canaryRulesFor(key canaryKey) CanaryRules {
	rules := c.canaryRulesByGroup[key.group]
	if key.updatesOS() {
		rules.Nodes = max(rules.Nodes, 1)
	}
	return rules
}
