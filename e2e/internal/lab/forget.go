package lab

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Forget removes a namespace as the end of a clusterctl move removes its objects: paused, and with
// no finalizer run. Its hosts and Nodes stay.
func (l *Lab) Forget(ctx context.Context, namespace string) error {
	if err := l.empty(ctx, namespace); err != nil {
		return err
	}
	return runAll(ctx, []string{"kubectl", "wait", "--for=delete", "--timeout=3m", "namespace/" + namespace})
}

// empty is Forget without the wait for the namespace itself.
func (l *Lab) empty(ctx context.Context, namespace string) error {
	kinds, err := l.clusterAPIKinds(ctx)
	if err != nil {
		return err
	}
	each := func(do func(*unstructured.Unstructured) error) (count int, _ error) {
		for _, kind := range kinds {
			objects, err := l.list(ctx, kind, namespace)
			if err != nil {
				return 0, err
			}
			for _, o := range objects {
				if err := client.IgnoreNotFound(do(&o)); err != nil {
					return 0, err
				}
			}
			count += len(objects)
		}
		return count, nil
	}

	_, err = each(func(o *unstructured.Unstructured) error {
		if o.GetKind() != "Cluster" {
			return nil
		}
		return l.Management.Patch(ctx, o, mergePatch(`{"spec":{"paused":true}}`))
	})
	if err != nil {
		return err
	}
	// Each object is paused too, since it may outlive its Cluster for a moment.
	_, err = each(func(o *unstructured.Unstructured) error {
		return l.Management.Patch(ctx, o, mergePatch(
			`{"metadata":{"annotations":{"cluster.x-k8s.io/paused":"","clusterctl.cluster.x-k8s.io/delete-for-move":""}}}`))
	})
	if err != nil {
		return err
	}
	if err := l.Management.Delete(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}); client.IgnoreNotFound(err) != nil {
		return err
	}
	return until(ctx, "the objects of "+namespace+" to go", func() error {
		left, err := each(func(o *unstructured.Unstructured) error {
			if err := l.Management.Delete(ctx, o); err != nil {
				return err
			}
			return l.Management.Patch(ctx, o, mergePatch(`{"metadata":{"finalizers":null}}`))
		})
		if err == nil && left > 0 {
			return fmt.Errorf("%d are left", left)
		}
		return err
	})
}

func (l *Lab) clusterAPIKinds(ctx context.Context) ([]schema.GroupVersionKind, error) {
	var crds apiextensionsv1.CustomResourceDefinitionList
	if err := l.Management.List(ctx, &crds); err != nil {
		return nil, err
	}
	var kinds []schema.GroupVersionKind
	for _, crd := range crds.Items {
		if strings.HasSuffix(crd.Spec.Group, "cluster.x-k8s.io") && crd.Spec.Scope == apiextensionsv1.NamespaceScoped {
			kinds = append(kinds, schema.GroupVersionKind{Group: crd.Spec.Group, Version: crd.Status.StoredVersions[0], Kind: crd.Spec.Names.Kind})
		}
	}
	return kinds, nil
}
