// Command capkops-agent upgrades and reboots the node that it runs on, as signed plans tell it to.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"k8s.io/klog/v2"

	"github.com/capkops/capkops/internal/agent"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/version"
)

const usage = `Usage: capkops-agent COMMAND

  install   Write, enable and start the agent's systemd units.
  version   Print the version.

The manager's pods use these, on kOps's own nodes:

  enroll    Install this agent on the pod's host, with the keys in $CAPKOPS_ENROLL.
  unenroll  Remove the agent and its files from the pod's host.

Its units use these:

  run       Carry out the plans for this node.
  recover   At boot, undo an upgrade that was interrupted.
  boot      At boot, have nodeup run to its end before the kubelet starts.
  guard     Before a start, put the old agent back if a new one has failed.
`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	status := run(ctx, os.Args[1:])
	stop()
	klog.Flush()
	os.Exit(status)
}

func run(ctx context.Context, args []string) int {
	if len(args) != 1 {
		fmt.Fprint(os.Stderr, usage)
		return 2
	}
	h := host.Host{Disk: host.Disk{Root: "/"}, System: host.Linux{}}
	var err error
	switch args[0] {
	case "install":
		err = agent.Install(ctx, h)
	case "enroll":
		err = inPod(ctx, h, enroll)
	case "unenroll":
		err = inPod(ctx, h, unenroll)
	case "run":
		err = agent.Run(ctx, agent.Options{Host: h, Timing: agent.DefaultTiming(), Started: notifySystemd})
	case "recover":
		err = agent.Recover(ctx, h)
	case "boot":
		if err = agent.Boot(ctx, h, agent.DefaultTiming()); err != nil {
			err = fmt.Errorf("nodeup has not run to its end: %w", err)
		}
	case "guard":
		err = agent.Guard(h)
	case "version", "--version":
		fmt.Println("capkops-agent", version.Version)
	case "help", "--help", "-h":
		fmt.Print(usage)
	default:
		fmt.Fprintf(os.Stderr, "capkops-agent: unknown command %q\n\n%s", args[0], usage)
		return 2
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "capkops-agent:", err)
		return 1
	}
	return 0
}

func notifySystemd() {
	if _, err := daemon.SdNotify(true, daemon.SdNotifyReady); err != nil {
		klog.ErrorS(err, "Cannot tell systemd that the agent has started")
	}
}
