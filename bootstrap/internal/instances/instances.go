// Package instances works out what kOps launches for a worker group. Names and tags come from kOps's
// own functions. Its builders of whole launch templates need a cloud, so their defaults are repeated here.
package instances

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/defaults"
	"k8s.io/kops/pkg/model/iam"
	"k8s.io/kops/pkg/nodelabels"
	"k8s.io/utils/ptr"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
	"github.com/capkops/capkops/bootstrap/internal/state"
	"github.com/capkops/capkops/internal/launch"
	"github.com/capkops/capkops/internal/yamlinput"
)

const defaultSize = 2

// describer holds what the two clouds share, and the result so far.
type describer struct {
	*model.KopsModelContext
	ig      *kops.InstanceGroup
	subnets []*kops.ClusterSubnetSpec
	root    kops.InstanceRootVolumeSpec
	group   *launch.Group
}

// Describe describes a worker group on AWS or GCE.
func Describe(s *state.State, worker *state.Group, sshKeys [][]byte) (*launch.Group, error) {
	cloud := s.Cluster.GetCloudProvider()
	describe, known := map[kops.CloudProviderID]func(*describer) error{
		kops.CloudProviderAWS: (*describer).aws, kops.CloudProviderGCE: (*describer).gce,
	}[cloud]
	if !known {
		return nil, problem.New(bootstrapv1.InfrastructureUnknownReason, "cluster %s is on %s, and only AWS's and GCE's instances are known", s.Cluster.Name, cloud)
	}
	d := &describer{
		KopsModelContext: &model.KopsModelContext{IAMModelContext: iam.IAMModelContext{Cluster: s.Cluster}, SSHPublicKeys: sshKeys},
		ig:               worker.Declared.DeepCopy(),
		group:            &launch.Group{ClusterName: s.Cluster.Name, Name: worker.Name, HasDockerConfig: s.DockerConfig != nil || s.DockerConfigErr != nil},
	}
	d.ig.Name = worker.Name
	if d.ig.Spec.Manager == kops.InstanceManagerKarpenter {
		return nil, problem.New(bootstrapv1.InfrastructureUnknownReason,
			"instance group %s is Karpenter's, and its nodes stay tainted until Karpenter claims them: use another group", worker.Name)
	}
	err := d.common(worker.Published)
	if err == nil {
		err = describe(d)
	}
	if err != nil {
		return nil, problem.New(bootstrapv1.InfrastructureUnknownReason,
			"instance group %s does not fit the cluster as applied (%v): correct it with kops edit, and run kops update cluster --yes", worker.Name, err)
	}
	slices.Sort(d.group.Dropped)
	slices.Sort(d.group.Ignored)
	return d.group, nil
}

func (d *describer) common(published []byte) error {
	var applied struct {
		KubeletConfig struct {
			NodeLabels map[string]string
			Taints     []string
			MaxPods    int32
		}
	}
	if err := yamlinput.Unmarshal(published, &applied); err != nil {
		return errors.New("its applied kubelet settings cannot be read")
	}
	kubelet, spec, g := applied.KubeletConfig, &d.ig.Spec, d.group
	// These include what kOps adds only after asking the cloud, such as a GPU's label and taint.
	spec.NodeLabels, spec.Taints = kubelet.NodeLabels, kubelet.Taints
	g.Labels = map[string]string{nodelabels.RoleLabelNode16: "", kops.NodeLabelInstanceGroup: g.Name}
	maps.Copy(g.Labels, kubelet.NodeLabels)
	g.Taints, g.MaxPods = kubelet.Taints, kubelet.MaxPods
	g.MinSize, g.MaxSize = ptr.Deref(spec.MinSize, defaultSize), ptr.Deref(spec.MaxSize, defaultSize)
	g.Autoscale, g.AutoscalePriority = ptr.Deref(spec.Autoscale, true), spec.AutoscalePriority

	size, err := defaults.DefaultInstanceGroupVolumeSize(spec.Role)
	if err != nil {
		return err
	}
	d.root = ptr.Deref(spec.RootVolume, kops.InstanceRootVolumeSpec{})
	g.RootVolume = launch.Volume{SizeGiB: int64(cmp.Or(ptr.Deref(d.root.Size, 0), size)), Type: ptr.Deref(d.root.Type, "")}

	if len(spec.Subnets) == 0 {
		spec.Subnets = d.subnetsBut(kops.SubnetTypeUtility, kops.SubnetTypeDualStack)
	}
	if len(spec.Subnets) == 0 {
		spec.Subnets = d.subnetsBut(kops.SubnetTypeUtility)
	}
	if d.subnets, err = d.GatherSubnets(d.ig); err != nil {
		return err
	}
	if len(d.subnets) == 0 {
		return errors.New("it has no subnet")
	}
	g.Tags, err = d.CloudTagsForInstanceGroup(d.ig)
	return err
}

func (d *describer) subnetsBut(types ...kops.SubnetType) []string {
	var names []string
	for _, subnet := range d.Cluster.Spec.Networking.Subnets {
		if !slices.Contains(types, subnet.Type) {
			names = append(names, subnet.Name)
		}
	}
	return names
}

func (d *describer) inPublicSubnet() bool {
	return d.subnets[0].Type == kops.SubnetTypePublic || d.subnets[0].Type == kops.SubnetTypeUtility
}

// rollingUpdate lays the group's settings over the cluster's. kOps's default surge depends on the cloud.
func (d *describer) rollingUpdate(defaultSurge int32) *launch.RollingUpdate {
	own, shared := ptr.Deref(d.ig.Spec.RollingUpdate, kops.RollingUpdate{}), ptr.Deref(d.Cluster.Spec.RollingUpdate, kops.RollingUpdate{})
	if own == (kops.RollingUpdate{}) && shared == (kops.RollingUpdate{}) {
		return nil
	}
	surge, unavailable := ptr.Deref(cmp.Or(own.MaxSurge, shared.MaxSurge), intstr.FromInt32(defaultSurge)), intstr.FromInt32(0)
	if n, _ := intstr.GetScaledValueFromIntOrPercent(&surge, 100, true); n == 0 {
		unavailable = intstr.FromInt32(1)
	}
	return &launch.RollingUpdate{
		MaxSurge: surge, MaxUnavailable: ptr.Deref(cmp.Or(own.MaxUnavailable, shared.MaxUnavailable), unavailable),
		Manual: !ptr.Deref(cmp.Or(own.DrainAndTerminate, shared.DrainAndTerminate), true),
	}
}

// setFields names those of the fields that are set.
func setFields(isSet map[string]bool) []string {
	var fields []string
	for field, set := range isSet {
		if set {
			fields = append(fields, field)
		}
	}
	return fields
}
