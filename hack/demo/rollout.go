package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// changesPending is the exit status of a preview that has found something to do.
const changesPending = 2

func (t *tour) showRollout(ctx context.Context) error {
	if err := t.changeSetting(ctx); err != nil {
		return err
	}
	step("Previewing the rollout, under a policy with one canary that you approve")
	if err := t.capkops(ctx, changesPending, "upgrade md/workers --id max-pods --dry-run"); err != nil {
		return err
	}
	step("Upgrading the canary (scripted agents)")
	if err := t.capkops(ctx, 0, "upgrade md/workers --id max-pods"); err != nil {
		return err
	}
	if err := await(ctx, "the canary", func(ctx context.Context) (bool, error) {
		deployment := &clusterv1.MachineDeployment{}
		err := t.api.Client.Get(ctx, client.ObjectKey{Namespace: t.cluster.Namespace, Name: "workers"}, deployment)
		return strings.Contains(deployment.Annotations[bootstrapv1.RolloutsAnnotation], bootstrapv1.WaitForApprovalReason), err
	}); err != nil {
		return err
	}
	if err := t.capkops(ctx, 0, "status md/workers"); err != nil {
		return err
	}
	step("Approving the rest (scripted agents)")
	if err := errors.Join(t.capkops(ctx, 0, "approve md/workers"), t.capkops(ctx, 0, "upgrade md/workers --id max-pods --wait")); err != nil {
		return err
	}
	if _, err := t.awaitConfigs(ctx, bootstrapv1.UpToDateCondition, bootstrapv1.UpToDateReason); err != nil {
		return err
	}
	return t.capkops(ctx, 0, "status md/workers")
}

func (t *tour) changeSetting(ctx context.Context) error {
	policy := &bootstrapv1.KopsMaintenancePolicy{ObjectMeta: metav1.ObjectMeta{Namespace: t.cluster.Namespace, Name: "careful"}}
	policy.Spec.ClusterName = t.cluster.Name
	policy.Spec.Canary = bootstrapv1.MaintenanceCanary{Nodes: 1, Soak: &metav1.Duration{Duration: 2 * time.Second}, RequireApproval: true}
	policy.Spec.Drain.LoadBalancerDelay, policy.Spec.Settle.LoadBalancerDelay = &metav1.Duration{}, &metav1.Duration{}
	if err := t.api.Create(ctx, policy); err != nil {
		return err
	}
	step("Changing a kubelet setting with kops")
	const edit = "edit cluster --set spec.kubelet.maxPods=120"
	fmt.Println("$ kops", edit)
	if _, err := t.store.Kops(ctx, strings.Fields(edit)...); err != nil {
		return err
	}
	fmt.Println("$ kops update cluster --yes")
	if err := t.store.Update(ctx); err != nil {
		return err
	}
	_, err := t.awaitConfigs(ctx, bootstrapv1.UpToDateCondition, bootstrapv1.DriftedReason)
	return err
}
