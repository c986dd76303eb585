package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/hack/bench/harness"
)

type rollout struct {
	*bench
	result
	seen      *observer
	workloads *workloads
	completed atomic.Pointer[time.Time]
}

type result struct {
	timings
	wall time.Duration
	// The requests, and the readings after, include what the manager does once the rollout is complete.
	requests      []request
	before, after reading

	bundleBytes, acceptedPackages int
}

type reading struct {
	manager, benchmark harness.Usage
	server             harness.ServerLoad
	storeReads         int64
}

func (b *bench) read(ctx context.Context) (reading, error) {
	manager, managerErr := harness.UsageOf(b.process.PID())
	benchmark, benchmarkErr := harness.UsageOf(os.Getpid())
	server, serverErr := b.ServerLoad(ctx)
	return reading{manager, benchmark, server, b.S3.Requests()}, errors.Join(managerErr, benchmarkErr, serverErr)
}

// prepare returns once the manager has found every node drifted, and has come to rest.
func (b *bench) prepare(ctx context.Context) (_ *rollout, err error) {
	r := &rollout{bench: b, seen: newObserver(b.slots()), workloads: planWorkloads(b.machines, b.pods)}
	progress("creating %d Machines and %d pods", b.machines, b.machines*b.pods)
	if err := r.populate(ctx); err != nil {
		return nil, err
	}
	progress("starting the manager")
	if err := b.startManager(ctx); err != nil {
		return nil, err
	}
	if err := b.awaitConfigs(ctx, bootstrapv1.DriftedReason); err != nil {
		return nil, err
	}
	if b.largestBundle {
		if r.acceptedPackages, err = b.awaitPackages(ctx); err != nil {
			return nil, err
		}
	}
	if err := r.watch(ctx); err != nil {
		return nil, err
	}
	return r, b.awaitRest(ctx)
}

func (r *rollout) populate(ctx context.Context) (err error) {
	if err := r.createCluster(ctx); err != nil {
		return err
	}
	limit := intstr.FromString(fmt.Sprint(maxUnavailablePercent, "%"))
	if err := r.createPolicy(ctx, rolled, bootstrapv1.KopsMaintenancePolicySpec{MaxUnavailable: &limit}); err != nil {
		return err
	}
	if err := r.createDeployment(ctx, rolled, r.machines, bootstrapv1.KopsConfigSpec{}); err != nil {
		return err
	}
	if err := r.workloads.create(ctx, r.API.Client); err != nil || !r.largestBundle {
		return err
	}
	if r.bundleBytes, err = r.createLargestBundle(ctx); err != nil {
		return err
	}
	return r.createPackages(ctx)
}

// awaitConfigs waits until the UpToDate condition of each of the rollout's KopsConfigs has a reason.
func (b *bench) awaitConfigs(ctx context.Context, reason string) error {
	return b.await(ctx, time.Second, patience, func() (string, error) {
		configs := &bootstrapv1.KopsConfigList{}
		if err := b.API.Client.List(ctx, configs, client.MatchingLabels(selecting(rolled).MatchLabels)); err != nil {
			return "", err
		}
		for _, config := range configs.Items {
			if c := meta.FindStatusCondition(config.Status.Conditions, bootstrapv1.UpToDateCondition); c == nil || c.Reason != reason {
				return fmt.Sprintf("KopsConfig %s is not %s: %v", config.Name, reason, config.Status.Conditions), nil
			}
		}
		return "", nil
	})
}

func (r *rollout) watch(ctx context.Context) error {
	watches, err := cache.New(r.API.Config, cache.Options{Scheme: r.API.Scheme, DefaultTransform: cache.TransformStripManagedFields()})
	if err != nil {
		return err
	}
	if err := errors.Join(
		r.startAgents(ctx, watches), r.workloads.start(ctx, r.bench, watches),
		follow(ctx, r.bench, watches, &clusterv1.Machine{}, r.seeMachine), follow(ctx, r.bench, watches, &clusterv1.MachineDeployment{}, r.seeDeployment),
	); err != nil {
		return err
	}
	go func() { r.fail(watches.Start(ctx)) }()
	if !watches.WaitForCacheSync(ctx) {
		return errors.New("the benchmark's watches did not start")
	}
	return nil
}

