package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

func approveCommand() *cobra.Command {
	var id string
	command := &cobra.Command{
		Use:   "approve " + requestArguments,
		Short: "Let a change go on from its canary to the other nodes",
		Long: `Let a change go on from its canary to the other nodes. For nodes without a group, name one of the canary's.

A rollout may be approved early. Its canary must still succeed and stay healthy for its soak.`,
		Example: `  capkops approve md/workers

  # That rollout and no other.
  capkops approve md/workers --id 2026-03`,
		Args: cobra.RangeArgs(1, 2),
	}
	command.Flags().StringVar(&id, "id", "", "`ID` to approve, as capkops status shows it (default that of the canary that awaits approval)")
	return connected(command, requestTakes.complete, func(ctx context.Context, s *session, args []string) error {
		if command.Flags().Changed("id") && id == "" {
			return errors.New("--id is empty: give an ID, or leave the flag out")
		}
		t, err := s.subject(ctx, requestTakes, args)
		if err != nil {
			return err
		}
		if group := capi.GroupKey(t.object); t.isNode() && group != "" {
			whole := "a MachineDeployment"
			if t.kind == kindKopsNode {
				whole = record.NameGroup(group)
			}
			return fmt.Errorf("%s is part of %s, which is approved as a whole: run capkops approve %s", t, whole, record.GroupArgument(group))
		}
		return s.approve(ctx, t, record.RequestID(id))
	})
}

func (s *session) approve(ctx context.Context, t subject, id string) error {
	var a approval
	changed, err := s.edit(ctx, t.object, func() error {
		changes, err := s.unapproved(ctx, t)
		if err != nil {
			return err
		}
		if a, err = chooseApproval(changes, id, record.RequestID(t.object.GetAnnotations()[node.ApproveAnnotation])); err != nil {
			return fmt.Errorf("%s: %w", t, err)
		}
		putAnnotation(t.object, node.ApproveAnnotation, a.changes[0].request.ID)
		return nil
	})
	if err != nil {
		return err
	}
	for _, c := range a.changes {
		text := fmt.Sprintf("%s: %s approved", t, record.Describe(c.request))
		if !changed {
			text += " already"
		}
		if !c.awaiting {
			text += "; the other nodes still wait for its canary to succeed and soak"
		}
		s.out.Line(term.None, "%s", text)
	}
	if a.replaces != "" {
		s.errOut.Line(term.Yellow, "Warning: this replaces the approval of %q, which the manager had yet to take up: approve that again later", a.replaces)
	}
	return nil
}

// gatedChange is a change that has not got past its canary.
type gatedChange struct {
	request  record.Request
	awaiting bool
	// obstacle is why it cannot be approved now.
	obstacle string
}

func (s *session) unapproved(ctx context.Context, t subject) ([]gatedChange, error) {
	_, controlPlane, err := s.controlPlaneOf(ctx, t.cluster)
	if err != nil {
		return nil, err
	}
	table, err := schedule.ReadTable(controlPlane.Annotations)
	if err != nil {
		return nil, err
	}
	changes := automaticChanges(table, t)
	// A patch has first nodes even where no policy has a canary.
	if !slices.ContainsFunc(changes, func(c gatedChange) bool { return c.awaiting }) {
		if err := s.checkNeedsApproval(ctx, t); err != nil {
			return nil, err
		}
	}
	if t.isGroup() {
		rollouts, err := record.ReadRollouts(t.object)
		if err != nil {
			return nil, err
		}
		changes = append(changes, rolloutChanges(table, t, rollouts)...)
	}
	return changes, nil
}

// checkNeedsApproval asks the policies of the subject's whole group, since that shares one canary.
func (s *session) checkNeedsApproval(ctx context.Context, t subject) error {
	holders, err := s.holdersIn(ctx, subject{kind: kindCluster, cluster: t.cluster})
	if err != nil {
		return err
	}
	group := slices.DeleteFunc(holders, func(h capi.Holder) bool { return capi.GroupKey(h) != t.scope().Group })
	policies, err := s.policiesSelecting(ctx, t.cluster, group)
	if err == nil && !slices.ContainsFunc(policies, func(p bootstrapv1.KopsMaintenancePolicy) bool { return p.Spec.Canary.RequireApproval }) {
		return fmt.Errorf("%s: there is nothing to approve, because no KopsMaintenancePolicy of its %ss sets canary.requireApproval", t, t.scope().Noun())
	}
	return err
}

