// Package backup saves a listed set of paths and puts it back.
//
// Restoring makes hard links to the saved files, so it needs no free space where both are on one
// file system. It may be interrupted and repeated.
package backup

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/capkops/capkops/internal/agent/host"
)

const (
	format = 1
	// Larger files are binaries, which are replaced and never edited, so a hard link preserves them.
	largestCopy = 1 << 20
)

// Set says what to save, as glob patterns.
type Set struct {
	// Files are restored in this order, and new matches are removed. A directory stands for all in it.
	Files []string `json:"files"`
	// Scratch is not saved, but new matches are removed.
	Scratch []string `json:"scratch"`
}

type manifest struct {
	Format       int      `json:"format"`
	Set          Set      `json:"set"`
	Entries      []entry  `json:"entries"`
	ScratchFound []string `json:"scratchFound"`
}

type entry struct {
	Path       string          `json:"path"`
	Attributes host.Attributes `json:"attributes"`
	// Either Copy, where the content is kept, or a symbolic link's Target.
	Copy   string `json:"copy,omitempty"`
	Target string `json:"target,omitempty"`
}

// Store is a directory that holds one saved Set.
type Store struct {
	Disk host.Disk
	Dir  string
	// Resolved, if set, reports whether the links in a Set's paths have been resolved. No link is
	// then followed, so that one which appears later cannot lead Restore to other files.
	Resolved func(Set) bool
}

func (s Store) with(set Set) Store {
	if s.Resolved != nil && s.Resolved(set) {
		s.Disk = s.Disk.WithoutLinks()
	}
	return s
}

func (s Store) manifestPath() string { return s.Dir + "/manifest.json" }

// Save replaces what the store holds.
func (s Store) Save(set Set) error {
	if err := s.Discard(); err != nil {
		return err
	}
	if err := s.Disk.MakeDir(s.Dir, 0o700); err != nil {
		return err
	}
	s = s.with(set)
	paths, err := s.expand(set.Files)
	if err != nil {
		return err
	}
	m := manifest{Format: format, Set: set, ScratchFound: s.Disk.Glob(set.Scratch...)}
	for i, path := range paths {
		e, err := s.save(path, s.Dir+"/"+strconv.Itoa(i))
		if err != nil {
			return err
		}
		m.Entries = append(m.Entries, e)
	}
	content, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return s.Disk.Write(s.manifestPath(), content, host.Mode(0o600))
}

func (s Store) save(path, kept string) (entry, error) {
	info, err := os.Lstat(s.Disk.Path(path))
	if err != nil {
		return entry{}, err
	}
	e := entry{Path: path, Attributes: host.AttributesOf(info)}
	if info.Mode()&fs.ModeSymlink != 0 {
		e.Target, err = os.Readlink(s.Disk.Path(path))
		return e, err
	}
	e.Copy = kept
	if info.Size() > largestCopy {
		return e, s.Disk.Link(path, kept)
	}
	if err := s.Disk.Clone(path, kept); err != nil {
		return e, err
	}
	// The copy may become the file again, so it needs the file's SELinux label, where there is one.
	label := make([]byte, 1024)
	if n, err := unix.Getxattr(s.Disk.Path(path), "security.selinux", label); err == nil {
		_ = unix.Setxattr(s.Disk.Path(kept), "security.selinux", label[:n], 0)
	}
	return e, nil
}

// Discard empties the store.
func (s Store) Discard() error { return s.Disk.Remove(s.manifestPath(), s.Dir) }

// Restore puts back all that it can, and returns what went wrong with the rest.
func (s Store) Restore() error {
	m, err := s.load()
	if err != nil {
		return err
	}
	s = s.with(m.Set)
	var errs []error
	for _, path := range s.Disk.Glob(m.Set.Scratch...) {
		if !slices.Contains(m.ScratchFound, path) {
			errs = append(errs, s.Disk.Remove(path))
		}
	}
	for _, e := range m.Entries {
		errs = append(errs, s.restore(e))
	}
	present, err := s.expand(m.Set.Files)
	errs = append(errs, err)
	for _, path := range present {
		if !m.holds(path) {
			errs = append(errs, s.Disk.RemoveFiles(path))
		}
	}
	return errors.Join(errs...)
}

