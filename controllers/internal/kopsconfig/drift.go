package kopsconfig

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/nodestatus"
	"github.com/capkops/capkops/controllers/internal/target"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/preflight"
	"github.com/capkops/capkops/internal/problem"
)

// compare reports whether a running Machine has what a new one would get. It never writes data.
func (r *Reconciler) compare(ctx context.Context, s *scope) error {
	if err := r.claimSecret(ctx, s, r.Secrets.Get); err != nil {
		return err
	}
	subject := preflight.Subject{ControlPlane: s.controlPlane, Holder: s.machine, Node: s.node}
	if s.secret != nil {
		subject.CreatedWith = s.secret.Annotations[node.ConfigurationAnnotation]
	}
	if subject.Installed() == "" {
		return problem.New(bootstrapv1.ConfigurationUnknownReason,
			"Secret %s no longer says what the node was created with: restore it, or replace the Machine", s.config.Name)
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
	judgment, err := r.Targets.Judge.Change(ctx, subject, preflight.TargetOf(summaryInput(s, described)))
	if err != nil {
		return err
	}
	s.refusal = judgment.Refusal
	fromTemplate, edited, err := r.Targets.TemplateDifference(ctx, target.Template{
		Reader: r.Client, ControlPlane: s.controlPlane, Config: s.config, Version: version.Value, Digest: described.Configuration.Digest,
	})
	if err != nil {
		return err
	}
	if edited {
		s.refusal = cmp.Or(s.refusal, "the KopsConfig differs from its template")
	}
	before := meta.FindStatusCondition(s.config.Status.Conditions, bootstrapv1.UpToDateCondition).DeepCopy()
	if described.Configuration.Digest != subject.Installed() {
		mark(s, bootstrapv1.UpToDateCondition, metav1.ConditionFalse, bootstrapv1.DriftedReason, driftMessage(s, version.Value))
		r.reportTemplate(s, before, fromTemplate)
		return nil
	}
	reportAgent(s, blueprint.HasAgent())
	if judgment.Unfinished {
		s.current = described
		mark(s, bootstrapv1.UpToDateCondition, metav1.ConditionFalse, bootstrapv1.DriftedReason, nodestatus.UnfinishedUpgrade+upgradeAdvice(s))
	} else if err := r.judgeNode(ctx, s, described, judgment.Leftovers); err != nil {
		return err
	}
	r.reportTemplate(s, before, fromTemplate)
	return r.restoreVersion(ctx, s, version)
}

// reportTemplate adds a difference from the template to what UpToDate now says. It has a reason of
// its own, since no upgrade ends it and so no policy may ask for one.
func (r *Reconciler) reportTemplate(s *scope, before *metav1.Condition, difference string) {
	now := meta.FindStatusCondition(s.config.Status.Conditions, bootstrapv1.UpToDateCondition)
	wasOnlyTemplate := before != nil && before.Reason == bootstrapv1.TemplateChangedReason
	switch {
	case now == nil || now.Reason == bootstrapv1.TemplateChangedReason:
	case now.Status == metav1.ConditionTrue && difference != "":
		now.Status, now.Reason, now.Message = metav1.ConditionFalse, bootstrapv1.TemplateChangedReason, difference
		if wasOnlyTemplate {
			now.LastTransitionTime = before.LastTransitionTime
		} else {
			now.LastTransitionTime = metav1.NewTime(r.Clock.Now()).Rfc3339Copy()
		}
	case now.Reason == bootstrapv1.DriftedReason:
		if difference != "" && !strings.HasPrefix(now.Message, difference) {
			now.Message = difference + capi.TemplateBesides + now.Message
		}
		// A policy names its request by the time at which the drift began.
		if wasOnlyTemplate {
			now.LastTransitionTime = metav1.NewTime(r.Clock.Now()).Rfc3339Copy()
		}
	}
}

func driftMessage(s *scope, wants string) string {
	difference := "another configuration, because the state store, the KopsConfig or the control plane has changed"
	if has := s.machine.Spec.Version; has != wants {
		difference = fmt.Sprintf("Kubernetes %s rather than %s", wants, has)
	}
	return fmt.Sprintf("a new Machine would get %s: %s", difference, upgradeAdvice(s))
}
