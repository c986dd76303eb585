package cli

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// history is what capkops history prints as JSON or YAML. Its text has been through term.Plain.
type history struct {
	Format   int           `json:"format"`
	Warnings []string      `json:"warnings"`
	Runs     []runReport   `json:"runs"`
	Patches  []patchReport `json:"patches,omitempty"`
	// These are filled only by split.
	KopsNodeRuns    []runReport   `json:"kopsNodeRuns,omitempty"`
	KopsNodePatches []patchReport `json:"kopsNodePatches,omitempty"`
}

// split gives the KopsNodes keys of their own, since programs take the others to hold Machines.
func (h history) split() history {
	h.Runs, h.KopsNodeRuns = partition(h.Runs, runReport.ofKopsNode)
	h.Patches, h.KopsNodePatches = partition(h.Patches, patchReport.ofKopsNode)
	return h
}

// holderReport names either a Machine or a KopsNode.
type holderReport struct {
	Cluster           string `json:"cluster"`
	MachineDeployment string `json:"machineDeployment,omitempty"`
	Machine           string `json:"machine,omitempty"`
	Group             string `json:"group,omitempty"`
	KopsNode          string `json:"kopsNode,omitempty"`

	key string
}

func reportHolder(holder capi.Holder) holderReport {
	r := holderReport{Cluster: capi.ClusterName(holder), key: capi.Key(holder)}
	if r.ofKopsNode() {
		r.Group, r.KopsNode = term.Plain(capi.GroupKey(holder)), holder.GetName()
	} else {
		r.MachineDeployment, r.Machine = capi.GroupKey(holder), holder.GetName()
	}
	return r
}

func (r holderReport) ofKopsNode() bool { return record.IsKopsNode(r.key) }

type runReport struct {
	holderReport
	Request record.Request                  `json:"request"`
	Action  string                          `json:"action,omitempty"`
	From    bootstrapv1.MaintenanceRevision `json:"from,omitzero"`
	To      bootstrapv1.MaintenanceRevision `json:"to,omitzero"`
	Started time.Time                       `json:"started,omitzero"`
	// A run has Ended and an Outcome, or else a Phase.
	Ended   time.Time `json:"ended,omitzero"`
	Outcome string    `json:"outcome,omitempty"`
	Phase   string    `json:"phase,omitempty"`
	Message string    `json:"message,omitempty"`
}

func historyCommand() *cobra.Command {
	var output string
	var verbose bool
	command := &cobra.Command{
		Use:   "history [CLUSTER | machinedeployment/NAME | MACHINE | node/NAME | " + kopsNodeArguments + "]",
		Short: "List past and running maintenance: each run's request, from and to, times and outcome",
		Long: `List past and running maintenance, the oldest first: each run's request, from and to, times and outcome.

A Machine or a KopsNode keeps its last 32 results, and they are deleted with it. It also keeps every package of its latest patch that installed any.`,
		Example: `  capkops history md/workers
  capkops history workers-7x2kq-b4m9s --verbose
  capkops history node/i-0abc123def4567890 -o json`,
		Args: cobra.MaximumNArgs(2),
	}
	bindOutputFlag(command, &output)
	command.Flags().BoolVar(&verbose, "verbose", false, "list every package of each node's latest patch, as JSON and YAML always do")
	return connected(command, scopeTakes.complete, func(ctx context.Context, s *session, args []string) error {
		if err := checkOutputFlag(output); err != nil {
			return err
		}
		holders, err := s.historyHolders(ctx, args)
		if err != nil {
			return err
		}
		h := historyOf(holders)
		if output != outputTable {
			return s.printEncoded(output, h.split())
		}
		for _, warning := range h.Warnings {
			s.errOut.Line(term.Yellow, "Warning: %s", warning)
		}
		h.print(s.out)
		h.printPatches(s.out, verbose)
		return s.out.Err()
	})
}

