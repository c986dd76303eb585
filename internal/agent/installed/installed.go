// Package installed is the host's list of its packages, with all that it takes to remove each.
package installed

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

const (
	// Path is the list's.
	Path   = "/var/lib/capkops/packages.json"
	format = 1
)

// Package is a package as it is on the host.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Digest  string `json:"digest"`
	// Files are its files and links, in the order in which they were written.
	Files []string `json:"files,omitempty"`
	// Folders are those that exist only for packages, each before those inside it.
	Folders   []string    `json:"folders,omitempty"`
	Units     []string    `json:"units,omitempty"`
	Install   node.Script `json:"install,omitzero"`
	Uninstall node.Script `json:"uninstall,omitzero"`
	Health    node.Script `json:"health,omitzero"`
}

// List holds packages by name.
type List map[string]Package

type file struct {
	Format   int  `json:"format"`
	Packages List `json:"packages"`
}

// Read returns the host's list.
func Read(disk host.Disk) (List, error) {
	content, err := disk.Read(Path)
	if errors.Is(err, fs.ErrNotExist) {
		return List{}, nil
	}
	stored := file{Packages: List{}}
	if err == nil {
		err = json.Unmarshal(content, &stored)
	}
	if err == nil && (stored.Format != format || stored.Packages == nil) {
		err = fmt.Errorf("it is not a list of format %d", format)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w: restore that file or replace the Machine", Path, err)
	}
	return stored.Packages, nil
}

// Write replaces the host's list. An empty one leaves no file.
func (l List) Write(disk host.Disk) error {
	if len(l) == 0 {
		return disk.Remove(Path)
	}
	content, err := json.Marshal(file{Format: format, Packages: l})
	if err != nil {
		return err
	}
	return disk.Write(Path, content, host.Mode(0o600))
}
