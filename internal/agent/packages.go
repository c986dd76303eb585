package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/archive"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/installed"
	"github.com/capkops/capkops/internal/protocol"
)

// packageChange is the part of a run that installs and removes packages.
type packageChange struct {
	*agent
	to *node.Packages

	// What earlier steps found: the host's packages, and those that the run will put in place.
	before, arriving installed.List
}

// packageError blames a package for a failure.
type packageError struct {
	name string
	error
}

func (e packageError) Unwrap() error { return e.error }

func culpritOf(err error) string {
	blamed, _ := errors.AsType[packageError](err)
	return blamed.name
}

func packageStep(doing, name string, do func(context.Context) error) step {
	return step{doing + " " + name, func(ctx context.Context) error {
		if err := do(ctx); err != nil {
			return packageError{name, err}
		}
		return nil
	}}
}

func (c *packageChange) addTo(j *job) {
	j.prepare = append(j.prepare, step{"reading the list of packages", c.readList})
	j.found = c.savedPatterns
	j.apply = append(j.apply, step{"noting which units run", c.noteBystanders})
	for _, name := range c.to.Remove {
		j.apply = append(j.apply, packageStep("removing", name, func(ctx context.Context) error { return c.remove(ctx, name) }))
	}
	for _, p := range c.to.Install {
		j.prepare = append(j.prepare, packageStep("preparing", p.Name, func(ctx context.Context) error { return c.stage(ctx, p) }))
		j.apply = append(j.apply, packageStep("installing", p.Name, func(ctx context.Context) error { return c.install(ctx, p) }))
		j.afterReboot = append(j.afterReboot, packageStep("checking", p.Name, func(ctx context.Context) error {
			return c.awaitPackage(ctx, describe(p))
		}))
	}
	if !c.to.Reboot {
		j.apply = append(j.apply, step{"starting the units that stopped with the others", c.startBystanders})
	}
	j.apply = append(j.apply, step{"watching the result", c.watch}, step{"writing the list of packages", c.writeList})
	j.applyLimit = c.applyLimit
	// Last, because a rollback could not make them again on a full disk.
	j.afterwards = append(j.afterwards, step{"removing empty folders", c.removeOldFolders})
}

func (c *packageChange) applyLimit() time.Duration {
	var removed, added []protocol.Timeouts
	for _, name := range c.to.Remove {
		removed = append(removed, timeouts(c.before[name]))
	}
	for _, p := range c.arriving {
		added = append(added, timeouts(p))
	}
	return c.Timing.limits().ApplyPackages(removed, added)
}

// timeLimit bounds applying and rolling back the run's packages.
func (a *agent) timeLimit(r record) time.Duration {
	if r.Body.Packages == nil || r.State == node.StatePreparing {
		return 0
	}
	list, _ := installed.Read(a.Host.Disk) // The run fails on a list that cannot be read.
	before := map[string]protocol.Timeouts{}
	for name, p := range list {
		before[name] = timeouts(p)
	}
	// The list may describe the new versions by now.
	for _, t := range r.Touched {
		before[cmp.Or(t.Old.Name, t.New.Name)] = timeouts(t.Old)
	}
	return a.Timing.limits().Packages(r.Body.Packages, before)
}

func timeouts(p installed.Package) protocol.Timeouts {
	return protocol.Timeouts{Install: p.Install.Timeout, Uninstall: p.Uninstall.Timeout, Health: p.Health.Timeout}
}

func describe(p node.Package) installed.Package {
	return installed.Package{Name: p.Name, Version: p.Version, Digest: p.Digest, Units: p.Start, Install: p.Install, Uninstall: p.Uninstall, Health: p.Health}
}

// touch records, before a package changes, what a rollback must undo.
func (c *packageChange) touch(name string) error {
	return c.journal.commit(func(r *record) error {
		r.Touched = append(slices.Clip(r.Touched), touchedPackage{Old: c.before[name], New: c.arriving[name]})
		return nil
	})
}

