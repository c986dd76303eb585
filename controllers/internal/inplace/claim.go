package inplace

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/blang/semver/v4"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// change is what a MachineDeployment's rollout would do to its nodes.
type change struct {
	fromVersion, toVersion string
	from, to               bootstrapv1.KopsConfigSpec
	controlPlaneVersion    string
	cloud                  string
}

// beyondAgent says why the change needs new machines, or nothing. What it does not look at, such
// as the infrastructure template, is not patched, and so Cluster API finds it unclaimed.
func (c change) beyondAgent() string {
	// An agent runs no commands, may not change its Node's taints, and cannot move to another
	// group, which kops-controller reads from the instance. Fields are claimed one by one, so that
	// a new one means replacement until someone says otherwise.
	claimed := c.from
	claimed.Kubelet, claimed.Files, claimed.DockerConfig, claimed.MaxUserDataBytes = c.to.Kubelet, c.to.Files, c.to.DockerConfig, c.to.MaxUserDataBytes
	switch {
	case !equality.Semantic.DeepEqual(claimed, c.to):
		return "of a KopsConfigTemplate, only kubelet, files, dockerConfig and maxUserDataBytes change in place"
	case cpuManagerPolicy(c.from) != cpuManagerPolicy(c.to):
		return "a kubelet does not start with the checkpoint of another cpuManagerPolicy"
	case c.from.Agent == bootstrapv1.AgentSkip:
		return "the nodes have no agent"
	case c.fromVersion == c.toVersion:
		return run.CloudRefusal(c.cloud)
	case c.fromVersion == "" || c.toVersion == "":
		return "the template gains or loses its version"
	}
	target, targetErr := semver.ParseTolerant(c.toVersion)
	ceiling, ceilingErr := semver.ParseTolerant(c.controlPlaneVersion)
	if cmp.Or(targetErr, ceilingErr) != nil || target.GT(ceiling) {
		return fmt.Sprintf("the control plane is at %q, not yet at %s", c.controlPlaneVersion, c.toVersion)
	}
	return cmp.Or(run.CloudRefusal(c.cloud), run.VersionRefusal(c.fromVersion, c.toVersion))
}

func cpuManagerPolicy(spec bootstrapv1.KopsConfigSpec) string {
	if spec.Kubelet == nil {
		return ""
	}
	return spec.Kubelet.CPUManagerPolicy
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

func (h *hooks) readChange(ctx context.Context, request *runtimehooksv1.CanUpdateMachineSetRequest) (c change, whyNot string, err error) {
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
	c = change{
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
	if c.cloud, err = h.clouds.CloudProvider(ctx, controlPlane); err != nil {
		return c, "", err
	}
	whyNot, err = h.agentless(ctx, current)
	return c, whyNot, err
}

// agentless names a Machine of the set whose KopsConfig says that it has no agent.
func (h *hooks) agentless(ctx context.Context, set *clusterv1.MachineSet) (string, error) {
	configs := &bootstrapv1.KopsConfigList{}
	if err := h.client.List(ctx, configs, client.InNamespace(set.Namespace), client.MatchingLabels(set.Spec.Selector.MatchLabels)); err != nil {
		return "", fmt.Errorf("listing KopsConfigs: %w", err)
	}
	for i := range configs.Items {
		if config := &configs.Items[i]; meta.IsStatusConditionFalse(config.Status.Conditions, bootstrapv1.AgentConfiguredCondition) {
			return fmt.Sprintf("KopsConfig %s has no agent", config.Name), nil
		}
	}
	return "", nil
}

// claim patches the current objects into the desired ones. It passes the template's spec on as it
// came, because Cluster API compares JSON, in which an empty field differs from a missing one.
func claim(c change, desiredTemplate []byte, response *runtimehooksv1.CanUpdateMachineSetResponse) (err error) {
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
