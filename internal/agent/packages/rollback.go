package packages

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
)

// restore leaves the kubelet running, and may be repeated.
func (c *change) restore(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	var dirs []string
	for _, t := range slices.Backward(c.Journal.Get().Touched) {
		dirs = append(dirs, t.New.Directories...)
		limited, cancel := context.WithTimeout(ctx, c.Timing.Limits().StopPackage(timeouts(t.New)))
		err := c.stopUnits(limited, t.New)
		if t.Old.Name == "" {
			err = errors.Join(err, c.runScript(limited, "uninstall", t.New.Uninstall, t.New, ""))
		}
		if cancel(); err != nil {
			klog.ErrorS(err, "Rolling back regardless", "package", t.New.Name)
		}
	}
	return job.Retry(ctx, c.Timing.Limits().RestoreFiles(), c.Timing.Retry, func(ctx context.Context) error {
		return errors.Join(c.RestoreFiles(), c.removeDirs(dirs), c.Host.Systemctl(ctx, "daemon-reload"))
	})
}

// restartOld starts the packages whose files are back, and judges the node.
func (c *change) restartOld(ctx context.Context) error {
	var removed, replaced []journal.TouchedPackage
	for _, t := range c.Journal.Get().Touched {
		if t.New.Name == "" {
			removed = slices.Insert(removed, 0, t)
		} else if t.Old.Name != "" {
			replaced = append(replaced, t)
		}
	}
	// A package may have been unhealthy before the run, so that alone does not take the node out of service.
	noteUnhealthy := func(who string, err error) {
		if err != nil {
			c.Journal.Note(func(r *journal.Record) {
				r.Enter(r.State, fmt.Sprintf("%s; %s is not healthy either: %v", r.Reason, who, err))
			})
		}
	}
	// The run's order was that of the new versions, so an old one may need a package that comes later.
	failed := slices.DeleteFunc(slices.Concat(replaced, removed), func(t journal.TouchedPackage) bool { return c.reinstall(context.WithoutCancel(ctx), t) == nil })
	for _, t := range failed {
		noteUnhealthy(t.Old.Name+" "+t.Old.Version, c.reinstall(context.WithoutCancel(ctx), t))
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timing.Rollback)
	defer cancel()
	noteUnhealthy("another package", c.startBystanders(ctx))
	if !c.to.KeepReady {
		return nil
	}
	return c.AwaitHealth(ctx, job.Expectation{Since: time.Now(), Settle: c.Timing.Settle})
}

func (c *change) reinstall(ctx context.Context, t journal.TouchedPackage) error {
	ctx, cancel := context.WithTimeout(ctx, c.Timing.Limits().RestartPackage(timeouts(t.Old)))
	defer cancel()
	err := c.runScript(ctx, "install", t.Old.Install, t.Old, t.New.Version)
	return errors.Join(err, c.startPackage(ctx, t.Old))
}
