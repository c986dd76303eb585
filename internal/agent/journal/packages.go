package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

const (
	// PackagesPath is that of the host's list of packages, which has all that it takes to remove each.
	PackagesPath   = host.StateDir + "/packages.json"
	packagesFormat = 1
)

// Package is a package as it is on the host.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Digest  string `json:"digest"`
	// Files are its files and links, in the order in which they were written.
	Files []string `json:"files,omitempty"`
	// Directories are those that exist only for packages, each before those inside it.
	Directories []string    `json:"folders,omitempty"`
	Units       []string    `json:"units,omitempty"`
	Install     node.Script `json:"install,omitzero"`
	Uninstall   node.Script `json:"uninstall,omitzero"`
	Health      node.Script `json:"health,omitzero"`
}

// Packages holds packages by name.
type Packages map[string]Package

type packagesFile struct {
	Format   int      `json:"format"`
	Packages Packages `json:"packages"`
}

// ReadPackages returns the host's list.
func ReadPackages(disk host.Disk) (Packages, error) {
	content, err := disk.Read(PackagesPath)
	if errors.Is(err, fs.ErrNotExist) {
		return Packages{}, nil
	}
	stored := packagesFile{Packages: Packages{}}
	if err == nil {
		err = json.Unmarshal(content, &stored)
	}
	if err == nil && (stored.Format != packagesFormat || stored.Packages == nil) {
		err = fmt.Errorf("it is not a list of format %d", packagesFormat)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w: restore that file or replace the Machine", PackagesPath, err)
	}
	return stored.Packages, nil
}

// Write replaces the host's list. An empty one leaves no file.
func (l Packages) Write(disk host.Disk) error {
	if len(l) == 0 {
		return disk.Remove(PackagesPath)
	}
	content, err := json.Marshal(packagesFile{Format: packagesFormat, Packages: l})
	if err != nil {
		return err
	}
	return disk.Write(PackagesPath, content, host.Mode(0o600))
}

// TouchedPackage is a package that a run has begun to change. Old is zero for one that is new, and
// New for one that is being removed.
type TouchedPackage struct {
	Old Package `json:"old,omitzero"`
	New Package `json:"new,omitzero"`
}
