package v1beta1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// KubeletSettings override an instance group's kubelet settings. The fields have the names
// and meanings of kOps's spec.kubelet. Maps are merged key by key; other values replace.
type KubeletSettings struct {
	// maxPods is the maximum number of pods on the node.
	// +optional
	// +kubebuilder:validation:Minimum=1
	MaxPods *int32 `json:"maxPods,omitempty"`

	// podPidsLimit is the maximum number of processes in one pod. -1 means no limit.
	// +optional
	// +kubebuilder:validation:Minimum=-1
	PodPidsLimit *int64 `json:"podPidsLimit,omitempty"`

	// kubeReserved lists the resources that are reserved for Kubernetes system daemons, by resource name.
	// +optional
	KubeReserved map[string]resource.Quantity `json:"kubeReserved,omitempty"`

	// systemReserved lists the resources that are reserved for the operating system, by resource name.
	// +optional
	SystemReserved map[string]resource.Quantity `json:"systemReserved,omitempty"`

	// evictionHard lists the thresholds at which pods are evicted immediately, such as
	// "memory.available<100Mi,nodefs.available<10%".
	// +optional
	EvictionHard *string `json:"evictionHard,omitempty"`

	// evictionSoft lists the thresholds at which pods are evicted after a grace period.
	// +optional
	EvictionSoft string `json:"evictionSoft,omitempty"`

	// evictionSoftGracePeriod gives each soft threshold's grace period, such as "memory.available=30s".
	// +optional
	EvictionSoftGracePeriod string `json:"evictionSoftGracePeriod,omitempty"`

	// imageGCHighThresholdPercent is the disk use at which unused images are removed.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	ImageGCHighThresholdPercent *int32 `json:"imageGCHighThresholdPercent,omitempty"`

	// imageGCLowThresholdPercent is the disk use at which the removal of unused images stops.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	ImageGCLowThresholdPercent *int32 `json:"imageGCLowThresholdPercent,omitempty"`

	// serializeImagePulls makes the kubelet pull one image at a time.
	// +optional
	SerializeImagePulls *bool `json:"serializeImagePulls,omitempty"`

	// containerLogMaxSize is the size at which a container's log is rotated, such as "10Mi".
	// +optional
	ContainerLogMaxSize string `json:"containerLogMaxSize,omitempty"`

	// containerLogMaxFiles is how many log files a container keeps.
	// +optional
	// +kubebuilder:validation:Minimum=2
	ContainerLogMaxFiles *int32 `json:"containerLogMaxFiles,omitempty"`

	// cpuManagerPolicy says whether pods can have CPUs of their own.
	// +optional
	// +kubebuilder:validation:Enum=none;static
	CPUManagerPolicy string `json:"cpuManagerPolicy,omitempty"`

	// topologyManagerPolicy says how a pod's resources are aligned to NUMA nodes.
	// +optional
	// +kubebuilder:validation:Enum=none;best-effort;restricted;single-numa-node
	TopologyManagerPolicy string `json:"topologyManagerPolicy,omitempty"`

	// allowedUnsafeSysctls are sysctls, or patterns of them, that pods may set.
	// +optional
	// +listType=atomic
	AllowedUnsafeSysctls []string `json:"allowedUnsafeSysctls,omitempty"`

	// shutdownGracePeriod is how long the node delays its shutdown so that pods can terminate.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(ms|s|m|h)){1,4}$`
	ShutdownGracePeriod *metav1.Duration `json:"shutdownGracePeriod,omitempty"`

	// shutdownGracePeriodCriticalPods is the part of shutdownGracePeriod that is reserved for critical pods.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(ms|s|m|h)){1,4}$`
	ShutdownGracePeriodCriticalPods *metav1.Duration `json:"shutdownGracePeriodCriticalPods,omitempty"`

	// featureGates turns kubelet features on and off.
	// +optional
	FeatureGates map[string]bool `json:"featureGates,omitempty"`

	// logLevel is the kubelet's verbosity.
	// +optional
	// +kubebuilder:validation:Minimum=0
	LogLevel *int32 `json:"logLevel,omitempty"`
}
