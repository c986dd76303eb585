package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SemanticVersion is a version such as 1.10.0 or 2.0.0-rc.1, without a leading v or build metadata.
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^(0|[1-9][0-9]{0,8})(\.(0|[1-9][0-9]{0,8})){2}(-(0|[1-9][0-9]{0,17}|[0-9]*[-A-Za-z][-0-9A-Za-z]*)(\.(0|[1-9][0-9]{0,17}|[0-9]*[-A-Za-z][-0-9A-Za-z]*))*)?$`
type SemanticVersion string

// PackageName names a package, and ends its component annotation.
// +kubebuilder:validation:MaxLength=53
// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
type PackageName string

// PackagePath is an absolute path with no empty, "." or ".." element.
// +kubebuilder:validation:MaxLength=512
// +kubebuilder:validation:Pattern=`^(/\.?[-A-Za-z0-9_@+:][-A-Za-z0-9_@+:.]*)+$`
type PackagePath string

// PackageText is one line without control characters.
// +kubebuilder:validation:MaxLength=1024
// +kubebuilder:validation:Pattern=`^[^\p{Cc}\p{Zl}\p{Zp}]*$`
type PackageText string

// KopsPackageBundleSpec is a catalog of node software.
type KopsPackageBundleSpec struct {
	// series groups the bundles that succeed one another. Those without one form a series too.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Series string `json:"series,omitempty"`

	// version orders the bundles of a series.
	// +required
	Version SemanticVersion `json:"version"`

	// packages are what a KopsPackage may ask for.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=64
	Packages []BundlePackage `json:"packages,omitempty"`
}

// BundlePackage is a piece of software in all its versions.
type BundlePackage struct {
	// name is what a KopsPackage asks for.
	// +required
	// +kubebuilder:validation:XValidation:rule="!(self in ['agent', 'containerd', 'kubelet', 'nodeup', 'runc'])",message="the agent reports a component of this name itself: choose another"
	Name PackageName `json:"name"`

	// versions may be in any order.
	// +required
	// +listType=map
	// +listMapKey=version
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	Versions []PackageVersion `json:"versions"`
}

// PackageDisruption is what it takes to install, change or remove a package.
// +kubebuilder:validation:Enum=None;Drain;Reboot
type PackageDisruption string

const (
	// DisruptionNone leaves the node in service.
	DisruptionNone PackageDisruption = "None"
	// DisruptionDrain cordons and drains it first.
	DisruptionDrain PackageDisruption = "Drain"
	// DisruptionReboot drains it first and reboots it afterwards.
	DisruptionReboot PackageDisruption = "Reboot"
)

// PackageVersion is one version of a package.
type PackageVersion struct {
	// version with a pre-release part is never the latest.
	// +required
	Version SemanticVersion `json:"version"`

	// kubernetes bounds the kubelets that the version suits.
	// +optional
	Kubernetes KubernetesRange `json:"kubernetes,omitempty,omitzero"`

	// requires names the packages that must be on the node first. Each needs a KopsPackage.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=16
	Requires []PackageRequirement `json:"requires,omitempty"`

	// disruption is what it takes to install, change or remove this version. The default is Drain.
	// +optional
	Disruption PackageDisruption `json:"disruption,omitempty"`

	// values are those that a KopsPackage may give to the templates.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=64
	Values []PackageValue `json:"values,omitempty"`

	// artifacts are downloads. If any names an architecture, the version suits only those named.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	Artifacts []PackageArtifact `json:"artifacts,omitempty"`

	// files are written as root.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Files []PackageFile `json:"files,omitempty"`

	// units are written to /etc/systemd/system, started in this order and stopped in reverse.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	Units []PackageUnit `json:"units,omitempty"`

	// install runs once the files are in place, before the units start. It runs again at each
	// change, and when a rollback returns to this version.
	// +optional
	Install PackageCommand `json:"install,omitempty,omitzero"`

	// uninstall runs when the package leaves the node, after the units stop and before the files go.
	// +optional
	Uninstall PackageCommand `json:"uninstall,omitempty,omitzero"`

	// health runs after the units start, until it succeeds or its timeout passes.
	// +optional
	Health PackageCommand `json:"health,omitempty,omitzero"`
}

// KubernetesRange is a span of minor versions.
type KubernetesRange struct {
	// min is the oldest, such as "1.33".
	// +optional
	// +kubebuilder:validation:Pattern=`^1\.(0|[1-9][0-9]{0,2})$`
	Min string `json:"min,omitempty"`

	// max is the newest, with all its patch releases.
	// +optional
	// +kubebuilder:validation:Pattern=`^1\.(0|[1-9][0-9]{0,2})$`
	Max string `json:"max,omitempty"`
}

// PackageRequirement is a package that another needs.
type PackageRequirement struct {
	// name is the package's.
	// +required
	Name PackageName `json:"name"`

	// minVersion is the oldest that will do.
	// +optional
	MinVersion SemanticVersion `json:"minVersion,omitempty"`
}

// PackageValue declares a value for the templates.
type PackageValue struct {
	// name is the key in a KopsPackage's values.
	// +required
	// +kubebuilder:validation:Pattern=`^[A-Za-z][A-Za-z0-9_]{0,62}$`
	Name string `json:"name"`

	// default is used if the KopsPackage gives none. Without a default it must give one.
	// +optional
	Default *PackageText `json:"default,omitempty"`

	// pattern is an RE2 expression for the whole value. The default allows letters, digits and _.,:/@=+-
	// +optional
	// +kubebuilder:validation:MaxLength=256
	Pattern string `json:"pattern,omitempty"`
}

// PackageArtifact is a file or an archive to download.
// +kubebuilder:validation:XValidation:rule="!has(self.mode) || !has(self.archive)",message="an archive holds its own modes: leave mode out"
type PackageArtifact struct {
	// architecture, if set, is the only one that gets this.
	// +optional
	// +kubebuilder:validation:Enum=amd64;arm64
	Architecture string `json:"architecture,omitempty"`

	// urls are mirrors, tried in order.
	// +required
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MaxLength=1024
	// +kubebuilder:validation:items:Pattern=`^https?://[^\s]+$`
	URLs []string `json:"urls"`

	// sha256 is the digest, in hex, of the file as it is downloaded.
	// +required
	// +kubebuilder:validation:Pattern=`^[0-9a-fA-F]{64}$`
	SHA256 string `json:"sha256"`

	// path is the file's, or the directory into which the archive is unpacked.
	// +required
	Path PackagePath `json:"path"`

	// mode is the file's, in octal. The default is "0755".
	// +optional
	// +kubebuilder:validation:Pattern=`^[0-7]{3,4}$`
	Mode string `json:"mode,omitempty"`

	// archive says that the download is to be unpacked.
	// +optional
	Archive PackageArchive `json:"archive,omitempty,omitzero"`
}

