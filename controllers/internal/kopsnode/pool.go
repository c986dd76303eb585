package kopsnode

import (
	"cmp"
	"context"
	"fmt"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/kopsconfig"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/problem"
	"github.com/capkops/capkops/internal/protocol"
)

func (r *Reconciler) comparePoolNode(ctx context.Context, s *scope) error {
	n := s.kopsNode
	// It may have been taken for one of kOps's own before its pool listed it.
	n.Status.NodeupConfigOutdated = nil
	pool := &clusterv1.MachinePool{}
	config, err := capi.ReadConfig(ctx, r.Client, n)
	if err = cmp.Or(err, r.Client.Get(ctx, client.ObjectKey{Namespace: n.Namespace, Name: n.Spec.MachinePoolName}, pool)); apierrors.IsNotFound(err) {
		return problem.New(bootstrapv1.ConfigurationUnknownReason,
			"MachinePool %s or its KopsConfig %s does not exist: restore it, or replace the instance", n.Spec.MachinePoolName, n.Spec.KopsConfigName)
	} else if err != nil {
		return err
	}
	// This comes first because it needs no store, and the pool's Secret may not say it later.
	unknown, err := r.findCreatedWith(ctx, s, pool)
	if err != nil {
		return err
	}
	to, err := r.renderTarget(ctx, s, config)
	if err != nil {
		return err
	}
	if err := r.judgeUpgrade(ctx, s, to); err != nil {
		return err
	}
	if s.subject().Installed() == "" {
		return unknown
	}
	return r.compareWithTarget(s)
}

// findCreatedWith records what the instance was launched with, or says why that is not known.
func (r *Reconciler) findCreatedWith(ctx context.Context, s *scope, pool *clusterv1.MachinePool) (unknown *problem.Problem, err error) {
	n := s.kopsNode
	if s.node == nil {
		return s.nodeProblem, nil
	}
	secret, config := &corev1.Secret{}, &bootstrapv1.KopsConfig{}
	key := client.ObjectKey{Namespace: n.Namespace, Name: n.Spec.KopsConfigName}
	if err := cmp.Or(r.Client.Get(ctx, key, config), client.IgnoreNotFound(r.Client.Get(ctx, key, secret))); err != nil {
		return nil, fmt.Errorf("reading the pool's bootstrap data: %w", err)
	}
	if !kopsconfig.IsDataSecret(secret) || secret.Annotations[node.ConfigurationAnnotation] == "" {
		return problem.New(bootstrapv1.ConfigurationUnknownReason, "the pool's Secret %s does not say what it launches instances with: see its KopsConfig", key.Name), nil
	}
	digest, unknown := launch{
		recorded: n.Spec.CreatedWith, upgraded: mayBeUpgraded(n),
		secret: secret.Annotations[node.ConfigurationAnnotation], withSecret: kopsconfig.LaunchedWith(secret, pool, s.node.Spec.ProviderID),
		reported:    protocol.HostStatus(s.node.Annotations).Configuration,
		awaitsAgent: !run.HasAgent(s.node) && !conditions.IsFalse(config, bootstrapv1.AgentConfiguredCondition),
	}.createdWith()
	if digest == n.Spec.CreatedWith {
		return unknown, nil
	}
	return nil, r.recordCreatedWith(ctx, n, digest)
}

// mayBeUpgraded reports whether the host may have been given another configuration than its first.
func mayBeUpgraded(n *bootstrapv1.KopsNode) bool {
	stored, damage := record.Read(n)
	upgrading := stored.Run != nil && stored.Run.Request.Kind == bootstrapv1.MaintenanceUpgrade
	return damage != nil || stored.Broken != "" || upgrading || n.Annotations[node.ConfigurationAnnotation] != ""
}

var digestPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

// launch is the evidence of what an instance of a pool was launched with.
type launch struct {
	// recorded, secret and reported are the digests in the KopsNode, on the pool's Secret and in the agent's report.
	recorded, secret, reported string
	// withSecret says that the manager knows of no earlier data that the instance could have had.
	withSecret  bool
	awaitsAgent bool
	upgraded    bool
}

// createdWith believes an agent that shows its node to be behind, and never one that says it is current.
func (l launch) createdWith() (string, *problem.Problem) {
	switch {
	case !l.upgraded && l.reported != l.secret && digestPattern.MatchString(l.reported):
		return l.reported, nil
	case l.recorded != "":
		return l.recorded, nil
	// An instance that was launched just before the data changed may have been listed only after, so its agent is heard first.
	case l.awaitsAgent:
		return "", problem.New(bootstrapv1.ConfigurationUnknownReason,
			"its agent has yet to say what the instance was launched with: if that lasts, run capkops doctor")
	case l.withSecret && (l.reported == "" || l.reported == l.secret):
		return l.secret, nil
	}
	return "", problem.New(bootstrapv1.ConfigurationUnknownReason,
		"the instance may have been launched with earlier bootstrap data, and the manager cannot tell which: replace the instance")
}
