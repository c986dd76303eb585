package aws

// These are the fields of the provider's kinds that capkops writes or reads. The provider's own
// packages would tie us to its Cluster API. A machine template is named after its encoded spec, so a
// change in the order or the omission of fields renames it, and replaces every Machine at the next update.

// ClusterSpec is an AWSCluster's spec.
type ClusterSpec struct {
	Region                   string            `json:"region"`
	Network                  Network           `json:"network,omitzero"`
	AdditionalTags           map[string]string `json:"additionalTags,omitempty"`
	ControlPlaneLoadBalancer LoadBalancer      `json:"controlPlaneLoadBalancer,omitzero"`
}

// LoadBalancer is the one that the provider would make for a control plane.
type LoadBalancer struct {
	Type string `json:"loadBalancerType"`
}

// Network describes a network that exists.
type Network struct {
	VPC     VPC      `json:"vpc,omitzero"`
	Subnets []Subnet `json:"subnets,omitempty"`
	// SecurityGroupOverrides holds IDs by role.
	SecurityGroupOverrides map[string]string `json:"securityGroupOverrides,omitempty"`
}

// VPC is its VPC.
type VPC struct {
	ID string `json:"id,omitempty"`
	// IPv6 must be present before the provider gives any instance an IPv6 address.
	IPv6 *struct{} `json:"ipv6,omitempty"`
}

// Subnet is one of its subnets.
type Subnet struct {
	ID               string `json:"id"`
	ResourceID       string `json:"resourceID,omitempty"`
	AvailabilityZone string `json:"availabilityZone,omitempty"`
	IsPublic         bool   `json:"isPublic"`
	IsIPv6           bool   `json:"isIpv6,omitempty"`
}

// Reference names a resource by its ID or by filters.
type Reference struct {
	ID      string   `json:"id,omitempty"`
	Filters []Filter `json:"filters,omitempty"`
}

// Filter is a filter of EC2's Describe calls.
type Filter struct {
	Name   string   `json:"name"`
	Values []string `json:"values"`
}

// Instance holds the fields that an AWSMachine shares with a pool's launch template.
type Instance struct {
	InstanceType             string      `json:"instanceType"`
	AMI                      Reference   `json:"ami"`
	IAMInstanceProfile       string      `json:"iamInstanceProfile"`
	AdditionalSecurityGroups []Reference `json:"additionalSecurityGroups,omitempty"`
	// SSHKeyName is written even if it is empty, which means no key.
	SSHKeyName              string          `json:"sshKeyName"`
	RootVolume              Volume          `json:"rootVolume"`
	NonRootVolumes          []Volume        `json:"nonRootVolumes,omitempty"`
	InstanceMetadataOptions MetadataOptions `json:"instanceMetadataOptions"`
	PrivateDNSName          PrivateDNSName  `json:"privateDnsName,omitzero"`
	SpotMarketOptions       *SpotOptions    `json:"spotMarketOptions,omitempty"`
}

// MachineSpec is an AWSMachine's spec.
type MachineSpec struct {
	Instance          `json:",inline"`
	AdditionalTags    map[string]string `json:"additionalTags"`
	Subnet            Reference         `json:"subnet"`
	PublicIP          bool              `json:"publicIP"`
	AssignPrimaryIPv6 string            `json:"assignPrimaryIPv6,omitempty"`
	NetworkInterfaces []string          `json:"networkInterfaces,omitempty"`
	Tenancy           string            `json:"tenancy,omitempty"`
	CloudInit         CloudInit         `json:"cloudInit"`
	Ignition          *struct{}         `json:"ignition,omitempty"`
}

// MachinePoolSpec is an AWSMachinePool's spec.
type MachinePoolSpec struct {
	MinSize              int32                 `json:"minSize"`
	MaxSize              int32                 `json:"maxSize"`
	Subnets              []Reference           `json:"subnets"`
	LaunchTemplate       Instance              `json:"awsLaunchTemplate"`
	AdditionalTags       map[string]string     `json:"additionalTags"`
	MixedInstancesPolicy *MixedInstancesPolicy `json:"mixedInstancesPolicy,omitempty"`
	CapacityRebalance    bool                  `json:"capacityRebalance,omitempty"`
	SuspendProcesses     SuspendProcesses      `json:"suspendProcesses,omitzero"`
	RefreshPreferences   RefreshPreferences    `json:"refreshPreferences"`
	LifecycleHooks       []LifecycleHook       `json:"lifecycleHooks,omitempty"`
	ProviderIDs          []string              `json:"providerIDList,omitempty"`
	Ignition             *struct{}             `json:"ignition,omitempty"`
}

// MixedInstancesPolicy spreads a pool over instance types, and over spot and on-demand instances.
type MixedInstancesPolicy struct {
	Distribution Distribution `json:"instancesDistribution"`
	Overrides    []Override   `json:"overrides"`
}

// Distribution says how many of a pool's instances are on-demand, and how types are picked.
type Distribution struct {
	OnDemandStrategy string `json:"onDemandAllocationStrategy,omitempty"`
	SpotStrategy     string `json:"spotAllocationStrategy,omitempty"`
	OnDemandBase     int64  `json:"onDemandBaseCapacity"`
	OnDemandPercent  int64  `json:"onDemandPercentageAboveBaseCapacity"`
}

// Override is one of a pool's instance types.
type Override struct {
	InstanceType string `json:"instanceType"`
}

// SuspendProcesses turns off some of an Auto Scaling group's processes.
type SuspendProcesses struct {
	Processes map[string]bool `json:"processes"`
}

// RefreshPreferences say how a pool's instances are replaced when its launch template changes.
type RefreshPreferences struct {
	Disable              bool `json:"disable,omitempty"`
	MinHealthyPercentage int  `json:"minHealthyPercentage"`
	MaxHealthyPercentage int  `json:"maxHealthyPercentage"`
}

// LifecycleHook holds an instance of a pool for a while as it starts or ends.
type LifecycleHook struct {
	Name             string `json:"name"`
	Transition       string `json:"lifecycleTransition"`
	HeartbeatTimeout string `json:"heartbeatTimeout"`
	DefaultResult    string `json:"defaultResult"`
}

// Volume is an EBS volume.
type Volume struct {
	DeviceName    string `json:"deviceName,omitempty"`
	Size          int64  `json:"size"`
	Type          string `json:"type"`
	IOPS          int64  `json:"iops,omitempty"`
	Throughput    int64  `json:"throughput,omitempty"`
	Encrypted     bool   `json:"encrypted"`
	EncryptionKey string `json:"encryptionKey,omitempty"`
}

// MetadataOptions configure the instance metadata service.
type MetadataOptions struct {
	HTTPEndpoint            string `json:"httpEndpoint"`
	HTTPProtocolIPv6        string `json:"httpProtocolIpv6,omitempty"`
	HTTPPutResponseHopLimit int64  `json:"httpPutResponseHopLimit"`
	HTTPTokens              string `json:"httpTokens"`
}

// PrivateDNSName chooses the kind of hostname.
type PrivateDNSName struct {
	HostnameType string `json:"hostnameType"`
}

// SpotOptions ask for a spot instance.
type SpotOptions struct {
	MaxPrice string `json:"maxPrice,omitempty"`
}

// CloudInit says how user data reaches the instance.
type CloudInit struct {
	InsecureSkipSecretsManager bool `json:"insecureSkipSecretsManager"`
}
