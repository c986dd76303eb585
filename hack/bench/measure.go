package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/capkops/capkops/hack/bench/harness"
	"github.com/capkops/capkops/internal/test/testenv"
)

const (
	singleMachines = 200
	restTime       = 2 * time.Second
)

type sample struct{ wall, cpu, serverCPU, peakMiB, writes, reads, writesAtRest, p99Millis float64 }

func median(samples []sample) sample {
	of := func(field func(sample) float64) float64 {
		var values []float64
		for _, s := range samples {
			values = append(values, field(s))
		}
		slices.Sort(values)
		return values[len(values)/2]
	}
	return sample{
		wall: of(func(s sample) float64 { return s.wall }), cpu: of(func(s sample) float64 { return s.cpu }),
		peakMiB: of(func(s sample) float64 { return s.peakMiB }), writes: of(func(s sample) float64 { return s.writes }),
		reads: of(func(s sample) float64 { return s.reads }), writesAtRest: of(func(s sample) float64 { return s.writesAtRest }),
		p99Millis: of(func(s sample) float64 { return s.p99Millis }), serverCPU: of(func(s sample) float64 { return s.serverCPU }),
	}
}

// trial is one contender's run, on servers of its own.
type trial struct {
	options
	contender
	*harness.Servers
	aws     awsObjects
	paused  []*clusterv1.Cluster
	process *testenv.Process
	configs *progress
}

func measure(ctx context.Context, o options, c contender) (s sample, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	modules, err := testenv.ModuleDirs("sigs.k8s.io/cluster-api")
	if err != nil {
		return sample{}, err
	}
	err = harness.InTempDir(func(dir string) error {
		servers, err := harness.Start(dir, func(env *envtest.Environment) {
			env.CRDDirectoryPaths = append(env.CRDDirectoryPaths, filepath.Join(modules[0], "bootstrap/kubeadm/config/crd/bases"))
		})
		if err != nil {
			return err
		}
		s, err = (&trial{options: o, contender: c, Servers: servers}).run(ctx)
		return errors.Join(err, servers.Stop())
	})
	return s, err
}

func (t *trial) run(ctx context.Context) (sample, error) {
	if err := t.populate(ctx); err != nil {
		return sample{}, err
	}
	profilerAddress, err := testenv.FreeAddress()
	if err != nil {
		return sample{}, err
	}
	cmd, err := t.command(t, profilerAddress)
	if err != nil {
		return sample{}, err
	}
	if t.process, err = t.API.StartProcess(cmd); err != nil {
		return sample{}, err
	}
	defer t.process.Kill()
	t.configs = watchProgress(ctx, t.API.Config, t.configKind)
	if err := t.await(ctx, t.hasSettled); err != nil {
		return sample{}, err
	}
	time.Sleep(restTime)

	profiled := make(chan error, 1)
	go func() { profiled <- t.takeProfiles(ctx, profilerAddress) }()
	s, err := t.burst(ctx)
	if err = errors.Join(err, <-profiled); err == nil && t.reportsPause {
		s.p99Millis, err = t.oneAtATime(ctx)
	}
	if err == nil && t.name == "capkops" {
		err = confirmChecked(ctx, t.API.Client)
	}
	return s, err
}

func (t *trial) hasSettled() bool {
	if t.reportsPause {
		return t.configs.seen.Load() == int64(t.machines)
	}
	return strings.Contains(t.process.Log(), bareReady)
}

func (t *trial) await(ctx context.Context, done func() bool) error {
	return wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) {
		if t.process.Exited() {
			return false, fmt.Errorf("it ended:\n%s", t.process.Log())
		}
		return done(), t.configs.err()
	})
}

func (t *trial) burst(ctx context.Context) (sample, error) {
	loadBefore, loadErr := t.ServerLoad(ctx)
	before, usageErr := harness.UsageOf(t.process.PID())
	if err := errors.Join(loadErr, usageErr); err != nil {
		return sample{}, err
	}
	if t.configs.ready.Load() > 0 {
		return sample{}, errors.New("it began while the Clusters were paused")
	}
	started := time.Now()
	for _, cluster := range t.paused {
		if err := t.API.Client.Patch(ctx, cluster, client.RawPatch(client.Merge.Type(), []byte(`{"spec":{"paused":false}}`))); err != nil {
			return sample{}, err
		}
	}
	if err := t.await(ctx, func() bool { return t.configs.ready.Load() == int64(t.machines) }); err != nil {
		return sample{}, err
	}
	wall := time.Since(started)
	after, usageErr := harness.UsageOf(t.process.PID())
	reads := t.S3.Requests()
	load, loadErr := t.ServerLoad(ctx)

	time.Sleep(restTime)
	settled, settledErr := t.ServerLoad(ctx)
	time.Sleep(restTime)
	later, laterErr := t.ServerLoad(ctx)
	return sample{
		wall: wall.Seconds(), cpu: after.CPUSeconds - before.CPUSeconds, peakMiB: after.PeakMiB, reads: float64(reads),
		serverCPU: load.CPUSeconds - loadBefore.CPUSeconds, writes: settled.Writes - loadBefore.Writes, writesAtRest: later.Writes - settled.Writes,
	}, errors.Join(usageErr, loadErr, settledErr, laterErr)
}

// oneAtATime times from a config's creation until it reports its Secret, which is later than the Secret exists.
func (t *trial) oneAtATime(ctx context.Context) (float64, error) {
	var millis []float64
	for i := range singleMachines {
		if err := t.createMachine(ctx, t.paused[0], fmt.Sprint("single-", i)); err != nil {
			return 0, err
		}
		created := time.Now()
		if err := t.await(ctx, func() bool { return t.configs.ready.Load() > int64(t.machines+i) }); err != nil {
			return 0, err
		}
		millis = append(millis, t.configs.lastReady.Load().Sub(created).Seconds()*1000)
		// A contender that needs a second for each has shown enough.
		if i >= 4 && slices.Min(millis) > 500 {
			break
		}
	}
	return harness.Percentile(millis, 99), nil
}
