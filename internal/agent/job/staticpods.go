package job

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/journal"
	"github.com/capkops/capkops/internal/agent/kube"
	"github.com/capkops/capkops/internal/yamlinput"
)

// podCrashLoop is how many restarts of a pod's containers show that waiting is of no use.
const podCrashLoop = 3

// controlPlanePod matches the static pods that make a host part of the control plane.
var controlPlanePod = regexp.MustCompile(`^kube-system/(etcd-manager-.+|kube-apiserver|kube-controller-manager|kube-scheduler)$`)

// podSettle is longer than a node's, since a pod with no readiness probe is ready until it crashes.
func podSettle(settle time.Duration) time.Duration { return 2 * settle }

// manifests returns the pods that the kubelet is asked to run, without their state.
func manifests(disk host.Disk) journal.StaticPods {
	pods := journal.StaticPods{}
	for _, file := range disk.Glob(host.Literal(disk.ManifestDir()) + "/*") {
		if info, err := os.Stat(disk.Path(file)); err != nil || !info.Mode().IsRegular() || strings.HasPrefix(path.Base(file), ".") {
			continue
		}
		var manifest struct {
			Metadata struct{ Namespace, Name string }
		}
		content, _ := disk.Read(file)
		pod := journal.StaticPod{Manifest: fmt.Sprintf("%x", sha256.Sum256(content))}
		if yamlinput.Unmarshal(content, &manifest) == nil && manifest.Metadata.Name != "" {
			pod.Name = cmp.Or(manifest.Metadata.Namespace, "default") + "/" + manifest.Metadata.Name
		}
		pods[file] = pod
	}
	return pods
}

// podSample is one look at a static pod.
type podSample struct {
	mirror types.UID
	// containers changes when one of them is replaced.
	containers string
	restarts   int
	// restarted is when the last container that had run before was started, in Unix time.
	restarted int64
	// oldest is when the first of the running containers was started, in Unix time, or 0.
	oldest int64
	// problem is empty if the pod is ready. lastExit says how a container last ended.
	problem, lastExit string
}

func (e *Env) samplePod(ctx context.Context, name string) (podSample, error) {
	namespace, name, found := strings.Cut(name, "/")
	if !found {
		return podSample{problem: "its manifest holds no pod"}, nil
	}
	mirror, err := e.API.MirrorPod(ctx, namespace, name)
	return judgePod(mirror), err
}

// judgePod goes by the containers. The pod's Ready condition is also the node controller's to write.
func judgePod(pod *kube.Pod) podSample {
	if pod == nil || pod.Metadata.DeletionTimestamp != "" {
		return podSample{problem: "the kubelet has not published it"}
	}
	s := podSample{mirror: pod.Metadata.UID}
	for _, c := range slices.Concat(pod.Status.Init, pod.Status.Containers) {
		s.containers, s.restarts = s.containers+" "+c.ID, s.restarts+c.Restarts
		if started := c.State.Running.StartedAt; !started.IsZero() {
			s.oldest = min(cmp.Or(s.oldest, started.Unix()), started.Unix())
		}
		if c.Restarts > 0 {
			s.restarted = max(s.restarted, c.State.Running.StartedAt.Unix())
		}
		if ended := cmp.Or(c.State.Terminated, c.LastState.Terminated); ended.ExitCode != 0 {
			s.lastExit = fmt.Sprintf("; container %s last exited with status %d", c.Name, ended.ExitCode)
		}
		if !c.Ready && s.problem == "" {
			s.problem = fmt.Sprintf("container %s: %s", c.Name, cmp.Or(c.State.Waiting.Reason, c.State.Terminated.Reason, "it fails its probe"))
		}
	}
	switch phase := pod.Status.Phase; {
	case phase == "Succeeded":
		s.problem = ""
	case phase != "Running" || len(pod.Status.Containers) == 0:
		s.problem = cmp.Or(pod.Status.Reason, s.problem, "it has not started")
	}
	return s
}

// NoteStaticPods finds out which static pods are healthy before a run.
func (e *Env) NoteStaticPods(ctx context.Context) (journal.StaticPods, error) {
	pods, outage := manifests(e.Host.Disk), e.Timing.Outage
	if e.Host.IsControlPlane() {
		outage = max(outage, e.Timing.Reboot)
	}
	look := func() (map[string]podSample, error) {
		samples := map[string]podSample{}
		return samples, Retry(ctx, outage, e.Timing.Retry, func(ctx context.Context) (err error) {
			for file, pod := range pods {
				if samples[file], err = e.samplePod(ctx, pod.Name); err != nil {
					break
				}
			}
			return err
		})
	}
	first, err := look()
	second := first
	// A pod in a crash loop may be ready just now.
	if err == nil && slices.ContainsFunc(slices.Collect(maps.Values(first)), func(s podSample) bool {
		return s.problem == "" && time.Since(time.Unix(s.restarted+1, 0)) < podSettle(e.Timing.Settle)
	}) {
		Sleep(ctx, podSettle(e.Timing.Settle))
		second, err = look()
	}
	for file, pod := range pods {
		pod.Mirror, pod.Healthy = second[file].mirror, second[file].problem == "" && second[file] == first[file]
		pods[file] = pod
	}
	return pods, err
}

