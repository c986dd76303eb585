package change

import (
	"fmt"
	"slices"
	"strings"

	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/protocol"
)

// Agent is what a node's agent says of itself and its host. That of the first release says nothing.
type Agent struct {
	// FollowsUpgrade says that it holds hooks back, and removes what is dropped.
	FollowsUpgrade bool
	// WaitsForPackages says that it does not end nodeup after a fixed time.
	WaitsForPackages bool
	// Customized is as in node.HostStatus.
	Customized []string
}

// Refusal says why the change must not be made by this agent and what to do instead, or nothing.
func (c Change) Refusal(agent Agent, repeatableHooks []string) string {
	const newAgentFirst = "take that change back until an upgrade has brought the node a newer agent, or replace the Machine"
	dropped := slices.Concat(c.Upgrade.RemoveHooks, c.Upgrade.RemovePaths)
	switch {
	case len(c.NeedsReplacement) > 0:
		return ReplacementAdvice(c.NeedsReplacement)
	case len(agent.Customized) > 0:
		return protocol.CustomizedRefusal(list(agent.Customized))
	case len(dropped) > 0 && !agent.FollowsUpgrade:
		return fmt.Sprintf("the node's agent is too old to remove %s: %s", list(dropped), newAgentFirst)
	case len(c.Installs) > 0 && !agent.WaitsForPackages:
		return fmt.Sprintf("nodeup would install %s, and the node's agent is so old that it may kill the package manager: %s", list(c.Installs), newAgentFirst)
	}
	runs, why := c.Upgrade.RunHooks, "new or changed hooks would run on a node that is in use"
	if !agent.FollowsUpgrade {
		runs, why = slices.Concat(runs, c.Upgrade.HoldHooks), "the node's agent is too old to keep hooks from running again"
	}
	allowed := make([]string, len(repeatableHooks))
	for i, name := range repeatableHooks {
		allowed[i] = unitName(name)
	}
	if unwanted := without(runs, allowed); len(unwanted) > 0 {
		return fmt.Sprintf("%s: if that is safe for %s, add each to the KopsManagedControlPlane's spec.repeatableHooks, or else replace the Machine", why, list(unwanted))
	}
	return ""
}

// ReplacementAdvice puts the reasons for a replacement into one message.
func ReplacementAdvice(reasons []string) string {
	return record.TruncateTo(record.Summarize(reasons), 700) + ": replace the Machine, or take that change back"
}

func list(names []string) string {
	const shown = 5
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", list(names[:shown]), len(names)-shown)
	}
	return record.TruncateTo(strings.Join(names, ", "), 500)
}
