package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/capkops/capkops/hack/bench/harness"
)

// progress counts, from a watch, the configs that have conditions and those that report their Secret.
type progress struct {
	seen, ready atomic.Int64
	lastReady   atomic.Pointer[time.Time]
	ended       chan error
}

// configEvent is all that is decoded of an event, so that watching takes little from those who are measured.
type configEvent struct {
	Object struct {
		Metadata struct{ Name string }
		Status   struct {
			Conditions     []struct{}
			Initialization struct{ DataSecretCreated bool }
		}
	}
}

func watchProgress(ctx context.Context, config *rest.Config, kind schema.GroupVersionKind) *progress {
	p := &progress{ended: make(chan error, 1)}
	resource, _ := meta.UnsafeGuessKindToResource(kind)
	api := kubernetes.NewForConfigOrDie(config).RESTClient()
	seen, ready := map[string]bool{}, map[string]bool{}
	go func() {
		// If the API server ends a watch, as it does when a CRD changes, the next shows every config again.
		p.ended <- wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			stream, err := api.Get().AbsPath("apis", kind.Group, kind.Version, resource.Resource).Param("watch", "true").Param("resourceVersion", "0").Stream(ctx)
			if err != nil {
				return false, err
			}
			defer func() { _ = stream.Close() }()
			for events := json.NewDecoder(stream); ; {
				var event configEvent
				if err := events.Decode(&event); errors.Is(err, io.EOF) {
					return false, nil
				} else if err != nil {
					return false, err
				}
				name, status := event.Object.Metadata.Name, event.Object.Status
				if len(status.Conditions) > 0 {
					seen[name] = true
				}
				if status.Initialization.DataSecretCreated && !ready[name] {
					ready[name] = true
					p.lastReady.Store(new(time.Now()))
				}
				p.seen.Store(int64(len(seen)))
				p.ready.Store(int64(len(ready)))
			}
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
