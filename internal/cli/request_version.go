package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/blang/semver/v4"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/cli/preview"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

func parseVersion(given string) (string, error) {
	parsed, err := semver.Parse(strings.TrimPrefix(given, "v"))
	if err != nil {
		return "", fmt.Errorf("--to is %q: write a whole version, such as v1.34.3", given)
	}
	return "v" + parsed.String(), nil
}

// checkVersion refuses a --to that the manager would refuse or ignore. That must come before the
// annotation is written, since it also decides what new Machines get.
func (r *request) checkVersion(ctx context.Context, s *session, id string) error {
	if r.version == "" {
		return nil
	}
	deployment, ok := r.object.(*clusterv1.MachineDeployment)
	if !ok {
		return fmt.Errorf("--to is for a MachineDeployment, and %s is none: %s", r.subject, r.versionAdvice())
	}
	if pinned := deployment.Spec.Template.Spec.Version; pinned != "" {
		if _, owned := deployment.Labels[clusterv1.ClusterTopologyOwnedLabel]; owned {
			return fmt.Errorf("%s gets its version from a ClusterClass, so --to would have no effect: change spec.topology.version of Cluster %s", r.subject, deployment.Spec.ClusterName)
		}
		return fmt.Errorf("the template of %s pins its version to %s, so --to would have no effect: change or remove spec.template.spec.version", r.subject, pinned)
	}
	if err := r.checkRollout(deployment, id); err != nil {
		return err
	}
	cluster := &clusterv1.Cluster{}
	err := s.get(ctx, r.cluster, cluster)
	var read *snapshot.Snapshot
	if err == nil {
		read, err = snapshot.Read(ctx, s, cluster, s.workloadTimeout)
	}
	if err != nil {
		return fmt.Errorf("--to cannot be checked against the control plane and the Machines: %w", err)
	}
	if why := versionRefusal(read, r.scope(), r.version); why != "" {
		return fmt.Errorf("an upgrade of %s to %s would be refused, so nothing was changed: %s", r.subject, r.version, why)
	}
	return nil
}

// checkRollout keeps the request from joining a rollout to another version. Only a new --id replaces one that holds its version.
func (r *request) checkRollout(deployment *clusterv1.MachineDeployment, id string) error {
	rollouts, err := record.ReadRollouts(deployment)
	if err != nil {
		return err
	}
	rollout, held := rollouts[r.work], record.HeldVersion(rollouts)
	annotated, _ := r.annotatedID()
	const advice = "let it finish, or give a new --id to start over"
	switch asked := strings.TrimSpace(deployment.Annotations[node.VersionAnnotation]); {
	case held != "" && held != r.version && (r.id == "" || id == rollout.ID):
		return fmt.Errorf("upgrade %q of %s is unfinished and holds version %s, not %s: %s", rollout.ID, r.subject, held, r.version, advice)
	case id == rollout.ID && rollout.Version != "" && rollout.Version != r.version:
		return fmt.Errorf("upgrade %q of %s was to version %s, not %s, and an ID is carried out once: give a new --id", id, r.subject, rollout.Version, r.version)
	case id == annotated && (id != rollout.ID || rollout.Version == "") && "v"+strings.TrimPrefix(asked, "v") != r.version:
		return fmt.Errorf("upgrade %q of %s was asked for already, without version %s: %s", id, r.subject, r.version, advice)
	}
	return nil
}

func versionRefusal(read *snapshot.Snapshot, scope snapshot.Scope, version string) string {
	if read.ControlPlane == nil || read.ControlPlane.Status.Version == "" {
		return "the control plane's version is not known yet: run capkops doctor"
	}
	status := read.ControlPlane.Status
	if err := bootstrap.CheckVersionSkew(version, status.Version); err != nil {
		return err.Error()
	}
	for _, w := range read.Workers {
		has := preview.KubeletVersion(w)
		if !scope.Has(w.Holder) || w.Deleting() || has == "" {
			continue
		}
		if why := run.VersionRefusal(has, version); why != "" {
			return fmt.Sprintf("on Machine %s, %s", w.Key(), why)
		}
		if w.Config != nil && w.Config.Spec.ConfigSource == bootstrapv1.ConfigSourceServed && version != has && version != status.StoreVersion {
			return fmt.Sprintf("Machine %s has configSource Served, so it can only get the state store's version, %s: ask for that", w.Key(), status.StoreVersion)
		}
	}
	return run.CloudRefusal(status.CloudProvider)
}
