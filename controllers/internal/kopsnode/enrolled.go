package kopsnode

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/nodestatus"
	"github.com/capkops/capkops/controllers/internal/statestore"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/preflight"
	"github.com/capkops/capkops/internal/problem"
	"github.com/capkops/capkops/internal/summary"
)

// compareEnrolled goes by what the enrollment's pod has reported and by what upgrades have installed. Those
// who may patch a Node can write its agent's annotations, so these can only make it drifted.
func (r *Reconciler) compareEnrolled(ctx context.Context, s *scope) error {
	n := s.kopsNode
	view, err := r.Stores.View(s.controlPlane)
	if err != nil {
		forgetBoot(n, err)
		return err
	}
	if view.Cluster.BareMetal {
		n.Status.NodeupConfigOutdated = new(false)
	}
	if n.Spec.Enrollment.KopsVersion == "" {
		return problem.New(bootstrapv1.ConfigurationUnknownReason, "the node's configuration is not known until it is enrolled: see the Enrolled condition")
	}
	if err := r.checkNodeupConfig(ctx, s, view.Cluster); err != nil {
		forgetBoot(n, err)
		return err
	}
	if n.Spec.Type == bootstrapv1.NodeTypeControlPlane {
		return r.compareControlPlane(s, view)
	}
	return r.compareWorker(ctx, s, view)
}

// forgetBoot stops the reboot of a control-plane node, whose nodeup could not read the store either.
func forgetBoot(n *bootstrapv1.KopsNode, err error) {
	if p := problem.From(err); p != nil && !p.Waiting && n.Spec.Type == bootstrapv1.NodeTypeControlPlane && !capi.OutdatedAtBoot(n) {
		n.Status.NodeupConfigOutdated = nil
	}
}

// checkNodeupConfig sets nodeupConfigOutdated. Reboots wait for that, so it needs nothing rendered.
func (r *Reconciler) checkNodeupConfig(ctx context.Context, s *scope, cluster bootstrap.Cluster) error {
	n, group := s.kopsNode, s.kopsNode.Spec.InstanceGroup
	if cluster.BareMetal {
		return nil
	}
	if err := preflight.CheckApplied(group, cluster); err != nil {
		if !slices.Contains(cluster.InstanceGroups, group) {
			n.Status.NodeupConfigOutdated = new(true)
		}
		return err
	}
	accepted := n.Spec.Enrollment.NodeupConfigHash
	if upgradedTo := n.Annotations[node.ConfigurationAnnotation]; upgradedTo != "" {
		installed, err := summary.Read(ctx, r.Client, s.clusterKey(), upgradedTo)
		if errors.Is(err, summary.ErrMissing) {
			// A summary of the current configuration is about to be written again, and no other may be rebooted.
			n.Status.NodeupConfigOutdated = new(true)
			s.requeueIn(problemRetry)
			return nil
		} else if err != nil {
			return err
		}
		accepted = parseBootConfig(installed["boot-config"]).nodeupConfigHash
	}
	n.Status.NodeupConfigOutdated = new(preflight.NodeupConfigOutdated(n, accepted, cluster))
	return nil
}

func (r *Reconciler) compareControlPlane(s *scope, view *statestore.View) error {
	n := s.kopsNode
	n.Status.TargetConfiguration = ""
	host := reportedBoot(n.Spec.Enrollment)
	switch differences, unknown := host.compare(appliedBoot(view, n.Spec.InstanceGroup, nil, host)); {
	case len(differences) > 0:
		markDifferent(s, differences)
		return nil
	case preflight.HasOtherStaticPods(n, view.Cluster):
		markDrifted(s, "a new instance would get another manifest for etcd or kops-channels: "+preflight.ForcedUpdateAdvice)
		return nil
	case unknown != "":
		return problem.New(bootstrapv1.ConfigurationUnknownReason, "%s", unknown)
	}
	return r.judgeNode(s, nodestatus.Comparison{Version: view.Cluster.KubernetesVersion})
}

// compareWorker tells of drift even if the group cannot be rendered, as while kOps upgrades the control plane.
func (r *Reconciler) compareWorker(ctx context.Context, s *scope, view *statestore.View) error {
	n := s.kopsNode
	to, renderErr := r.renderTarget(ctx, s, capi.ConfigOf(n, nil))
	differences, unknown := workerDifferences(s, view)
	if renderErr != nil && len(differences) == 0 {
		return explainRenderError(s, renderErr)
	} else if renderErr != nil {
		n.Status.TargetConfiguration = ""
		markDifferent(s, differences)
		return unlessProblem(renderErr)
	}
	// The blueprint was made from a later view if the store has changed meanwhile, and that starts another reconcile.
	if latest, _ := r.Stores.View(s.controlPlane); latest != view {
		s.requeueIn(staleRetry)
		return problem.Wait(controlplanev1.WaitingForStoreReason, "the state store is being read")
	}
	if len(differences) == 0 && unknown == "" && s.subject().Installed() == "" {
		if err := r.keeper().Keep(ctx, s.cluster.Name, s.controlPlane, to); err != nil {
			return err
		}
		if err := r.recordCreatedWith(ctx, n, to.Configuration.Digest); err != nil {
			return err
		}
	}
	switch err := r.judgeUpgrade(ctx, s, to); {
	case err != nil:
		return err
	case len(differences) > 0:
		markDifferent(s, differences)
		return nil
	case unknown != "":
		return problem.New(bootstrapv1.ConfigurationUnknownReason, "%s", unknown)
	}
	return r.compareWithTarget(s)
}

// unlessProblem returns only an error that is worth a retry.
func unlessProblem(err error) error {
	if p := problem.From(err); p == nil {
		return err
	}
	return nil
}

// workerDifferences leaves out the enrollment's report once an upgrade has replaced what it describes.
func workerDifferences(s *scope, view *statestore.View) (differences []string, unknown string) {
	n := s.kopsNode
	if n.Annotations[node.ConfigurationAnnotation] == "" {
		host := reportedBoot(n.Spec.Enrollment)
		return host.compare(appliedBoot(view, n.Spec.InstanceGroup, s.target, host))
	}
	if s.target == nil && ptr.Deref(n.Status.NodeupConfigOutdated, false) {
		return []string{otherNodeupConfig}, ""
	}
	return nil, ""
}

func markDifferent(s *scope, differences []string) {
	markDrifted(s, fmt.Sprintf("the node is not as a new one would be: %s: %s", strings.Join(differences, "; "), upgradeAdvice(s)))
}

// explainRenderError replaces advice about a KopsConfig, which the node does not have.
func explainRenderError(s *scope, err error) error {
	if p := problem.From(err); p != nil && p.Reason == bootstrapv1.ServedConflictReason {
		return problem.New(bootstrapv1.VersionSkewReason,
			"kOps has applied a newer Kubernetes to instance group %s than the API server's %s: let kOps finish upgrading the control plane",
			s.kopsNode.Spec.InstanceGroup, s.controlPlane.Status.Version)
	}
	return err
}
