package drain

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	capidrain "sigs.k8s.io/cluster-api/core/reconcilers/machine/drain"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// Block is a PodDisruptionBudget that would refuse evictions now, or several that cover the same pods.
type Block struct {
	Budget string
	// Why completes a sentence about the budget.
	Why            string
	Pods, Machines []string
}

// Blocks says what would hold up a drain of each of the nodes now. It evicts nothing, and makes at most four requests.
// podsByNode is called only if the cluster has a PodDisruptionBudget.
func Blocks[H capi.Holder](ctx context.Context, management, workload client.Reader, podsByNode func() (map[string][]corev1.Pod, error),
	cluster *clusterv1.Cluster, holders []H,
) ([]Block, error) {
	list := &policyv1.PodDisruptionBudgetList{}
	if err := workload.List(ctx, list); err != nil || len(list.Items) == 0 {
		return nil, err
	}
	budgets := map[string][]budget{}
	for _, b := range parseBudgets(list.Items) {
		budgets[b.Namespace] = append(budgets[b.Namespace], b)
	}
	read := &listed{}
	pods, err := podsByNode()
	if err := cmp.Or(err, workload.List(ctx, &read.namespaces), workload.List(ctx, &read.daemonSets),
		management.List(ctx, &read.rules, client.InNamespace(cluster.Namespace))); err != nil {
		return nil, err
	}
	blocks, reasons := map[string]Block{}, map[string]Block{}
	for _, holder := range holders {
		// Only a pod that a budget holds is worth putting to the drain's rules.
		held := slices.DeleteFunc(slices.Clone(pods[capi.NodeName(holder, &record.Record{})]), func(pod corev1.Pod) bool {
			reasons[name(&pod)] = blockOf(&pod, covering(budgets[pod.Namespace], &pod))
			return reasons[name(&pod)].Why == ""
		})
		remaining, err := Node{Cluster: cluster, Labels: holder.GetLabels(), Pods: held, Management: read, Workload: read}.Remaining(ctx)
		if err != nil {
			return nil, err
		}
		for _, pod := range remaining.toEvict(ctx) {
			reason := reasons[name(pod)]
			block := blocks[reason.Budget]
			block.Budget, block.Why, block.Pods = reason.Budget, reason.Why, append(block.Pods, name(pod))
			block.Machines = slices.Compact(append(block.Machines, capi.Key(holder)))
			blocks[block.Budget] = block
		}
	}
	return slices.SortedFunc(maps.Values(blocks), func(a, b Block) int { return cmp.Compare(a.Budget, b.Budget) }), nil
}

// toEvict leaves out the pods that are left to complete. Only the helper's result tells them apart.
func (r Remaining) toEvict(ctx context.Context) []*corev1.Pod {
	helper := capidrain.Helper{RemoteClient: noEvictions{}}
	result := helper.EvictPods(ctx, &r.list)
	waitedFor := slices.Concat(result.PodsToWaitCompletedNow, result.PodsToWaitCompletedLater)
	return slices.DeleteFunc(r.list.Pods(), func(pod *corev1.Pod) bool { return slices.Contains(waitedFor, pod) })
}

// noEvictions has no connection, and accepts every eviction.
type noEvictions struct{ client.Client }

func (noEvictions) SubResource(string) client.SubResourceClient { return acceptedEvictions{} }

type acceptedEvictions struct{ client.SubResourceClient }

func (acceptedEvictions) Create(context.Context, client.Object, client.Object, ...client.SubResourceCreateOption) error {
	return nil
}

// blockOf follows the API server's eviction subresource.
func blockOf(pod *corev1.Pod, budgets []budget) Block {
	if len(budgets) == 0 || pod.Status.Phase == corev1.PodPending || pod.DeletionTimestamp != nil {
		return Block{}
	}
	block, b := Block{Budget: budgetNames(budgets)}, budgets[0]
	evictsUnhealthy := ptr.Deref(b.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow ||
		(b.Status.CurrentHealthy >= b.Status.DesiredHealthy && b.Status.DesiredHealthy > 0)
	switch {
	case len(budgets) > 1:
		block.Why = "cover the same pods, which the API server then never evicts"
	case !run.PodReady(pod) && evictsUnhealthy:
	case b.Status.ObservedGeneration < b.Generation:
		block.Why = "has yet to be processed by its controller"
	case b.Status.DisruptionsAllowed <= 0:
		block.Why = fmt.Sprintf("allows no disruption (%d healthy, %d needed)", b.Status.CurrentHealthy, b.Status.DesiredHealthy)
	}
	return block
}

type budget struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
}

func parseBudgets(objects []policyv1.PodDisruptionBudget) (budgets []budget) {
	for i := range objects {
		if selector, err := metav1.LabelSelectorAsSelector(objects[i].Spec.Selector); err == nil {
			budgets = append(budgets, budget{&objects[i], selector})
		}
	}
	return budgets
}

// covering takes the budgets of the pod's namespace.
func covering(budgets []budget, pod *corev1.Pod) []budget {
	return slices.DeleteFunc(slices.Clone(budgets), func(b budget) bool { return !b.selector.Matches(labels.Set(pod.Labels)) })
}

func budgetNames(budgets []budget) string {
	names := make([]string, len(budgets))
	for i, b := range budgets {
		names[i] = b.Namespace + "/" + b.Name
	}
	return strings.Join(names, " and ")
}

// listed answers Cluster API's helper for any number of nodes from one list of each kind.
type listed struct {
	client.Client
	namespaces corev1.NamespaceList
	daemonSets appsv1.DaemonSetList
	rules      clusterv1.MachineDrainRuleList
}

func (l *listed) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	set, ok := object.(*appsv1.DaemonSet)
	if !ok {
		return fmt.Errorf("%T has not been read", object)
	}
	for i := range l.daemonSets.Items {
		if client.ObjectKeyFromObject(&l.daemonSets.Items[i]) == key {
			*set = l.daemonSets.Items[i]
			return nil
		}
	}
	return apierrors.NewNotFound(appsv1.Resource("daemonsets"), key.Name)
}

func (l *listed) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	switch list := list.(type) {
	case *corev1.NamespaceList:
		*list = l.namespaces
	case *clusterv1.MachineDrainRuleList:
		*list = l.rules
	default:
		return fmt.Errorf("%T has not been read", list)
	}
	return nil
}
