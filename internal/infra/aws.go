package infra

// AWSClusterSpec is an AWSCluster's spec.
type AWSClusterSpec struct {
	Region         string            `json:"region"`
	Network        AWSNetwork        `json:"network,omitzero"`
	AdditionalTags map[string]string `json:"additionalTags,omitempty"`
}

// AWSNetwork describes a network that exists.
type AWSNetwork struct {
	VPC     AWSVPC      `json:"vpc,omitzero"`
	Subnets []AWSSubnet `json:"subnets,omitempty"`
	// SecurityGroupOverrides holds IDs by role.
	SecurityGroupOverrides map[string]string `json:"securityGroupOverrides,omitempty"`
}

// AWSVPC is its VPC.
type AWSVPC struct {
	ID string `json:"id,omitempty"`
	// IPv6 must be present before the provider gives any instance an IPv6 address.
	IPv6 *struct{} `json:"ipv6,omitempty"`
}

// AWSSubnet is one of its subnets.
type AWSSubnet struct {
	ID               string `json:"id"`
	AvailabilityZone string `json:"availabilityZone,omitempty"`
	IsPublic         bool   `json:"isPublic"`
}

// AWSReference names a resource by its ID or by filters.
type AWSReference struct {
	ID      string      `json:"id,omitempty"`
	Filters []AWSFilter `json:"filters,omitempty"`
}

// AWSFilter is a filter of EC2's Describe calls.
type AWSFilter struct {
	Name   string   `json:"name"`
	Values []string `json:"values"`
}

// AWSInstance holds the fields that an AWSMachine shares with a pool's launch template.
type AWSInstance struct {
	InstanceType             string         `json:"instanceType"`
	AMI                      AWSReference   `json:"ami"`
	IAMInstanceProfile       string         `json:"iamInstanceProfile"`
	AdditionalSecurityGroups []AWSReference `json:"additionalSecurityGroups,omitempty"`
	// SSHKeyName is written even if it is empty, which means no key.
	SSHKeyName              string             `json:"sshKeyName"`
	RootVolume              AWSVolume          `json:"rootVolume"`
	NonRootVolumes          []AWSVolume        `json:"nonRootVolumes,omitempty"`
	InstanceMetadataOptions AWSMetadataOptions `json:"instanceMetadataOptions"`
	PrivateDNSName          AWSPrivateDNSName  `json:"privateDnsName,omitzero"`
	SpotMarketOptions       *AWSSpotOptions    `json:"spotMarketOptions,omitempty"`
}

// AWSMachineSpec is an AWSMachine's spec.
type AWSMachineSpec struct {
	AWSInstance       `json:",inline"`
	AdditionalTags    map[string]string `json:"additionalTags"`
	Subnet            AWSReference      `json:"subnet"`
	PublicIP          bool              `json:"publicIP"`
	AssignPrimaryIPv6 string            `json:"assignPrimaryIPv6,omitempty"`
	NetworkInterfaces []string          `json:"networkInterfaces,omitempty"`
	Tenancy           string            `json:"tenancy,omitempty"`
	CloudInit         AWSCloudInit      `json:"cloudInit"`
	Ignition          *struct{}         `json:"ignition,omitempty"`
}

// AWSMachinePoolSpec is an AWSMachinePool's spec.
type AWSMachinePoolSpec struct {
	LaunchTemplate AWSInstance       `json:"awsLaunchTemplate"`
	AdditionalTags map[string]string `json:"additionalTags"`
	Ignition       *struct{}         `json:"ignition,omitempty"`
}

// AWSVolume is an EBS volume.
type AWSVolume struct {
	DeviceName    string `json:"deviceName,omitempty"`
	Size          int64  `json:"size"`
	Type          string `json:"type"`
	IOPS          int64  `json:"iops,omitempty"`
	Throughput    int64  `json:"throughput,omitempty"`
	Encrypted     bool   `json:"encrypted"`
	EncryptionKey string `json:"encryptionKey,omitempty"`
}

// AWSMetadataOptions configure the instance metadata service.
type AWSMetadataOptions struct {
	HTTPEndpoint            string `json:"httpEndpoint"`
	HTTPProtocolIPv6        string `json:"httpProtocolIpv6,omitempty"`
	HTTPPutResponseHopLimit int64  `json:"httpPutResponseHopLimit"`
	HTTPTokens              string `json:"httpTokens"`
}

// AWSPrivateDNSName chooses the kind of hostname.
type AWSPrivateDNSName struct {
	HostnameType string `json:"hostnameType"`
}

// AWSSpotOptions ask for a spot instance.
type AWSSpotOptions struct {
	MaxPrice string `json:"maxPrice,omitempty"`
}

// AWSCloudInit says how user data reaches the instance.
type AWSCloudInit struct {
	InsecureSkipSecretsManager bool `json:"insecureSkipSecretsManager"`
}
