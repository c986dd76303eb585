package infra

// GCPClusterSpec is a GCPCluster's spec.
type GCPClusterSpec struct {
	Project        string     `json:"project"`
	Region         string     `json:"region"`
	Network        GCPNetwork `json:"network"`
	FailureDomains []string   `json:"failureDomains,omitempty"`
}

// GCPNetwork names a network that exists.
type GCPNetwork struct {
	Name        string `json:"name"`
	HostProject string `json:"hostProject,omitempty"`
}

// GCPMachineSpec is a GCPMachine's spec.
type GCPMachineSpec struct {
	InstanceType           string            `json:"instanceType"`
	Image                  string            `json:"image"`
	ImageFamily            string            `json:"imageFamily,omitempty"`
	RootDeviceSize         int64             `json:"rootDeviceSize"`
	RootDeviceType         string            `json:"rootDeviceType"`
	Subnet                 string            `json:"subnet"`
	AliasIPRanges          []GCPAliasRange   `json:"aliasIPRanges,omitempty"`
	PublicIP               bool              `json:"publicIP"`
	IPForwarding           string            `json:"ipForwarding"`
	AdditionalNetworkTags  []string          `json:"additionalNetworkTags"`
	AdditionalLabels       map[string]string `json:"additionalLabels"`
	AdditionalMetadata     []GCPMetadataItem `json:"additionalMetadata"`
	ServiceAccount         GCPServiceAccount `json:"serviceAccounts"`
	ShieldedInstanceConfig GCPShielding      `json:"shieldedInstanceConfig"`
	ProvisioningModel      string            `json:"provisioningModel,omitempty"`
	OnHostMaintenance      string            `json:"onHostMaintenance,omitempty"`
	GuestAccelerators      []GCPAccelerator  `json:"guestAccelerators,omitempty"`
}

// GCPAliasRange takes addresses from one of the subnet's secondary ranges.
type GCPAliasRange struct {
	IPCidrRange         string `json:"ipCidrRange"`
	SubnetworkRangeName string `json:"subnetworkRangeName"`
}

// GCPMetadataItem is one entry of an instance's metadata.
type GCPMetadataItem struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// GCPServiceAccount is an instance's identity.
type GCPServiceAccount struct {
	Email  string   `json:"email"`
	Scopes []string `json:"scopes"`
}

// GCPShielding configures a Shielded VM.
type GCPShielding struct {
	VTPM string `json:"virtualizedTrustedPlatformModule"`
}

// GCPAccelerator is a number of GPUs of one type.
type GCPAccelerator struct {
	Type  string `json:"type"`
	Count int64  `json:"count"`
}
