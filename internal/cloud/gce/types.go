package gce

// These are the fields of the provider's kinds that capkops writes or reads. A machine template is
// named after its encoded spec, so a change in the order or the omission of fields renames it.

// ClusterSpec is a GCPCluster's spec.
type ClusterSpec struct {
	Project        string   `json:"project"`
	Region         string   `json:"region"`
	Network        Network  `json:"network"`
	FailureDomains []string `json:"failureDomains,omitempty"`
}

// Network names a network that exists.
type Network struct {
	Name        string `json:"name"`
	HostProject string `json:"hostProject,omitempty"`
}

// MachineSpec is a GCPMachine's spec.
type MachineSpec struct {
	InstanceType           string            `json:"instanceType"`
	Image                  string            `json:"image"`
	ImageFamily            string            `json:"imageFamily,omitempty"`
	RootDeviceSize         int64             `json:"rootDeviceSize"`
	RootDeviceType         string            `json:"rootDeviceType"`
	Subnet                 string            `json:"subnet"`
	AliasIPRanges          []AliasRange      `json:"aliasIPRanges,omitempty"`
	PublicIP               bool              `json:"publicIP"`
	IPForwarding           string            `json:"ipForwarding"`
	AdditionalNetworkTags  []string          `json:"additionalNetworkTags"`
	AdditionalLabels       map[string]string `json:"additionalLabels"`
	AdditionalMetadata     []MetadataItem    `json:"additionalMetadata"`
	ServiceAccount         ServiceAccount    `json:"serviceAccounts"`
	ShieldedInstanceConfig Shielding         `json:"shieldedInstanceConfig"`
	ProvisioningModel      string            `json:"provisioningModel,omitempty"`
	OnHostMaintenance      string            `json:"onHostMaintenance,omitempty"`
	GuestAccelerators      []Accelerator     `json:"guestAccelerators,omitempty"`
}

// AliasRange takes addresses from one of the subnet's secondary ranges.
type AliasRange struct {
	IPCidrRange         string `json:"ipCidrRange"`
	SubnetworkRangeName string `json:"subnetworkRangeName"`
}

// MetadataItem is one entry of an instance's metadata.
type MetadataItem struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// ServiceAccount is an instance's identity.
type ServiceAccount struct {
	Email  string   `json:"email"`
	Scopes []string `json:"scopes"`
}

// Shielding configures a Shielded VM.
type Shielding struct {
	VTPM string `json:"virtualizedTrustedPlatformModule"`
}

// Accelerator is a number of GPUs of one type.
type Accelerator struct {
	Type  string `json:"type"`
	Count int64  `json:"count"`
}
