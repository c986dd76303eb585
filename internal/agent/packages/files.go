package packages

import (
	"context"
	"errors"
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/fetch"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/journal"
	"github.com/capkops/capkops/internal/agent/packages/archive"
)

// disk is for the packages' paths, which were resolved when they were claimed.
func (c *change) disk() host.Disk { return c.Host.WithoutLinks() }

func (c *change) writeFiles(p node.Package) error {
	for _, artifact := range p.Artifacts {
		download := fetch.StagedPath(artifact.Artifact)
		var err error
		if artifact.Archive == (node.Archive{}) {
			err = c.disk().Copy(download, c.resolved[artifact.Path], host.Mode(artifact.Mode))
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
		if err := c.disk().Write(c.resolved[file.Path], file.Content, host.Mode(file.Mode)); err != nil {
			return err
		}
	}
	return nil
}

func (c *change) writeEntry(dir string, entry archive.Entry, content io.Reader) error {
	path, claimed := c.resolved[dir+"/"+entry.Name]
	if !claimed {
		return errors.New("the archive has changed since it was checked")
	}
	switch entry.Kind {
	case archive.Dir:
		return c.disk().MakeDir(path, 0o755)
	case archive.Symlink:
		return c.disk().Symlink(entry.Target, path)
	case archive.Hardlink:
		return c.disk().Link(c.resolved[dir+"/"+entry.Target], path)
	}
	return c.disk().Stream(content, path, host.Mode(entry.Mode))
}

// removeFiles removes a package's files, last first, but for those that have passed to its new
// version or to an earlier package of this run.
func (c *change) removeFiles(old journal.Package) error {
	kept := map[string]bool{}
	for _, touched := range c.Journal.Get().Touched {
		for _, file := range touched.New.Files {
			kept[file] = true
		}
	}
	for _, file := range slices.Backward(old.Files) {
		if !kept[file] {
			if err := c.disk().Remove(file); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *change) removeOldDirs(context.Context) error {
	var dirs []string
	for _, old := range c.before {
		dirs = append(dirs, old.Directories...)
	}
	return c.removeDirs(dirs)
}

// removeDirs leaves those that an installed package has, or that hold anything, such as a daemon's data.
func (c *change) removeDirs(dirs []string) error {
	list, err := journal.ReadPackages(c.Host.Disk)
	if err != nil {
		return err
	}
	unused := sets.New(dirs...)
	for _, p := range list {
		unused.Delete(p.Directories...)
	}
	innerFirst := sets.List(unused)
	slices.Reverse(innerFirst)
	return c.disk().RemoveEmptyDirs(innerFirst...)
}
