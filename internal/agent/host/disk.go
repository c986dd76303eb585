// Package host is the agent's way to its machine: files, systemd and programs.
package host

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// TempName is the file, in the target's folder, through which Disk replaces a file.
const TempName = ".capkops-new"

// Change is a kind of change to a disk.
type Change string

// Only Allocate needs free space.
const (
	Allocate Change = "allocate"
	Relink   Change = "relink"
)

// Disk changes files so that each change is atomic, and durable once the call returns.
// Its paths are absolute, as seen from Root. Only one goroutine may write to a folder at a time.
type Disk struct {
	Root string
	// Intercept, if set, sees each change first and may refuse it. It is how faults are injected.
	Intercept func(change Change, path string) error
}

// Attributes are a file's Unix permission bits and owner.
type Attributes struct {
	Mode uint32 `json:"mode"`
	UID  int    `json:"uid"`
	GID  int    `json:"gid"`
}

// Mode returns the attributes of a file that belongs to this process.
func Mode(mode uint32) Attributes {
	return Attributes{Mode: mode, UID: os.Geteuid(), GID: os.Getegid()}
}

// AttributesOf returns a file's attributes.
func AttributesOf(info fs.FileInfo) Attributes {
	stat := info.Sys().(*syscall.Stat_t)
	return Attributes{Mode: uint32(stat.Mode) & 0o7777, UID: int(stat.Uid), GID: int(stat.Gid)} //nolint:unconvert // Mode is narrower on other systems.
}

// Path returns the name under which this process finds path.
func (d Disk) Path(path string) string { return filepath.Join(d.Root, path) }

// Read returns a file's content.
func (d Disk) Read(path string) ([]byte, error) { return os.ReadFile(d.Path(path)) }

// Exists reports whether there is anything at path.
func (d Disk) Exists(path string) bool {
	_, err := os.Lstat(d.Path(path))
	return err == nil
}

// Resolve returns the file that path leads to through symbolic links, or path if there is none.
func (d Disk) Resolve(path string) string {
	root, rootErr := filepath.EvalSymlinks(d.Root)
	target, err := filepath.EvalSymlinks(d.Path(path))
	if inside, ok := strings.CutPrefix(target, root); ok && err == nil && rootErr == nil {
		return filepath.Join("/", inside)
	}
	return path
}

// Digest returns a file's SHA-256 in hex.
func (d Disk) Digest(path string) (string, error) {
	file, err := os.Open(d.Path(path))
	if err != nil {
		return "", err
	}
	defer release(file)
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

// Literal returns the pattern that matches path alone.
func Literal(path string) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(path)
}

// Glob returns the paths that match any of the patterns, which must be well formed.
func (d Disk) Glob(patterns ...string) []string {
	var paths []string
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(filepath.Join(Literal(d.Root), pattern))
		for _, match := range matches {
			paths = append(paths, filepath.Join("/", strings.TrimPrefix(match, filepath.Clean(d.Root))))
		}
	}
	return paths
}

// Write replaces a file.
func (d Disk) Write(path string, content []byte, attributes Attributes) error {
	return d.Fill(path, attributes, func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	})
}

// Ensure writes a file unless it is as wanted already, and reports whether it wrote.
func (d Disk) Ensure(path string, content []byte, attributes Attributes) (bool, error) {
	info, statErr := os.Stat(d.Path(path))
	old, readErr := d.Read(path)
	if statErr == nil && readErr == nil && AttributesOf(info) == attributes && bytes.Equal(old, content) {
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
	return d.replace(Allocate, path, func(temp string) error {
		file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		defer release(file)
		if err := fill(file); err != nil {
			return err
		}
		if err := setAttributes(temp, attributes); err != nil {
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
	return d.Fill(to, attributes, func(w io.Writer) error {
		_, err := io.Copy(w, source)
		return err
	})
}

// Link replaces a file with a hard link to another, or with a copy where no link can be made.
func (d Disk) Link(from, to string) error {
	info, err := os.Stat(d.Path(from))
	if err != nil {
		return err
	}
	err = d.replace(Relink, to, func(temp string) error { return os.Link(d.Path(from), temp) })
	if errors.Is(err, syscall.EXDEV) || errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.EOPNOTSUPP) {
		return d.Copy(from, to, AttributesOf(info))
	}
	return err
}

// Symlink replaces a file with a symbolic link.
func (d Disk) Symlink(target, path string) error {
	return d.replace(Relink, path, func(temp string) error { return os.Symlink(target, temp) })
}

// Overwrite changes a file in place, which is not atomic. It is for a file that is a mount point.
func (d Disk) Overwrite(path string, content []byte) error {
	if err := d.allow(Allocate, path); err != nil {
		return err
	}
	file, err := os.OpenFile(d.Path(path), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer release(file)
	if _, err := file.Write(content); err != nil {
		return err
	}
	return errors.Join(file.Truncate(int64(len(content))), file.Sync())
}

// SetAttributes changes a file's permissions and owner.
func (d Disk) SetAttributes(path string, attributes Attributes) error {
	if err := d.allow(Relink, path); err != nil {
		return err
	}
	return setAttributes(d.Path(path), attributes)
}

// Remove deletes those of the files and folders that exist.
func (d Disk) Remove(paths ...string) error {
	for _, path := range paths {
		if !d.Exists(path) {
			continue
		}
		if err := d.allow(Relink, path); err != nil {
			return err
		}
		if err := os.RemoveAll(d.Path(path)); err != nil {
			return err
		}
		if err := syncDir(filepath.Dir(d.Path(path))); err != nil {
			return err
		}
	}
	return nil
}

// MakeDir creates a folder and its parents.
func (d Disk) MakeDir(path string, mode fs.FileMode) error {
	if d.Exists(path) {
		return nil
	}
	parent := filepath.Dir(path)
	if parent != path {
		if err := d.MakeDir(parent, 0o755); err != nil {
			return err
		}
	}
	if err := d.allow(Allocate, path); err != nil {
		return err
	}
	if err := os.MkdirAll(d.Path(path), mode); err != nil {
		return err
	}
	return syncDir(d.Path(parent))
}

func (d Disk) replace(change Change, path string, create func(temp string) error) error {
	if err := d.MakeDir(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := d.allow(change, path); err != nil {
		return err
	}
	dir := filepath.Dir(d.Path(path))
	temp := filepath.Join(dir, TempName)
	// One may be left from a crash, or by renaming a hard link onto its twin, which does nothing.
	_ = os.Remove(temp)
	defer func() { _ = os.Remove(temp) }()
	if err := create(temp); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	if err := os.Rename(temp, d.Path(path)); err != nil {
		return err
	}
	return syncDir(dir)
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

// setAttributes changes the owner first, because that clears the set-user-ID bit.
func setAttributes(name string, attributes Attributes) error {
	if err := os.Chown(name, attributes.UID, attributes.GID); err != nil {
		return err
	}
	return syscall.Chmod(name, attributes.Mode)
}

func syncDir(name string) error {
	dir, err := os.Open(name)
	if err != nil {
		return err
	}
	defer release(dir)
	return dir.Sync()
}

// release closes a file that was only read, or whose writes Sync has checked.
func release(file *os.File) { _ = file.Close() }
