package inplace

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/blang/semver/v4"
	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/change"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/preflight"
)

// rollout is what a MachineDeployment's rollout would do to its nodes.
type rollout struct {
	fromVersion, toVersion string
	from, to               bootstrapv1.KopsConfigSpec
	controlPlaneVersion    string
	cloud                  string
}

// beyondAgent says why the change needs new machines, or nothing. What it does not look at, such
// as the infrastructure template, is not patched, and so Cluster API finds it unclaimed.
func (c rollout) beyondAgent() string {
	switch why := specRefusal(c.from, c.to); {
	case why != "":
		return why
	case c.from.Agent == bootstrapv1.AgentSkip:
		return "the nodes have no agent"
	case c.fromVersion == c.toVersion:
		return run.CloudRefusal(c.cloud)
	case c.fromVersion == "" || c.toVersion == "":
		return "the template gains or loses its version"
	}
	wanted, wantedErr := semver.ParseTolerant(c.toVersion)
	ceiling, ceilingErr := semver.ParseTolerant(c.controlPlaneVersion)
	if cmp.Or(wantedErr, ceilingErr) != nil || wanted.GT(ceiling) {
		return fmt.Sprintf("the control plane is at %q, not yet at %s", c.controlPlaneVersion, c.toVersion)
	}
	return cmp.Or(run.CloudRefusal(c.cloud), run.VersionRefusal(c.fromVersion, c.toVersion))
}

func specRefusal(from, to bootstrapv1.KopsConfigSpec) string {
	return strings.Join(change.CompareSpecs(from, to), "; ")
}

// canUpdateMachineSet fails when it cannot tell, because Cluster API keeps an answer for a day.
func (h *hooks) canUpdateMachineSet(ctx context.Context, request *runtimehooksv1.CanUpdateMachineSetRequest, response *runtimehooksv1.CanUpdateMachineSetResponse) {
	c, why, err := h.readChange(ctx, request)
	if err == nil && why == "" {
		why = c.beyondAgent()
	}
	if err == nil && why == "" {
		err = claim(c, request.Desired.BootstrapConfigTemplate.Raw, response)
	}
	response.Status, response.Message = runtimehooksv1.ResponseStatusSuccess, why
	if err != nil {
		response.Status, response.Message = runtimehooksv1.ResponseStatusFailure, err.Error()
	} else if why != "" {
		ctrl.LoggerFrom(ctx).Info("Leaving a change to replacement", "MachineSet", client.ObjectKeyFromObject(&request.Current.MachineSet), "why", why)
	}
}

func (h *hooks) readChange(ctx context.Context, request *runtimehooksv1.CanUpdateMachineSetRequest) (c rollout, whyNot string, err error) {
	current, desired := &request.Current.MachineSet, &request.Desired.MachineSet
	for _, set := range []*clusterv1.MachineSet{current, desired} {
		if ref := set.Spec.Template.Spec.Bootstrap.ConfigRef; ref.APIGroup != bootstrapv1.GroupVersion.Group || ref.Kind != "KopsConfigTemplate" {
			return c, "the Machines are not bootstrapped from a KopsConfigTemplate", nil
		}
	}
	var from, to bootstrapv1.KopsConfigTemplate
	if err := cmp.Or(json.Unmarshal(request.Current.BootstrapConfigTemplate.Raw, &from), json.Unmarshal(request.Desired.BootstrapConfigTemplate.Raw, &to)); err != nil {
		return c, "", fmt.Errorf("decoding a KopsConfigTemplate: %w", err)
	}
	c = rollout{
		fromVersion: current.Spec.Template.Spec.Version, toVersion: desired.Spec.Template.Spec.Version,
		from: from.Spec.Template.Spec, to: to.Spec.Template.Spec,
	}

	cluster := &clusterv1.Cluster{}
	if err := h.client.Get(ctx, client.ObjectKey{Namespace: current.Namespace, Name: current.Spec.ClusterName}, cluster); err != nil {
		return c, "", fmt.Errorf("reading the Cluster: %w", err)
	}
	controlPlane, err := capi.ControlPlane(ctx, h.client, cluster)
	if controlPlane == nil {
		return c, "the Cluster has no KopsManagedControlPlane", err
	}
	c.controlPlaneVersion = controlPlane.Status.Version
	if c.cloud, err = h.targets.CloudProvider(ctx, controlPlane); err != nil {
		return c, "", err
	}
	whyNot, err = h.unfitMachine(ctx, controlPlane, current, c.to)
	return c, whyNot, err
}