func (s Store) restore(e entry) error {
	if !s.intact(e) {
		if err := s.putBack(e); err != nil {
			return err
		}
	}
	info, err := os.Lstat(s.Disk.Path(e.Path))
	if err != nil || e.Target != "" || host.AttributesOf(info) == e.Attributes {
		return err
	}
	return s.Disk.SetAttributes(e.Path, e.Attributes)
}

func (s Store) putBack(e entry) error {
	if e.Target != "" {
		return s.Disk.Symlink(e.Target, e.Path)
	}
	err := s.Disk.Link(e.Copy, e.Path)
	switch {
	case errors.Is(err, syscall.ENOSPC):
		// On another file system, the new file has to make room for the old.
		if err := s.Disk.RemoveFiles(e.Path); err != nil {
			return err
		}
		return s.Disk.Link(e.Copy, e.Path)
	case errors.Is(err, syscall.EBUSY):
		// A mount point, as /etc/hosts often is.
		content, err := s.Disk.Read(e.Copy)
		if err != nil {
			return err
		}
		return s.Disk.Overwrite(e.Path, content)
	}
	return err
}

// Changed reports whether the content at any of the paths, or under them, is not as it was saved.
func (s Store) Changed(paths ...string) (bool, error) {
	m, err := s.load()
	if err != nil {
		return false, err
	}
	present, err := s.expand(m.Set.Files)
	watched := func(file string) bool {
		return slices.ContainsFunc(paths, func(path string) bool { return strings.HasPrefix(file+"/", path+"/") })
	}
	return slices.ContainsFunc(m.Entries, func(e entry) bool { return watched(e.Path) && !s.intact(e) }) ||
		slices.ContainsFunc(present, func(path string) bool { return watched(path) && !m.holds(path) }), err
}

func (m manifest) holds(path string) bool {
	return slices.ContainsFunc(m.Entries, func(e entry) bool { return e.Path == path })
}

func (s Store) intact(e entry) bool {
	if e.Target != "" {
		target, err := os.Readlink(s.Disk.Path(e.Path))
		return err == nil && target == e.Target
	}
	live, liveErr := os.Lstat(s.Disk.Path(e.Path))
	kept, keptErr := os.Lstat(s.Disk.Path(e.Copy))
	if liveErr != nil || keptErr != nil || !live.Mode().IsRegular() || live.Size() != kept.Size() {
		return false
	}
	if os.SameFile(live, kept) {
		return true
	}
	liveDigest, liveErr := s.Disk.Digest(e.Path)
	keptDigest, keptErr := s.Disk.Digest(e.Copy)
	return liveErr == nil && keptErr == nil && liveDigest == keptDigest
}

// expand returns the files and symbolic links that the patterns stand for.
func (s Store) expand(patterns []string) ([]string, error) {
	var paths []string
	for _, match := range s.Disk.Glob(patterns...) {
		top := s.Disk.Path(match)
		err := filepath.WalkDir(top, func(name string, d fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			path := match + strings.TrimPrefix(name, top)
			if (d.Type().IsRegular() || d.Type()&fs.ModeSymlink != 0) && !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return paths, nil
}

func (s Store) load() (manifest, error) {
	var m manifest
	content, err := s.Disk.Read(s.manifestPath())
	if err == nil {
		err = json.Unmarshal(content, &m)
	}
	if err != nil {
		return m, fmt.Errorf("reading the list of saved files: %w", err)
	}
	if m.Format != format {
		return m, fmt.Errorf("%s has format %d and this agent reads format %d", s.manifestPath(), m.Format, format)
	}
	return m, nil
}
