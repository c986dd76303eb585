package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/hack/bench/harness"
)

// progress counts, from a watch, the configs that have conditions and those that report their Secret.
type progress struct {
	seen, ready atomic.Int64
	lastReady   atomic.Pointer[time.Time]
	ended       chan error
}

// follow shows each object of a kind to see, and each change, until that returns true. If the
// API server ends the watch, as it does when a CRD changes, it shows them all again.
func follow(ctx context.Context, c client.WithWatch, list client.ObjectList, see func(runtime.Object) bool) error {
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		watch, err := c.Watch(ctx, list, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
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

func watchProgress(ctx context.Context, c client.WithWatch, kind schema.GroupVersionKind) *progress {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind)
	p := &progress{ended: make(chan error, 1)}
	seen, ready := map[string]bool{}, map[string]bool{}
	go func() {
		p.ended <- follow(ctx, c, list, func(object runtime.Object) bool {
			config, ok := object.(*unstructured.Unstructured)
			if !ok || config.GetKind() != kind.Kind {
				return false
			}
			if _, found, _ := unstructured.NestedFieldNoCopy(config.Object, "status", "conditions"); found {
				seen[config.GetName()] = true
			}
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

// takeProfiles saves the CPU profiles that were asked for: the manager's, and the API server's beside it.
func (t *trial) takeProfiles(ctx context.Context, managerAddress string) error {
	if t.profile == "" {
		return nil
	}
	name := fmt.Sprint("profile?seconds=", t.profileSeconds)
	var takers errgroup.Group
	if t.name == "capkops" {
		takers.Go(func() error {
			return harness.SaveProfile(ctx, http.DefaultClient, "http://"+managerAddress, name, t.profile)
		})
	}
	takers.Go(func() error {
		admin, err := rest.HTTPClientFor(t.API.Config)
		if err != nil {
			return err
		}
		return harness.SaveProfile(ctx, admin, strings.TrimSuffix(t.API.Config.Host, "/"), name, t.profile+".apiserver-with-"+t.name)
	})
	return takers.Wait()
}
