package operate

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

// fleet is one look at a cluster, in a fixed number of requests.
type fleet struct {
	cluster *clusterv1.Cluster
	// controlPlane is nil if it does not exist.
	controlPlane *controlplanev1.KopsManagedControlPlane
	deployments  []clusterv1.MachineDeployment
	workers      []worker
	configs      []bootstrapv1.KopsConfig

	// nodesErr is why there is no workload client and there are no nodes.
	nodesErr error
	workload *corev1client.CoreV1Client
	nodes    []corev1.Node
}

// worker is a Machine with its KopsConfig and its Node, where those were found.
type worker struct {
	*clusterv1.Machine
	config *bootstrapv1.KopsConfig
	node   *corev1.Node
}

func (w worker) mayNotJoin() bool {
	return !w.Status.NodeRef.IsDefined() && conditionOf(w.config, bootstrapv1.InfrastructureValidCondition).Status == metav1.ConditionFalse
}

func (s *session) readFleet(ctx context.Context, cluster *clusterv1.Cluster) (*fleet, error) {
	f := &fleet{cluster: cluster}
	if !isKops(cluster) {
		return f, nil
	}
	controlPlane := &controlplanev1.KopsManagedControlPlane{}
	if err := s.get(ctx, cluster.Spec.ControlPlaneRef.Name, controlPlane); err == nil {
		f.controlPlane = controlPlane
	} else if client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	// No label selects, since an object that no controller has seen yet has none.
	machines, deployments, configs := &clusterv1.MachineList{}, &clusterv1.MachineDeploymentList{}, &bootstrapv1.KopsConfigList{}
	for _, list := range []client.ObjectList{machines, deployments, configs} {
		if err := s.List(ctx, list, client.InNamespace(s.namespace)); err != nil {
			return nil, err
		}
	}
	f.deployments = slices.DeleteFunc(deployments.Items, func(d clusterv1.MachineDeployment) bool { return d.Spec.ClusterName != cluster.Name })
	f.configs = configs.Items
	if err := s.readNodes(ctx, f); err != nil {
		f.nodesErr = fmt.Errorf("the Nodes cannot be read: %w", err)
	}

	configByName, nodeByName := byName(f.configs), byName(f.nodes)
	for i := range machines.Items {
		if m := &machines.Items[i]; m.Spec.ClusterName == cluster.Name {
			f.workers = append(f.workers, worker{Machine: m, config: configByName[configName(m)], node: nodeByName[m.Status.NodeRef.Name]})
		}
	}
	return f, nil
}

func (s *session) readNodes(ctx context.Context, f *fleet) error {
	workload, err := s.connectWorkload(ctx, f.cluster.Name)
	if err != nil {
		return err
	}
	nodes, err := workload.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	f.workload, f.nodes = workload, nodes.Items
	return nil
}

func byName[T any, P interface {
	*T
	GetName() string
}](items []T) map[string]P {
	index := make(map[string]P, len(items))
	for i := range items {
		if item := P(&items[i]); item.GetName() != "" {
			index[item.GetName()] = item
		}
	}
	return index
}

// configName is the name of the Machine's KopsConfig, or nothing if it is bootstrapped otherwise.
func configName(machine *clusterv1.Machine) string {
	if ref := machine.Spec.Bootstrap.ConfigRef; ref.APIGroup == bootstrapv1.GroupVersion.Group && ref.Kind == "KopsConfig" {
		return ref.Name
	}
	return ""
}

// conditionOf returns a condition, which is Unknown and has no reason if it or the object is absent.
func conditionOf[T any, P interface {
	*T
	conditions.Getter
}](object P, conditionType string) metav1.Condition {
	if object != nil {
		if condition := conditions.Get(object, conditionType); condition != nil {
			return *condition
		}
	}
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionUnknown}
}

func nodeReady(n *corev1.Node) corev1.NodeCondition {
	if i := slices.IndexFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady }); i >= 0 {
		return n.Status.Conditions[i]
	}
	return corev1.NodeCondition{Status: corev1.ConditionUnknown, Message: "the kubelet has not reported"}
}
