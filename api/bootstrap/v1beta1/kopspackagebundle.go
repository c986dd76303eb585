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
	// series groups bundles that are releases of the same catalog, so that the manager can report a newer one. All bundles
	// without a series count as one series.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Series string `json:"series,omitempty"`

	// version is the semantic version of the bundle, which orders the bundles of a series.
	// +required
	Version SemanticVersion `json:"version"`

	// packages lists the packages that a KopsPackage can install from this bundle.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=64
	Packages []BundlePackage `json:"packages,omitempty"`
}

// BundlePackage is a piece of software in all its versions.
type BundlePackage struct {
	// name is the name of the package, which a KopsPackage gives as its packageName.
	// +required
	// +kubebuilder:validation:XValidation:rule="!(self in ['agent', 'containerd', 'kubelet', 'nodeup', 'runc'])",message="the agent reports a component of this name itself: choose another"
	Name PackageName `json:"name"`

	// versions lists the versions of the package, in any order.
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
	// version is the semantic version of the package. A pre-release is never chosen as the latest version.
	// +required
	Version SemanticVersion `json:"version"`

	// kubernetes is the range of kubelet versions that this version of the package supports.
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

	// values declares the values that a KopsPackage may set for this version's templates.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=64
	Values []PackageValue `json:"values,omitempty"`

	// artifacts are files and archives to download. If any of them names an architecture, this version supports only the
	// architectures that are named.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	Artifacts []PackageArtifact `json:"artifacts,omitempty"`

	// files are text files to write on the node. They are owned by root.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Files []PackageFile `json:"files,omitempty"`

	// units are systemd units. They are written to /etc/systemd/system, started in this order and stopped in reverse order.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	Units []PackageUnit `json:"units,omitempty"`

	// install is a command that runs after the files are written and before the units start. It runs again at each change, and
	// when a rollback returns to this version.
	// +optional
	Install PackageCommand `json:"install,omitempty,omitzero"`

	// uninstall is a command that runs when the package is removed from the node, after the units stop and before the files
	// are deleted.
	// +optional
	Uninstall PackageCommand `json:"uninstall,omitempty,omitzero"`

	// health is a command that checks the package after the units start. It is repeated until it succeeds or times out.
	// +optional
	Health PackageCommand `json:"health,omitempty,omitzero"`
}

// KubernetesRange is a span of minor versions.
type KubernetesRange struct {
	// min is the oldest supported minor version of Kubernetes, such as "1.33".
	// +optional
	// +kubebuilder:validation:Pattern=`^1\.(0|[1-9][0-9]{0,2})$`
	Min string `json:"min,omitempty"`

	// max is the newest supported minor version of Kubernetes, including all of its patch releases.
	// +optional
	// +kubebuilder:validation:Pattern=`^1\.(0|[1-9][0-9]{0,2})$`
	Max string `json:"max,omitempty"`
}

// PackageRequirement is a package that another needs.
type PackageRequirement struct {
	// name is the name of the required package.
	// +required
	Name PackageName `json:"name"`

	// minVersion is the oldest acceptable version of the required package.
	// +optional
	MinVersion SemanticVersion `json:"minVersion,omitempty"`
}

// PackageValue declares a value for the templates.
type PackageValue struct {
	// name is the key in a KopsPackage's values.
	// +required
	// +kubebuilder:validation:Pattern=`^[A-Za-z][A-Za-z0-9_]{0,62}$`
	Name string `json:"name"`

	// default is the value to use if the KopsPackage sets none. Without a default, the KopsPackage must set the value.
	// +optional
	Default *PackageText `json:"default,omitempty"`

	// pattern is an RE2 regular expression that the whole value must match. The default allows letters, digits and _.,:/@=+-
	// +optional
	// +kubebuilder:validation:MaxLength=256
	Pattern string `json:"pattern,omitempty"`
}

// PackageArtifact is a file or an archive to download.
// +kubebuilder:validation:XValidation:rule="!has(self.mode) || !has(self.archive)",message="an archive holds its own modes: leave mode out"
type PackageArtifact struct {
	// architecture limits the artifact to nodes of one architecture. By default all nodes get it.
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

	// path is where the file is written on the node, or the directory into which the archive is unpacked.
	// +required
	Path PackagePath `json:"path"`

	// mode is the permissions of the downloaded file, in octal. The default is "0755".
	// +optional
	// +kubebuilder:validation:Pattern=`^[0-7]{3,4}$`
	Mode string `json:"mode,omitempty"`

	// archive says how to unpack the download. Without it, the download is installed as a single file.
	// +optional
	Archive PackageArchive `json:"archive,omitempty,omitzero"`
}

// PackageArchive says how to unpack a download.
type PackageArchive struct {
	// format is the format of the archive.
	// +required
	// +kubebuilder:validation:Enum=tar;tar.gz;zip
	Format string `json:"format"`

	// maxBytes is the limit on the total size of the unpacked files.
	// +required
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=17179869184
	MaxBytes int64 `json:"maxBytes"`

	// stripComponents is how many leading directories to remove from each path in the archive.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=16
	StripComponents int32 `json:"stripComponents,omitempty"`
}

// PackageFile is a file whose text is in the bundle.
// +kubebuilder:validation:XValidation:rule="!has(self.content) || !has(self.template)",message="set content or template, not both"
type PackageFile struct {
	// architecture limits the file to nodes of one architecture. By default all nodes get it.
	// +optional
	// +kubebuilder:validation:Enum=amd64;arm64
	Architecture string `json:"architecture,omitempty"`

	// path is the absolute path of the file on the node.
	// +required
	Path PackagePath `json:"path"`

	// mode is the file's permissions, in octal. The default is "0644".
	// +optional
	// +kubebuilder:validation:Pattern=`^[0-7]{3,4}$`
	Mode string `json:"mode,omitempty"`

	// content is the content of the file, which is written exactly as given.
	// +optional
	// +kubebuilder:validation:MaxLength=65536
	Content string `json:"content,omitempty"`

	// template is the content of the file, with placeholders that are replaced by values: {{ values.NAME }}, {{ values.NAME |
	// json }} and {{ values.NAME | shell }}. A file in one of systemd's directories cannot be a template.
	// +optional
	// +kubebuilder:validation:MaxLength=65536
	Template string `json:"template,omitempty"`
}

// PackageUnit is a systemd unit.
type PackageUnit struct {
	// architecture limits the unit to nodes of one architecture. By default all nodes get it.
	// +optional
	// +kubebuilder:validation:Enum=amd64;arm64
	Architecture string `json:"architecture,omitempty"`

	// name is the name of the unit, such as exporter.service.
	// +required
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9][-A-Za-z0-9_.@]*\.(service|socket|timer|path|mount|slice|target)$`
	Name string `json:"name"`

	// content is the unit file. It is never a template: give it values through an EnvironmentFile.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=16384
	Content string `json:"content"`

	// start says whether the unit is enabled and started, after which it must stay active. The default is true.
	// +optional
	Start *bool `json:"start,omitempty"`
}

// PackageCommand is a script that runs as root.
type PackageCommand struct {
	// run is a script that bash runs as root, with errexit, nounset and pipefail. It is never a template.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=16384
	// +kubebuilder:validation:Pattern=`^[^\x00]*$`
	Run string `json:"run"`

	// timeoutSeconds is how long the command may take. The default is 60.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=600
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
}

// KopsPackageBundle is an immutable catalog of node software. To activate it for a cluster, name it in the
// spec.packageBundleName of a KopsManagedControlPlane in the same namespace.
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
