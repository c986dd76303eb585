package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

const pauseArguments = "(CLUSTER | machinedeployment/NAME | MACHINE | node/NAME | " + kopsNodeArguments + " | policy/NAME)"

var pauseTakes = slices.Concat(scopeTakes, kinds{kindPolicy})

func pauseCommand() *cobra.Command {
	return connected(&cobra.Command{
		Use:   "pause " + pauseArguments,
		Short: "Start no maintenance on some nodes until capkops resume",
		Long: `Start no upgrade, reboot, patch or change of packages on some nodes until capkops resume. Runs in progress finish.

Cluster API goes on scaling and remediating, and a new node still gets its first packages. Pausing a policy lifts the halts of its automatic upgrades, reboots and patches.`,
		Example: `  capkops pause md/workers

  # The whole cluster, as during kops rolling-update.
  capkops pause prod`,
		Args: cobra.RangeArgs(1, 2),
	}, pauseTakes.complete, func(ctx context.Context, s *session, args []string) error {
		t, err := s.clusterOrMachine(ctx, pauseTakes, args)
		if err != nil {
			return err
		}
		return s.pause(ctx, t)
	})
}

func (s *session) pause(ctx context.Context, t subject) error {
	cluster, controlPlane, err := s.controlPlaneOf(ctx, t.cluster)
	// Whoever may not read the cluster may still pause a part of it.
	if err != nil && (t.kind == kindCluster || (cluster != nil && !capi.IsKopsCluster(cluster))) {
		return err
	}
	changed, err := s.setPaused(ctx, pauseHolder(t, controlPlane), true)
	if err != nil {
		return err
	}
	text := fmt.Sprintf("%s: maintenance paused", t)
	if !changed {
		text += " already"
	}
	s.out.Line(term.None, "%s", text)
	switch {
	case controlPlane == nil:
	case t.kind == kindPolicy:
		table, _ := schedule.ReadTable(controlPlane.Annotations)
		for _, halt := range table.Halts {
			if halt.LiftedByPausing(t.object.GetName()) {
				s.out.Line(term.Yellow, "This lifts the halt at %s, of %s: after capkops resume the other nodes go on", record.NameNode(halt.Machine), record.Describe(halt.Request))
			}
		}
	case controlPlane.Status.ManagerVersion == "":
		s.errOut.Line(term.Yellow, "Warning: the manager has not reported its version, and one that is too old for that ignores this pause: upgrade it, or pause a policy")
	}
	holders, err := s.holdersIn(ctx, t)
	if err != nil {
		s.errOut.Line(term.Yellow, "Warning: runs in progress finish, and they cannot be listed: %v", err)
	}
	s.sayWhatFinishes(holders)
	return nil
}

func (s *session) sayWhatFinishes(holders []capi.Holder) {
	for _, holder := range holders {
		if status := record.StatusOf(holder); status.InProgress() {
			s.out.Line(term.Yellow, "%s: %s is %s, and finishes anyway", record.NameNode(capi.Key(holder)), record.Describe(status.Request), status.State)
		}
	}
}

// pauseHolder is the object on which a subject's pause is set.
func pauseHolder(t subject, controlPlane client.Object) client.Object {
	if t.kind == kindCluster {
		return controlPlane
	}
	return t.object
}

func (s *session) setPaused(ctx context.Context, object client.Object, paused bool) (changed bool, err error) {
	return s.edit(ctx, object, func() error {
		switch policy, isPolicy := object.(*bootstrapv1.KopsMaintenancePolicy); {
		case isPolicy:
			policy.Spec.Paused = paused
		case !paused:
			delete(object.GetAnnotations(), node.PausedAnnotation)
		case !capi.OnHold(object):
			putAnnotation(object, node.PausedAnnotation, "true")
		}
		return nil
	})
}
