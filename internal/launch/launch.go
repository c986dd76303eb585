// Package launch describes the instances that kOps launches for a worker group, without kOps's types.
package launch

import "k8s.io/apimachinery/pkg/util/intstr"

// The instance tags and metadata by which kops-controller knows an instance.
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
	// Autoscale is false if the group has opted out of the autoscaler.
	Autoscale         bool
	AutoscalePriority int16
	// RollingUpdate is nil if neither the group nor the cluster has one.
	RollingUpdate *RollingUpdate
	Placements    []Placement
	PublicIP      bool
	RootVolume    Volume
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
	// Ignored names the fields that are set and that kOps itself does not use on this cloud.
	Ignored []string

	AWS *AWS
	GCE *GCE
}

// RollingUpdate is how kOps replaces the group's instances, with its defaults filled in.
type RollingUpdate struct {
	MaxSurge, MaxUnavailable intstr.IntOrString
	// Manual says that kOps replaces none: drainAndTerminate is false.
	Manual bool
}

// Placement is a subnet on AWS, and a zone on GCE.
type Placement struct {
	Name, Zone string
	// Subnet is the subnet's ID on AWS, which is empty if kOps made it, and its name on GCE.
	Subnet string
	// IPv6 says that the subnet has an IPv6 range.
	IPv6 bool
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
	// StockRole says that the profile's role has only the permissions that kOps gives it.
	StockRole bool
	// SecurityGroup is the ID of the group that replaces the one that kOps makes.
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

	// LaunchTemplate names the launch template that kOps makes.
	LaunchTemplate string
	// Mix is nil without a mixedInstancesPolicy.
	Mix               *Mix
	CapacityRebalance bool
	SuspendProcesses  []string
	// TerminationHook names the lifecycle hook that lets the node termination handler drain an
	// instance. It is empty if kOps sets none.
	TerminationHook string
}

// Mix is a mixed instances policy.
type Mix struct {
	InstanceTypes                  []string
	OnDemandBase, OnDemandPercent  int64
	OnDemandStrategy, SpotStrategy string
	// MaxPrice is empty for the on-demand price.
	MaxPrice string
}

// AllSpot says that the policy asks for no on-demand instance.
func (m *Mix) AllSpot() bool { return m.OnDemandBase == 0 && m.OnDemandPercent == 0 }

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
	// IPv6 says that pods take their addresses from the instance's IPv6 range.
	IPv6 bool
	// StartupScript says that kOps does not rely on the image to have cloud-init.
	StartupScript bool
}

// Accelerator is a number of GPUs of one type.
type Accelerator struct {
	Type  string
	Count int64
}
