package node

import (
	"slices"
	"time"
)

const (
	// PackagesTaint, with the effect NoSchedule, keeps workloads off a new Node until it has its packages.
	PackagesTaint = Prefix + "packages"
	// AwaitsPackagesAnnotation marks a Machine that a KopsPackage selected before it booted. It is
	// kept on the Machine so that nobody can have a Node pass for new by tainting it.
	AwaitsPackagesAnnotation = Prefix + "awaits-packages"
	// RetryAnnotation on a KopsPackage takes any ID. A new one tries again what has failed.
	RetryAnnotation = Prefix + "retry"
)

// IsBuiltInComponent reports whether the agent uses the name for a component annotation of its own.
func IsBuiltInComponent(name string) bool {
	return slices.Contains([]string{"agent", "containerd", "kubelet", "nodeup", "runc"}, name)
}

// Packages is a change to a node's packages. Those that it does not name stay as they are.
type Packages struct {
	// Remove is done first. Each package comes before those that it needs.
	Remove []string `json:"remove,omitempty"`
	// Install adds or replaces packages. Each comes after those that it needs.
	Install []Package `json:"install,omitempty"`
	// Reboot is used instead of the Body's. An agent that knows no packages then finds nothing to do
	// and fails the run, where it would otherwise reboot and report success.
	Reboot bool `json:"reboot,omitempty"`
	// KeepReady says that the Node is Ready and must be so afterwards.
	KeepReady bool `json:"keepReady,omitempty"`
}

// Package is one version of a package for one architecture, with its templates filled in.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// Digest identifies all that reaches the host.
	Digest    string            `json:"digest"`
	Artifacts []PackageArtifact `json:"artifacts,omitempty"`
	// Files include those of the units.
	Files []File `json:"files,omitempty"`
	// Start names the units to enable and start, in order.
	Start     []string `json:"start,omitempty"`
	Install   Script   `json:"install,omitzero"`
	Uninstall Script   `json:"uninstall,omitzero"`
	Health    Script   `json:"health,omitzero"`
	// AfterReboot leaves the units' start and the health check to the run's reboot.
	AfterReboot bool `json:"afterReboot,omitempty"`
}

// PackageArtifact is a download and its place on the host.
type PackageArtifact struct {
	Artifact `json:",inline"`
	// Path is the file's, or the directory into which an archive is unpacked.
	Path    string  `json:"path"`
	Mode    uint32  `json:"mode,omitempty"`
	Archive Archive `json:"archive,omitzero"`
}

// Archive says how to unpack a download.
type Archive struct {
	// Format is tar, tar.gz or zip.
	Format string `json:"format"`
	// MaxBytes bounds the unpacked files together.
	MaxBytes        int64 `json:"maxBytes"`
	StripComponents int   `json:"stripComponents,omitempty"`
}

// Script is run by bash, as root.
type Script struct {
	Text    string        `json:"text"`
	Timeout time.Duration `json:"timeout"`
}
