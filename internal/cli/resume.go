package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

func resumeCommand() *cobra.Command {
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "resume " + pauseArguments,
		Short: "Undo capkops pause, and name any other pause or halt that still holds",
		Long: `Undo capkops pause, and name any other pause or halt that still holds.

A policy is resumed only once the manager has lifted its halts. If that takes too long, it stays paused and the exit status is 3.`,
		Example: `  capkops resume md/workers

  # Let automatic upgrades, reboots and patches go on after a failure.
  capkops pause policy/nightly
  capkops resume policy/nightly`,
		Args: cobra.RangeArgs(1, 2),
	}
	command.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait for the manager to lift a policy's halt")
	return connected(command, pauseTakes.complete, func(ctx context.Context, s *session, args []string) error {
		if timeout <= 0 {
			return errors.New("--timeout is not above 0: give a time such as 5m")
		}
		t, err := s.clusterOrMachine(ctx, pauseTakes, args)
		if err != nil {
			return err
		}
		if policy, isPolicy := t.object.(*bootstrapv1.KopsMaintenancePolicy); isPolicy && policy.Spec.Paused {
			if err := s.awaitLift(ctx, t, timeout); err != nil {
				return err
			}
		}
		return s.resume(ctx, t)
	})
}

func (s *session) resume(ctx context.Context, t subject) error {
	_, controlPlane, err := s.controlPlaneOf(ctx, t.cluster)
	if err != nil && t.kind == kindCluster {
		return err
	}
	switch changed, err := s.setPaused(ctx, pauseHolder(t, controlPlane), false); {
	case err != nil:
		return err
	case changed:
		s.out.Line(term.None, "%s: maintenance resumed", t)
	default:
		s.out.Line(term.None, "%s: capkops pause had not paused it", t)
	}
	obstacles, err := s.obstacles(ctx, t)
	if err != nil {
		s.errOut.Line(term.Yellow, "Warning: other pauses and halts cannot be listed: %v", err)
	}
	for _, obstacle := range obstacles {
		s.out.Line(term.Yellow, "Still holds: %s", obstacle)
	}
	return nil
}

// awaitLift keeps a pause from being over before the manager has seen it, which would leave the halt in place.
func (s *session) awaitLift(ctx context.Context, t subject, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	retry, said := retrier{out: s.errOut}, false
	err := poll(ctx, func() (bool, error) {
		halted, err := s.policyHalted(ctx, t)
		if err != nil && ctx.Err() != nil {
			return false, ctx.Err()
		}
		if halted && !said {
			s.out.Line(term.None, "%s: waiting for the manager to lift the halt", t)
			said = true
		}
		return err == nil && !halted, retry.tolerate(err)
	})
	if err != nil && ctx.Err() != nil {
		return undecided("%s stays paused, because the manager has not lifted its halt: see capkops doctor %s, and run this again", t, t.cluster)
	}
	return err
}

func (s *session) policyHalted(ctx context.Context, t subject) (bool, error) {
	holders, err := s.holdersIn(ctx, t)
	if err != nil {
		return false, err
	}
	// A failed run would halt the policy anew for as long as it is ending. An unresponsive one does not end.
	if slices.ContainsFunc(holders, func(h capi.Holder) bool {
		r, _ := record.Read(h)
		return r.Run != nil && r.Run.Request.Source == bootstrapv1.SourcePolicy && run.Halts(r.Run) && r.Run.Phase != bootstrapv1.PhaseUnresponsive
	}) {
		return true, nil
	}
	_, controlPlane, err := s.controlPlaneOf(ctx, t.cluster)
	if err != nil {
		return false, err
	}
	table, _ := schedule.ReadTable(controlPlane.Annotations) // Damage is named afterward.
	return slices.ContainsFunc(table.Halts, func(h schedule.Halt) bool { return h.LiftedByPausing(t.object.GetName()) }), nil
}

// obstacles names the pauses and halts that keep some of a subject's nodes from starting.
func (s *session) obstacles(ctx context.Context, t subject) ([]string, error) {
	cluster, _, err := s.controlPlaneOf(ctx, t.cluster)
	if err != nil {
		return nil, err
	}
	snap, err := snapshot.ReadManagement(ctx, s, cluster)
	if err != nil {
		return nil, err
	}
	holders, err := s.holdersIn(ctx, t)
	if err != nil {
		return nil, err
	}
	snap = snap.Within(t.scope())
	found := slices.Concat(snap.Holds(), clusterAPIPauses(snap), haltsOf(snap))
	policies, err := s.policiesSelecting(ctx, t.cluster, holders)
	for _, policy := range policies {
		if policy.Spec.Paused {
			found = append(found, fmt.Sprintf("policy/%[1]s is paused: lift that with capkops resume policy/%[1]s", policy.Name))
		}
	}
	return found, cmp.Or(err, snap.Unseen())
}

func clusterAPIPauses(s *snapshot.Snapshot) (pauses []string) {
	add := func(name string, annotated bool, field *bool) {
		if annotated {
			pauses = append(pauses, fmt.Sprintf("%s is paused for Cluster API: remove its annotation %s", name, clusterv1.PausedAnnotation))
		}
		if ptr.Deref(field, false) {
			pauses = append(pauses, fmt.Sprintf("%s is paused for Cluster API: set its spec.paused to false", name))
		}
	}
	add("Cluster "+s.Cluster.Name, false, s.Cluster.Spec.Paused)
	if s.ControlPlane != nil {
		add("KopsManagedControlPlane "+s.ControlPlane.Name, annotations.HasPaused(s.ControlPlane), nil)
	}
	for _, group := range s.Groups {
		var field *bool
		if deployment, ok := group.(*clusterv1.MachineDeployment); ok {
			field = deployment.Spec.Paused
		}
		add(record.NameGroup(capi.Key(group)), annotations.HasPaused(group), field)
	}
	for _, w := range s.Workers {
		add(w.Title(), annotations.HasPaused(w.Holder), nil)
	}
	return pauses
}

func haltsOf(s *snapshot.Snapshot) (halts []string) {
	if s.ControlPlane == nil {
		return nil
	}
	table, err := schedule.ReadTable(s.ControlPlane.Annotations)
	if err != nil {
		return []string{err.Error()}
	}
	for _, halt := range table.Halts {
		if s.Halted(halt) {
			halts = append(halts, halt.Message)
		}
	}
	// A rollout whose target has changed, or that has passed a node over, is halted without a failure.
	for _, group := range s.Groups {
		rollouts, _ := record.ReadRollouts(group)
		for _, kind := range slices.Sorted(maps.Keys(rollouts)) {
			if rollout := rollouts[kind]; rollout.State == bootstrapv1.RolloutHalted && (rollout.Reason == bootstrapv1.WaitTargetChangedReason ||
				!slices.ContainsFunc(table.Halts, func(h schedule.Halt) bool { return h.Owner == capi.Key(group) && h.Request.Kind == kind })) {
				halts = append(halts, rollout.Message)
			}
		}
	}
	for _, canary := range s.Canaries() {
		if command := canary.ApproveCommand(); command != "" {
			halts = append(halts, canary.Describe()+": run "+command)
		}
	}
	for _, w := range s.Workers {
		if record.StatusOf(w.Holder).State == record.State(bootstrapv1.PhaseUnresponsive) {
			fix := "delete it"
			if w.KopsNode() != nil {
				fix = "replace its instance"
			}
			halts = append(halts, w.Title()+" is Unresponsive, which keeps its rollout halted: "+fix+" if its agent stays silent")
		}
	}
	return halts
}