func (s *session) historyHolders(ctx context.Context, args []string) ([]capi.Holder, error) {
	if len(args) == 0 {
		all, err := snapshot.ListHolders(ctx, s, s.namespace, snapshot.Scope{})
		return all.Items, err
	}
	t, err := s.clusterOrMachine(ctx, scopeTakes, args)
	if err != nil {
		return nil, err
	}
	return s.holdersIn(ctx, t)
}

func historyOf(holders []capi.Holder) history {
	h := history{Format: reportFormat, Warnings: []string{}, Runs: []runReport{}}
	var running []runReport
	for _, holder := range holders {
		rec, err := record.Read(holder)
		if err != nil {
			h.Warnings = append(h.Warnings, term.Plain(err.Error()))
		}
		for _, result := range rec.Results {
			h.Runs = append(h.Runs, reportRun(holder, result))
		}
		if rec.Patch != nil {
			h.Patches = append(h.Patches, reportPatch(holder, rec.Patch))
		}
		if r := rec.Run; r != nil {
			report := reportRun(holder, record.Result{
				Request: r.Request, Message: r.Message, Started: r.Started, Action: r.Action, From: r.From, To: record.Revision(r.Target.Version, r.Target.Digest),
			})
			report.Phase = string(r.Phase)
			running = append(running, report)
		}
	}
	slices.SortStableFunc(h.Runs, func(a, b runReport) int { return a.Ended.Compare(b.Ended) })
	h.Runs = append(h.Runs, running...)
	return h
}

func reportRun(holder capi.Holder, result record.Result) runReport {
	plain := func(r bootstrapv1.MaintenanceRevision) bootstrapv1.MaintenanceRevision {
		return bootstrapv1.MaintenanceRevision{Version: term.Shorten(term.Plain(r.Version), maxNodeText), Configuration: term.Plain(r.Configuration)}
	}
	result.Request.ID = term.Plain(result.Request.ID)
	return runReport{
		holderReport: reportHolder(holder),
		Request:      result.Request, Action: term.Plain(string(result.Action)), From: plain(result.From), To: plain(result.To),
		Started: result.Started.UTC(), Ended: result.Time.UTC(), Outcome: string(result.Outcome), Message: term.Plain(result.Message),
	}
}

func (h history) print(out *term.Printer) {
	if len(h.Runs) == 0 {
		out.Line(term.None, "No maintenance is recorded.")
		return
	}
	first := "MACHINE"
	if slices.ContainsFunc(h.Runs, runReport.ofKopsNode) {
		first = "NAME"
	}
	rows := [][]term.Cell{headingCells(first, "REQUEST", "SOURCE", "ACTION", "FROM", "TO", "STARTED", "ENDED", "OUTCOME")}
	var notes []term.Cell
	for _, r := range h.Runs {
		const maxRequestWidth = 48
		rows = append(rows, []term.Cell{
			{Text: r.key}, {Text: term.Shorten(string(r.Request.Kind)+":"+r.Request.ID, maxRequestWidth)}, {Text: string(r.Request.Source)}, {Text: cmp.Or(r.Action, "-")},
			revisionCell(r.From), revisionCell(r.To), timeCell(r.Started), timeCell(r.Ended), stateCell(cmp.Or(r.Outcome, r.Phase)),
		})
		// A patch's message says what it has changed.
		if record.IsFailure(record.Outcome(r.Outcome)) || (r.Request.Kind == bootstrapv1.MaintenancePatch && r.Outcome == string(bootstrapv1.OutcomeSucceeded)) {
			notes = append(notes, nodeLine(r.key, record.Status{State: record.State(r.Outcome), Request: r.Request, Message: r.Message}))
		}
	}
	out.Table(rows)
	if len(notes) > 0 {
		out.Cells()
	}
	for _, note := range notes {
		out.Cells(note)
	}
}

func revisionCell(r bootstrapv1.MaintenanceRevision) term.Cell {
	if r.Configuration != "" {
		r.Version += "@" + r.Configuration
	}
	return term.Cell{Text: cmp.Or(r.Version, "-")}
}

func timeCell(t time.Time) term.Cell {
	if t.IsZero() {
		return term.Cell{Text: "-"}
	}
	return term.Cell{Text: t.Format(time.RFC3339)}
}
