package v1beta1

const (
	// MaintenancePackages is a change to a node's packages.
	MaintenancePackages MaintenanceKind = "Packages"
	// SourcePackage is the KopsPackages of the Machine's Cluster.
	SourcePackage MaintenanceSource = "KopsPackage"
)

// PackageRecord is the part of a MaintenanceRecord that holds a Machine's packages.
// Only an authenticated report changes what is installed.
type PackageRecord struct {
	Installed []InstalledPackage `json:"installed,omitempty"`
	Failures  []PackageFailure   `json:"failures,omitempty"`
}

// InstalledPackage is what the manager must know of a package when its bundle is gone.
type InstalledPackage struct {
	Name       PackageName          `json:"name"`
	Version    SemanticVersion      `json:"version"`
	Digest     string               `json:"digest"`
	Disruption PackageDisruption    `json:"disruption"`
	Requires   []PackageRequirement `json:"requires,omitempty"`
}

// PackageFailure keeps a change from being tried again for as long as its Revision is current.
type PackageFailure struct {
	Name     PackageName `json:"name"`
	Revision string      `json:"revision"`
	Message  string      `json:"message"`
}

// PackageChange installs or removes one package.
type PackageChange struct {
	InstalledPackage `json:",inline"`
	Remove           bool `json:"remove,omitempty"`
	// Revision identifies the package's KopsPackages and its entry in the active bundle.
	Revision string `json:"revision"`
}

// PackageRun is what a run does to a node's packages.
type PackageRun struct {
	Changes    []PackageChange   `json:"changes"`
	Disruption PackageDisruption `json:"disruption"`
	// Birth says that the node has just joined, so that the run needs no window and counts against no limit.
	Birth bool `json:"birth,omitempty"`
	// KeepReady says that the Node was Ready and must be so afterwards.
	KeepReady bool `json:"keepReady,omitempty"`
	// Culprit is the package that the agent blames for a failure. Without one, all share the blame.
	Culprit PackageName `json:"culprit,omitempty"`
}
