package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MaintenanceGates say what must hold before a node has a run.
type MaintenanceGates struct {
	// pods selects pods that must finish before their node is drained. While one node waits for them, other nodes go first.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	Pods []PodGate `json:"pods,omitempty"`

	// alerts selects Prometheus alerts that must not be firing when a node's maintenance starts or the node is cordoned.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=4
	Alerts []AlertGate `json:"alerts,omitempty"`

	// checks names annotations that your own tooling must set on the Node before and after its maintenance.
	// +optional
	Checks ExternalChecks `json:"checks,omitempty,omitzero"`
}

// PodGate picks pods of the workload cluster.
type PodGate struct {
	// namespace is the namespace of the pods. The default is all namespaces.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace,omitempty"`

	// selector selects the pods by label. It may be empty only if namespace is set.
	// +optional
	Selector metav1.LabelSelector `json:"selector,omitempty,omitzero"`
}

// AlertGate picks the alerts of one Prometheus.
type AlertGate struct {
	// service is the Service of Prometheus in the workload cluster. The manager queries it through the API server's proxy.
	// +required
	Service PrometheusService `json:"service,omitzero"`

	// match is a regular expression for the names of the alerts that block maintenance. It must match the whole name. By
	// default every alert matches.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	Match string `json:"match,omitempty"`

	// ignore is a regular expression for the names of the alerts that never block maintenance, such as Watchdog|InfoInhibitor.
	// It must match the whole name.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	Ignore string `json:"ignore,omitempty"`

	// matchLabels are labels that an alert must have to block maintenance, such as severity: critical.
	// +optional
	// +kubebuilder:validation:MaxProperties=16
	MatchLabels map[string]string `json:"matchLabels,omitempty"`

	// includePending makes pending alerts block maintenance too. By default only firing alerts do.
	// +optional
	IncludePending bool `json:"includePending,omitempty"`
}

// PrometheusService is a Service that answers Prometheus's query API.
type PrometheusService struct {
	// namespace is the namespace of the Service.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace"`

	// name is the name of the Service.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// port is the number of the Service's port on which Prometheus answers queries.
	// +required
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port"`

	// scheme is the protocol that Prometheus serves on that port. The default is http.
	// +optional
	// +kubebuilder:validation:Enum=http;https
	Scheme string `json:"scheme,omitempty"`

	// pathPrefix is the part of Prometheus's URL path that comes before /api/v1, such as /prometheus.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:Pattern=`^(/[A-Za-z0-9_-][A-Za-z0-9._-]*)+$`
	PathPrefix string `json:"pathPrefix,omitempty"`
}

// ExternalChecks name annotations of the Node. Each passes when it has the value of the Node's label kops.cluster.x-k8s.io/checks.
type ExternalChecks struct {
	// before lists the annotations that must pass before the node leaves service or its host changes. An annotation passes
	// when it has the same value as the Node's label kops.cluster.x-k8s.io/checks.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=317
	Before []string `json:"before,omitempty"`

	// after lists the annotations that must pass once the node is back in service, before its run counts as done. An
	// annotation passes when it has the same value as the Node's label kops.cluster.x-k8s.io/checks.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=317
	After []string `json:"after,omitempty"`

	// timeout is how long the before checks, and then the after checks, may each take before the run fails. The default is 1h.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}[hms]){1,3}$`
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s')",message="must be at least 1s"
	Timeout *metav1.Duration `json:"timeout,omitempty"`
}
