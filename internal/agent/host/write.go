package host

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
)

// Write replaces a file.
func (d Disk) Write(path string, content []byte, attributes Attributes) error {
	return d.Stream(bytes.NewReader(content), path, attributes)
}

// Has reports whether a file is as wanted.
func (d Disk) Has(path string, content []byte, attributes Attributes) bool {
	info, statErr := os.Stat(d.Path(path))
	old, readErr := d.Read(path)
	return statErr == nil && readErr == nil && AttributesOf(info) == attributes && bytes.Equal(old, content)
}

// Ensure writes a file unless it is as wanted already, and reports whether it wrote.
func (d Disk) Ensure(path string, content []byte, attributes Attributes) (bool, error) {
	if d.Has(path, content, attributes) {
		return false, nil
	}
	err := d.Write(path, content, attributes)
	if errors.Is(err, syscall.EBUSY) {
		err = d.Overwrite(path, content)
	}
	return true, err
}

// Fill replaces a file with what fill writes, unless that fails.
func (d Disk) Fill(path string, attributes Attributes, fill func(io.Writer) error) error {
	return d.replace(Allocate, path, func(dir *os.Root) error {
		file, err := dir.OpenFile(TempName, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		defer release(file)
		if err := fill(file); err != nil {
			return err
		}
		if err := setAttributes(file, attributes); err != nil {
			return err
		}
		return file.Sync()
	})
}

// Copy replaces a file with a copy of another.
func (d Disk) Copy(from, to string, attributes Attributes) error {
	source, err := os.Open(d.Path(from))
	if err != nil {
		return err
	}
	defer release(source)
	return d.Stream(source, to, attributes)
}

// Link replaces a file with a hard link to another, or with a copy where no link can be made.
func (d Disk) Link(from, to string) error {
	source, err := d.openDir(filepath.Dir(from))
	if err == nil {
		defer release(source)
		_, err = source.Lstat(filepath.Base(from))
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", from, err)
	}
	err = d.replace(Relink, to, func(dir *os.Root) error {
		return withFile(source, func(fromDir *os.File) error {
			return withFile(dir, func(toDir *os.File) error {
				return unix.Linkat(int(fromDir.Fd()), filepath.Base(from), int(toDir.Fd()), TempName, 0)
			})
		})
	})
	if errors.Is(err, syscall.EXDEV) || errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.EOPNOTSUPP) {
		return d.Clone(from, to)
	}
	return err
}

// Clone replaces a file with a copy of a regular file, which has that file's attributes.
func (d Disk) Clone(from, to string) error {
	source, err := d.openRegular(from, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer release(source)
	info, err := source.Stat()
	if err != nil {
		return err
	}
	return d.Stream(source, to, AttributesOf(info))
}

// Stream replaces a file with what it reads.
func (d Disk) Stream(source io.Reader, path string, attributes Attributes) error {
	return d.Fill(path, attributes, func(w io.Writer) error {
		_, err := io.Copy(w, source)
		return err
	})
}

// Symlink replaces a file with a symbolic link.
func (d Disk) Symlink(target, path string) error {
	return d.replace(Relink, path, func(dir *os.Root) error { return dir.Symlink(target, TempName) })
}

// Overwrite changes a file in place, which is not atomic. It is for a file that is a mount point.
func (d Disk) Overwrite(path string, content []byte) error {
	if err := d.allow(Allocate, path); err != nil {
		return err
	}
	file, err := d.openRegular(path, os.O_WRONLY)
	if err != nil {
		return err
	}
	defer release(file)
	if _, err := file.Write(content); err != nil {
		return err
	}
	return errors.Join(file.Truncate(int64(len(content))), file.Sync())
}

func (d Disk) allow(change Change, path string) error {
	if d.Intercept == nil {
		return nil
	}
	if err := d.Intercept(change, path); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

// SetAttributes changes a regular file's permissions and owner.
func (d Disk) SetAttributes(path string, attributes Attributes) error {
	if err := d.allow(Relink, path); err != nil {
		return err
	}
	file, err := d.openRegular(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer release(file)
	return setAttributes(file, attributes)
}

// Remove deletes those of the files and directories that exist, with all in them.
func (d Disk) Remove(paths ...string) error { return d.remove(paths, (*os.Root).RemoveAll) }

// RemoveFiles deletes those of the paths that are not directories.
func (d Disk) RemoveFiles(paths ...string) error {
	return d.remove(paths, func(dir *os.Root, name string) error {
		err := unlink(dir, name, 0)
		if info, statErr := dir.Lstat(name); statErr == nil && info.IsDir() {
			return nil
		}
		return err
	})
}

// RemoveEmptyDirs deletes those of the paths that are empty directories.
func (d Disk) RemoveEmptyDirs(paths ...string) error {
	return d.remove(paths, func(dir *os.Root, name string) error {
		err := unlink(dir, name, unix.AT_REMOVEDIR)
		// A mount point, or a directory on a read-only file system, gives another error before ENOTEMPTY.
		if entries, readErr := fs.ReadDir(dir.FS(), name); readErr == nil && len(entries) == 0 && !errors.Is(err, syscall.ENOTDIR) {
			return err
		}
		return nil
	})
}

func unlink(dir *os.Root, name string, flags int) error {
	return withFile(dir, func(file *os.File) error { return unix.Unlinkat(int(file.Fd()), name, flags) })
}

func (d Disk) remove(paths []string, do func(dir *os.Root, name string) error) error {
	for _, path := range paths {
		if !d.Exists(path) {
			continue
		}
		if err := d.change(Relink, path, do); errors.Is(err, errLink) {
			klog.InfoS("Not removing what may be someone else's file", "cause", err)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// MakeDir creates a directory and its parents.
func (d Disk) MakeDir(path string, mode fs.FileMode) error {
	if d.Exists(path) {
		return nil
	}
	parent := filepath.Dir(path)
	if parent == path {
		return os.MkdirAll(d.Root, mode)
	}
	if err := d.MakeDir(parent, 0o755); err != nil {
		return err
	}
	return d.change(Allocate, path, func(dir *os.Root, name string) error { return dir.MkdirAll(name, mode) })
}

// replace has create make TempName in path's directory, and renames that.
func (d Disk) replace(change Change, path string, create func(dir *os.Root) error) error {
	if err := d.MakeDir(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return d.change(change, path, func(dir *os.Root, name string) error {
		// One may be left from a crash, or by renaming a hard link onto its twin, which does nothing.
		_ = dir.Remove(TempName)
		defer func() { _ = dir.Remove(TempName) }()
		if err := create(dir); err != nil {
			return err
		}
		return dir.Rename(TempName, name)
	})
}

// setAttributes changes the owner first, because that clears the set-user-ID bit.
func setAttributes(file *os.File, attributes Attributes) error {
	if err := file.Chown(attributes.UID, attributes.GID); err != nil {
		return err
	}
	return syscall.Fchmod(int(file.Fd()), attributes.Mode)
}
