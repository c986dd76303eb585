package kopsnode

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestatus"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/preflight"
	"github.com/capkops/capkops/internal/problem"
	"github.com/capkops/capkops/internal/summary"
)

// renderTarget works out what an upgrade would install, and publishes that.
func (r *Reconciler) renderTarget(ctx context.Context, s *scope, config *bootstrapv1.KopsConfig) (in summary.Input, err error) {
	defer func() {
		if p := problem.From(err); p != nil && !p.Waiting {
			s.requeueIn(problemRetry)
		}
	}()
	version, err := r.Targets.Version(ctx, s.controlPlane, s.kopsNode)
	if err != nil {
		return in, err
	}
	blueprint, err := r.Targets.Blueprint(ctx, s.controlPlane, config, version.Value)
	if err != nil {
		return in, err
	}
	if s.target, err = blueprint.Describe(); err != nil {
		return in, err
	}
	in = summary.Input{Configuration: s.target.Configuration, NodeupConfig: s.target.NodeupConfig, Spec: config.Spec}
	s.kopsNode.Status.TargetConfiguration = in.Configuration.Digest
	if r.summaries.Publish(ctx, r.keeper(), s.cluster.Name, s.controlPlane, in) {
		s.requeueIn(nodestatus.SummaryInterval)
	}
	return in, nil
}

func (r *Reconciler) keeper() summary.Keeper { return summary.Keeper{Client: r.Client, Clock: r.Clock} }

func (r *Reconciler) judgeUpgrade(ctx context.Context, s *scope, to summary.Input) (err error) {
	s.judgment, err = r.Targets.Judge.Change(ctx, s.subject(), preflight.TargetOf(to))
	return err
}

// compareWithTarget is for a node whose installed configuration is known.
func (r *Reconciler) compareWithTarget(s *scope) error {
	switch wanted := s.target.Configuration; {
	case s.subject().Installed() != wanted.Digest:
		difference := "another configuration, because the state store, the KopsConfig or the control plane has changed"
		if capi.IsEnrolled(s.kopsNode) {
			difference = "another configuration, because the state store or the control plane has changed"
		}
		if s.node != nil && s.node.Status.NodeInfo.KubeletVersion != "" && s.node.Status.NodeInfo.KubeletVersion != wanted.KubernetesVersion {
			difference = fmt.Sprintf("Kubernetes %s rather than %s", wanted.KubernetesVersion, record.TruncateTo(s.node.Status.NodeInfo.KubeletVersion, 64))
		}
		markDrifted(s, fmt.Sprintf("a new instance would get %s: %s", difference, upgradeAdvice(s)))
	case s.judgment.Unfinished:
		markDrifted(s, nodestatus.UnfinishedUpgrade+upgradeAdvice(s))
	default:
		return r.judgeNode(s, nodestatus.Comparison{Leftovers: s.judgment.Leftovers}.With(s.target, s.controlPlane))
	}
	return nil
}

// judgeNode reports whether the Node confirms the configuration that it is known to have.
func (r *Reconciler) judgeNode(s *scope, comparison nodestatus.Comparison) error {
	if s.node == nil {
		return s.nodeProblem
	}
	n := s.kopsNode
	comparison.Holder, comparison.Node, comparison.DaemonPods, comparison.Advice = n, s.node, r.DaemonPods.State(s.clusterKey()), upgradeAdvice(s)
	if n.Spec.Type == bootstrapv1.NodeTypeWorker && metav1.HasAnnotation(s.node.ObjectMeta, drift.NeedsUpdateAnnotation) {
		// No upgrade removes that mark from one of kOps's own nodes.
		comparison.Advice = preflight.RollingUpdateAdvice
	}
	condition, err := comparison.UpToDate()
	if err != nil {
		return err
	}
	if condition.Status == metav1.ConditionTrue && capi.IsEnrolled(n) {
		condition.Message = "its image, its machine type and the rest of its launch template are not compared: see kops get instances"
		if s.subject().Installed() != n.Spec.CreatedWith {
			condition.Message = "it was upgraded in place, so " + run.NeedsUpdateWarning
		}
	}
	s.set(condition)
	return nil
}
