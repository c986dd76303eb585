// Package host is the agent's way to its machine: files, systemd and binaries.
package host

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// TempName is the file, in the target's directory, through which Disk replaces a file.
const TempName = ".capkops-new"

// Change is a kind of change to a disk.
type Change string

// Only Allocate needs free space.
const (
	Allocate Change = "allocate"
	Relink   Change = "relink"
)

// Disk changes files so that each change is atomic, and durable once the call returns.
// Its paths are absolute, as seen from Root. Only one goroutine may write to a directory at a time.
type Disk struct {
	Root string
	// Intercept, if set, sees each change first and may refuse it. It is how faults are injected.
	Intercept func(change Change, path string) error

	noLinks bool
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
			if path := filepath.Join("/", strings.TrimPrefix(match, filepath.Clean(d.Root))); !d.behindLink(path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// release closes what was only read, or a file whose writes Sync has checked.
func release(file io.Closer) { _ = file.Close() }
