package packages

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/backup"
	"github.com/capkops/capkops/internal/agent/baseline"
	"github.com/capkops/capkops/internal/agent/fetch"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/journal"
	"github.com/capkops/capkops/internal/agent/packages/archive"
)

func (c *change) readList(context.Context) (err error) {
	c.arriving, c.resolved = journal.Packages{}, map[string]string{}
	c.before, err = journal.ReadPackages(c.Host.Disk)
	return err
}

// stage downloads a package and lists all that it will write, while the node is still in service.
func (c *change) stage(ctx context.Context, p node.Package) error {
	if len(validation.IsQualifiedName(node.ComponentAnnotationPrefix+p.Name)) > 0 || node.IsBuiltInComponent(p.Name) {
		return errors.New("its name is invalid, or that of a component which the agent reports itself")
	}
	if old, present := c.before[p.Name]; present && old.Digest == p.Digest {
		return nil
	}
	claims := c.newClaims(p)
	for _, artifact := range p.Artifacts {
		if err := c.download(ctx, artifact.Artifact); err != nil {
			return err
		}
		if err := claims.artifact(artifact); err != nil {
			return err
		}
	}
	for _, file := range p.Files {
		if err := claims.file(file.Path); err != nil {
			return err
		}
	}
	c.arriving[p.Name] = claims.Package
	return nil
}

func (c *change) download(ctx context.Context, artifact node.Artifact) error {
	settings, err := c.Settings()
	if err != nil {
		return err
	}
	if !fetch.ValidDigest(artifact) {
		return fmt.Errorf("the artifact %q needs a SHA-256 in lower-case hex", artifact.URLs)
	}
	return c.Fetcher(settings.Proxy).Fetch(ctx, artifact, fetch.StagedPath(artifact), nil)
}

// claims collects the paths of one package, and refuses those that are not free.
type claims struct {
	journal.Package
	change *change
	// owners holds the files that stay or arrive, and freed those that the run removes or replaces.
	owners map[string]string
	freed  map[string]bool
	// dirs holds those that exist for packages, and whether this one has listed them.
	dirs map[string]bool
}

func (c *change) newClaims(p node.Package) *claims {
	cl := &claims{Package: describe(p), change: c, owners: map[string]string{}, freed: map[string]bool{}, dirs: map[string]bool{}}
	for name, other := range c.before {
		leaves := slices.Contains(c.to.Remove, name) ||
			slices.ContainsFunc(c.to.Install, func(p node.Package) bool { return p.Name == name && p.Digest != other.Digest })
		cl.learn(other, leaves)
	}
	for _, other := range c.arriving {
		cl.learn(other, false)
	}
	return cl
}

func (cl *claims) learn(other journal.Package, leaves bool) {
	for _, file := range other.Files {
		if leaves {
			cl.freed[file] = true
		} else {
			cl.owners[file] = other.Name
		}
	}
	for _, dir := range other.Directories {
		cl.dirs[dir] = false
	}
}

func (cl *claims) artifact(artifact node.PackageArtifact) error {
	if artifact.Archive == (node.Archive{}) {
		return cl.file(artifact.Path)
	}
	c, files := cl.change, len(cl.Files)
	err := archive.Walk(c.Host.Path(fetch.StagedPath(artifact.Artifact)), artifact.Archive, func(entry archive.Entry, content io.Reader) error {
		if err := c.checkNoLinkBetween(artifact.Path, entry); err != nil {
			return err
		}
		if entry.Kind == archive.Dir {
			given := artifact.Path + "/" + entry.Name
			c.resolved[given] = c.realDir(given)
			return cl.dir(c.resolved[given])
		}
		if _, err := io.Copy(io.Discard, content); err != nil {
			return err
		}
		return cl.file(artifact.Path + "/" + entry.Name)
	})
	if err == nil && len(cl.Files) == files {
		err = errors.New("it holds no file: check its stripComponents")
	}
	if err != nil {
		return fmt.Errorf("the archive for %s: %w", artifact.Path, err)
	}
	return nil
}

func (cl *claims) file(given string) error {
	c := cl.change
	if !path.IsAbs(given) || path.Clean(given) != given || path.Base(given) == host.TempName {
		return fmt.Errorf("%q is not a plain absolute path", given)
	}
	file := path.Join(c.realDir(path.Dir(given)), path.Base(given))
	if err := cl.dir(path.Dir(file)); err != nil {
		return err
	}
	_, isDir := cl.dirs[file]
	switch owner, taken := cl.owners[file]; {
	case taken:
		return fmt.Errorf("%s belongs to package %s: give one of them another path", given, owner)
	case isDir:
		return fmt.Errorf("%s is a package's directory: give the file another path", given)
	case cl.freed[file]:
	case c.Host.Exists(file), path.Dir(given)+"/" == host.UnitDir && len(c.Host.Glob(host.InUnitDirs(host.Literal(path.Base(file)))...)) > 0:
		return fmt.Errorf("%s is on the node already and no package put it there: choose another path", given)
	}
	cl.owners[file], cl.Files = cl.Name, append(cl.Files, file)
	c.resolved[given] = file
	return nil
}

func (cl *claims) dir(dir string) error {
	disk := cl.change.Host.Disk
	listed, forPackages := cl.dirs[dir]
	if listed || dir == "/" {
		return nil
	}
	if slices.Contains([]string{host.StateDir, path.Dir(node.AgentSettingsPath), host.NodeupCache}, dir) {
		return fmt.Errorf("%s belongs to capkops: choose another path", dir)
	}
	if err := cl.dir(path.Dir(dir)); err != nil {
		return err
	}
	info, err := os.Lstat(disk.Path(dir))
	if _, taken := cl.owners[dir]; taken || (err == nil && !info.IsDir()) {
		return fmt.Errorf("%s is needed as a directory and is not one: choose another path", dir)
	}
	if forPackages || err != nil {
		cl.dirs[dir], cl.Directories = true, append(cl.Directories, dir)
	}
	return nil
}

// realDir follows links such as /lib, so that a file has only one name.
func (c *change) realDir(dir string) string {
	if c.Host.Exists(dir) || dir == "/" {
		return c.Host.Resolve(dir)
	}
	return path.Join(c.realDir(path.Dir(dir)), path.Base(dir))
}

// checkNoLinkBetween keeps an entry from leaving its directory through a link that the host has.
func (c *change) checkNoLinkBetween(dir string, entry archive.Entry) error {
	name := entry.Name
	if entry.Kind != archive.Dir {
		name = path.Dir(name)
	}
	for ; name != "."; name = path.Dir(name) {
		if info, err := os.Lstat(c.Host.Path(dir + "/" + name)); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			return fmt.Errorf("%s/%s is a symbolic link on this node, which an archive may not follow", dir, name)
		}
	}
	return nil
}

// savedSet covers the files of each package that changes, and the links that enable its units.
func (c *change) savedSet() backup.Set {
	patterns := []string{journal.PackagesPath, baseline.Path}
	for _, name := range slices.Concat(c.to.Remove, slices.Sorted(maps.Keys(c.arriving))) {
		for _, file := range slices.Concat(c.before[name].Files, c.arriving[name].Files) {
			patterns = append(patterns, host.Literal(file), host.Literal(path.Dir(file))+"/"+host.TempName)
			if unit, isUnit := strings.CutPrefix(file, host.UnitDir); isUnit {
				patterns = append(patterns, host.UnitDir+"*/"+host.Literal(unit))
			}
		}
	}
	slices.Sort(patterns)
	return backup.Set{Files: slices.Compact(patterns)}
}
