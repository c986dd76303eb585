package drain

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/internal/maintenance/run"
)

// evictionTimeout cuts short client-go, which sleeps and retries when told to come back later.
const evictionTimeout = 2 * time.Second

// evictor makes the evictions of Cluster API's helper. It never evicts a pod that has taken
// another's name, and each of its errors completes a sentence about the pod.
type evictor struct {
	client.Client
	budgets  map[string][]budget
	refusing map[string]bool
}

func newEvictor(c client.Client) evictor {
	return evictor{Client: c, budgets: map[string][]budget{}, refusing: map[string]bool{}}
}

func (e evictor) SubResource(subresource string) client.SubResourceClient {
	return evictions{SubResourceClient: e.Client.SubResource(subresource), evictor: e}
}

type evictions struct {
	client.SubResourceClient
	evictor evictor
}

func (e evictions) Create(ctx context.Context, pod, _ client.Object, _ ...client.SubResourceCreateOption) error {
	return e.evictor.evict(ctx, pod.(*corev1.Pod))
}

func (e evictor) evict(ctx context.Context, pod *corev1.Pod) error {
	// A PodDisruptionBudget that has refused one ready pod refuses the rest, and each refusal may be slow.
	var budget string
	if len(e.refusing) > 0 {
		budget = e.budgetsOf(ctx, pod)
	}
	if !e.refusing[budget] || !run.PodReady(pod) {
		err := e.request(ctx, pod)
		if err == nil {
			return nil
		}
		if budget = e.budgetsOf(ctx, pod); budget == "" || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) {
			return errors.New("cannot be evicted: " + err.Error())
		}
		e.refusing[budget] = true
	}
	return errors.New("is held by PodDisruptionBudget " + budget)
}

func (e evictor) request(ctx context.Context, pod *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, evictionTimeout)
	defer cancel()
	eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}}
	return ignoreGone(e.Client.SubResource("eviction").Create(ctx, pod, eviction))
}

// budgetsOf names the PodDisruptionBudgets that cover a pod. It only explains a refusal: the API server decides.
func (e evictor) budgetsOf(ctx context.Context, pod *corev1.Pod) string {
	budgets, listed := e.budgets[pod.Namespace]
	if !listed {
		list := &policyv1.PodDisruptionBudgetList{}
		if err := e.List(ctx, list, client.InNamespace(pod.Namespace)); err != nil {
			return ""
		}
		budgets = parseBudgets(list.Items)
		e.budgets[pod.Namespace] = budgets
	}
	return budgetNames(covering(budgets, pod))
}
