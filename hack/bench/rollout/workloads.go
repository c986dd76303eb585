package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	podsPerReplicaSet = 10
	podNamespaces     = 100
	// replacementTime is how long a ReplicaSet is short of an evicted pod.
	replacementTime = time.Second
)

// workloads plays the kubelets and the ReplicaSet controller. A replacement pod is only counted in
// its ReplicaSet's status, so each node has the same number of pods to evict.
type workloads struct {
	sets []*replicaSet

	mutex sync.Mutex
	// pods are those that have not been evicted, by name.
	pods   map[string]pod
	onNode map[string]int
}

type replicaSet struct {
	metav1.ObjectMeta
	replicas int32
	// ready is guarded by the mutex of workloads.
	ready int32
}

type pod struct {
	name, node string
	owner      *replicaSet
}

// planWorkloads deals the nodes out anew for each of a node's pods, so that its pods have different
// ReplicaSets, and it shares them with different nodes.
func planWorkloads(nodes, podsPerNode int) *workloads {
	w := &workloads{pods: map[string]pod{}, onNode: map[string]int{}}
	random := rand.New(rand.NewPCG(1, 1))
	for range podsPerNode {
		var set *replicaSet
		for dealt, i := range random.Perm(nodes) {
			if dealt%podsPerReplicaSet == 0 {
				name := fmt.Sprint("app-", len(w.sets))
				set = &replicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: podNamespace(len(w.sets)), Name: name, Labels: map[string]string{"app": name}}}
				w.sets = append(w.sets, set)
			}
			p := pod{name: fmt.Sprint(set.Name, "-", set.replicas), node: machineName(rolled, i), owner: set}
			w.pods[p.name] = p
			w.onNode[p.node]++
			set.replicas++
			set.ready++
		}
	}
	return w
}

func podNamespace(i int) string { return fmt.Sprint("team-", i%podNamespaces) }

func (w *workloads) create(ctx context.Context, c client.Client) error {
	if err := concurrently(ctx, min(podNamespaces, len(w.sets)), func(ctx context.Context, i int) error {
		return c.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: podNamespace(i)}})
	}); err != nil {
		return err
	}
	return concurrently(ctx, len(w.sets), func(ctx context.Context, i int) error { return w.createSet(ctx, c, w.sets[i]) })
}

func (w *workloads) createSet(ctx context.Context, c client.Client, planned *replicaSet) error {
	set := &appsv1.ReplicaSet{ObjectMeta: *planned.DeepCopy(), Spec: appsv1.ReplicaSetSpec{
		Replicas: new(planned.replicas), Selector: &metav1.LabelSelector{MatchLabels: planned.DeepCopy().Labels},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: planned.DeepCopy().Labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
		},
	}}
	if err := c.Create(ctx, set); err != nil {
		return err
	}
	for i := range planned.replicas {
		template := set.Spec.Template.DeepCopy()
		p := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		p.Namespace, p.Name = set.Namespace, fmt.Sprint(set.Name, "-", i)
		p.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
		p.Spec.NodeName = w.pods[p.Name].node
		if err := c.Create(ctx, p); err != nil {
			return err
		}
		p.Status.Phase, p.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		if err := c.Status().Update(ctx, p); err != nil {
			return err
		}
	}
	return w.writeStatus(ctx, c, planned)
}

func (w *workloads) writeStatus(ctx context.Context, c client.Client, set *replicaSet) error {
	w.mutex.Lock()
	ready := set.ready
	w.mutex.Unlock()
	return c.Status().Patch(ctx, &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: set.Namespace, Name: set.Name}},
		mergePatch(`{"status":{"observedGeneration":1,"replicas":%d,"readyReplicas":%d,"availableReplicas":%[2]d}}`, set.replicas, ready))
}

func (w *workloads) podsOn(node string) int {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.onNode[node]
}

// start ends each evicted pod at once, and has its ReplicaSet recover a moment later.
func (w *workloads) start(ctx context.Context, b *bench, watches cache.Cache) error {
	terminating := work(ctx, b, func(p pod) error {
		gone := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: p.owner.Namespace, Name: p.name}}
		return client.IgnoreNotFound(b.API.Client.Delete(ctx, gone, client.GracePeriodSeconds(0)))
	})
	changed := work(ctx, b, func(set *replicaSet) error { return w.writeStatus(ctx, b.API.Client, set) })
	kind := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}}
	return follow(ctx, b, watches, kind, func(object *metav1.PartialObjectMetadata) error {
		w.mutex.Lock()
		defer w.mutex.Unlock()
		p, running := w.pods[object.Name]
		if !running || object.DeletionTimestamp == nil {
			return nil
		}
		delete(w.pods, p.name)
		w.onNode[p.node]--
		p.owner.ready--
		terminating.Add(p)
		changed.Add(p.owner)
		time.AfterFunc(replacementTime, func() {
			w.mutex.Lock()
			defer w.mutex.Unlock()
			p.owner.ready++
			changed.Add(p.owner)
		})
		return nil
	})
}

// work returns a queue whose items are given to do. An item that is already waiting is not added again.
func work[T comparable](ctx context.Context, b *bench, do func(T) error) workqueue.TypedInterface[T] {
	queue := workqueue.NewTyped[T]()
	context.AfterFunc(ctx, queue.ShutDown)
	for range 8 {
		go func() {
			for item, closed := queue.Get(); !closed; item, closed = queue.Get() {
				if err := do(item); err != nil {
					b.fail(err)
				}
				queue.Done(item)
			}
		}()
	}
	return queue
}
