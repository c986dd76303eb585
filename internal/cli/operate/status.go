package operate

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

var outputs = []string{"table", "json", "yaml"}

type status struct {
	cluster, output string
	watch           bool
}

func statusCommand() *cobra.Command {
	var st status
	command := &cobra.Command{
		Use:   "status [CLUSTER]",
		Short: "Show each Machine's version, drift, maintenance, packages and certificate expiry",
		Example: `  # Every kOps cluster in a namespace.
  capkops status -n fleet

  # Follow a rollout.
  capkops status prod --watch

  # Name the Machines that have drifted.
  capkops status prod -o json | jq -r '.clusters[].machines[] | select(.drift.state == "Drifted") | .name'`,
		Args: cobra.MaximumNArgs(1),
	}
	command.Flags().StringVarP(&st.output, "output", "o", "table", "`table|json|yaml`")
	command.Flags().BoolVarP(&st.watch, "watch", "w", false, "print again whenever something changes, until interrupted")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(outputs, cobra.ShellCompDirectiveNoFileComp)))
	takes := kinds{kindCluster}
	return connected(command, takes.complete, func(ctx context.Context, s *session, args []string) (err error) {
		if !slices.Contains(outputs, st.output) {
			return fmt.Errorf("--output is %q: make it table, json or yaml", st.output)
		}
		if len(args) > 0 {
			if _, st.cluster, err = takes.parse(args); err != nil {
				return err
			}
		}
		return st.run(ctx, s)
	})
}

func (st status) run(ctx context.Context, s *session) error {
	var shown string
	retry := retrier{out: s.errOut}
	err := poll(ctx, func() (bool, error) {
		frame, err := st.frame(ctx, s)
		switch {
		case ctx.Err() != nil:
			return true, ctx.Err()
		case err != nil && shown == "":
			return true, err
		case err == nil && (frame != shown || retry.away):
			s.out.raw(st.separator(s.out, shown == "") + frame)
			shown = frame
		}
		return !st.watch, cmp.Or(s.out.err, retry.tolerate(err))
	})
	if st.watch && ctx.Err() != nil {
		return nil //nolint:nilerr // An interrupt is how a watch ends.
	}
	return err
}

func (st status) separator(out *printer, first bool) string {
	switch {
	case st.watch && st.output == "table" && out.terminal:
		return clearScreen
	case first || st.output == "json":
		return ""
	case st.output == "yaml":
		return "---\n"
	}
	return "\n"
}

func (st status) frame(ctx context.Context, s *session) (string, error) {
	clusters, err := s.clusters(ctx, st.cluster)
	if err != nil {
		return "", err
	}
	r := report{Format: reportFormat, Clusters: []clusterReport{}}
	for i := range clusters {
		if !isKops(&clusters[i]) {
			return "", notKops(clusters[i].Name)
		}
		f, err := s.readFleet(ctx, &clusters[i])
		if err != nil {
			return "", err
		}
		r.Clusters = append(r.Clusters, f.report(time.Now()))
	}
	switch st.output {
	case "json":
		text, err := json.MarshalIndent(r, "", "  ")
		return string(text) + "\n", err
	case "yaml":
		text, err := yaml.Marshal(r)
		return string(text), err
	}
	var text strings.Builder
	out := &printer{w: &text, colour: s.out.colour}
	for i, cluster := range r.Clusters {
		if i > 0 {
			out.cells()
		}
		cluster.print(out)
	}
	if len(r.Clusters) == 0 {
		out.line(none, "Nothing to show: %s", s.noClusters())
	}
	return text.String(), nil
}

