package noderun

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/workload"
	"github.com/capkops/capkops/internal/drain"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machinedrainrules,verbs=get;list;watch

// observeCluster comes before a drain or a live change. It also reads, while the node is still in service, all that
// a kubeconfig made for an earlier release may not.
func (s *step) observeCluster(ctx context.Context, seen *observation) error {
	if !run.NotesPods(seen.Record.Run) {
		return nil
	}
	live, cached, err := workload.Readers(ctx, s.State.Clusters, s.cluster)
	if err != nil {
		return err
	}
	if !run.Drains(seen.Record.Run) {
		return s.observeOwnPods(ctx, live, cached, seen)
	}
	if seen.NeedsBlockingPods() {
		if seen.Pods, err = s.podLists.list(ctx, live, s.cluster, s.nodeName); err != nil {
			return err
		}
	}
	if err := cached.List(ctx, &corev1.NamespaceList{}, client.Limit(1)); err != nil {
		return fmt.Errorf("listing Namespaces: %w", err)
	}
	services := &corev1.ServiceList{}
	if err := cached.List(ctx, services, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing Services: %w", err)
	}
	seen.LoadBalanced = slices.ContainsFunc(services.Items, func(service corev1.Service) bool {
		return service.Spec.Type == corev1.ServiceTypeLoadBalancer || service.Spec.Type == corev1.ServiceTypeNodePort
	})
	_, err = workload.ReadDaemonSets(ctx, cached)
	return err
}

// observeOwnPods comes before a live change, which answers for the node's static and DaemonSet pods.
func (s *step) observeOwnPods(ctx context.Context, live, cached client.Reader, seen *observation) (err error) {
	if seen.Pods, err = s.podLists.list(ctx, live, s.cluster, s.nodeName); err != nil {
		return err
	}
	daemonPods := slices.DeleteFunc(slices.Clone(seen.Pods), func(pod corev1.Pod) bool { return drift.DaemonSetOf(&pod).Name == "" })
	seen.Workloads, err = drain.Workloads(ctx, cached, daemonPods, nil)
	return err
}

func (s *step) observeDrain(ctx context.Context, seen *observation) error {
	live, cached, err := workload.Readers(ctx, s.State.Clusters, s.cluster)
	if err != nil {
		return err
	}
	if seen.Pods, err = s.podLists.list(ctx, live, s.cluster, s.nodeName); err != nil {
		return err
	}
	if seen.Workloads, err = drain.Workloads(ctx, cached, seen.Pods, seen.Record.Run.Workloads); err != nil || seen.Rules.Drain == bootstrapv1.DrainSkip {
		return err
	}
	leaving := slices.DeleteFunc(slices.Clone(seen.Pods), func(pod corev1.Pod) bool { return seen.StaysThroughDrain(&pod) })
	draining := drain.Node{Cluster: s.scope.Cluster, Labels: s.holder.GetLabels(), Pods: leaving, Management: s.State.Cached, Workload: cached}
	// Only a kubelet ends a terminating pod, and a forced drain waits for no finalizer.
	if !run.Ready(s.node) || seen.Forcing() {
		draining.GiveUp = seen.Now
	}
	seen.leaving, err = draining.Remaining(ctx)
	seen.Remaining = seen.leaving.Count()
	return err
}

// observeRecovery reads what a run needs once the agent is done.
func (s *step) observeRecovery(ctx context.Context, seen *observation) error {
	live, cached, err := workload.Readers(ctx, s.State.Clusters, s.cluster)
	if err != nil {
		return err
	}
	if seen.NeedsPods() {
		if seen.Pods, err = s.podLists.list(ctx, live, s.cluster, s.nodeName); err != nil {
			return err
		}
	}
	if seen.NeedsDaemonSets() {
		if seen.DaemonSets, err = workload.ReadDaemonSets(ctx, cached); err != nil {
			return err
		}
	}
	current := seen.Record.Run
	if seen.NeedsDaemonPods() {
		seen.UnreadyDaemonPods = drain.UnreadyDaemonPods(seen.Pods, current.Workloads)
	}
	if current.Phase == bootstrapv1.PhaseSettling && seen.Rules.Workloads {
		seen.Unhealthy, err = drain.UnreadyWorkloads(ctx, cached, current.Workloads)
	}
	return err
}
