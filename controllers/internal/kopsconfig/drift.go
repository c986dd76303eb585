package kopsconfig

import (
	"cmp"
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/problem"
)

// compare reports whether a running Machine has what a new one would get. It never writes data.
func (r *Reconciler) compare(ctx context.Context, s *scope) error {
	if err := r.claimSecret(ctx, s, r.Secrets.Get); err != nil {
		return err
	}
	var createdWith string
	if s.secret != nil {
		createdWith = s.secret.Annotations[node.ConfigurationAnnotation]
	}
	installed := cmp.Or(s.machine.Annotations[node.ConfigurationAnnotation], createdWith)
	if installed == "" {
		return problem.New(bootstrapv1.ConfigurationUnknownReason,
			"Secret %s no longer says what the node was created with: %s", s.config.Name, upgradeAdvice(s))
	}
	blueprint, version, err := r.blueprint(ctx, s)
	if err != nil {
		return err
	}
	described, err := blueprint.Describe()
	if err != nil {
		return err
	}
	r.publishTarget(ctx, s, described)
	if err := r.checkInfrastructure(ctx, s, described.InstanceGroup); err != nil {
		return err
	}
	if described.Configuration.Digest == installed {
		reportAgent(s, blueprint.HasAgent())
		if err := r.judgeNode(ctx, s, described); err != nil {
			return err
		}
		return r.restoreVersion(ctx, s, version)
	}
	mark(s, bootstrapv1.UpToDateCondition, metav1.ConditionFalse, bootstrapv1.DriftedReason, driftMessage(s, version.Value))
	return nil
}

func driftMessage(s *scope, wants string) string {
	difference := "another configuration, because the state store, the KopsConfig or the control plane has changed"
	if has := s.machine.Spec.Version; has != wants {
		difference = fmt.Sprintf("Kubernetes %s rather than %s", wants, has)
	}
	return fmt.Sprintf("a new Machine would get %s: %s", difference, upgradeAdvice(s))
}
