package agent

import (
	"context"
	"fmt"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/job"
)

const manifestDir = "/etc/kubernetes/manifests/"

// manifest is of a pod that behaves as a word says: runs, crashes, or flaps, which is to crash but
// be seen ready each time.
func manifest(name, behavior string) string {
	return fmt.Sprintf("metadata:\n  namespace: kube-system\n  name: %s\nbehavior: %s", name, behavior)
}

// mirrorPods stands in for the kubelet's reports of static pods, and returns after the first.
func (m *machine) mirrorPods() {
	ctx, cancel := context.WithCancel(context.Background())
	pods, shown, restarts := admin.CoreV1().Pods("kube-system"), map[string]string{}, int32(0)
	report := func() {
		for _, file := range m.disk.Glob(manifestDir + "*") {
			text, name := m.read(file), path.Base(file)+"-"+m.name
			_, behavior, found := strings.Cut(text, "behavior: ")
			if !found || shown[name] == text && behavior != "flaps" {
				continue
			}
			if shown[name] != text {
				_ = pods.Delete(ctx, name, *metav1.NewDeleteOptions(0))
				_, _ = pods.Create(ctx, &corev1.Pod{
					ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "hash"}},
					Spec:       corev1.PodSpec{NodeName: m.name, Containers: []corev1.Container{{Name: "main", Image: "image"}}},
				}, metav1.CreateOptions{})
			}
			restarts++
			pod, err := pods.Get(ctx, name, metav1.GetOptions{})
			if err == nil {
				pod.Status = podStatus(behavior, restarts)
				_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
			}
			if err == nil {
				shown[name] = text
			}
		}
	}
	report()
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; job.Sleep(ctx, 50*time.Millisecond) {
			report()
		}
	})
	m.t.Cleanup(func() {
		cancel()
		running.Wait()
	})
}

func podStatus(behavior string, restarts int32) corev1.PodStatus {
	c := corev1.ContainerStatus{Name: "main", Ready: true, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}}
	if behavior != "runs" {
		c.RestartCount, c.LastTerminationState.Terminated = restarts, &corev1.ContainerStateTerminated{ExitCode: 3, Message: "secret"}
	}
	if behavior == "crashes" {
		c.Ready, c.State = false, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
	}
	return corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{c}}
}

func TestStaticPodsArePartOfHealth(t *testing.T) {
	runs, crashes, flaps := manifest("proxy", "runs"), manifest("proxy", "crashes"), manifest("proxy", "flaps")
	for name, c := range map[string]struct{ before, after, reason string }{
		"it stays healthy":          {runs, "# changed\n" + runs, ""},
		"a new one becomes ready":   {"", runs, ""},
		"it is dropped":             {runs, "", ""},
		"it was crashing":           {crashes, "# changed\n" + crashes, ""},
		"it was flapping":           {flaps, crashes, ""},
		"it crashes":                {runs, crashes, "the static pod kube-system/proxy is not ready: container main: CrashLoopBackOff; container main last exited with status 3;"},
		"it flaps":                  {runs, flaps, "the static pod kube-system/proxy keeps restarting; container main last exited with status 3;"},
		"a new one crashes":         {"", crashes, "kube-system/proxy is not ready"},
		"a new one never appears":   {"", "metadata: {name: proxy}", "default/proxy is not ready: the kubelet has not published it"},
		"its manifest is not a pod": {runs, "[", manifestDir + "proxy is not ready: its manifest holds no pod"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.timing.Settle, m.timing.Poll = 500*time.Millisecond, 50*time.Millisecond
			if c.before != "" {
				m.put(manifestDir+"proxy", c.before)
			}
			m.mirrorPods()
			body := m.goodUpgrade()
			if c.after == "" {
				body.Upgrade.RemovePaths = []string{manifestDir + "proxy"}
			} else {
				body.Configuration.NodeupPaths = []string{manifestDir + "proxy"}
				body = withBootConfig(body, func(config *bootConfig) { config.Files = map[string]string{manifestDir + "proxy": c.after} })
			}
			if c.reason == "" {
				m.powerOn().finish(body, node.StateSucceeded)
				return
			}
			m.timing.Apply = 5 * time.Second
			m.g.Expect(m.powerOn().finish(body, node.StateRolledBack).Reason).To(And(ContainSubstring(c.reason), Not(ContainSubstring("secret"))))
			m.g.Expect(m.read(manifestDir + "proxy")).To(Equal(c.before))
		})
	}
}

func TestStaticPodThatARebootBreaks(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.timing.Reboot, m.timing.Settle = 8*time.Second, 500*time.Millisecond
	m.put(manifestDir+"proxy", manifest("proxy", "runs"))
	m.mirrorPods()
	m.when("systemctl reboot", func(*process) { m.put(manifestDir+"proxy", manifest("proxy", "crashes")) })
	m.g.Expect(m.powerOn().finish(node.Body{Reboot: true}, node.StateBroken).Reason).To(ContainSubstring("kube-system/proxy is not ready"))
}
