// The benchmark times a burst of Machines under capkops, under the kubeadm provider, and under two bare clients: the
// floor makes only the writes that the contract needs, and the replay makes capkops's requests. It reads /proc, so it needs Linux.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/capkops/capkops/hack/bench/harness"
)

type options struct {
	machines, clusters, runs, noise int
	profileSeconds                  int
	only, profile                   string
}

func main() {
	var o options
	flag.IntVar(&o.machines, "machines", 1000, "Machines in the burst")
	flag.IntVar(&o.clusters, "clusters", 1, "clusters to spread them over")
	flag.IntVar(&o.runs, "runs", 3, "runs to take the median of")
	flag.IntVar(&o.noise, "noise", 0, "unrelated Secrets of 100 KB beside them")
	flag.StringVar(&o.only, "only", "capkops,kubeadm,floor,replay", "who runs")
	flag.StringVar(&o.profile, "profile", "", "file for a CPU profile of capkops; the API server's are saved beside it")
	flag.IntVar(&o.profileSeconds, "profile-seconds", 10, "how long a profile lasts, from the start of the burst")
	bare := flag.String("be", "", "be this bare client")
	flag.Parse()

	harness.Main(func(ctx context.Context) error {
		if *bare != "" {
			return runBareClient(ctx, *bare)
		}
		return run(ctx, o)
	})
}

func run(ctx context.Context, o options) error {
	chosen := slices.DeleteFunc(contenders(), func(c contender) bool { return !slices.Contains(strings.Split(o.only, ","), c.name) })
	if len(chosen) == 0 || o.runs < 1 || o.clusters < 1 || o.machines < o.clusters {
		return errors.New("give at least one run, one cluster, a Machine for each cluster, and one of capkops, kubeadm, floor and replay")
	}
	samples := map[string][]sample{}
	// Taking turns spreads changes in the machine's speed over all of them.
	for i := range o.runs {
		for _, c := range chosen {
			s, err := measure(ctx, o, c)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			fmt.Fprintf(os.Stderr, "run %d of %d: %s took %.2f s\n", i+1, o.runs, c.name, s.wall)
			samples[c.name] = append(samples[c.name], s)
		}
	}
	return report(o, chosen, samples)
}

func report(o options, chosen []contender, samples map[string][]sample) error {
	fmt.Printf("%d Machines in %d cluster(s), beside %d unrelated Secrets; median of %d run(s)\n", o.machines, o.clusters, o.noise, o.runs)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\twall s\tCPU s\tAPI server CPU s\tpeak MiB\tAPI writes\tstore reads\twrites at rest\tone Machine p99 ms\t")
	medians := map[string]sample{}
	for _, c := range chosen {
		m := median(samples[c.name])
		medians[c.name] = m
		fmt.Fprintf(table, "%s\t%.2f\t%.2f\t%.2f\t%.0f\t%.0f\t%.0f\t%.0f\t%.0f\t\n", c.name, m.wall, m.cpu, m.serverCPU, m.peakMiB, m.writes, m.reads, m.writesAtRest, m.p99Millis)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	ours, ran := medians["capkops"]
	for _, name := range []string{"floor", "replay", "kubeadm"} {
		if other, ok := medians[name]; ok && ran {
			fmt.Printf("ratio to %s: wall=%.2f cpu=%.2f\n", name, ours.wall/other.wall, ours.cpu/other.cpu)
		}
	}
	return nil
}
