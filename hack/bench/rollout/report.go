package main

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/hack/bench/harness"
)

func newTable() *tabwriter.Writer { return tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0) }

func (o options) perNode(total int) float64 { return float64(total) / float64(o.machines) }

func (o options) report(r result) error {
	fmt.Printf("%d Machines, %d at a time, with agents that take %s and %d pods on each node\n", o.machines, o.slots(), o.agentTime, o.pods)
	if o.largestBundle {
		fmt.Printf("beside a bundle of %d KiB, whose %d packages are resolved for %d other Machines: %d wait, and %d are refused\n",
			r.bundleBytes>>10, bundlePackages, o.packagedMachines(), r.acceptedPackages, bundlePackages-r.acceptedPackages)
	}
	table := newTable()
	o.reportRequests(table, r.requests)

	fmt.Fprintf(table, "\nwall time\t%.1f s, where %.0f s is ideal; %.2f nodes a second\n", r.wall.Seconds(), o.ideal().Seconds(), float64(o.machines)/r.wall.Seconds())
	fmt.Fprintf(table, "slots first taken\twithin %.2f s; at most %d Nodes were cordoned at once\n", r.firstSlots, r.mostCordoned)
	if len(r.retaken) > 0 {
		fmt.Fprintf(table, "slot taken again\tmedian %.2f s, 99th percentile %.2f s, maximum %.2f s\n",
			harness.Percentile(r.retaken, 50), harness.Percentile(r.retaken, 99), slices.Max(r.retaken))
	}
	fmt.Fprintf(table, "mean time in phase\t%s\n", describePhases(r.inPhase))
	fmt.Fprintf(table, "requests for each node\t%.1f, of which %.1f are writes\n", o.perNode(len(r.requests)), o.perNode(len(writes(r.requests))))
	millis := func(before, after float64) float64 { return (after - before) * 1000 / float64(o.machines) }
	fmt.Fprintf(table, "CPU for each node\tmanager %.1f ms; API server %.1f ms; benchmark %.1f ms\n", millis(r.before.manager.CPUSeconds, r.after.manager.CPUSeconds),
		millis(r.before.server.CPUSeconds, r.after.server.CPUSeconds), millis(r.before.benchmark.CPUSeconds, r.after.benchmark.CPUSeconds))
	fmt.Fprintf(table, "manager's peak memory\t%.0f MiB; %.0f MiB before the request\n", r.after.manager.PeakMiB, r.before.manager.PeakMiB)
	fmt.Fprintf(table, "store reads\t%d\n", r.after.storeReads-r.before.storeReads)
	return table.Flush()
}

func (o options) reportRequests(table *tabwriter.Writer, requests []request) {
	total, failed := map[string]int{}, map[string]map[int]int{}
	for _, r := range requests {
		row := r.cluster() + "\t" + r.Verb + "\t" + r.resource()
		if total[row]++; failed[row] == nil {
			failed[row] = map[int]int{}
		}
		if r.Status.Code >= http.StatusBadRequest {
			failed[row][r.Status.Code]++
		}
	}
	fmt.Fprintln(table, "\ncluster\tverb\tresource\tfor each node\ttotal\tof which failed")
	for _, row := range slices.SortedFunc(maps.Keys(total), func(a, b string) int { return cmp.Or(total[b]-total[a], cmp.Compare(a, b)) }) {
		var failures []string
		for _, code := range slices.Sorted(maps.Keys(failed[row])) {
			failures = append(failures, fmt.Sprintf("%d with %d", failed[row][code], code))
		}
		fmt.Fprintf(table, "%s\t%.2f\t%d\t%s\n", row, o.perNode(total[row]), total[row], strings.Join(failures, ", "))
	}
}

func describePhases(seconds map[bootstrapv1.MaintenancePhase]float64) string {
	usual := []bootstrapv1.MaintenancePhase{
		bootstrapv1.PhasePreparing, bootstrapv1.PhaseDraining, bootstrapv1.PhaseApplying, bootstrapv1.PhaseVerifying, bootstrapv1.PhaseRenewing,
		bootstrapv1.PhaseSettling, bootstrapv1.PhaseEnding,
	}
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(seconds)), func(phase bootstrapv1.MaintenancePhase) bool { return slices.Contains(usual, phase) })
	var parts []string
	for _, phase := range slices.Concat(usual, others) {
		parts = append(parts, fmt.Sprintf("%s %.2f s", phase, seconds[phase]))
	}
	return strings.Join(parts, ", ")
}
