package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"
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

type usage struct{ cpuSeconds, peakMiB float64 }

var peakPattern = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

func usageOf(pid int) (usage, error) {
	stat, statErr := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	status, statusErr := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err := errors.Join(statErr, statusErr); err != nil {
		return usage{}, fmt.Errorf("the benchmark needs Linux's /proc: %w", err)
	}
	// After the command's name come state and ten more fields, then user and system time in 1/100 s.
	_, after, _ := strings.Cut(string(stat), ") ")
	fields := strings.Fields(after)
	user, userErr := strconv.ParseFloat(fields[11], 64)
	system, systemErr := strconv.ParseFloat(fields[12], 64)
	peak, peakErr := strconv.ParseFloat(string(peakPattern.FindSubmatch(status)[1]), 64)
	return usage{cpuSeconds: (user + system) / 100, peakMiB: peak / 1024}, errors.Join(userErr, systemErr, peakErr)
}

// writePattern leaves out Leases, which the API server writes itself, and the Clusters that the benchmark unpauses.
var writePattern = regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="(?:secrets|events|machines|\w+configs|kops\w+)".*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)$`)

var cpuPattern = regexp.MustCompile(`(?m)^process_cpu_seconds_total (\S+)$`)

// serverLoad is the API server's own count. Its writes include those that failed.
type serverLoad struct{ writes, cpuSeconds float64 }

func (b *bench) serverLoad(ctx context.Context) (serverLoad, error) {
	clients, err := kubernetes.NewForConfig(b.api.Config)
	if err != nil {
		return serverLoad{}, err
	}
	metrics, err := clients.RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	if err != nil {
		return serverLoad{}, err
	}
	writes, writesErr := sum(writePattern, metrics)
	cpu, cpuErr := sum(cpuPattern, metrics)
	return serverLoad{writes: writes, cpuSeconds: cpu}, errors.Join(writesErr, cpuErr)
}

func sum(pattern *regexp.Regexp, metrics []byte) (total float64, err error) {
	for _, match := range pattern.FindAllSubmatch(metrics, -1) {
		value, err := strconv.ParseFloat(string(match[1]), 64)
		if err != nil {
			return 0, err
		}
		total += value
	}
	return total, nil
}

// takeProfile saves the manager's CPU profile, if one was asked for.
func (t *trial) takeProfile(ctx context.Context, address string) error {
	if t.profile == "" || t.name != "capkops" {
		return nil
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/debug/pprof/profile?seconds=5", nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	profile, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return errors.Join(fmt.Errorf("taking a profile: %s", response.Status), err)
	}
	return os.WriteFile(t.profile, profile, 0o600)
}
