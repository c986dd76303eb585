package lab

import (
	"context"
	"encoding/base64"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// uninitializedTaint is on a Node until the cloud controller has seen it.
const uninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"

// awsHosts keeps a Host for each running instance of HostedCluster that is in no Auto Scaling
// group or has hostTag, and stands in for that cluster's cloud controller.
type awsHosts struct {
	// current is false when EC2 may have other instances than when it was last asked.
	current atomic.Bool

	mutex     sync.Mutex
	byAddress map[string]ec2types.Instance

	// hosts holds the address of each, and workload is nil until it is needed.
	hosts    map[Host]string
	workload client.Client
}

func (a *awsHosts) instanceAt(address string) (ec2types.Instance, bool) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	instance, found := a.byAddress[address]
	return instance, found
}

func (a *awsHosts) run(ctx context.Context) {
	a.hosts, a.byAddress = map[Host]string{}, map[string]ec2types.Instance{}
	nodesLeft := false
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if !a.current.Swap(true) {
			if err := a.syncHosts(ctx); err != nil {
				a.current.Store(false)
				klog.ErrorS(err, "Syncing hosts")
				return
			}
		}
		if len(a.hosts) == 0 && !nodesLeft {
			return
		}
		err := a.syncNodes(ctx)
		if nodesLeft = err != nil || len(a.hosts) > 0; err != nil {
			klog.ErrorS(err, "Syncing Nodes")
			// The control plane may have been replaced.
			a.workload = nil
		}
	}, time.Second)
}

func (a *awsHosts) syncHosts(ctx context.Context) error {
	instances, err := Instances(ctx, Filter("tag:KubernetesCluster", HostedCluster))
	if err != nil {
		return err
	}
	instances = slices.DeleteFunc(instances, func(instance ec2types.Instance) bool {
		return hasTag(instance, groupTag) && !hasTag(instance, hostTag)
	})
	for host := range a.hosts {
		if !slices.ContainsFunc(instances, func(instance ec2types.Instance) bool { return *instance.InstanceId == string(host) }) {
			if err := host.remove(ctx); err != nil {
				return err
			}
			delete(a.hosts, host)
		}
	}
	for _, instance := range instances {
		if _, booted := a.hosts[Host(*instance.InstanceId)]; !booted {
			if err := a.boot(ctx, instance); err != nil {
				return err
			}
		}
	}
	return nil
}

func hasTag(instance ec2types.Instance, key string) bool {
	return slices.ContainsFunc(instance.Tags, func(tag ec2types.Tag) bool { return *tag.Key == key })
}

func (a *awsHosts) boot(ctx context.Context, instance ec2types.Instance) error {
	attribute, err := EC2.DescribeInstanceAttribute(ctx, &ec2.DescribeInstanceAttributeInput{
		InstanceId: instance.InstanceId, Attribute: ec2types.InstanceAttributeNameUserData,
	})
	if err != nil {
		return err
	}
	userData, err := base64.StdEncoding.DecodeString(*attribute.UserData.Value)
	if err != nil {
		return err
	}
	// Held until the address is known, so that the host's first request waits for that.
	a.mutex.Lock()
	defer a.mutex.Unlock()
	host := Host(*instance.InstanceId)
	address, err := host.create(ctx, "lab-aws-host", userData)
	if err != nil {
		return err
	}
	klog.InfoS("Booted", "instance", host, "address", address)
	a.hosts[host], a.byAddress[address] = address, instance
	return nil
}

// syncNodes initializes new Nodes, and deletes those whose instances are gone. nodeup has set their provider IDs.
func (a *awsHosts) syncNodes(ctx context.Context) (err error) {
	if a.workload == nil {
		if a.workload, err = newClient(WorkloadKubeconfig); err != nil {
			return err
		}
	}
	var nodes corev1.NodeList
	if err := a.workload.List(ctx, &nodes); err != nil {
		return err
	}
	var errs []error
	for _, node := range nodes.Items {
		address, running := a.hosts[Host(path.Base(node.Spec.ProviderID))]
		switch {
		case !strings.HasPrefix(node.Spec.ProviderID, "aws://"):
		case !running:
			errs = append(errs, client.IgnoreNotFound(a.workload.Delete(ctx, &node)))
		case slices.ContainsFunc(node.Spec.Taints, isUninitialized):
			errs = append(errs, a.initialize(ctx, &node, address))
		}
	}
	return errors.Join(errs...)
}

func isUninitialized(taint corev1.Taint) bool { return taint.Key == uninitializedTaint }

func (a *awsHosts) initialize(ctx context.Context, node *corev1.Node, address string) error {
	err := a.workload.Status().Patch(ctx, node, mergePatch(`{"status":{"addresses":[{"type":"InternalIP","address":%q}]}}`, address))
	if err != nil {
		return err
	}
	instance, _ := a.instanceAt(address)
	node.Labels[corev1.LabelTopologyRegion] = Region
	node.Labels[corev1.LabelTopologyZone] = *instance.Placement.AvailabilityZone
	node.Labels[corev1.LabelInstanceTypeStable] = string(instance.InstanceType)
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isUninitialized)
	return a.workload.Update(ctx, node)
}
