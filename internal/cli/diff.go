package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/change"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/summary"
)

func diffCommand() *cobra.Command {
	takes := kinds{kindMachine, kindNode}
	return connected(&cobra.Command{
		Use:   "diff (MACHINE | node/NAME)",
		Short: "Show what an upgrade would change on a Machine",
		Long: `Show what an upgrade would change on a Machine, or why it needs replacement. Both sides come from the manager, so no access to the state store is needed.

The exit status is 0 if the Machine is up to date, 2 if it is not, and 3 if that is not known.`,
		Example: `  capkops diff workers-7x2kq-b4m9s
  capkops diff node/i-0abc123def4567890 -n team-a`,
		Args: cobra.RangeArgs(1, 2),
	}, takes.complete, func(ctx context.Context, s *session, args []string) error {
		k, name, err := takes.parse(args)
		if err != nil {
			return err
		}
		machine, err := s.machine(ctx, k, name)
		if err != nil {
			return err
		}
		return s.diff(ctx, machine)
	})
}

func (s *session) diff(ctx context.Context, machine *clusterv1.Machine) error {
	if capi.KopsConfigName(machine) == "" {
		return fmt.Errorf("capkops cannot upgrade Machine %s, which has no KopsConfig of its own: replace it instead", machine.Name)
	}
	config := &bootstrapv1.KopsConfig{}
	if err := s.get(ctx, capi.KopsConfigName(machine), config); err != nil {
		return err
	}
	if why := whyNoTarget(config); why != "" {
		return undecided("what an upgrade of Machine %s would install is not known: %s", machine.Name, why)
	}
	target := config.Status.TargetConfiguration
	installed, err := s.installed(ctx, machine, config)
	if err != nil {
		return err
	}
	if rec, err := record.Read(machine); err != nil || rec.Run != nil || rec.Broken != "" {
		s.errOut.Line(term.Yellow, "Warning: Machine %s is in maintenance or broken, so its host may differ from what was last installed", machine.Name)
	}
	upToDate := snapshot.Condition(config, bootstrapv1.UpToDateCondition)
	switch {
	case installed == target && upToDate.Status == metav1.ConditionTrue:
		s.out.Line(term.None, "Machine %s is up to date: an upgrade would install the same configuration and renew its certificates.", machine.Name)
		return s.out.Err()
	case installed == target:
		s.out.Line(term.None, "Machine %s has the configuration that an upgrade would install, and is not up to date: %s", machine.Name, upToDate.Message)
	default:
		s.printChange(ctx, machine, config, installed)
	}
	return cmp.Or[error](s.out.Err(), &exitError{status: exitBadNews})
}

func (s *session) printChange(ctx context.Context, machine *clusterv1.Machine, config *bootstrapv1.KopsConfig, installed string) {
	target, drift := config.Status.TargetConfiguration, snapshot.Condition(config, bootstrapv1.UpToDateCondition).Message
	// Only the manager sees all that can stand in the way, such as the node's agent.
	refusal := run.AdvisedRefusal(drift)
	before, beforeErr := s.summary(ctx, machine, installed)
	after, afterErr := s.summary(ctx, machine, target)
	if err := cmp.Or(afterErr, beforeErr); err != nil {
		s.out.Line(term.None, "Machine %s has drifted: %s", machine.Name, drift)
		if versions := strings.TrimSpace(string(after["versions"])); versions != "" {
			s.out.Line(term.None, "A new Machine would get %s.", strings.ReplaceAll(versions, "\n", ", "))
		}
		s.out.Line(term.Yellow, "The differences cannot be shown: %v", err)
		return
	}
	found := change.Compare(before, after)
	if refusal == "" && len(found.NeedsReplacement) == 0 {
		s.out.Line(term.Bold, "An upgrade would take Machine %s from configuration %.12s to %.12s.", machine.Name, installed, target)
		printDiff(s.out, before, after, config.Spec.ConfigSource)
		printWork(s.out, found)
		return
	}
	s.out.Line(term.Bold, "Machine %s has configuration %.12s, and a new one would get %.12s.", machine.Name, installed, target)
	printDiff(s.out, before, after, config.Spec.ConfigSource)
	if len(found.NeedsReplacement) == 0 {
		s.out.Line(term.Red, "An upgrade would be refused: %s", refusal)
		return
	}
	s.out.Line(term.Red, "The Machine needs replacement. An upgrade would be refused, because:")
	for _, why := range found.NeedsReplacement {
		s.out.Line(term.Red, "  %s", why)
	}
}