func (r *rollout) seeMachine(machine *clusterv1.Machine) error {
	record, err := bootstrapv1.MaintenanceOf(machine)
	switch {
	case err != nil:
		return err
	case machine.Labels[clusterv1.MachineDeploymentNameLabel] == rolled:
		return r.seen.seeRecord(machine.Name, record, time.Now())
	case record.Run != nil:
		return fmt.Errorf("%s has a run, and should have waited", machine.Name)
	}
	return nil
}

func (r *rollout) seeDeployment(deployment *clusterv1.MachineDeployment) error {
	rollouts, err := bootstrapv1.RolloutsOf(deployment)
	switch upgrade := rollouts[bootstrapv1.MaintenanceUpgrade]; upgrade.State {
	case "", bootstrapv1.RolloutRunning:
		return err
	case bootstrapv1.RolloutCompleted:
		if int(upgrade.Done) != r.machines {
			return fmt.Errorf("the rollout is complete with %d of %d Machines done", upgrade.Done, r.machines)
		}
		r.completed.CompareAndSwap(nil, new(time.Now()))
		return nil
	default:
		return fmt.Errorf("the rollout is %s: %s", upgrade.State, upgrade.Message)
	}
}

func (r *rollout) run(ctx context.Context) (_ result, err error) {
	if r.before, err = r.read(ctx); err != nil {
		return result{}, err
	}
	profiled := make(chan error, 2)
	go func() { profiled <- r.profileCPU(ctx) }()
	go func() { profiled <- r.profileHeap(ctx) }()
	requested := time.Now()
	if err := r.requestUpgrade(ctx, &clusterv1.MachineDeployment{ObjectMeta: named(rolled)}); err != nil {
		return result{}, err
	}
	if err := r.awaitCompletion(ctx); err != nil {
		return result{}, err
	}
	r.wall = r.completed.Load().Sub(requested)
	if err := errors.Join(r.awaitConfigs(ctx, bootstrapv1.UpToDateReason), r.awaitRest(ctx)); err != nil {
		return result{}, err
	}
	var readErr, auditErr, finishErr error
	r.after, readErr = r.read(ctx)
	r.requests, auditErr = r.audit.between(requested, time.Now())
	if r.timings, finishErr = r.seen.finish(r.machines, requested); finishErr != nil {
		return result{}, finishErr
	}
	return r.result, errors.Join(readErr, auditErr, r.checkNodes(ctx), <-profiled, <-profiled)
}

func (r *rollout) awaitCompletion(ctx context.Context) error {
	return r.await(ctx, 100*time.Millisecond, r.timeout, func() (string, error) {
		if r.completed.Load() != nil {
			return "", nil
		}
		return fmt.Sprintf("%d of %d runs have ended", r.seen.ended(), r.machines), nil
	})
}

func (r *rollout) checkNodes(ctx context.Context) error {
	return concurrently(ctx, r.machines, func(ctx context.Context, i int) error {
		name, machine, n := machineName(rolled, i), &clusterv1.Machine{}, &corev1.Node{}
		if err := errors.Join(r.API.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, machine), r.API.Client.Get(ctx, client.ObjectKey{Name: name}, n)); err != nil {
			return err
		}
		if kubelet := n.Status.NodeInfo.KubeletVersion; kubelet != harness.StoreVersion || machine.Spec.Version != harness.StoreVersion {
			return fmt.Errorf("%s should be at %s, but its Machine is at %s and its kubelet at %s", name, harness.StoreVersion, machine.Spec.Version, kubelet)
		}
		return nil
	})
}

func (r *rollout) profileCPU(ctx context.Context) error {
	if r.cpuProfile == "" {
		return nil
	}
	return harness.SaveProfile(ctx, http.DefaultClient, "http://"+r.profiler, fmt.Sprintf("profile?seconds=%.0f", math.Ceil(r.ideal().Seconds())), r.cpuProfile)
}

func (r *rollout) profileHeap(ctx context.Context) error {
	if r.heapProfile == "" {
		return nil
	}
	if err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
		return r.seen.ended() >= r.machines/2, nil
	}); err != nil {
		return err
	}
	return harness.SaveProfile(ctx, http.DefaultClient, "http://"+r.profiler, "heap", r.heapProfile)
}