// rolloutChanges goes by the requests, since a rollout may be approved before it has a canary.
func rolloutChanges(table schedule.Table, t subject, rollouts bootstrapv1.MaintenanceRollouts) (changes []gatedChange) {
	for _, request := range run.Requested(t.object.GetAnnotations(), bootstrapv1.SourceMachineDeployment) {
		var canary schedule.Canary
		if i := slices.IndexFunc(table.Canaries, func(k schedule.Canary) bool { return k.Group == capi.Key(t.object) && k.Request == request }); i >= 0 {
			canary = table.Canaries[i]
		}
		c := gatedChange{request: request, awaiting: canary.State == schedule.CanaryAwaitingApproval}
		rollout := rollouts[request.Kind]
		switch halt := slices.IndexFunc(table.Halts, func(h schedule.Halt) bool { return h.Owner == capi.Key(t.object) && h.Request == request }); {
		case halt >= 0:
			c.obstacle = table.Halts[halt].Message
		case rollout.ID == request.ID && rollout.State == bootstrapv1.RolloutHalted:
			c.obstacle = rollout.Message
		case canary.Changed != "":
			c.obstacle = "its target has changed since it began: undo that change, or ask with a new ID"
		case rollout.ID == request.ID && rollout.State == bootstrapv1.RolloutCompleted, canary.State == schedule.CanaryPassed:
			continue
		}
		changes = append(changes, c)
	}
	return changes
}

// automaticChanges cannot be approved early, since their canary may yet take in more.
func automaticChanges(table schedule.Table, t subject) (changes []gatedChange) {
	for _, k := range table.Canaries {
		tries := func(machine string) bool {
			return slices.ContainsFunc(k.Nodes, func(n schedule.CanaryNode) bool { return n.Machine == machine })
		}
		ours := k.Group == t.scope().Group
		if !ours || k.Request.Source == bootstrapv1.SourceMachineDeployment || !k.Underway() {
			continue
		}
		c := gatedChange{request: k.Request, awaiting: k.State == schedule.CanaryAwaitingApproval}
		if !c.awaiting {
			c.obstacle = fmt.Sprintf("its canary is still %s, and only a rollout can be approved early: wait until capkops status shows %s", k.State, schedule.CanaryAwaitingApproval)
		} else if t.isNode() && !tries(capi.Key(t.object)) {
			c.obstacle = "this " + t.scope().Noun() + " is not its canary: run capkops approve " + k.ApprovedOn()
		}
		changes = append(changes, c)
	}
	return changes
}

type approval struct {
	// changes share one ID. An upgrade, a reboot and a patch may.
	changes []gatedChange
	// replaces is an approval that the manager has yet to take up.
	replaces string
}

// chooseApproval takes the ID that was given or else the only one that can be meant. annotated is the approval that stands.
func chooseApproval(changes []gatedChange, given, annotated string) (approval, error) {
	where := func(keep func(gatedChange) bool) []gatedChange {
		return slices.DeleteFunc(slices.Clone(changes), func(c gatedChange) bool { return !keep(c) })
	}
	meant := changes
	if given != "" {
		meant = where(func(c gatedChange) bool { return c.request.ID == given })
	} else if awaiting := where(func(c gatedChange) bool { return c.awaiting }); len(awaiting) > 0 {
		meant = awaiting
	}
	switch {
	case len(changes) == 0:
		return approval{}, errors.New("there is nothing to approve, because no change waits for a canary: see capkops status")
	case len(meant) == 0:
		return approval{}, fmt.Errorf("no change with the ID %q waits for a canary; there is %s", given, describeChanges(changes))
	case slices.ContainsFunc(meant, func(c gatedChange) bool { return c.request.ID != meant[0].request.ID }):
		return approval{}, fmt.Errorf("%s could be meant: choose with --id", describeChanges(meant))
	}
	id := meant[0].request.ID
	a := approval{changes: where(func(c gatedChange) bool { return c.request.ID == id })}
	for _, c := range a.changes {
		if c.obstacle != "" {
			return approval{}, fmt.Errorf("%s cannot be approved: %s", record.Describe(c.request), c.obstacle)
		}
	}
	if annotated != id && slices.ContainsFunc(changes, func(c gatedChange) bool { return c.request.ID == annotated }) {
		if a.replaces = annotated; given == "" {
			return approval{}, fmt.Errorf("the manager has yet to take up the approval of %q, and the annotation holds one: wait for that, or replace it with --id %s", annotated, id)
		}
	}
	return a, nil
}

func describeChanges(changes []gatedChange) string {
	var names []string
	for _, c := range changes {
		names = append(names, fmt.Sprintf("%s %q", strings.ToLower(string(c.request.Kind)), c.request.ID))
	}
	return strings.Join(names, " and ")
}
