package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/internal/agent/installed"
)

// touchedPackage is a package that a run has begun to change. Old is zero for one that is new, and
// New for one that is being removed.
type touchedPackage struct {
	Old installed.Package `json:"old,omitzero"`
	New installed.Package `json:"new,omitzero"`
}

// restorePackages is restore for a change of packages. It leaves the kubelet running, and may be repeated.
func (a *agent) restorePackages(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	var folders []string
	for _, t := range slices.Backward(a.journal.get().Touched) {
		folders = append(folders, t.New.Folders...)
		limited, cancel := context.WithTimeout(ctx, a.Timing.limits().StopPackage(timeouts(t.New)))
		err := a.stopUnits(limited, t.New)
		if t.Old.Name == "" {
			err = errors.Join(err, a.runScript(limited, "uninstall", t.New.Uninstall, t.New, ""))
		}
		if cancel(); err != nil {
			klog.ErrorS(err, "Rolling back regardless", "package", t.New.Name)
		}
	}
	return retry(ctx, a.Timing.limits().RestoreFiles(), a.Timing.Retry, func(ctx context.Context) error {
		return errors.Join(restoreFiles(a.Host), a.removeFolders(folders), a.Host.Systemctl(ctx, "daemon-reload"))
	})
}

// revivePackages starts the packages whose files are back, and judges the node.
func (a *agent) revivePackages(ctx context.Context, r record) error {
	var removed, replaced []touchedPackage
	for _, t := range r.Touched {
		if t.New.Name == "" {
			removed = slices.Insert(removed, 0, t)
		} else if t.Old.Name != "" {
			replaced = append(replaced, t)
		}
	}
	// A package may have been unwell before the run, so that alone does not take the node out of service.
	unwell := func(who string, err error) {
		if err != nil {
			a.journal.note(func(r *record) { r.enter(r.State, fmt.Sprintf("%s; %s is not well either: %v", r.Reason, who, err)) })
		}
	}
	// The run's order was that of the new versions, so an old one may need a package that comes later.
	failed := slices.DeleteFunc(slices.Concat(replaced, removed), func(t touchedPackage) bool { return a.revive(context.WithoutCancel(ctx), t) == nil })
	for _, t := range failed {
		unwell(t.Old.Name+" "+t.Old.Version, a.revive(context.WithoutCancel(ctx), t))
	}
	ctx, cancel := context.WithTimeout(ctx, a.Timing.Rollback)
	defer cancel()
	unwell("another package", a.startBystanders(ctx))
	if !r.Body.Packages.KeepReady {
		return nil
	}
	return a.awaitHealth(ctx, expectation{since: time.Now(), settle: a.Timing.Settle})
}

func (a *agent) revive(ctx context.Context, t touchedPackage) error {
	ctx, cancel := context.WithTimeout(ctx, a.Timing.limits().RestartPackage(timeouts(t.Old)))
	defer cancel()
	err := a.runScript(ctx, "install", t.Old.Install, t.Old, t.New.Version)
	return errors.Join(err, a.startPackage(ctx, t.Old))
}