// PackageArchive says how to unpack a download.
type PackageArchive struct {
	// format is the archive's.
	// +required
	// +kubebuilder:validation:Enum=tar;tar.gz;zip
	Format string `json:"format"`

	// maxBytes bounds the unpacked files together.
	// +required
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=17179869184
	MaxBytes int64 `json:"maxBytes"`

	// stripComponents drops so many leading directories from each name.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=16
	StripComponents int32 `json:"stripComponents,omitempty"`
}

// PackageFile is a file whose text is in the bundle.
// +kubebuilder:validation:XValidation:rule="!has(self.content) || !has(self.template)",message="set content or template, not both"
type PackageFile struct {
	// architecture, if set, is the only one that gets this.
	// +optional
	// +kubebuilder:validation:Enum=amd64;arm64
	Architecture string `json:"architecture,omitempty"`

	// path is the file's.
	// +required
	Path PackagePath `json:"path"`

	// mode is in octal. The default is "0644".
	// +optional
	// +kubebuilder:validation:Pattern=`^[0-7]{3,4}$`
	Mode string `json:"mode,omitempty"`

	// content is written as it is.
	// +optional
	// +kubebuilder:validation:MaxLength=65536
	Content string `json:"content,omitempty"`

	// template is written with each {{ values.NAME }}, {{ values.NAME | json }} and
	// {{ values.NAME | shell }} replaced. It may not be among systemd's files.
	// +optional
	// +kubebuilder:validation:MaxLength=65536
	Template string `json:"template,omitempty"`
}

// PackageUnit is a systemd unit.
type PackageUnit struct {
	// architecture, if set, is the only one that gets this.
	// +optional
	// +kubebuilder:validation:Enum=amd64;arm64
	Architecture string `json:"architecture,omitempty"`

	// name is the unit's, such as exporter.service.
	// +required
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9][-A-Za-z0-9_.@]*\.(service|socket|timer|path|mount|slice|target)$`
	Name string `json:"name"`

	// content is the unit file. It is never a template: give it values through an EnvironmentFile.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=16384
	Content string `json:"content"`

	// start, which is true by default, enables and starts the unit. It must then stay active.
	// +optional
	Start *bool `json:"start,omitempty"`
}

// PackageCommand is a script that runs as root.
type PackageCommand struct {
	// run is given to bash, with errexit, nounset and pipefail. It is never a template.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=16384
	// +kubebuilder:validation:Pattern=`^[^\x00]*$`
	Run string `json:"run"`

	// timeoutSeconds is 60 by default.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=600
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
}

// KopsPackageBundle is a catalog of node software that never changes. A KopsManagedControlPlane
// in its namespace makes it the active one.
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=kopspackagebundles,shortName=kpb,scope=Namespaced,categories=cluster-api
// +kubebuilder:metadata:labels="clusterctl.cluster.x-k8s.io/move="
// +kubebuilder:printcolumn:name="Series",type=string,JSONPath=`.spec.series`
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.spec.version`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type KopsPackageBundle struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec is the catalog.
	// +required
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a bundle cannot be changed: make another with a higher version"
	Spec KopsPackageBundleSpec `json:"spec"`
}

// KopsPackageBundleList is a list of KopsPackageBundles.
// +kubebuilder:object:root=true
type KopsPackageBundleList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KopsPackageBundle `json:"items"`
}
