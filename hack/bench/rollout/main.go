// The benchmark times an upgrade of a MachineDeployment under the real manager, whose nodes have
// scripted agents. It reads /proc, so it needs Linux.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/capkops/capkops/hack/bench/harness"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

const (
	maxUnavailablePercent = 10
	// patience bounds each wait but that for the rollout.
	patience = 5 * time.Minute
)

type options struct {
	machines, pods                      int
	agentTime, timeout                  time.Duration
	largestBundle, waiting              bool
	cpuProfile, heapProfile, managerLog string
	manager                             string
	managerFlags                        []string
}

func (o options) slots() int { return max(1, o.machines*maxUnavailablePercent/100) }

// ideal is the time that the agents alone need.
func (o options) ideal() time.Duration {
	return time.Duration((o.machines+o.slots()-1)/o.slots()) * o.agentTime
}

type bench struct {
	options
	*harness.Servers
	audit   *auditLog
	cluster *clusterv1.Cluster
	// installed is the digest of the configuration that each node starts with.
	installed string
	process   *testenv.Process
	// profiler is the address of the manager's pprof server.
	profiler string
	// fail ends the benchmark from any goroutine.
	fail context.CancelCauseFunc
}

func main() {
	var o options
	flag.IntVar(&o.machines, "machines", 1000, "Machines to upgrade")
	flag.DurationVar(&o.agentTime, "agent-time", 30*time.Second, "how long each agent takes to change its host")
	flag.IntVar(&o.pods, "pods", 0, "pods on each node, each of a different ReplicaSet")
	flag.BoolVar(&o.largestBundle, "largest-bundle", false, "activate the largest bundle that the API server admits, and ask for its packages on other Machines")
	flag.BoolVar(&o.waiting, "waiting", false, "after the rollout, measure what waiting requests cost, which takes four minutes")
	flag.StringVar(&o.cpuProfile, "cpu-profile", "", "file for a CPU profile of the manager, from the request until the ideal time")
	flag.StringVar(&o.heapProfile, "heap-profile", "", "file for a heap profile of the manager, taken when half of the nodes are done")
	flag.StringVar(&o.managerLog, "manager-log", "", "file for the manager's log")
	flag.StringVar(&o.manager, "manager", harness.Manager, "the manager's binary, which also gets any arguments after --")
	flag.DurationVar(&o.timeout, "timeout", time.Hour, "how long the rollout may take")
	flag.Parse()
	o.managerFlags = flag.Args()
	harness.Main(func(ctx context.Context) error {
		return harness.InTempDir(func(dir string) error { return run(ctx, o, dir) })
	})
}

func run(ctx context.Context, o options, dir string) (err error) {
	if o.machines < 1 || o.pods < 0 || o.agentTime < time.Second {
		return errors.New("give at least one Machine, no negative number of pods, and an agent time of at least 1s")
	}
	b := &bench{options: o}
	if b.audit, err = newAuditLog(dir); err != nil {
		return err
	}
	if b.Servers, err = harness.Start(filepath.Join(dir, "store"), func(env *envtest.Environment) {
		flags := env.ControlPlane.GetAPIServer().Configure()
		// No controller runs that would take the not-ready taint off a new Node.
		flags.Append("disable-admission-plugins", "TaintNodesByCondition")
		for name, value := range b.audit.serverFlags() {
			flags.Set(name, value)
		}
	}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Stop()) }()
	releases := teststore.NewReleases()
	defer releases.Close()
	if err := b.Store.SetFileRepository(releases.URL); err != nil {
		return err
	}

	ctx, b.fail = context.WithCancelCause(ctx)
	defer b.fail(nil)
	if err = b.measure(ctx); ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return b.stopManager(err)
}

func (b *bench) measure(ctx context.Context) error {
	r, err := b.prepare(ctx)
	if err != nil {
		return err
	}
	progress("upgrading, for which %s is ideal", b.ideal())
	result, err := r.run(ctx)
	if err != nil {
		return err
	}
	// The figures come first, so that a failure of the waiting requests does not lose them.
	if err := b.report(result); err != nil {
		return err
	}
	if b.waiting {
		if err := b.measureWaiting(ctx); err != nil {
			return err
		}
	}
	if ctx.Err() == nil {
		fmt.Printf("\nratio to ideal: wall=%.2f requests=%.1f\n", result.wall.Seconds()/b.ideal().Seconds(), b.perNode(len(result.requests)))
	}
	return nil
}

func progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, time.Now().Format(time.TimeOnly)+" "+format+"\n", args...)
}

func (b *bench) startManager(ctx context.Context) error {
	user, err := b.API.ManagerUser(ctx)
	if err != nil {
		return err
	}
	kubeconfig, err := user.KubeConfig()
	if err != nil {
		return err
	}
	path := filepath.Join(b.API.Dir, "manager.kubeconfig")
	if err := os.WriteFile(path, kubeconfig, 0o600); err != nil {
		return err
	}
	if b.profiler, err = testenv.FreeAddress(); err != nil {
		return err
	}
	flags := []string{"--kubeconfig=" + path, "--health-addr=0", "--diagnostics-address=0", "--profiler-address=" + b.profiler}
	b.process, err = b.API.StartProcess(exec.Command(b.manager, append(flags, b.managerFlags...)...))
	return err
}

// stopManager adds the end of the manager's log to a failure.
func (b *bench) stopManager(failure error) error {
	if b.process == nil {
		return failure
	}
	b.process.Kill()
	log := b.process.Log()
	if failure != nil {
		lines := strings.Split(strings.TrimSpace(log), "\n")
		failure = fmt.Errorf("%w\nthe manager's log ends:\n%s", failure, strings.Join(lines[max(0, len(lines)-10):], "\n"))
	}
	if b.managerLog == "" {
		return failure
	}
	return errors.Join(failure, os.WriteFile(b.managerLog, []byte(log), 0o600))
}

// await asks until nothing is missing, and otherwise fails with what was missing last.
func (b *bench) await(ctx context.Context, interval, timeout time.Duration, check func() (missing string, err error)) error {
	var missing string
	reported := time.Now()
	err := wait.PollUntilContextTimeout(ctx, interval, timeout, true, func(context.Context) (done bool, err error) {
		if b.process.Exited() {
			return false, errors.New("the manager has exited")
		}
		if missing, err = check(); missing != "" && time.Since(reported) > 20*time.Second {
			progress("%s", missing)
			reported = time.Now()
		}
		return missing == "", err
	})
	if wait.Interrupted(err) {
		return fmt.Errorf("after %s, %s", timeout, missing)
	}
	return err
}

// awaitRest returns once the manager has written nothing for a while.
func (b *bench) awaitRest(ctx context.Context) error {
	const rest = 3 * time.Second
	began := time.Now()
	return b.await(ctx, rest/6, patience, func() (string, error) {
		requests, err := b.audit.between(time.Now().Add(-rest), time.Now())
		if written := writes(requests); len(written) > 0 {
			return "the manager has nothing to do and still writes: " + written[0].String(), err
		}
		if time.Since(began) < rest {
			return "the manager may not have begun", err
		}
		return "", err
	})
}
