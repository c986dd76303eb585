package aws

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/launch"
)

// What the name of an instance type tells, for when the cloud cannot be asked.
var (
	armType           = regexp.MustCompile(`^(a1|[a-z]+\d+g[a-z]*)\.`)
	gpuType           = regexp.MustCompile(`^(g|gr|p)\d`)
	instanceStoreType = regexp.MustCompile(`^([a-z]+\d+[a-z]*d[a-z]*|[dfhi][a-z]?\d\w*|[cmr][123]|x1e?|(g|gr|p)[5-9][-\w]*)\.`)
)

// hardware is what an instance type has.
type hardware struct {
	cloud.Node
	// architectures are empty unless the cloud has told them.
	architectures []types.ArchitectureType
	// instanceStore says what becomes of its local disks. It is empty if there are none.
	instanceStore string
}

func (g *generator) hardware(ctx context.Context, group *launch.Group, instanceType string) hardware {
	h := hardware{Node: cloud.Node{Labels: map[string]string{corev1.LabelInstanceTypeStable: instanceType}}}
	if cloud.IsPlaceholder(instanceType) {
		return h
	}
	arm := armType.MatchString(instanceType)
	if info, err := g.account.instanceType(ctx, instanceType); err == nil {
		h.learn(info)
		arm = slices.Contains(h.architectures, types.ArchitectureTypeArm64)
	} else {
		g.lookUpFailed("the instance type "+instanceType, err)
		if gpuType.MatchString(instanceType) {
			g.Warn("the number of GPUs of %s is unknown, so the autoscaler cannot scale group %s up from zero for a pod that needs one: "+
				"run this with AWS credentials, or add the gpu-type and gpu-count annotations", instanceType, group.Name)
		}
		if instanceStoreType.MatchString(instanceType) {
			h.instanceStore = "its disks are attached only if they are NVMe, as those of all current types are"
		}
	}
	h.Labels[corev1.LabelArchStable] = "amd64"
	if arm {
		h.Labels[corev1.LabelArchStable] = "arm64"
	}
	return h
}

func (h *hardware) learn(info types.InstanceTypeInfo) {
	if info.ProcessorInfo != nil {
		h.architectures = info.ProcessorInfo.SupportedArchitectures
	}
	if info.VCpuInfo != nil && info.MemoryInfo != nil {
		h.CPU, h.Memory = fmt.Sprint(awssdk.ToInt32(info.VCpuInfo.DefaultVCpus)), fmt.Sprintf("%dMi", awssdk.ToInt64(info.MemoryInfo.SizeInMiB))
	}
	if info.GpuInfo != nil {
		var count int32
		for _, gpu := range info.GpuInfo.Gpus {
			// A fraction of a GPU is counted as none, and its device plugin offers it as one.
			count += max(awssdk.ToInt32(gpu.Count), 1)
			h.GPUType, h.GPUCount = cloud.NvidiaGPU, fmt.Sprint(count)
			if awssdk.ToString(gpu.Manufacturer) == "AMD" {
				h.GPUType = "amd.com/gpu"
			}
		}
	}
	if store := info.InstanceStorageInfo; store != nil && store.NvmeSupport == types.EphemeralNvmeSupportRequired {
		h.instanceStore = "its disks are NVMe and are attached all the same, but the metadata service does not list them as ephemeral0 and so on"
	} else if store != nil {
		h.instanceStore = "its disks are not attached unless the image maps them, so volumeMounts and hooks that need them fail"
	}
}

// checkImage refuses an image that does not suit the instance. It accepts one that cannot be looked up.
func (g *generator) checkImage(ctx context.Context, instance Instance, h hardware) error {
	id := instance.AMI.ID
	if cloud.IsPlaceholder(id) {
		return nil
	}
	image, err := g.account.image(ctx, id)
	if err != nil {
		g.lookUpFailed("the image "+id, err)
		return nil
	}
	if architecture := types.ArchitectureType(image.Architecture); len(h.architectures) > 0 && !slices.Contains(h.architectures, architecture) {
		return fmt.Errorf("image %s is for %s, which %s cannot run: correct the group's image or machineType, or the --set that gives the image", id, architecture, instance.InstanceType)
	}
	for _, mapping := range image.BlockDeviceMappings {
		if mapping.Ebs == nil || awssdk.ToString(mapping.DeviceName) != awssdk.ToString(image.RootDeviceName) {
			continue
		}
		if size := int64(awssdk.ToInt32(mapping.Ebs.VolumeSize)); size > instance.RootVolume.Size {
			return fmt.Errorf("image %s needs a root volume of %d GiB: raise the group's rootVolumeSize from %d", id, size, instance.RootVolume.Size)
		}
	}
	return nil
}
