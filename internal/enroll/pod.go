package enroll

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
)

const (
	// PodNamespace holds the pods.
	PodNamespace = metav1.NamespaceSystem
	// MaxPods is how many of them a cluster has at a time.
	MaxPods = 20

	podLabel      = node.Prefix + "enrollment"
	containerName = "agent"
	podDeadline   = 5 * time.Minute
	// kubeletGrace is how long a kubelet gets to report that deadline.
	kubeletGrace = time.Minute
)

// task is what a pod is to do.
type task struct {
	command string
	image   string
	keys    []ed25519.PublicKey
}

func (s Settings) installation() task { return task{command: "enroll", image: s.Image, keys: s.Keys} }

func (s Settings) removal() task { return task{command: "unenroll", image: s.Image} }

func (t task) revision() string {
	keys := make([]string, len(t.keys))
	for i, key := range t.keys {
		keys[i] = string(key)
	}
	slices.Sort(keys)
	return digest(append([]string{t.command, t.image}, keys...)...)
}

// PodLabels are those of the cluster's pods. A move does not change them.
func (s Settings) PodLabels() map[string]string {
	return map[string]string{podLabel: digest(s.Cluster.Namespace, s.Cluster.Name)}
}

// PodName is the same for both commands, so that the API server never lets a node have two pods.
func PodName(nodeUID types.UID) string { return "capkops-enrollment-" + string(nodeUID) }

// newPod has no priority class and no requests, so that it preempts nothing.
func (s Settings) newPod(n *corev1.Node, t task) *corev1.Pod {
	request, _ := json.Marshal(node.EnrollRequest{Format: node.Format, TrustedKeys: t.keys}) // It holds only a number and bytes.
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: PodNamespace, Name: PodName(n.UID), Labels: s.PodLabels(),
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: n.Name, UID: n.UID, Controller: new(true)}},
		},
		Spec: corev1.PodSpec{
			NodeName: n.Name, HostPID: true, HostNetwork: true, DNSPolicy: corev1.DNSDefault,
			RestartPolicy: corev1.RestartPolicyNever, ActiveDeadlineSeconds: new(int64(podDeadline.Seconds())),
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Containers: []corev1.Container{{
				Name: containerName, Image: t.image, Args: []string{t.command},
				Env:             []corev1.EnvVar{{Name: node.EnrollVariable, Value: string(request)}},
				SecurityContext: &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0)), RunAsGroup: new(int64(0))},
			}},
		},
	}
}

// podResult is zero while the pod has not ended.
type podResult struct {
	succeeded bool
	// report is the termination message of a pod that has succeeded.
	report  string
	failure string
}

// The kubelet's reasons for a container that it cannot start.
var (
	imageErrors     = []string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed"}
	containerErrors = []string{"CreateContainerConfigError", "CreateContainerError", "RunContainerError"}
)

func resultOf(pod *corev1.Pod, now time.Time) podResult {
	var state corev1.ContainerState
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == containerName {
			state = status.State
		}
	}
	failed := func(format string, args ...any) podResult { return podResult{failure: fmt.Sprintf(format, args...)} }
	switch ended, waiting := state.Terminated, state.Waiting; {
	case ended != nil && ended.ExitCode == 0:
		return podResult{succeeded: true, report: ended.Message}
	case pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "":
		return failed("the kubelet ended the pod (%s): %s", record.TruncateTo(pod.Status.Reason, 64), record.Quote(pod.Status.Message))
	case ended != nil && ended.Message != "":
		return failed("the pod says %s", record.Quote(strings.TrimSpace(ended.Message)))
	case ended != nil:
		return failed("the pod exited with status %d and gave no cause: check that its image is capkops's agent image", ended.ExitCode)
	case waiting != nil && slices.Contains(imageErrors, waiting.Reason):
		return failed("the node cannot pull the image (%s): let it reach the registry, or set spec.enroll.image to a copy that it can pull", record.Quote(waiting.Message))
	case waiting != nil && slices.Contains(containerErrors, waiting.Reason):
		return failed("the node cannot start the pod's container: %s", record.Quote(waiting.Message))
	case now.After(pod.CreationTimestamp.Add(podDeadline + kubeletGrace)):
		return failed("the pod did not end within %s: check the node's kubelet and container runtime", podDeadline)
	}
	return podResult{}
}

var groupName = regexp.MustCompile(`^([A-Za-z0-9]([-A-Za-z0-9_.]{0,251}[A-Za-z0-9])?)?$`)

// parseReport refuses what a KopsNode could not hold, since storing it would fail forever.
func parseReport(text string) (report node.EnrollReport, err error) {
	const maxLength, maxItems = 64, 16
	tooLong := func(value string) bool { return len(value) > maxLength }
	switch {
	case json.Unmarshal([]byte(text), &report) != nil || report.Format == 0:
		return report, errors.New("the pod ended without a report: check that its image is capkops's agent image")
	case report.Format > node.Format:
		return report, fmt.Errorf("the pod's report has format %d, which is newer than this manager: use the agent image of the manager's release", report.Format)
	case !groupName.MatchString(report.InstanceGroup) || max(len(report.TrustedCAs), len(report.StaticPods)) > maxItems ||
		slices.ContainsFunc(slices.Concat([]string{report.KopsVersion, report.NodeupConfigHash}, report.TrustedCAs, report.StaticPods), tooLong):
		return report, fmt.Errorf("the pod's report is invalid (%s): check nodeup's boot configuration on the host, or replace the instance", record.Quote(text))
	}
	return report, nil
}