func (r clusterReport) print(out *printer) {
	out.line(bold, "Cluster %s/%s (%s): Kubernetes %s, store %s, kOps %s",
		r.Namespace, r.Name, cmp.Or(r.KopsCluster, "?"), cmp.Or(r.Version, "?"), cmp.Or(r.StoreVersion, "?"), cmp.Or(r.KopsVersion, "?"))
	for _, warning := range r.Warnings {
		out.line(yellow, "Warning: %s", warning)
	}
	for _, rollout := range r.Rollouts {
		out.cells(rollout.line())
	}
	out.cells()
	if len(r.Machines) == 0 {
		out.line(none, "No Machines.")
		return
	}
	rows := make([][]cell, 1)
	for _, heading := range []string{"MACHINE", "NODE", "STATE", "VERSION", "DRIFT", "MAINTENANCE", "PACKAGES", "CERTIFICATES"} {
		rows[0] = append(rows[0], cell{heading, bold})
	}
	var notes []cell
	for _, m := range r.Machines {
		rows = append(rows, m.row())
		if note := m.Maintenance.line(m.Name); m.Maintenance.Message != "" && note.colour != green && note.colour != none {
			notes = append(notes, note)
		}
	}
	// One is enough: Machines mostly share the cause.
	if i := slices.IndexFunc(r.Machines, func(m machineReport) bool { return m.Drift.State == stateUnknown && m.Drift.Message != "" }); i >= 0 {
		notes = append(notes, cell{"Machine " + r.Machines[i].Name + ": its drift is unknown: " + r.Machines[i].Drift.Message, yellow})
	}
	out.table(rows)
	if len(notes) > 0 {
		out.cells()
	}
	for _, note := range notes {
		out.cells(note)
	}
}

func (m machineReport) row() []cell {
	state, drift, maintenance, certificates := stateCell(m.State), stateCell(m.Drift.State), stateCell(m.Maintenance.State), stateCell(m.Certificates.State)
	if m.Cordoned {
		state.text += ",Cordoned"
	}
	drift.text = cmp.Or(m.Drift.Reason, drift.text)
	if m.Maintenance.Kind != "" {
		maintenance.text = m.Maintenance.Kind + ":" + maintenance.text
	}
	if !m.Certificates.Expire.IsZero() {
		certificates.text = strings.TrimSuffix(m.Certificates.Expire.Format(time.DateOnly)+","+certificates.text, ","+stateValid)
	}
	var packages []string
	for _, name := range slices.Sorted(maps.Keys(m.Packages)) {
		packages = append(packages, name+"="+m.Packages[name])
	}
	if m.Packages == nil && m.Node != "" {
		packages = []string{stateUnknown}
	}
	const maxPackagesWidth = 80
	return []cell{
		{text: m.Name}, {text: cmp.Or(m.Node, "-")}, state, {text: cmp.Or(m.Version, "-")}, drift, maintenance,
		{text: cmp.Or(shorten(strings.Join(packages, ","), maxPackagesWidth), "-")}, certificates,
	}
}

func stateCell(state string) cell {
	switch state {
	case stateIdle, string(bootstrapv1.OutcomeWithdrawn):
		return cell{state, none}
	case stateReady, stateValid, bootstrapv1.UpToDateReason, string(bootstrapv1.OutcomeSucceeded), string(bootstrapv1.RolloutCompleted):
		return cell{state, green}
	case stateNotReady, stateExpired, string(bootstrapv1.RolloutHalted), string(bootstrapv1.PhaseUnresponsive):
		return cell{state, red}
	}
	if failed(bootstrapv1.MaintenanceOutcome(state)) {
		return cell{state, red}
	}
	return cell{state, yellow}
}

func (m maintenanceReport) line(machine string) cell {
	c := stateCell(m.State)
	if m.Kind != "" {
		c.text = fmt.Sprintf(`%s "%s" %s`, strings.ToLower(m.Kind), m.ID, m.State)
	}
	c.text = strings.TrimSuffix(fmt.Sprintf("Machine %s: %s: %s", machine, c.text, m.Message), ": ")
	return c
}

func (r rolloutReport) line() cell {
	const width = 20
	filled := min(max(width*int(r.Done)/max(int(r.Total), 1), 0), width)
	what := fmt.Sprintf(`%s "%s"`, strings.ToLower(r.Kind), r.ID)
	if r.Version != "" {
		what += " to " + r.Version
	}
	c := stateCell(r.State)
	c.text = strings.TrimSuffix(fmt.Sprintf("MachineDeployment %s: %s [%s%s] %d/%d %s: %s",
		r.MachineDeployment, what, strings.Repeat("#", filled), strings.Repeat("-", width-filled), r.Done, r.Total, r.State, r.Message), ": ")
	return c
}
