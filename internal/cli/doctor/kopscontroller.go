package doctor

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cli/term"
)

func (d *doctor) kopsControllers(ctx context.Context) ([]corev1.Pod, error) {
	pods, err := d.Workload.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "k8s-app=kops-controller"})
	if err != nil {
		return nil, err
	}
	return pods.Items, nil
}

func (d *doctor) checkKopsController(ctx context.Context) finding {
	if d.NodesErr != nil {
		return found(unchecked, "%v", d.NodesErr).fix("run this as a user who may get the kubeconfig Secret, from where the workload cluster can be reached")
	}
	pods, err := d.kopsControllers(ctx)
	if err != nil {
		return found(unchecked, "its pods cannot be read: %v", err)
	}
	ready := 0
	for _, pod := range pods {
		if slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }) {
			ready++
		}
	}
	switch {
	case len(pods) == 0:
		return found(warning, "kube-system has no such pod; unless it runs elsewhere, no node can get its certificates").fix("kops update cluster --yes")
	case ready == 0:
		return found(broken, "none of its pods is Ready, so no node can get its certificates").
			fix("fix what kubectl describe pod -n kube-system %s shows in the workload cluster", pods[0].Name)
	}
	return found(passed, "%d of %s Ready", ready, count(len(pods), "pod"))
}

// controllerLog is the end of kops-controller's log, the one place that says why it refused an instance.
type controllerLog struct {
	lines []string
	// err is why no pod's log could be read.
	err error
}

// bootstrapLine matches what kops-controller logs of a request: the caller's address, and what became of it.
var bootstrapLine = regexp.MustCompile(`\bbootstrap \[?([0-9a-fA-F.:]+?)\]?:\d+ (.*)`)

func (d *doctor) readControllerLog(ctx context.Context) *controllerLog {
	if d.controllerLog != nil {
		return d.controllerLog
	}
	log := &controllerLog{err: d.NodesErr}
	if d.controllerLog = log; log.err != nil {
		return log
	}
	pods, err := d.kopsControllers(ctx)
	log.err = cmp.Or(err, errors.New("kube-system has no pod of it"))
	read := false
	for _, pod := range pods {
		options := &corev1.PodLogOptions{Container: "kops-controller", Timestamps: true, TailLines: new(int64(5000)), LimitBytes: new(int64(8 << 20))}
		text, err := d.Workload.Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
		if err != nil {
			log.err = err
			continue
		}
		read = true
		log.lines = append(log.lines, slices.DeleteFunc(term.Lines(text), func(line string) bool { return !strings.Contains(line, "bootstrap ") })...)
	}
	if read {
		log.err = nil
	}
	slices.Sort(log.lines) // By the timestamp that each begins with.
	return log
}

// about returns kops-controller's latest message about an instance, or nothing.
func (l *controllerLog) about(w machine) string {
	identities := identitiesOf(w)
	var anonymous string
	for _, line := range slices.Backward(l.lines) {
		if match := bootstrapLine.FindStringSubmatch(line); match != nil {
			names := func(identity string) bool { return strings.Contains(match[2], `"`+identity+`"`) }
			if slices.Contains(identities, match[1]) || slices.ContainsFunc(identities, names) {
				return match[2]
			}
		} else if _, text, ok := strings.Cut(line, "bootstrap "+noConfig); ok && anonymous == "" {
			anonymous = noConfig + text
		}
	}
	if w.Config != nil && w.Config.Spec.ConfigSource == bootstrapv1.ConfigSourceServed {
		return anonymous
	}
	return ""
}

// noConfig begins the one refusal in which kops-controller names no caller.
const noConfig = "failed to build node config"

func refusal(w machine, heard string) finding {
	f := found(broken, "kops-controller refused it: %s", term.Shorten(heard, maxQuote))
	switch {
	case heard == "" || strings.HasSuffix(heard, "success"):
		return finding{}
	case strings.HasPrefix(heard, noConfig):
		return found(broken, "kops-controller refused a Served node, and does not say which: %s", term.Shorten(heard, maxQuote)).fix("%s", joinHints(w).Identity)
	case strings.Contains(heard, "already exists"):
		return f.fix("delete the Ready Node of that name if it is stale, or rename this instance; then reboot the instance")
	case strings.Contains(heard, "callback challenge"):
		return f.fix("let the control plane reach the instance on port 3987")
	case strings.Contains(heard, "issue err"):
		return f.fix("if the CA is being rotated, roll the control plane; then replace the Machine")
	}
	return f.fix("%s", joinHints(w).Identity)
}
