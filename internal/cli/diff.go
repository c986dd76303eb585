package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/preview"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
)

const verboseUsage = "show the whole diff, with digests and artifacts, and name every node"

func diffCommand() *cobra.Command {
	r := newRequest(bootstrapv1.MaintenanceUpgrade)
	command := &cobra.Command{
		Use:   "diff " + requestArguments,
		Short: "Show what an upgrade would change, and what it would disturb",
		Long: `Show what an upgrade would change, what it would do to each node, and in which order. Both sides come from the manager, so no access to the state store is needed.

The exit status is 0 if every node is up to date, 2 if one is not, and 3 if that is not known.`,
		Example: `  capkops diff md/workers
  capkops diff ig/nodes-us-east-1a
  capkops diff workers-7x2kq-b4m9s --verbose
  capkops diff node/i-0abc123def4567890 -n team-a`,
		Args: cobra.RangeArgs(1, 2),
	}
	command.Flags().BoolVar(&r.verbose, "verbose", false, verboseUsage)
	return connected(command, requestTakes.complete, func(ctx context.Context, s *session, args []string) (err error) {
		if r.subject, err = s.subject(ctx, requestTakes, args); err != nil {
			return err
		}
		if err := r.checkCluster(ctx, s); err != nil {
			return err
		}
		if machine, ok := r.object.(*clusterv1.Machine); ok {
			if err := s.checkComparable(ctx, machine); err != nil {
				return err
			}
		}
		if rec, err := record.Read(r.object); r.isNode() && (err != nil || rec.Run != nil || rec.Broken != "") {
			s.errOut.Line(term.Yellow, "Warning: %s is in maintenance or broken, so its host may differ from what was last installed", record.NameNode(capi.Key(r.object)))
		}
		return r.preview(ctx, s, (*preview.Preview).Differs)
	})
}

func (s *session) checkComparable(ctx context.Context, machine *clusterv1.Machine) error {
	if capi.KopsConfigName(machine) == "" {
		return fmt.Errorf("capkops cannot upgrade Machine %s, which has no KopsConfig of its own: replace it instead", machine.Name)
	}
	config := &bootstrapv1.KopsConfig{}
	if err := s.get(ctx, capi.KopsConfigName(machine), config); err != nil {
		return err
	}
	if why := preview.WhyNoTarget(snapshot.NewWorker(machine, config)); why != "" {
		return undecided("what an upgrade of Machine %s would install is not known: %s", machine.Name, why)
	}
	return nil
}

// preview prints what ask would set off, and exits by one of the answers.
func (r *request) preview(ctx context.Context, s *session, answer func(*preview.Preview) preview.Answer) error {
	fresh := newRequestID()
	id, _ := r.chooseID(r.id, fresh)
	if err := r.checkVersion(ctx, s, id); err != nil {
		return err
	}
	found, err := preview.Make(ctx, s.Client, preview.Question{Object: r.object, Scope: r.scope(), Kind: r.work, ID: id, NewID: id == fresh, Version: r.version, Timeout: s.workloadTimeout})
	if err != nil {
		return err
	}
	found.Print(s.out, r.verbose)
	statuses := map[preview.Answer]error{preview.Yes: &exitError{status: exitBadNews}, preview.Unknown: &exitError{status: exitUndecided}}
	return cmp.Or(s.out.Err(), statuses[answer(found)])
}