// podWatch follows the static pods that must be healthy after a run.
type podWatch struct {
	*Env
	want   Expectation
	before journal.StaticPods
	seen   map[string]podHistory
	// controlPlane is the host's role.
	controlPlane bool
	// hopeless is set once a pod is in a crash loop.
	hopeless bool
}

type podHistory struct {
	last podSample
	// since is when it became as it is, and restarts is the count at which its mirror was first seen.
	since    time.Time
	restarts int
}

func (e *Env) watchStaticPods(want Expectation) *podWatch {
	return &podWatch{Env: e, want: want, before: e.Journal.Get().StaticPods, seen: map[string]podHistory{}, controlPlane: e.Host.IsControlPlane()}
}

// patient says that restarts prove nothing: the network may be late, and the control plane's pods exit until etcd and the API server answer.
func (w *podWatch) patient() bool { return w.want.AtBoot || w.controlPlane }

// fromEarlierBoot reports a status that the kubelet has had no API server to replace.
func (w *podWatch) fromEarlierBoot(s podSample) bool {
	return w.controlPlane && w.want.AtBoot && s.oldest != 0 && s.oldest < w.want.Since.Unix()
}

// check says why a static pod is not yet healthy. Only a steady kubelet's reports count.
func (w *podWatch) check(ctx context.Context, steady bool) error {
	if !steady || w.before == nil {
		clear(w.seen)
		return nil
	}
	var unready, unsettled error
	now := manifests(w.Host.Disk)
	for _, file := range slices.Sorted(maps.Keys(now)) {
		pod := now[file]
		if w.wasUnhealthy(file, pod) {
			continue
		}
		s, err := w.samplePod(ctx, pod.Name)
		if err != nil {
			return UnconfirmedError{fmt.Errorf("the static pods cannot be read: %w", err)}
		}
		h, name := w.follow(file, s), cmp.Or(pod.Name, file)
		switch {
		case s.restarts-h.restarts >= podCrashLoop && !w.patient():
			w.hopeless = true
			return fmt.Errorf("the static pod %s keeps restarting%s", name, s.lastExit)
		case s.problem != "":
			unready = errors.Join(unready, fmt.Errorf("the static pod %s is not ready: %s%s", name, s.problem, s.lastExit))
		case w.fromEarlierBoot(s):
			unready = errors.Join(unready, fmt.Errorf("the kubelet has not reported the static pod %s since the host booted", name))
		case time.Since(h.since) < w.settle(file, pod, s):
			unsettled = fmt.Errorf("the static pod %s did not stay ready for long enough%s", name, s.lastExit)
		}
	}
	return cmp.Or(unready, unsettled)
}

func (w *podWatch) wasUnhealthy(file string, pod journal.StaticPod) bool {
	if w.controlPlane && controlPlanePod.MatchString(pod.Name) {
		return false // The next control-plane node relies on it.
	}
	for oldFile, old := range w.before {
		// Another pod in the same file is a new one.
		if !old.Healthy && old.Name == pod.Name && (pod.Name != "" || oldFile == file) {
			return true
		}
	}
	return false
}

func (w *podWatch) follow(file string, s podSample) podHistory {
	h, known := w.seen[file]
	if !known || s.mirror != h.last.mirror {
		h.restarts = s.restarts
	}
	if !known || s != h.last {
		h.last, h.since = s, time.Now()
	}
	w.seen[file] = h
	return h
}

// settle gives the kubelet more time if a changed manifest still has its old mirror. It keeps that
// only if the change means nothing.
func (w *podWatch) settle(file string, pod journal.StaticPod, s podSample) time.Duration {
	old, settle := w.before[file], podSettle(w.want.Settle)
	if w.want.Live {
		if old.Manifest == pod.Manifest {
			return w.want.Settle
		}
		settle = podSettle(w.Timing.Settle)
	}
	if old.Mirror == s.mirror && old.Manifest != pod.Manifest {
		return 3 * settle
	}
	return settle
}
