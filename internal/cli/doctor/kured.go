package doctor

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	appsv1client "k8s.io/client-go/kubernetes/typed/apps/v1"

	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// kuredLock is on kured's DaemonSet while it reboots a node.
const kuredLock = "weave.works/kured-node-lock"

// kuredImage also matches a mirror that flattens the name, as in kubereboot-kured.
var kuredImage = regexp.MustCompile(`(^|[/-])kured(:[^/@]+)?(@.+)?$`)

func isKured(set *appsv1.DaemonSet) bool {
	return metav1.HasAnnotation(set.ObjectMeta, kuredLock) ||
		slices.ContainsFunc(set.Spec.Template.Spec.Containers, func(c corev1.Container) bool { return kuredImage.MatchString(c.Image) })
}

// checkKured overlooks a kured that runs only on nodes that capkops does not reboot, such as those that are not enrolled.
func (d *doctor) checkKured(ctx context.Context) finding {
	governed := slices.DeleteFunc(slices.Clone(d.Workers), func(w snapshot.Worker) bool { return len(d.PoliciesOf(w)) == 0 && d.patcher(w) == "" })
	if len(governed) == 0 {
		return finding{}
	}
	sets, err := d.daemonSets(ctx)
	if err != nil {
		return found(unchecked, "%v", err)
	}
	for i := range sets {
		set := &sets[i]
		if !isKured(set) {
			continue
		}
		machines, err := d.machinesRunning(ctx, set, governed)
		if err != nil {
			return found(unchecked, "the pods of DaemonSet %s/%s cannot be read: %v", set.Namespace, set.Name, err)
		}
		if len(machines) > 0 {
			return found(warning, "DaemonSet %s/%s runs it on %s, and it reboots nodes outside every policy's limits, windows and gates, even during a patch",
				set.Namespace, set.Name, countAndName(machines)).
				fix("set automatic.rebootRequired in their KopsMaintenancePolicy; then %s", d.kuredAdvice())
		}
	}
	return found(passed, "does not run on these %ss", snapshot.Noun(snapshot.Keys(governed)...))
}

// kuredAdvice goes by the agents, so that it holds for the whole cluster whatever the scope.
func (d *doctor) kuredAdvice() string {
	without := 0
	for i := range d.Nodes {
		if !run.HasAgent(&d.Nodes[i]) {
			without++
		}
	}
	if without == 0 {
		return "uninstall kured: every node has the agent, so a policy can reboot them all"
	}
	return fmt.Sprintf("uninstall kured once spec.enroll covers the nodes that have no agent (%d), or give it a nodeSelector for those", without)
}

func (d *doctor) daemonSets(ctx context.Context) ([]appsv1.DaemonSet, error) {
	if d.NodesErr != nil {
		return nil, d.NodesErr
	}
	apps, err := appsv1client.NewForConfig(d.WorkloadConfig)
	if err != nil {
		return nil, err
	}
	list, err := apps.DaemonSets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("the DaemonSets cannot be read: %w", err)
	}
	return list.Items, nil
}

// machinesRunning names the workers that have a pod of the DaemonSet.
func (d *doctor) machinesRunning(ctx context.Context, set *appsv1.DaemonSet, workers []snapshot.Worker) (machines []string, err error) {
	pods, err := d.Workload.Pods(set.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)})
	if err != nil {
		return nil, err
	}
	hasPod := map[string]bool{}
	for i := range pods.Items {
		if pod := &pods.Items[i]; pod.Spec.NodeName != "" && pod.DeletionTimestamp.IsZero() && metav1.IsControlledBy(pod, set) {
			hasPod[pod.Spec.NodeName] = true
		}
	}
	for _, w := range workers {
		if hasPod[w.NodeName()] {
			machines = append(machines, w.Key())
		}
	}
	return machines, nil
}
