package cli

import (
	"cmp"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// patchReport is a node's latest patch that installed anything. It may outlast that run's result.
type patchReport struct {
	holderReport
	Request record.Request `json:"request"`
	Updates []updateReport `json:"updates"`
}

type updateReport struct {
	Name string `json:"name"`
	From string `json:"from,omitempty"`
	To   string `json:"to"`
}

func reportPatch(holder capi.Holder, patch *bootstrapv1.PatchRecord) patchReport {
	r := patchReport{
		holderReport: reportHolder(holder),
		Request:      patch.Request, Updates: []updateReport{},
	}
	r.Request.ID = term.Plain(r.Request.ID)
	for _, update := range patch.Updates {
		r.Updates = append(r.Updates, updateReport{Name: term.Plain(update.Name), From: term.Plain(update.From), To: term.Plain(update.Version)})
	}
	return r
}

func (h history) printPatches(out *term.Printer, verbose bool) {
	if len(h.Patches) > 0 && !verbose {
		out.Cells()
		var keys []string
		for _, patch := range h.Patches {
			keys = append(keys, patch.key)
		}
		out.Line(term.None, "--verbose lists every package of each %s's latest patch.", snapshot.Noun(keys...))
		return
	}
	for _, patch := range h.Patches {
		out.Cells()
		out.Line(term.Bold, "%s: %s installed:", record.NameNode(patch.key), record.Describe(patch.Request))
		rows := [][]term.Cell{headingCells("PACKAGE", "FROM", "TO")}
		for _, update := range patch.Updates {
			rows = append(rows, []term.Cell{{Text: update.Name}, {Text: cmp.Or(update.From, "-")}, {Text: update.To}})
		}
		out.Table(rows)
	}
}
