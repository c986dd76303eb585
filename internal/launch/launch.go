// Package launch describes the instances that kOps launches for a worker group, without kOps's types.
package launch

// The markers by which kops-controller knows an instance.
const (
	AWSGroupTag        = "kops.k8s.io/instancegroup"
	GCEClusterMetadata = "cluster-name"
	GCEGroupMetadata   = "kops-k8s-io-instance-group-name"
)

// Group is a worker group. Exactly one of AWS and GCE is set.
type Group struct {
	ClusterName, Name, Region string
	// MachineType and Image are empty where kOps asks the cloud or a channel for them.
	MachineType, Image string
	MinSize, MaxSize   int32
	Placements         []Placement
	PublicIP           bool
	RootVolume         Volume
	// Tags are AWS's tags, without Name, or GCE's labels.
	Tags map[string]string

	// Labels, Taints and MaxPods are the Node's, as last applied. MaxPods is zero if kOps leaves it open.
	Labels  map[string]string
	Taints  []string
	MaxPods int32
	// HasDockerConfig says that the cluster has, or may have, a dockerconfig secret.
	HasDockerConfig bool
	// Dropped names the fields that are set and that this description leaves out.
	Dropped []string

	AWS *AWS
	GCE *GCE
}

// Placement is a subnet on AWS, and a zone on GCE.
type Placement struct {
	Name, Zone string
	// Subnet is the subnet's ID on AWS, which is empty if kOps made it, and its name on GCE.
	Subnet string
}

// Volume is a disk.
type Volume struct {
	Device, Type              string
	SizeGiB, IOPS, Throughput int64
	Encrypted                 bool
	Key                       string
}

// AWS is what only that cloud has.
type AWS struct {
	// VPC is empty if kOps made it.
	VPC string
	// ImageOwner and ImageName are set if Image is a name to look up.
	ImageOwner, ImageName string
	InstanceProfile       string
	// StockRole says that the profile's role has only the rights that kOps gives it.
	StockRole bool
	// SecurityGroup is the ID of the group that stands in for the one that kOps makes.
	SecurityGroup            string
	SecurityGroupName        string
	AdditionalSecurityGroups []string
	SSHKeyName               string
	Volumes                  []Volume
	HTTPTokens               string
	HopLimit                 int64
	IPv6, IPBasedNodeNames   bool
	Tenancy                  string
	// SpotPrice is nil for on-demand instances.
	SpotPrice *string
}

// GCE is what only that cloud has.
type GCE struct {
	Project, Network string
	// HostProject is set for a shared VPC.
	HostProject    string
	NetworkTag     string
	ServiceAccount string
	Scopes         []string
	Metadata       map[string]string
	// AliasRange and AliasSize are set if pods take their addresses from the subnet.
	AliasRange, AliasSize string
	Spot                  bool
	Accelerators          []Accelerator
}

// Accelerator is a number of GPUs of one type.
type Accelerator struct {
	Type  string
	Count int64
}