func (c *packageChange) remove(ctx context.Context, name string) error {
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

func (c *packageChange) install(ctx context.Context, p node.Package) error {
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
func (c *packageChange) withoutPassedOn(old installed.Package) installed.Package {
	passed := sets.New[string]()
	for _, touched := range c.journal.get().Touched {
		if touched.New.Name != old.Name {
			passed.Insert(touched.New.Files...)
		}
	}
	old.Files = slices.DeleteFunc(slices.Clone(old.Files), passed.Has)
	old.Units = slices.DeleteFunc(slices.Clone(old.Units), func(unit string) bool { return passed.Has(unitDir + unit) })
	return old
}

// removeFiles removes a package's files, last first, but for those that have passed to its new
// version or to an earlier package of this run.
func (c *packageChange) removeFiles(old installed.Package) error {
	kept := map[string]bool{}
	for _, touched := range c.journal.get().Touched {
		for _, file := range touched.New.Files {
			kept[file] = true
		}
	}
	for _, file := range slices.Backward(old.Files) {
		if !kept[file] {
			if err := c.Host.Remove(file); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *packageChange) removeOldFolders(context.Context) error {
	var folders []string
	for _, old := range c.before {
		folders = append(folders, old.Folders...)
	}
	return c.removeFolders(folders)
}

// removeFolders leaves those that an installed package has, or that hold anything, such as a daemon's data.
func (a *agent) removeFolders(folders []string) error {
	list, err := installed.Read(a.Host.Disk)
	if err != nil {
		return err
	}
	unused := sets.New(folders...)
	for _, p := range list {
		unused.Delete(p.Folders...)
	}
	for _, folder := range slices.Backward(sets.List(unused)) {
		if entries, err := os.ReadDir(a.Host.Path(folder)); err == nil && len(entries) == 0 {
			if err := a.Host.Remove(folder); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *packageChange) writeFiles(p node.Package) error {
	for _, artifact := range p.Artifacts {
		download := stagedDownload(artifact.Artifact)
		var err error
		if artifact.Archive == (node.Archive{}) {
			err = c.Host.Copy(download, artifact.Path, host.Mode(artifact.Mode))
		} else {
			err = archive.Walk(c.Host.Path(download), artifact.Archive, func(entry archive.Entry, content io.Reader) error {
				return c.writeEntry(artifact.Path, entry, content)
			})
		}
		if err != nil {
			return err
		}
	}
	for _, file := range p.Files {
		if err := c.Host.Write(file.Path, file.Content, host.Mode(file.Mode)); err != nil {
			return err
		}
	}
	return nil
}

func (c *packageChange) writeEntry(folder string, entry archive.Entry, content io.Reader) error {
	// An earlier package's command may have made a link since the archive was checked.
	if err := c.checkNoLinkBetween(folder, entry); err != nil {
		return err
	}
	path := folder + "/" + entry.Name
	switch entry.Kind {
	case archive.Folder:
		return c.Host.MakeDir(path, 0o755)
	case archive.Symlink:
		return c.Host.Symlink(entry.Target, path)
	case archive.Hardlink:
		return c.Host.Link(folder+"/"+entry.Target, path)
	}
	return c.Host.Fill(path, host.Mode(entry.Mode), func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
}

// watch sees that the node is as well as it was, and that the new units run without a restart.
func (c *packageChange) watch(ctx context.Context) error {
	var again []step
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
				return c.unitFault(ctx, name, fmt.Errorf("%s does not keep running", name))
			}))
		}
	}
	// The commands' unused time must not keep a sick node waiting until its pods are evicted.
	limited, cancel := context.WithTimeout(ctx, c.Timing.Rollback)
	defer cancel()
	if !c.to.KeepReady {
		sleep(ctx, c.Timing.Settle)
	} else if err := c.awaitHealth(limited, expectation{settle: c.Timing.Settle, since: c.journal.get().Began}); err != nil {
		return err
	}
	return runSteps(ctx, again)
}

func (c *packageChange) writeList(context.Context) error {
	list := maps.Clone(c.before)
	for _, name := range c.to.Remove {
		delete(list, name)
	}
	maps.Copy(list, c.arriving)
	return list.Write(c.Host.Disk)
}
