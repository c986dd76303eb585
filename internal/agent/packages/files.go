package packages

import (
	"context"
	"io"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/fetch"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/journal"
	"github.com/capkops/capkops/internal/agent/packages/archive"
)

func (c *change) writeFiles(p node.Package) error {
	for _, artifact := range p.Artifacts {
		download := fetch.StagedPath(artifact.Artifact)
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

func (c *change) writeEntry(folder string, entry archive.Entry, content io.Reader) error {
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
			if err := c.Host.Remove(file); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *change) removeOldFolders(context.Context) error {
	var folders []string
	for _, old := range c.before {
		folders = append(folders, old.Directories...)
	}
	return c.removeFolders(folders)
}

// removeFolders leaves those that an installed package has, or that hold anything, such as a daemon's data.
func (c *change) removeFolders(folders []string) error {
	list, err := journal.ReadPackages(c.Host.Disk)
	if err != nil {
		return err
	}
	unused := sets.New(folders...)
	for _, p := range list {
		unused.Delete(p.Directories...)
	}
	for _, folder := range slices.Backward(sets.List(unused)) {
		if entries, err := os.ReadDir(c.Host.Path(folder)); err == nil && len(entries) == 0 {
			if err := c.Host.Remove(folder); err != nil {
				return err
			}
		}
	}
	return nil
}
