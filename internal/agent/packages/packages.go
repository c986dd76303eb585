// Package packages is the job that installs, replaces and removes packages.
package packages

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
)

type change struct {
	*job.Env
	to *node.Packages

	// What earlier steps found: the host's packages, and those that the run will put in place.
	before, arriving journal.Packages
	// resolved maps each path in the body to the one that was checked, which has no link on the way.
	resolved map[string]string
	// modified are the managed files that had been changed before the run.
	modified []string
}

// Job returns a change of packages. It leaves nodeup running, which on a new node may have work left.
func Job(env *job.Env, to *node.Packages) job.Job {
	c := &change{Env: env, to: to}
	j := job.Job{
		Prepare:    []job.Step{{Doing: "reading the list of packages", Do: c.readList}},
		Apply:      []job.Step{{Doing: "noting which units run", Do: c.noteBystanders}, {Doing: "checking the managed files", Do: c.noteModified}},
		ApplyLimit: c.applyLimit,
		// The packages' commands need a running system, and their own files.
		Rollback:  &job.Rollback{Files: c.savedSet, Restore: c.restore, Verify: c.restartOld, NeedsRunningSystem: true},
		TimeLimit: c.timeLimit,
		Applied:   func(r *journal.Record) { r.PackagesChanged = true },
		// Last, because a rollback could not make them again on a full disk.
		Cleanup:       []job.Step{{Doing: "removing empty directories", Do: c.removeOldDirs}},
		Reboot:        to.Reboot,
		WithoutReboot: "the packages have changed",
	}
	for _, name := range to.Remove {
		j.Apply = append(j.Apply, packageStep("removing", name, func(ctx context.Context) error { return c.remove(ctx, name) }))
	}
	for _, p := range to.Install {
		j.Prepare = append(j.Prepare, packageStep("preparing", p.Name, func(ctx context.Context) error { return c.stage(ctx, p) }))
		j.Apply = append(j.Apply, packageStep("installing", p.Name, func(ctx context.Context) error { return c.install(ctx, p) }))
		j.AfterReboot = append(j.AfterReboot, packageStep("checking", p.Name, func(ctx context.Context) error {
			return c.awaitPackage(ctx, describe(p))
		}))
	}
	if !to.Reboot {
		j.Apply = append(j.Apply, job.Step{Doing: "starting the units that stopped with the others", Do: c.startBystanders})
	}
	j.Apply = append(j.Apply, job.Step{Doing: "watching the result", Do: c.watch}, job.Step{Doing: "writing the list of packages", Do: c.writeList},
		job.Step{Doing: "recording the managed files", Do: func(context.Context) error { return c.Baseline.RecordPackages(c.arriving, c.modified) }})
	return j
}

func packageStep(doing, name string, do func(context.Context) error) job.Step {
	return job.Step{Doing: doing + " " + name, Do: do, Culprit: name}
}

func describe(p node.Package) journal.Package {
	return journal.Package{Name: p.Name, Version: p.Version, Digest: p.Digest, Units: p.Start, Install: p.Install, Uninstall: p.Uninstall, Health: p.Health}
}

func (c *change) noteModified(context.Context) error {
	c.modified = c.Baseline.Modified()
	return nil
}

// touch records, before a package changes, what a rollback must undo.
func (c *change) touch(name string) error {
	return c.Journal.Commit(func(r *journal.Record) error {
		r.Touched = append(slices.Clip(r.Touched), journal.TouchedPackage{Old: c.before[name], New: c.arriving[name]})
		return nil
	})
}

func (c *change) remove(ctx context.Context, name string) error {
	old, present := c.before[name]
	if !present {
		return nil
	}
	if err := c.touch(name); err != nil {
		return err
	}
	if err := c.stopUnits(ctx, old); err != nil {
		return err
	}
	if err := c.runScript(ctx, "uninstall", old.Uninstall, old, ""); err != nil {
		return err
	}
	if err := c.removeFiles(old); err != nil {
		return err
	}
	return c.Host.Systemctl(ctx, "daemon-reload")
}

func (c *change) install(ctx context.Context, p node.Package) error {
	arriving, changes := c.arriving[p.Name]
	if !changes {
		return nil
	}
	old := c.before[p.Name]
	if err := c.touch(p.Name); err != nil {
		return err
	}
	if err := c.stopUnits(ctx, c.withoutPassedOn(old)); err != nil {
		return err
	}
	if err := c.removeFiles(old); err != nil {
		return err
	}
	if err := c.writeFiles(p); err != nil {
		return err
	}
	if err := c.Host.Systemctl(ctx, "daemon-reload"); err != nil {
		return err
	}
	if err := c.runScript(ctx, "install", p.Install, arriving, old.Version); err != nil {
		return err
	}
	if err := c.enableUnits(ctx, arriving); err != nil || p.AfterReboot {
		return err
	}
	return c.startPackage(ctx, arriving)
}

// withoutPassedOn leaves out the units that an earlier package of this run has taken over.
func (c *change) withoutPassedOn(old journal.Package) journal.Package {
	passed := sets.New[string]()
	for _, touched := range c.Journal.Get().Touched {
		if touched.New.Name != old.Name {
			passed.Insert(touched.New.Files...)
		}
	}
	old.Files = slices.DeleteFunc(slices.Clone(old.Files), passed.Has)
	old.Units = slices.DeleteFunc(slices.Clone(old.Units), func(unit string) bool { return passed.Has(host.UnitDir + unit) })
	return old
}

// watch sees that the node is as healthy as it was, and that the new units run without a restart.
func (c *change) watch(ctx context.Context) error {
	var again []job.Step
	for _, p := range c.to.Install {
		if p.AfterReboot {
			continue
		}
		for _, name := range c.arriving[p.Name].Units {
			first, err := c.Host.Unit(ctx, name)
			if err != nil {
				return err
			}
			again = append(again, packageStep("checking", p.Name, func(ctx context.Context) error {
				if now, err := c.Host.Unit(ctx, name); err != nil || (now.Active && now == first) {
					return err
				}
				return c.UnitFault(ctx, name, fmt.Errorf("%s does not keep running", name))
			}))
		}
	}
	// The commands' unused time must not keep an unhealthy node waiting until its pods are evicted.
	limited, cancel := context.WithTimeout(ctx, c.Timing.Rollback)
	defer cancel()
	if !c.to.KeepReady {
		job.Sleep(ctx, c.Timing.Settle)
	} else if err := c.AwaitHealth(limited, job.Expectation{Settle: c.Timing.Settle, Since: c.Journal.Get().Began}); err != nil {
		return err
	}
	return job.Run(ctx, again)
}

func (c *change) writeList(context.Context) error {
	list := maps.Clone(c.before)
	for _, name := range c.to.Remove {
		delete(list, name)
	}
	maps.Copy(list, c.arriving)
	return list.Write(c.Host.Disk)
}
