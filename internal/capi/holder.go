package capi

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// Holder holds a node's requests and its record. It is a Machine or a KopsNode.
type Holder interface{ client.Object }

// Group holds the requests and the rollouts of several nodes. It is a MachineDeployment, a MachinePool or a KopsNodeGroup.
type Group interface{ client.Object }

// Key is the name by which the rules and the slot table know a Holder or a Group.
func Key(object client.Object) string {
	switch typed := object.(type) {
	case *bootstrapv1.KopsNode:
		return record.KopsNodePrefix + typed.Name
	case *bootstrapv1.KopsNodeGroup:
		return record.InstanceGroupPrefix + typed.Spec.InstanceGroup
	case *clusterv1.MachinePool:
		return record.MachinePoolPrefix + typed.Name
	}
	return object.GetName()
}

// NewHolder returns an empty object of the kind that a key stands for, and the object's name.
func NewHolder(key string) (Holder, string) {
	if name, ok := strings.CutPrefix(key, record.KopsNodePrefix); ok {
		return &bootstrapv1.KopsNode{}, name
	}
	return &clusterv1.Machine{}, key
}

// GroupKey is the Key of the Holder's Group, or nothing if it has none.
func GroupKey(holder Holder) string {
	switch n, ok := holder.(*bootstrapv1.KopsNode); {
	case !ok:
		return holder.GetLabels()[clusterv1.MachineDeploymentNameLabel]
	case n.Spec.Type == bootstrapv1.NodeTypeMachinePool:
		return record.MachinePoolPrefix + n.Spec.MachinePoolName
	case n.Spec.InstanceGroup != "":
		return record.InstanceGroupPrefix + n.Spec.InstanceGroup
	}
	return ""
}

// ClusterName is that in the spec of a Holder or a Group.
func ClusterName(object client.Object) string {
	switch typed := object.(type) {
	case *clusterv1.Machine:
		return typed.Spec.ClusterName
	case *clusterv1.MachineDeployment:
		return typed.Spec.ClusterName
	case *clusterv1.MachinePool:
		return typed.Spec.ClusterName
	case *bootstrapv1.KopsNode:
		return typed.Spec.ClusterName
	case *bootstrapv1.KopsNodeGroup:
		return typed.Spec.ClusterName
	}
	return ""
}

// TypeOf is empty for a Machine.
func TypeOf(holder Holder) bootstrapv1.KopsNodeType {
	if n, ok := holder.(*bootstrapv1.KopsNode); ok {
		return n.Spec.Type
	}
	return ""
}

// IsEnrolled reports whether the node is one of kOps's own.
func IsEnrolled(holder Holder) bool { return run.IsEnrolled(TypeOf(holder)) }

// OutdatedAtBoot reports whether the status says that an enrolled node would not come back from a reboot as it is.
func OutdatedAtBoot(n *bootstrapv1.KopsNode) bool {
	// The status follows an upgrade a moment later.
	installed := cmp.Or(n.Annotations[node.ConfigurationAnnotation], n.Spec.CreatedWith)
	return ptr.Deref(n.Status.NodeupConfigOutdated, false) && (installed == "" || installed != n.Status.TargetConfiguration)
}

// ReadConfig returns the KopsConfig that says what a node should be.
func ReadConfig(ctx context.Context, reader client.Reader, holder Holder) (*bootstrapv1.KopsConfig, error) {
	config := &bootstrapv1.KopsConfig{}
	if !IsEnrolled(holder) {
		if err := reader.Get(ctx, client.ObjectKey{Namespace: holder.GetNamespace(), Name: KopsConfigName(holder)}, config); err != nil {
			return nil, fmt.Errorf("reading the KopsConfig of %s: %w", record.NameNode(Key(holder)), err)
		}
	}
	if n, ok := holder.(*bootstrapv1.KopsNode); ok {
		return ConfigOf(n, config), nil
	}
	return config, nil
}

// ConfigOf returns the KopsConfig that a KopsNode would have as a Machine, with the KopsNode's status. ofPool counts only for a
// node of a MachinePool. One of kOps's own is a Served node, and has its agent from enrollment and not from its configuration.
func ConfigOf(n *bootstrapv1.KopsNode, ofPool *bootstrapv1.KopsConfig) *bootstrapv1.KopsConfig {
	config := &bootstrapv1.KopsConfig{
		ObjectMeta: metav1.ObjectMeta{Namespace: n.Namespace, Name: n.Name},
		Spec:       bootstrapv1.KopsConfigSpec{InstanceGroup: n.Spec.InstanceGroup, ConfigSource: bootstrapv1.ConfigSourceServed, Agent: bootstrapv1.AgentSkip},
		Status: bootstrapv1.KopsConfigStatus{
			Conditions: n.Status.Conditions, TargetConfiguration: n.Status.TargetConfiguration, MaintenanceResults: n.Status.MaintenanceResults,
		},
	}
	if !IsEnrolled(n) && ofPool != nil {
		config.Name, config.Spec = ofPool.Name, ofPool.Spec
	}
	return config
}
