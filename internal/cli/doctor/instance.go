package doctor

import (
	"cmp"
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cloud"
)

func (d *doctor) checkInstance(ctx context.Context, w machine) finding {
	if w.Status.NodeRef.IsDefined() {
		return finding{}
	}
	// An instance may have been given its ID, and have ended before it could join.
	if f := d.checkLaunch(ctx, w.Config, w.Spec.InfrastructureRef); f.verdict != passed || w.Spec.ProviderID != "" {
		return f
	}
	since := w.CreationTimestamp
	if ready := snapshot.Condition(w.Config, bootstrapv1.ReadyCondition); ready.Reason != "" {
		since = ready.LastTransitionTime
	}
	ref := w.Spec.InfrastructureRef
	f := found(d.overdue(since, instanceTimeout), "%s %s has no instance yet: %s", ref.Kind, ref.Name,
		cmp.Or(snapshot.Condition(w.Machine, clusterv1.MachineInfrastructureReadyCondition).Message, "its provider has not said why")).
		fix("see that its provider runs and has credentials, and fix what kubectl describe -n %s %s %s shows", d.Cluster.Namespace, strings.ToLower(ref.Kind), ref.Name)
	// Some providers give a host its ID only once its first boot has succeeded.
	if bareMetal(w) || len(w.Status.Addresses) > 0 {
		return withFirstBootLogs(f, w)
	}
	return f
}

// checkLaunch gives the provider's own words, from the manager if it has them, which covers events too.
func (d *doctor) checkLaunch(ctx context.Context, config *bootstrapv1.KopsConfig, ref clusterv1.ContractVersionedObjectReference) finding {
	if valid := snapshot.Condition(config, bootstrapv1.InfrastructureValidCondition); valid.Reason == bootstrapv1.InfrastructureLaunchFailedReason {
		lines := strings.Split(valid.Message, "\n")
		return finding{verdict: broken, text: lines[0], fixes: lines[1:]}
	}
	// An object that cannot be read is left to the caller, which waits for the instance.
	mapping, err := d.client.RESTMapper().RESTMapping(ref.GroupKind())
	if err != nil {
		return finding{}
	}
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(mapping.GroupVersionKind)
	if d.get(ctx, ref.Name, object) != nil || cloud.ProviderError(object) == "" {
		return finding{}
	}
	return found(broken, "the provider of %s %s reports: %s", ref.Kind, ref.Name, cloud.ProviderError(object)).fix("%s", cloud.FixProviderError)
}
