// Package archive reads tar and zip files that may be hostile. It writes nothing itself, and passes
// on only entries that stay inside the archive's directory and within its stated size.
package archive

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/capkops/capkops/api/node"
)

const (
	// MaxEntries bounds files, directories and links together.
	MaxEntries    = 4096
	maxNameLength = 1024
)

// Kind is a kind of entry.
type Kind int

// Devices, pipes and sockets are refused.
const (
	File Kind = iota
	Dir
	Symlink
	// Hardlink is another name for an earlier File.
	Hardlink
	special
)

// Entry is one member of an archive.
type Entry struct {
	// Name is clean and relative, and passes through no entry but directories.
	Name string
	Kind Kind
	// Mode has the permission bits, less those that let a group or others write.
	Mode uint32
	// Target is a Symlink's text, or the Name of a Hardlink's file.
	Target string
}

// Walk calls visit with each entry in turn, and a File's content. It stops at the first entry that is not safe.
func Walk(name string, how node.Archive, visit func(Entry, io.Reader) error) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	w := &walker{how: how, visit: visit, seen: map[string]member{}}
	switch how.Format {
	case "tar":
		return w.tar(file)
	case "tar.gz":
		plain, err := gzip.NewReader(file)
		if err != nil {
			return fmt.Errorf("it is not a tar.gz file: %w", err)
		}
		return w.tar(plain)
	case "zip":
		return w.zip(file)
	}
	return fmt.Errorf("this agent does not know the format %q", how.Format)
}

type member struct {
	Entry
	size int64
}

type walker struct {
	how     node.Archive
	visit   func(Entry, io.Reader) error
	seen    map[string]member
	entries int
	bytes   int64
}

var tarKinds = map[byte]Kind{tar.TypeReg: File, tar.TypeDir: Dir, tar.TypeSymlink: Symlink, tar.TypeLink: Hardlink}

func (w *walker) tar(plain io.Reader) error {
	for reader := tar.NewReader(plain); ; {
		header, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("it is not a whole tar file: %w", err)
		case header.Typeflag == tar.TypeXGlobalHeader:
			continue
		}
		kind, known := tarKinds[header.Typeflag]
		if !known {
			kind = special
		}
		if err := w.take(member{Entry{header.Name, kind, uint32(header.Mode), header.Linkname}, header.Size}, reader); err != nil {
			return err
		}
	}
}

func (w *walker) zip(file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	reader, err := zip.NewReader(file, info.Size())
	if err != nil {
		return fmt.Errorf("it is not a zip file: %w", err)
	}
	for _, f := range reader.File {
		if err := w.zipMember(f); err != nil {
			return err
		}
	}
	return nil
}

var zipKinds = map[fs.FileMode]Kind{0: File, fs.ModeDir: Dir, fs.ModeSymlink: Symlink}

func (w *walker) zipMember(f *zip.File) error {
	content, err := f.Open()
	if err != nil {
		return fmt.Errorf("entry %q: %w", f.Name, err)
	}
	defer content.Close()
	kind, known := zipKinds[f.Mode().Type()]
	if !known {
		kind = special
	}
	m := member{Entry{Name: f.Name, Kind: kind, Mode: uint32(f.Mode().Perm())}, int64(f.UncompressedSize64)}
	if kind == Symlink {
		target, err := io.ReadAll(io.LimitReader(content, maxNameLength+1))
		if err != nil {
			return fmt.Errorf("entry %q: %w", f.Name, err)
		}
		m.Target = string(target)
	}
	return w.take(m, content)
}

// take relies on both readers to give no more than a header says.
func (w *walker) take(m member, content io.Reader) error {
	given := m.Name
	m.Mode &= 0o755
	keep, err := w.admit(&m)
	if err == nil && keep {
		err = w.visit(m.Entry, content)
	}
	if err != nil {
		return fmt.Errorf("entry %.100q: %w", given, err)
	}
	return nil
}

func (w *walker) admit(m *member) (keep bool, err error) {
	if w.entries++; w.entries > MaxEntries {
		return false, fmt.Errorf("the archive has more than %d entries", MaxEntries)
	}
	if m.Name, err = w.local(m.Name); err != nil {
		return false, err
	}
	if m.Name != "" {
		if err := errors.Join(w.checkKind(m), w.place(*m)); err != nil {
			return false, err
		}
	}
	if m.size < 0 || m.size > w.how.MaxBytes-w.bytes {
		return false, fmt.Errorf("the archive unpacks to more than its maxBytes of %d", w.how.MaxBytes)
	}
	w.bytes += m.size
	return m.Name != "", nil
}

// local returns a name without its leading directories, which is empty if nothing is left.
func (w *walker) local(name string) (string, error) {
	if !plain(name) || path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
		return "", errors.New("its name is not a plain path inside the archive's directory")
	}
	if name = path.Clean(name); name == "." {
		return "", nil
	}
	elements := strings.Split(name, "/")
	return path.Join(elements[min(w.how.StripComponents, len(elements)):]...), nil
}

func plain(name string) bool {
	return name != "" && len(name) <= maxNameLength && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

func (w *walker) checkKind(m *member) error {
	switch m.Kind {
	case special:
		return errors.New("it is not a file, a directory or a link")
	case Symlink:
		// In a clean path ".." comes only first, so it cannot climb out by way of another link.
		if !plain(m.Target) || path.IsAbs(m.Target) || !filepath.IsLocal(path.Join(path.Dir(m.Name), m.Target)) ||
			strings.Count(path.Clean(m.Target), "..") != strings.Count(m.Target, "..") {
			return fmt.Errorf("it links to %.100q, outside the archive's directory", m.Target)
		}
	case Hardlink:
		name, _ := w.local(m.Target) // A bad name gives none, which no entry has.
		file, ok := w.seen[name]
		if !ok || file.Kind != File {
			return fmt.Errorf("it links to %.100q, which is no earlier file of the archive", m.Target)
		}
		m.Target, m.Mode, m.size = name, file.Mode, file.size
	}
	return nil
}

func (w *walker) place(m member) error {
	if earlier, ok := w.seen[m.Name]; ok && (earlier.Kind != Dir || m.Kind != Dir) {
		return errors.New("an earlier entry has the same name")
	}
	for parent := path.Dir(m.Name); parent != "."; parent = path.Dir(parent) {
		if earlier, ok := w.seen[parent]; ok && earlier.Kind != Dir {
			return fmt.Errorf("it lies under %.100q, which is not a directory", parent)
		}
		w.seen[parent] = member{Entry: Entry{Name: parent, Kind: Dir}}
	}
	w.seen[m.Name] = m
	return nil
}
