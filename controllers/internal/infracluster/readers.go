package infracluster

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Readers read a provider's objects.
type Readers struct {
	Live client.Reader
	// Cache is the manager's, in which Reconciler watches AWSClusters and GCPClusters anyway.
	Cache cache.Cache
}

// getCluster does not wait for the cache: one object that cannot be listed would hold up the Machines of every cluster.
func (r Readers) getCluster(ctx context.Context, kind schema.GroupVersionKind, namespace, name string) (*unstructured.Unstructured, error) {
	watched := &unstructured.Unstructured{}
	watched.SetGroupVersionKind(kind)
	if informer, err := r.Cache.GetInformer(ctx, watched, cache.BlockUntilSynced(false)); err != nil || !informer.HasSynced() {
		return get(ctx, r.Live, kind, namespace, name)
	}
	return get(ctx, r.Cache, kind, namespace, name, client.UnsafeDisableDeepCopy)
}

// getRecent lets the API server answer from its cache, which spares etcd, unless that lacks the object.
// The answer may be a moment old, as any is by the time that the provider launches the instance.
func (r Readers) getRecent(ctx context.Context, kind schema.GroupVersionKind, namespace, name string) (*unstructured.Unstructured, error) {
	object, err := get(ctx, r.Live, kind, namespace, name, &client.GetOptions{Raw: &metav1.GetOptions{ResourceVersion: "0"}})
	if apierrors.IsNotFound(err) {
		return get(ctx, r.Live, kind, namespace, name)
	}
	return object, err
}

// get returns an object with its kind and name even if it fails.
func get(ctx context.Context, reader client.Reader, kind schema.GroupVersionKind, namespace, name string, options ...client.GetOption) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	object.SetName(name)
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object, options...); err != nil {
		return object, fmt.Errorf("reading %s %s: %w", kind.Kind, name, err)
	}
	return object, nil
}
