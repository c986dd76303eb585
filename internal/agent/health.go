package agent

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

// expectation says what counts as healthy.
type expectation struct {
	// version, if set, is what the kubelet must report.
	version string
	// settle is how long all must be well, with no restart.
	settle time.Duration
	// since bounds the search for an error in the units' logs.
	since time.Time
	// patient waits out a crash loop, as at boot, when the network may be late.
	patient bool
}

// unconfirmedError means that all is well on the host, and the API server could not be asked.
type unconfirmedError struct{ error }

// sample is one look at the node.
type sample struct {
	kubelet, containerd host.Unit
	// problem is nil if all is well. culprit is the unit that may know more.
	problem error
	culprit string
}

// awaitHealth waits until ctx ends for the node to be healthy, and otherwise says why it is not.
func (a *agent) awaitHealth(ctx context.Context, want expectation) error {
	var last sample
	var wellSince time.Time
	starts := map[string]bool{}
	for ; want.patient || len(starts) <= crashLoop; sleep(ctx, a.Timing.Poll) {
		now := a.sample(ctx, want)
		if ctx.Err() != nil {
			break // The sample was cut short.
		}
		if now.problem != nil || last.problem != nil || now.kubelet != last.kubelet || now.containerd != last.containerd {
			wellSince = time.Now()
		}
		if last = now; now.problem == nil && time.Since(wellSince) >= want.settle {
			return nil
		}
		starts[now.kubelet.Invocation] = true
	}
	if len(starts) > crashLoop && last.culprit != host.ContainerdUnit {
		last.problem, last.culprit = errors.New("the kubelet keeps restarting"), host.KubeletUnit
	}
	return a.explain(ctx, last, want.since)
}

func (a *agent) sample(ctx context.Context, want expectation) sample {
	var s sample
	var containerdErr, kubeletErr error
	s.containerd, containerdErr = a.Host.Unit(ctx, host.ContainerdUnit)
	s.kubelet, kubeletErr = a.Host.Unit(ctx, host.KubeletUnit)
	bootID, bootErr := a.Host.BootID()
	switch s.problem = errors.Join(containerdErr, kubeletErr, bootErr); {
	case s.problem != nil:
	case !s.containerd.Active:
		s.problem, s.culprit = errors.New("containerd is not running"), host.ContainerdUnit
	case !s.kubelet.Active:
		s.problem, s.culprit = errors.New("the kubelet is not running"), host.KubeletUnit
	default:
		if n, err := a.api.Node(ctx); err != nil {
			s.problem = unconfirmedError{fmt.Errorf("the Node cannot be read: %w", err)}
		} else {
			s.problem, s.culprit = judgeNode(n, want.version, bootID), host.KubeletUnit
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

// explain adds the culprit's own words to a problem.
func (a *agent) explain(ctx context.Context, s sample, since time.Time) error {
	if s.problem == nil {
		s.problem = errors.New("the node did not stay healthy for long enough")
		s.culprit = cmp.Or(s.culprit, host.KubeletUnit)
	}
	if s.culprit == "" {
		return s.problem
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if said := a.Host.UnitError(ctx, s.culprit, since); said != "" {
		return fmt.Errorf("%w: %s says: %s", s.problem, s.culprit, said)
	}
	return s.problem
}