// unfitMachine names a Machine of the set that could not be upgraded to the desired spec.
func (h *hooks) unfitMachine(ctx context.Context, controlPlane *controlplanev1.KopsManagedControlPlane, set *clusterv1.MachineSet, desired bootstrapv1.KopsConfigSpec) (string, error) {
	machines := &clusterv1.MachineList{}
	if err := h.client.List(ctx, machines, client.InNamespace(set.Namespace), client.MatchingLabels(set.Spec.Selector.MatchLabels)); err != nil {
		return "", fmt.Errorf("listing Machines: %w", err)
	}
	for i := range machines.Items {
		machine := &machines.Items[i]
		if !machine.DeletionTimestamp.IsZero() || capi.KopsConfigName(machine) == "" {
			continue
		}
		if why, err := h.refusal(ctx, preflight.Subject{ControlPlane: controlPlane, Holder: machine}, desired); err != nil {
			return "", err
		} else if why != "" {
			return fmt.Sprintf("Machine %s: %s", machine.Name, why), nil
		}
	}
	return "", nil
}

// refusal looks at the Machine's own KopsConfig, which may differ from its template, and at the
// changes in the store that the same upgrade would bring.
func (h *hooks) refusal(ctx context.Context, subject preflight.Subject, desired bootstrapv1.KopsConfigSpec) (why string, err error) {
	machine, config := subject.Holder.(*clusterv1.Machine), &bootstrapv1.KopsConfig{}
	if err := h.client.Get(ctx, client.ObjectKey{Namespace: machine.Namespace, Name: capi.KopsConfigName(machine)}, config); err != nil {
		// A Machine without a KopsConfig must not hold up the rollout that would replace it.
		return "its KopsConfig is missing", client.IgnoreNotFound(err)
	}
	if meta.IsStatusConditionFalse(config.Status.Conditions, bootstrapv1.AgentConfiguredCondition) {
		return "it has no agent", nil
	}
	if why := specRefusal(config.Spec, desired); why != "" || !capi.HasBooted(machine) {
		return why, nil
	}
	if subject.CreatedWith, err = h.targets.Judge.CreatedWith(ctx, machine); err != nil {
		return "", err
	}
	judgment, err := h.targets.Judge.StoredChange(ctx, subject, config)
	return judgment.Refusal, err
}

// claim patches the current objects into the desired ones. It passes the template's spec on as it
// came, because Cluster API compares JSON, in which an empty field differs from a missing one.
func claim(c rollout, desiredTemplate []byte, response *runtimehooksv1.CanUpdateMachineSetResponse) (err error) {
	var desired struct {
		Spec struct {
			Template struct {
				Spec json.RawMessage `json:"spec"`
			} `json:"template"`
		} `json:"spec"`
	}
	if err := json.Unmarshal(desiredTemplate, &desired); err != nil {
		return err
	}
	if c.toVersion != c.fromVersion {
		if response.MachineSetPatch, err = set("/spec/template/spec/version", c.toVersion); err != nil {
			return err
		}
	}
	if spec := desired.Spec.Template.Spec; spec != nil {
		response.BootstrapConfigTemplatePatch, err = set("/spec/template/spec", spec)
	} else {
		response.BootstrapConfigTemplatePatch, err = set("/spec/template/spec", struct{}{})
	}
	return err
}

func set[T any](path string, value T) (runtimehooksv1.Patch, error) {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value T      `json:"value"`
	}
	patch, err := json.Marshal([]operation{{"add", path, value}})
	return runtimehooksv1.Patch{PatchType: runtimehooksv1.JSONPatchType, Patch: patch}, err
}
