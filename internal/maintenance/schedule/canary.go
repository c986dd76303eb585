package schedule

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/internal/maintenance/record"
)

// CanaryState is how far a canary has come.
type CanaryState string

// The states of a canary.
const (
	CanaryRunning          CanaryState = "Running"
	CanarySoaking          CanaryState = "Soaking"
	CanaryAwaitingApproval CanaryState = "AwaitingApproval"
	CanaryPassed           CanaryState = "Passed"
)

// Canary is the first few nodes of a group to get a change. It is part of the slot table, so that
// no stale cache or restart lets one more node through.
type Canary struct {
	// Group is the MachineDeployment. It is empty for the Machines that have none, whose approval goes on one of Nodes.
	Group string `json:"group,omitempty"`
	// Request has the ID that approves it. Where each node has an ID of its own, that one is made up.
	Request record.Request `json:"request"`
	// Package is the one that a change of packages tries.
	Package string `json:"package,omitempty"`
	// Targets are the digests of the configurations that may go out, or the package's revision.
	Targets []string     `json:"targets,omitempty"`
	Nodes   []CanaryNode `json:"nodes,omitempty"`
	State   CanaryState  `json:"state"`
	// Since is when it entered that state.
	Since metav1.Time `json:"since"`
}

// CanaryNode is one node of a Canary.
type CanaryNode struct {
	Machine string `json:"machine"`
}
