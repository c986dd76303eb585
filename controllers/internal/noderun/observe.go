package noderun

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"

	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/controllers/internal/workload"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/drain"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
	"github.com/capkops/capkops/internal/problem"
	"github.com/capkops/capkops/internal/protocol"
)

// errRecovered ends a step whose record has just been replaced, and may now have another run or none.
var errRecovered = errors.New("the record was recovered from the Node")

// observation is a run's input, and what else was read with it.
type observation struct {
	run.Input
	readErr    error
	signingKey ed25519.PrivateKey
	// leaving are the pods that have yet to leave. They were listed after the Node was read, so if
	// that was cordoned, none can have come since.
	leaving drain.Remaining
}

// observe fails only for the management cluster. An error of the workload cluster is an observation.
func (s *step) observe(ctx context.Context) (*observation, error) {
	remote, cancel := context.WithTimeout(ctx, workloadTimeout)
	defer cancel()
	seen := &observation{}
	s.node, seen.readErr = s.readNode(remote)
	s.confirmed = s.confirmed || seen.readErr == nil
	if s.node != nil {
		if recovered, err := s.scope.RecoverRecord(ctx, s.holder, s.node); err != nil || recovered != s.holder {
			return nil, cmp.Or(err, errRecovered)
		}
	}

	current, err := s.scope.Record(s.holder)
	if err != nil {
		return nil, err
	}
	if err := s.scope.ReadSettingsFor(ctx, current.Run); err != nil {
		return nil, err
	}
	key := capi.Key(s.holder)
	s.scope.Holders, s.scope.Nodes = map[string]capi.Holder{key: s.holder}, map[string]*corev1.Node{s.nodeName: s.node}
	snapshot, err := s.scope.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	if seen.Input = schedule.RunInput(&snapshot.Snapshot, key); snapshot.Damage != nil {
		seen.Postponed = snapshot.Damage.Error()
	}
	if seen.signingKey, err = s.scope.SigningKey(ctx); problem.From(err) != nil {
		seen.CannotSign = err.Error()
	} else if err != nil {
		return nil, err
	}
	seen.BodyDeleted = s.bodyDeleted
	if s.node = seen.Node; s.node != nil && !seen.Deleting {
		seen.readErr = s.observeNode(remote, seen)
	}
	if seen.readErr != nil {
		seen.ReadError = seen.readErr.Error()
	}
	return seen, nil
}

func (s *step) readNode(ctx context.Context) (*corev1.Node, error) {
	if err := s.watchNodes(ctx); err != nil {
		return nil, err
	}
	if s.confirmed {
		if n, err := s.scope.ReadNode(ctx, s.nodeName, false); err == nil && n != nil && n.UID == s.nodeUID && !nodestate.IsNewer(s.nodeVersion, n.ResourceVersion) {
			return n, nil
		}
	}
	return s.scope.ReadNode(ctx, s.nodeName, true)
}

func (s *step) observeNode(ctx context.Context, seen *observation) (err error) {
	seen.OthersCordon = workload.CordonedByOthers(s.node, nodestate.FieldOwner)
	if seen.Report, err = s.readReport(ctx, seen.Record.Run, seen.signingKey); err != nil {
		return err
	}
	if seen.NeedsControlPlane() {
		wait, err := s.scope.ControlPlaneWait(ctx, s.nodeName)
		if err != nil {
			return err
		}
		seen.Postponed = cmp.Or(seen.Postponed, wait.Message)
	}
	switch phase := seen.Record.Run.Phase; {
	case seen.NeedsRoom():
		seen.Alerts = s.scope.ReadAlerts(ctx, seen.Rules.Gates.Alerts)
		return cmp.Or(nodestate.Explain(s.observeCluster(ctx, seen)), s.scope.AddRoom(ctx, &seen.Input))
	case phase == bootstrapv1.PhaseDraining:
		return nodestate.Explain(s.observeDrain(ctx, seen))
	case phase == bootstrapv1.PhaseVerifying || phase == bootstrapv1.PhaseRenewing || phase == bootstrapv1.PhaseSettling:
		return nodestate.Explain(s.observeRecovery(ctx, seen))
	}
	return nil
}

// readReport takes the report key from the signing key or from the body, so that a run can end
// although one of them was lost or replaced meanwhile.
func (s *step) readReport(ctx context.Context, current *record.Run, signingKey ed25519.PrivateKey) (report node.Report, err error) {
	sealed := s.node.Annotations[node.AppliedAnnotation]
	if !protocol.ClaimsRun(sealed, current.ID) {
		return node.Report{}, nil
	}
	open := func(key []byte) bool {
		var refused error
		report, refused = protocol.OpenReport(sealed, key)
		return refused == nil
	}
	if (signingKey != nil && open(nodestate.ReportKey(signingKey, current.ID))) || s.bodyDeleted {
		return report, nil
	}
	if s.storedReportKey == nil {
		s.storedReportKey, err = s.scope.ReadReportKey(ctx, current)
	}
	open(s.storedReportKey)
	return report, err
}
