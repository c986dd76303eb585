package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/hack/bench/harness"
	"github.com/capkops/capkops/internal/test/testenv"
)

const (
	singleMachines = 200
	rest           = 2 * time.Second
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

// trial is one contender's run, in a namespace of its own.
type trial struct {
	*bench
	contender
	namespace string
	paused    []*clusterv1.Cluster
	process   *testenv.Process
	configs   *progress
}

func (b *bench) measure(ctx context.Context, c contender, namespace string) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	t := &trial{bench: b, contender: c, namespace: namespace}
	if err := t.populate(ctx); err != nil {
		return sample{}, err
	}
	readsBefore := b.S3.Requests()
	profilerAddress, err := testenv.FreeAddress()
	if err != nil {
		return sample{}, err
	}
	cmd, err := c.command(b, namespace, profilerAddress)
	if err != nil {
		return sample{}, err
	}
	if t.process, err = b.API.StartProcess(cmd); err != nil {
		return sample{}, err
	}
	defer t.process.Kill()
	t.configs = watchProgress(ctx, b.API.Client, c.configKind, namespace)
	if err := t.await(ctx, t.hasSettled); err != nil {
		return sample{}, err
	}
	time.Sleep(rest)

	profiled := make(chan error, 1)
	go func() { profiled <- t.takeProfile(ctx, profilerAddress) }()
	s, err := t.burst(ctx)
	if err = errors.Join(err, <-profiled); err == nil && c.reportsPause {
		s.p99Millis, err = t.oneAtATime(ctx)
	}
	s.reads = float64(b.S3.Requests() - readsBefore)
	return s, err
}

func (t *trial) hasSettled() bool {
	if t.reportsPause {
		return t.configs.seen.Load() == int64(t.machines)
	}
	return strings.Contains(t.process.Log(), floorReady)
}

func (t *trial) await(ctx context.Context, done func() bool) error {
	return wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) {
		if t.process.Exited() {
			return false, fmt.Errorf("it ended:\n%s", t.process.Log())
		}
		return done(), t.configs.err()
	})
}

func (t *trial) createMachine(ctx context.Context, cluster *clusterv1.Cluster, name string) error {
	config := &unstructured.Unstructured{}
	config.SetGroupVersionKind(t.configKind)
	_, err := t.API.CreateMachine(ctx, cluster, name, harness.StoreVersion, t.configKind.Kind, config)
	return err
}

func (t *trial) populate(ctx context.Context) error {
	if err := t.API.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: t.namespace}}); err != nil {
		return err
	}
	for i := range t.clusters {
		cluster, err := t.createCluster(ctx, t.contender, t.namespace, fmt.Sprint("cluster-", i))
		if err != nil {
			return err
		}
		t.paused = append(t.paused, cluster)
	}
	creators, ctx := errgroup.WithContext(ctx)
	creators.SetLimit(16)
	for i := range t.machines {
		creators.Go(func() error { return t.createMachine(ctx, t.paused[i%t.clusters], fmt.Sprint("machine-", i)) })
	}
	bulk := make([]byte, 100_000)
	_, _ = rand.Read(bulk) // It never fails.
	for i := range t.noise {
		creators.Go(func() error {
			return t.API.Create(ctx, &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: t.namespace, Name: fmt.Sprint("unrelated-", i)}, Data: map[string][]byte{"value": slices.Clone(bulk)},
			})
		})
	}
	return creators.Wait()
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
	load, loadErr := t.ServerLoad(ctx)

	time.Sleep(rest)
	settled, settledErr := t.ServerLoad(ctx)
	time.Sleep(rest)
	later, laterErr := t.ServerLoad(ctx)
	return sample{
		wall: wall.Seconds(), cpu: after.CPUSeconds - before.CPUSeconds, peakMiB: after.PeakMiB,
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
