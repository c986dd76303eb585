package workload

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// cacheTimeout is how long a read waits for a cache to fill before it asks the API server.
const cacheTimeout = time.Second

// dropBulk keeps only what the manager reads of an object that is cached.
func dropBulk(object any) (any, error) {
	identity := func(meta *metav1.ObjectMeta) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, ResourceVersion: meta.ResourceVersion}
	}
	switch o := object.(type) {
	case *corev1.Node:
		o.ManagedFields, o.Status.Images = cordonOwners(o), nil
	case *corev1.Namespace:
		o.ManagedFields, o.Annotations = nil, nil
	case *corev1.Service:
		*o = corev1.Service{ObjectMeta: identity(&o.ObjectMeta), Spec: corev1.ServiceSpec{Type: o.Spec.Type}}
	case *corev1.Pod:
		meta := identity(&o.ObjectMeta)
		meta.CreationTimestamp, meta.OwnerReferences = o.CreationTimestamp, o.OwnerReferences
		meta.Labels = map[string]string{daemonPodLabel: o.Labels[daemonPodLabel], daemonRevisionLabel: o.Labels[daemonRevisionLabel]}
		*o = corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: o.Spec.NodeName}}
	case *appsv1.ControllerRevision:
		o.ManagedFields, o.Annotations, o.Data = nil, nil, runtime.RawExtension{}
	case *appsv1.DaemonSet:
		pod := &o.Spec.Template.Spec
		o.ManagedFields, o.Annotations, *pod = nil, nil, corev1.PodSpec{NodeSelector: pod.NodeSelector, Affinity: pod.Affinity, Tolerations: pod.Tolerations}
	case *appsv1.ReplicaSet:
		*o = appsv1.ReplicaSet{ObjectMeta: identity(&o.ObjectMeta), Spec: appsv1.ReplicaSetSpec{Replicas: o.Spec.Replicas}, Status: appsv1.ReplicaSetStatus{ReadyReplicas: o.Status.ReadyReplicas}}
	case *appsv1.StatefulSet:
		*o = appsv1.StatefulSet{ObjectMeta: identity(&o.ObjectMeta), Spec: appsv1.StatefulSetSpec{Replicas: o.Spec.Replicas}, Status: appsv1.StatefulSetStatus{ReadyReplicas: o.Status.ReadyReplicas}}
	}
	return object, nil
}

// cordonOwners returns the managed fields that credit someone with the Node's cordon.
func cordonOwners(n *corev1.Node) (owners []metav1.ManagedFieldsEntry) {
	if !n.Spec.Unschedulable {
		return nil
	}
	for _, entry := range n.ManagedFields {
		var fields struct {
			Spec struct {
				Unschedulable *struct{} `json:"f:unschedulable"`
			} `json:"f:spec"`
		}
		if entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) == nil && fields.Spec.Unschedulable != nil {
			owners = append(owners, entry)
		}
	}
	return owners
}

// CordonedByOthers reports whether the API server credits the cordon to another field owner. That
// can only make the manager leave a cordon: whether it may remove one is recorded on the Machine.
func CordonedByOthers(n *corev1.Node, fieldOwner string) bool {
	return slices.ContainsFunc(cordonOwners(n), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager != fieldOwner })
}

// Readers returns a reader without a cache, and one for Namespaces and the controllers of pods, which a run
// reads many of. The second is for one goroutine and one reconcile, and has no pods but those of DaemonSets.
func Readers(ctx context.Context, clusters clustercache.ClusterCache, cluster client.ObjectKey) (live, controllers client.Reader, err error) {
	if live, err = clusters.GetUncachedClient(ctx, cluster); err != nil {
		return nil, nil, err
	}
	cached, err := clusters.GetReader(ctx, cluster)
	if err != nil {
		return nil, nil, err
	}
	return live, &cacheFirst{Reader: live, cached: cached}, nil
}

// cacheFirst asks the API server for what the cache cannot give. A cache that may not list never
// fills, and only the API server says why.
type cacheFirst struct {
	client.Reader
	// cached is nil once it has failed.
	cached client.Reader
}

func (c *cacheFirst) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	return c.read(ctx, func(ctx context.Context, from client.Reader) error { return from.Get(ctx, key, object, options...) })
}

func (c *cacheFirst) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	return c.read(ctx, func(ctx context.Context, from client.Reader) error { return from.List(ctx, list, options...) })
}

func (c *cacheFirst) read(ctx context.Context, read func(context.Context, client.Reader) error) error {
	if c.cached != nil {
		brief, cancel := context.WithTimeout(ctx, cacheTimeout)
		defer cancel()
		err := read(brief, c.cached)
		if err == nil {
			return nil
		}
		if client.IgnoreNotFound(err) != nil {
			c.cached = nil
		}
	}
	return read(ctx, c.Reader)
}
