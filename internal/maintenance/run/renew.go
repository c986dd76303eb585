package run

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// renew comes after all that can be rolled back, since a deleted pod's revision cannot be had again.
func (s *step) renew() {
	var wait record.Wait
	if s.ReadError == "" {
		s.noteDaemonSets()
		wait = waitForPods(s.unrenewed(s.run))
	}
	if wait = cmp.Or(wait, s.doubt()); wait.IsZero() && !s.nodeRenewed() {
		wait = phaseWait(s.run, bootstrapv1.PhaseRenewing)
	}
	switch {
	case wait.IsZero():
		s.returnToService()
	case s.overdue(s.Rules.SettleTimeout):
		s.end(bootstrapv1.OutcomeBroken, "the host is upgraded, but "+cmp.Or(s.run.Error, wait.Message))
	default:
		s.wait(wait.Reason, wait.Message)
	}
}

func (s *step) nodeRenewed() bool {
	renewed := s.Node.DeepCopy()
	s.RenewNode(renewed, s.run)
	return equality.Semantic.DeepEqual(renewed.ObjectMeta, s.Node.ObjectMeta) && equality.Semantic.DeepEqual(renewed.Spec.Taints, s.Node.Spec.Taints)
}

// noteDaemonSets records each before its pod is deleted, so that no restart forgets to wait for the next.
func (s *step) noteDaemonSets() {
	for i := range s.Pods {
		if name := drift.DaemonSetOf(&s.Pods[i]); s.mustRenew(&s.Pods[i], s.run) && findDaemonSet(s.run.Renewal.DaemonSets, name) < 0 {
			set := bootstrapv1.MaintenanceWorkload{Kind: "DaemonSet", Namespace: name.Namespace, Name: name.Name, Ready: 1}
			if before := findDaemonSet(s.run.Workloads, name); before >= 0 {
				set = s.run.Workloads[before]
			}
			s.run.Renewal.DaemonSets = append(s.run.Renewal.DaemonSets, set)
		}
	}
}

func findDaemonSet(workloads []bootstrapv1.MaintenanceWorkload, name types.NamespacedName) int {
	return slices.IndexFunc(workloads, func(w bootstrapv1.MaintenanceWorkload) bool {
		return w.Kind == "DaemonSet" && w.Namespace == name.Namespace && w.Name == name.Name
	})
}

func (in *Input) mustRenew(pod *corev1.Pod, run *record.Run) bool {
	_, outdated := in.DaemonSets.Judge(pod)
	return kindOfRun(run).renews && (outdated || in.DaemonSets.KeptOffBy(pod, run.Renewal.Taints))
}

// unrenewed says which DaemonSets have yet to get a new pod. It must be healthy unless the old one was not.
func (in *Input) unrenewed(run *record.Run) []string {
	sets := slices.DeleteFunc(slices.Clone(run.Renewal.DaemonSets), func(set bootstrapv1.MaintenanceWorkload) bool {
		return findDaemonSet(in.Record.BrokenPods.DaemonSets, types.NamespacedName{Namespace: set.Namespace, Name: set.Name}) >= 0
	})
	return in.unhealthyDaemonSets(slices.Concat(sets, in.Record.BrokenPods.DaemonSets), func(pod *corev1.Pod) bool { return in.mustRenew(pod, run) })
}

func (in *Input) unhealthyDaemonSets(sets []bootstrapv1.MaintenanceWorkload, outdated func(*corev1.Pod) bool) (pending []string) {
	for _, set := range sets {
		name, found := types.NamespacedName{Namespace: set.Namespace, Name: set.Name}, false
		for i := range in.Pods {
			pod := &in.Pods[i]
			if drift.DaemonSetOf(pod) != name {
				continue
			}
			found = true
			if why := whyUnhealthy(pod, in.Now); outdated(pod) {
				pending = append(pending, fmt.Sprintf("outdated DaemonSet pod %s/%s has not ended", pod.Namespace, pod.Name))
			} else if why != "" && set.Ready > 0 {
				pending = append(pending, fmt.Sprintf("DaemonSet pod %s/%s %s", pod.Namespace, pod.Name, why))
			}
		}
		if !found && in.DaemonSets.RunsOn(name, in.Node) {
			pending = append(pending, fmt.Sprintf("DaemonSet %s has no new pod on the node", name))
		}
	}
	return pending
}

func (in *Input) sawRenewal(stored *record.Run) bool {
	return in.Record.Run.Phase == bootstrapv1.PhaseRenewing && stored.Phase == bootstrapv1.PhaseRenewing && in.ReadError == ""
}

// RenewNode gives a Node the labels and taints of the stored run, and clears kOps's mark once its pods are renewed.
func (in *Input) RenewNode(n *corev1.Node, stored *record.Run) {
	if stored.Phase != bootstrapv1.PhaseRenewing {
		return
	}
	// A run that the first release began has no labels.
	if stored.Renewal.Labels != nil {
		drift.SetLabels(n, stored.Renewal.Labels)
	}
	drift.SetTaints(n, stored.Renewal.Taints, stored.Renewal.DroppedTaints)
	// kOps reads that mark on its own nodes, and must not be misled.
	if kindOfRun(stored).renews && !IsEnrolled(in.Type) && in.sawRenewal(stored) && len(in.unrenewed(stored)) == 0 {
		delete(n.Annotations, drift.NeedsUpdateAnnotation)
	}
}

// PodsToRenew returns those to delete, once the Node has its labels and taints.
func (in *Input) PodsToRenew(stored *record.Run) []corev1.Pod {
	if !in.sawRenewal(stored) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(in.Pods), func(pod corev1.Pod) bool { return !in.mustRenew(&pod, stored) })
}
