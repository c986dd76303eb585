package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/kube"
)

// crashLoop is how many starts of the kubelet show that waiting is of no use.
const crashLoop = 10

// Expectation says what counts as healthy.
type Expectation struct {
	// Version, if set, is what the kubelet must report.
	Version string
	// Settle is how long the node must be healthy, with no restart.
	Settle time.Duration
	// Since bounds the search for an error in the units' logs.
	Since time.Time
	// AtBoot waits out a crash loop, since the network may be late.
	AtBoot bool
	// Live says that the kubelet has kept running, so only a static pod whose manifest has changed needs time to settle.
	Live bool
	// Holds, if set, is asked at each look. Its error ends the wait.
	Holds func(context.Context) error
}

func (want Expectation) check(ctx context.Context) error {
	if want.Holds == nil {
		return nil
	}
	return want.Holds(ctx)
}

// UnconfirmedError means that the host is healthy, and the API server could not be asked.
type UnconfirmedError struct{ error }

// sample is one look at the node.
type sample struct {
	kubelet, containerd host.Unit
	// problem is nil if the node is healthy. culprit is the unit that may know more.
	problem error
	culprit string
}

// AwaitHealth waits until ctx ends for the node to be healthy, and otherwise says why it is not.
func (e *Env) AwaitHealth(ctx context.Context, want Expectation) error {
	var last sample
	var healthySince time.Time
	var unhealthyPod error
	starts, pods := map[string]bool{}, e.watchStaticPods(want)
	for ; pods.patient() || len(starts) <= crashLoop; Sleep(ctx, e.Timing.Poll) {
		now := e.sample(ctx, want)
		steady := now.problem == nil && last.problem == nil && now.kubelet == last.kubelet && now.containerd == last.containerd
		podProblem := pods.check(ctx, steady)
		broken := want.check(ctx)
		if ctx.Err() != nil {
			break // The sample was cut short.
		}
		if broken != nil {
			return broken
		}
		if last = now; !steady {
			healthySince, unhealthyPod = time.Now(), nil
		} else if time.Since(healthySince) >= want.Settle {
			if unhealthyPod = podProblem; podProblem == nil || pods.hopeless {
				return podProblem
			}
		}
		starts[now.kubelet.Invocation] = true
	}
	if unhealthyPod != nil {
		return unhealthyPod
	}
	if len(starts) > crashLoop && last.culprit != host.ContainerdUnit {
		last.problem, last.culprit = errors.New("the kubelet keeps restarting"), host.KubeletUnit
	}
	return e.explain(ctx, last, want.Since)
}

func (e *Env) sample(ctx context.Context, want Expectation) sample {
	var s sample
	var containerdErr, kubeletErr error
	s.containerd, containerdErr = e.Host.Unit(ctx, host.ContainerdUnit)
	s.kubelet, kubeletErr = e.Host.Unit(ctx, host.KubeletUnit)
	bootID, bootErr := e.Host.BootID()
	switch s.problem = errors.Join(containerdErr, kubeletErr, bootErr); {
	case s.problem != nil:
	case !s.containerd.Active:
		s.problem, s.culprit = errors.New("containerd is not running"), host.ContainerdUnit
	case !s.kubelet.Active:
		s.problem, s.culprit = errors.New("the kubelet is not running"), host.KubeletUnit
	default:
		if n, err := e.API.Node(ctx); err != nil {
			s.problem = UnconfirmedError{fmt.Errorf("the Node cannot be read: %w", err)}
		} else {
			s.problem, s.culprit = judgeNode(n, want.Version, bootID), host.KubeletUnit
		}
	}
	return s
}

func judgeNode(n *kube.Node, version, bootID string) error {
	switch info := n.Status.NodeInfo; {
	case n.Ready().Status != "True":
		return fmt.Errorf("the Node is not Ready (%s)", n.Ready().Message)
	case info.BootID != bootID:
		return errors.New("the kubelet has not reported since the host booted")
	case version != "" && info.KubeletVersion != version:
		return fmt.Errorf("the kubelet reports %s, not %s", info.KubeletVersion, version)
	}
	return nil
}

// explain adds the culprit's logged error to a problem.
func (e *Env) explain(ctx context.Context, s sample, since time.Time) error {
	if s.problem == nil {
		s.problem = errors.New("the node did not stay healthy for long enough")
		s.culprit = cmp.Or(s.culprit, host.KubeletUnit)
	}
	if s.culprit == "" {
		return s.problem
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if said := e.Host.UnitError(ctx, s.culprit, since); said != "" {
		return fmt.Errorf("%w: %s says: %s", s.problem, s.culprit, said)
	}
	return s.problem
}

// UnitFault adds to a problem the error that a unit has logged since the run began.
func (e *Env) UnitFault(ctx context.Context, unit string, problem error) error {
	return e.explain(ctx, sample{problem: problem, culprit: unit}, e.Journal.Get().Began)
}