func printWork(out *term.Printer, found change.Change) {
	for _, work := range []struct {
		does  string
		names []string
	}{
		{"run the hooks", found.Upgrade.RunHooks}, {"remove the hooks", found.Upgrade.RemoveHooks},
		{"remove the files", found.Upgrade.RemovePaths}, {"have the package manager install", found.Installs},
	} {
		if len(work.names) > 0 {
			out.Line(term.Yellow, "Note: the upgrade would %s %s.", work.does, strings.Join(work.names, ", "))
		}
	}
}

func whyNoTarget(config *bootstrapv1.KopsConfig) string {
	ready, upToDate := snapshot.Condition(config, bootstrapv1.ReadyCondition), snapshot.Condition(config, bootstrapv1.UpToDateCondition)
	switch paused := snapshot.Condition(config, clusterv1.PausedCondition); {
	case paused.Status == metav1.ConditionTrue:
		return paused.Message + ", so the manager does not follow the store"
	case ready.Status == metav1.ConditionFalse:
		return ready.Message
	case upToDate.Status == metav1.ConditionUnknown && upToDate.Message != "":
		return upToDate.Message
	case config.Status.TargetConfiguration == "" || upToDate.ObservedGeneration != config.Generation:
		return "the manager has yet to look at KopsConfig " + config.Name + "; try again, or run capkops doctor"
	}
	return ""
}

// installed returns the digest of what the node has, or nothing if it differs from the target in
// a way that this user may not read.
func (s *session) installed(ctx context.Context, machine *clusterv1.Machine, config *bootstrapv1.KopsConfig) (string, error) {
	if upgradedTo := machine.Annotations[node.ConfigurationAnnotation]; upgradedTo != "" {
		return upgradedTo, nil
	}
	if snapshot.Condition(config, bootstrapv1.UpToDateCondition).Status == metav1.ConditionTrue {
		return config.Status.TargetConfiguration, nil
	}
	data := &corev1.Secret{}
	if err := s.get(ctx, config.Status.DataSecretName, data); err != nil && !isPermanent(err) {
		return "", err
	}
	return data.Annotations[node.ConfigurationAnnotation], nil
}

func (s *session) summary(ctx context.Context, machine *clusterv1.Machine, digest string) (summary.Summary, error) {
	if digest == "" {
		return nil, fmt.Errorf("the bootstrap Secret of Machine %s cannot be read, and nothing else says what the node was provisioned with", machine.Name)
	}
	return summary.Read(ctx, s.Client, client.ObjectKey{Namespace: machine.Namespace, Name: machine.Spec.ClusterName}, digest)
}

func printDiff(out *term.Printer, before, after summary.Summary, source bootstrapv1.ConfigSource) {
	hidden, changed := false, false
	show := func(sign string, c term.Color, mask string, lines []string) {
		for _, line := range lines {
			masked := summary.Fingerprint.ReplaceAllLiteralString(line, mask)
			hidden = hidden || masked != line && c != term.None
			out.Line(c, "%s%s", sign, masked)
		}
	}
	for _, section := range summary.Sections {
		a, b := term.Lines(before[section]), term.Lines(after[section])
		for i, hunk := range difflib.NewMatcherWithJunk(a, b, false, nil).GetGroupedOpCodes(3) {
			if i == 0 {
				out.Line(term.Bold, "--- installed/%s", section)
				out.Line(term.Bold, "+++ target/%s", section)
			}
			first, last := hunk[0], hunk[len(hunk)-1]
			out.Line(term.Cyan, "@@ -%s +%s @@", hunkRange(first.I1, last.I2), hunkRange(first.J1, last.J2))
			for _, op := range hunk {
				if op.Tag == 'e' {
					show(" ", term.None, "<hidden>", a[op.I1:op.I2])
					continue
				}
				show("-", term.Red, "<hidden>", a[op.I1:op.I2])
				show("+", term.Green, "<hidden>", b[op.J1:op.J2])
			}
			changed = true
		}
	}
	switch {
	case !changed:
		out.Line(term.Yellow, "Note: the two differ only in what their summaries leave out, such as the order of fields.")
	case hidden:
		out.Line(term.Yellow, "Note: <hidden> replaces contents, commands and credentials. Where two lines look alike, the hidden part changes.")
	}
	if source == bootstrapv1.ConfigSourceServed {
		out.Line(term.Yellow, "Note: kops-controller hands a Served node its dockerconfig, so a change in that is not shown.")
	}
}

func hunkRange(from, to int) string { return fmt.Sprintf("%d,%d", min(from+1, to), to-from) }
