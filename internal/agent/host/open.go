package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Each change opens its directory once and then works relative to it, so that what was checked is
// what is changed, whatever else renames things meanwhile.

var errLink = errors.New("is a symbolic link now, which the agent does not follow here")

// WithoutLinks returns a Disk for paths whose links have been resolved. It changes nothing that lies
// behind a symbolic link, which must have appeared since. The directories of the agent and of
// systemd are exempt: only root writes there, and their paths are used unresolved.
func (d Disk) WithoutLinks() Disk {
	d.noLinks = true
	return d
}

func (d Disk) followsLinksTo(dir string) bool {
	return !d.noLinks || slices.ContainsFunc([]string{StateDir + "/", NodeupCache + "/", UnitDir}, func(own string) bool {
		return strings.HasPrefix(dir+"/", own)
	})
}

func (d Disk) openDir(path string) (*os.Root, error) {
	if path == filepath.Dir(path) || d.followsLinksTo(path) {
		return os.OpenRoot(d.Path(path))
	}
	parent, err := d.openDir(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer release(parent)
	want, err := lstatNoLink(parent, path)
	if err != nil {
		return nil, err
	}
	dir, err := parent.OpenRoot(filepath.Base(path))
	if err != nil {
		return nil, err
	}
	// An os.Root follows the links that stay inside it.
	if got, err := dir.Stat("."); err != nil || !os.SameFile(want, got) {
		release(dir)
		return nil, errors.Join(err, fmt.Errorf("%s was replaced while it was being opened", path))
	}
	return dir, nil
}

func lstatNoLink(dir *os.Root, path string) (fs.FileInfo, error) {
	info, err := dir.Lstat(filepath.Base(path))
	if err == nil && info.Mode()&fs.ModeSymlink != 0 {
		return nil, fmt.Errorf("%s %w", path, errLink)
	}
	return info, err
}

// behindLink reports whether a link keeps this Disk from changing path.
func (d Disk) behindLink(path string) bool {
	if !d.noLinks {
		return false
	}
	dir, err := d.openDir(filepath.Dir(path))
	if err == nil {
		release(dir)
	}
	return errors.Is(err, errLink)
}

// openRegular opens the regular file at path itself, and never one that a link there leads to.
func (d Disk) openRegular(path string, flag int) (*os.File, error) {
	dir, err := d.openDir(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer release(dir)
	want, err := lstatNoLink(dir, path)
	if err != nil {
		return nil, err
	}
	// Opening a pipe would otherwise wait.
	file, err := dir.OpenFile(filepath.Base(path), flag|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if got, err := file.Stat(); err != nil || !os.SameFile(want, got) || !got.Mode().IsRegular() {
		release(file)
		return nil, errors.Join(err, fmt.Errorf("%s is no longer a regular file", path))
	}
	return file, nil
}

// change lets do change one name in path's directory, and makes the result durable.
func (d Disk) change(change Change, path string, do func(dir *os.Root, name string) error) error {
	path = filepath.Clean(path)
	if err := d.allow(change, path); err != nil {
		return err
	}
	dir, err := d.openDir(filepath.Dir(path))
	if err == nil {
		defer release(dir)
		err = do(dir, filepath.Base(path))
	}
	if err == nil {
		err = withFile(dir, (*os.File).Sync)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

// withFile is for the calls that os.Root lacks.
func withFile(dir *os.Root, do func(*os.File) error) error {
	file, err := dir.Open(".")
	if err != nil {
		return err
	}
	defer release(file)
	return do(file)
}
