package generate

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/launch"
)

const giveManagement = "give the management cluster with --kubeconfig or KUBECONFIG"

// blind says that this is an update that cannot see the objects that are in use.
func (b *builder) blind() bool { return b.options.Update && b.options.Management == nil }

// checkBlindUpdate refuses a group of which the store alone does not tell enough.
func (b *builder) checkBlindUpdate(group *launch.Group) error {
	switch {
	case !b.blind():
	case group.MaxSize == 0:
		return errors.New("it has size 0, so only the objects that are in use know its autoscaler limits: " + giveManagement)
	case b.names.unsure[group.Name]:
		return errors.New("its objects may be in use under other names than they would get now: " + giveManagement)
	}
	return nil
}

// limitsForUpdate leaves limits to the object that has them: a group that has moved has size 0 in
// the store. A new object gets a minimum of 0, which Cluster API takes for its replica count.
func (b *builder) limitsForUpdate(o *object, group *launch.Group, inStore *limits, existing *existingWorkers) *limits {
	var wanted limits
	if inStore != nil {
		wanted = *inStore
	}
	if existing == nil {
		for _, sibling := range b.existing.workersOf(group.Name) {
			if sizes := limitsOf(sibling.Annotations); sizes != nil && group.MaxSize == 0 {
				wanted.max = max(wanted.max, sizes.max)
			}
		}
		next := ""
		if wanted.min > 0 {
			next = fmt.Sprintf(": scale it to %d or more, and the next update makes that its minimum", wanted.min)
		}
		b.warn("%s %s is new, and starts with no nodes%s", o.Kind, o.Metadata.Name, next)
		return &limits{max: wanted.max}
	}
	sizes := limitsOf(existing.Annotations)
	if sizes != nil && sizes.min == 0 && wanted.min <= min(existing.replicas, sizes.max) {
		sizes.min = wanted.min
	}
	var has limits
	if sizes != nil {
		has = *sizes
	}
	if group.MaxSize > 0 && has.max != wanted.max {
		b.warn("%s %s keeps its max-size annotation of %d, where the sizes and autoscale of group %s would give %d: edit its annotations to change that",
			o.Kind, o.Metadata.Name, has.max, group.Name, wanted.max)
	}
	return sizes
}

// checkReplicasStay refuses to take replicas out of a manifest that was applied with them. Applying
// would unset the field, and Cluster API would fill it in from the limits, or with 1.
func (b *builder) checkReplicasStay(w *existingWorkers, sizes *limits) error {
	if sizes != nil && sizes.min <= w.replicas && w.replicas <= sizes.max || sizes == nil && w.replicas == 1 || !w.appliedWithReplicas() {
		return nil
	}
	forget := `{"metadata":{"managedFields":[{}],"annotations":{"` + corev1.LastAppliedConfigAnnotation + `":null}}}`
	return fmt.Errorf("%s %s was last applied with a replica count, so applying it without one would change its %d replicas: first run %s",
		w.kind, w.Name, w.replicas, cloud.Command("kubectl", "patch", "--namespace", w.Namespace, strings.ToLower(w.kind), w.Name, "--type", "merge", "--patch", forget))
}

// appliedWithReplicas looks at what kubectl apply remembers, on the client's side and on the server's.
func (w *existingWorkers) appliedWithReplicas() bool {
	var applied struct {
		Spec struct{ Replicas *int32 }
	}
	if json.Unmarshal([]byte(w.Annotations[corev1.LastAppliedConfigAnnotation]), &applied) == nil && applied.Spec.Replicas != nil {
		return true
	}
	return slices.ContainsFunc(w.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		var owned struct {
			Spec struct {
				Replicas *struct{} `json:"f:replicas"`
			} `json:"f:spec"`
		}
		return entry.Operation == metav1.ManagedFieldsOperationApply && entry.FieldsV1 != nil &&
			json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) == nil && owned.Spec.Replicas != nil
	})
}

func (b *builder) warnOfReplacement(w *existingWorkers, template string) {
	if w.replicas > 0 && w.machine.InfrastructureRef.Name != template {
		b.warn("%s %s gets the new machine template %s, so Cluster API replaces its Machines (%d)", w.kind, w.Name, template, w.replicas)
	}
}

// reviewUpdate looks at the whole of an update before it is printed.
func (b *builder) reviewUpdate(unset []cloud.Variable) error {
	if len(unset) > 0 {
		return errors.New("an update with variables would replace working machine templates with ones that cannot launch: give the cloud's credentials, or --set each variable")
	}
	if b.blind() {
		b.warn("no management cluster is given, so the autoscaler's limits are the store's, and a new MachineDeployment starts at its minimum size, or at 1 without one: to start at 0 and keep what is in use, %s", giveManagement)
	}
	for _, w := range b.existing.workers {
		written := slices.ContainsFunc(b.objects, func(o *object) bool { return o.Kind == w.kind && o.Metadata.Name == w.Name })
		if !written && w.group != "" && b.isChosen(w.group) {
			b.warn("%s %s of group %s is not in the output: kubectl apply leaves it, and Flux or Argo CD may prune it with its nodes (%d)", w.kind, w.Name, w.group, w.replicas)
		}
	}
	return nil
}
