package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/hack/bench/harness"
)

// progress counts, from a watch, the configs that have a status and those that report their Secret.
type progress struct {
	seen, ready atomic.Int64
	lastReady   atomic.Pointer[time.Time]
	ended       chan error
}

// follow shows each object of a namespace to see, and each change, until that returns true. If the
// API server ends the watch, as it does when a CRD changes, it shows them all again.
func follow(ctx context.Context, c client.WithWatch, list client.ObjectList, namespace string, see func(runtime.Object) bool) error {
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		watch, err := c.Watch(ctx, list, &client.ListOptions{Namespace: namespace, Raw: &metav1.ListOptions{ResourceVersion: "0"}})
		if err != nil {
			return false, err
		}
		defer watch.Stop()
		for event := range watch.ResultChan() {
			if see(event.Object) {
				return true, nil
			}
		}
		return false, nil
	})
}

func watchProgress(ctx context.Context, c client.WithWatch, kind schema.GroupVersionKind, namespace string) *progress {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind)
	p := &progress{ended: make(chan error, 1)}
	seen, ready := map[string]bool{}, map[string]bool{}
	go func() {
		p.ended <- follow(ctx, c, list, namespace, func(object runtime.Object) bool {
			config, ok := object.(*unstructured.Unstructured)
			if !ok || config.GetKind() != kind.Kind || config.Object["status"] == nil {
				return false
			}
			seen[config.GetName()] = true
			if created, _, _ := unstructured.NestedBool(config.Object, "status", "initialization", "dataSecretCreated"); created && !ready[config.GetName()] {
				ready[config.GetName()] = true
				p.lastReady.Store(new(time.Now()))
			}
			p.seen.Store(int64(len(seen)))
			p.ready.Store(int64(len(ready)))
			return false
		})
	}()
	return p
}

func (p *progress) err() error {
	select {
	case err := <-p.ended:
		return fmt.Errorf("watching the configs: %w", err)
	default:
		return nil
	}
}

// takeProfile saves the manager's CPU profile, if one was asked for.
func (t *trial) takeProfile(ctx context.Context, address string) error {
	if t.profile == "" || t.name != "capkops" {
		return nil
	}
	return harness.SaveProfile(ctx, address, "profile?seconds=5", t.profile)
}
