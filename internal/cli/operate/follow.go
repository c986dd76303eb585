package operate

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// progress is where a request stands.
type progress struct {
	line  cell
	ended bool
	// failure is why waiting is over without success.
	failure string
}

func failed(outcome bootstrapv1.MaintenanceOutcome) bool {
	return slices.Contains([]bootstrapv1.MaintenanceOutcome{
		bootstrapv1.OutcomeRefused, bootstrapv1.OutcomeFailed, bootstrapv1.OutcomeRolledBack, bootstrapv1.OutcomeUnsettled, bootstrapv1.OutcomeBroken,
	}, outcome)
}

func (r *request) progress(id string) progress {
	var p progress
	if machine, ok := r.object.(*clusterv1.Machine); ok {
		p = machineProgress(machine, bootstrapv1.MaintenanceRequest{Kind: r.work, Source: bootstrapv1.SourceMachine, ID: id})
	} else {
		p = rolloutProgress(r.object, r.work, id)
	}
	switch standing, asked := r.object.GetAnnotations()[r.annotation]; {
	case p.line.text != "" && (p.ended || r.kind == kindMachine):
		// A run goes on to a result, whatever becomes of its annotation.
	case !asked:
		p = progress{ended: true, failure: "the request was withdrawn"}
	case standing != id:
		p = progress{ended: true, failure: fmt.Sprintf("the request was replaced by %q", standing)}
	}
	return p
}

// machineProgress passes over a Withdrawn result, since the ID may have been set again.
func machineProgress(machine *clusterv1.Machine, asked bootstrapv1.MaintenanceRequest) progress {
	record, err := bootstrapv1.MaintenanceOf(machine)
	if err != nil {
		return progress{line: cell{err.Error(), red}, failure: err.Error()}
	}
	line := func(state, message string) cell {
		return maintenanceReport{State: state, Kind: string(asked.Kind), ID: asked.ID, Message: message}.line(machine.Name)
	}
	switch run, result := record.Run, record.Result(asked); {
	case run != nil && run.Request == asked:
		p := progress{line: line(string(run.Phase), run.Message)}
		if run.Phase == bootstrapv1.PhaseUnresponsive {
			p.failure = run.Message
		}
		return p
	case result != nil && result.Outcome != bootstrapv1.OutcomeWithdrawn:
		p := progress{line: line(string(result.Outcome), result.Message), ended: true}
		if result.Outcome != bootstrapv1.OutcomeSucceeded {
			p.failure = string(result.Outcome) + ": " + result.Message
		}
		return p
	case record.Waiting != nil && record.Waiting.Request == asked:
		return progress{line: line(stateWaiting, record.Waiting.Message)}
	}
	return progress{}
}

func rolloutProgress(deployment client.Object, work bootstrapv1.MaintenanceKind, id string) progress {
	// The manager begins a damaged record afresh.
	rollouts, _ := bootstrapv1.RolloutsOf(deployment)
	rollout, known := rollouts[work]
	if !known || rollout.ID != id || rollout.State == bootstrapv1.RolloutWithdrawn {
		return progress{}
	}
	p := progress{line: reportRollout(deployment.GetName(), work, rollout).line(), ended: rollout.State != bootstrapv1.RolloutRunning}
	if rollout.State == bootstrapv1.RolloutHalted {
		p.failure = rollout.Message
	}
	return p
}

// follow prints each change in a request's progress until it has ended.
func (r *request) follow(ctx context.Context, s *session) error {
	if r.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.timeout)
		defer cancel()
	}
	said := map[string]cell{}
	say := func(about string, line cell) {
		if line.text != "" && line != said[about] {
			s.out.cells(line)
			said[about] = line
		}
	}
	retry := retrier{out: s.errOut}
	var p progress
	err := poll(ctx, func() (bool, error) {
		var err error
		if p, err = r.look(ctx, s, say); err != nil && ctx.Err() != nil {
			return false, ctx.Err()
		}
		return err == nil && (p.ended || p.failure != ""), retry.tolerate(err)
	})
	switch {
	case err != nil && ctx.Err() != nil:
		if len(said) == 0 {
			s.errOut.line(yellow, "Warning: the manager has not taken up the request; capkops doctor may tell why")
		}
		return undecided(`stopped waiting, but %s "%s" stands: run this again to follow it, or withdraw it with kubectl annotate -n %s %s %s-`,
			r.verb, r.id, s.namespace, r.subject(), r.annotation)
	case err != nil:
		return err
	case p.failure != "":
		return &exitError{status: exitBadNews, message: fmt.Sprintf("the %s of %s did not succeed: %s", r.verb, r.subject(), p.failure)}
	}
	return nil
}

func (r *request) look(ctx context.Context, s *session, say func(about string, line cell)) (progress, error) {
	if err := r.reread(ctx, s); apierrors.IsNotFound(err) {
		return progress{ended: true, failure: "it was deleted"}, nil
	} else if err != nil {
		return progress{}, err
	}
	p := r.progress(r.id)
	if r.kind == kindDeployment {
		machines := &clusterv1.MachineList{}
		if err := s.List(ctx, machines, client.InNamespace(s.namespace), client.MatchingLabels{clusterv1.MachineDeploymentNameLabel: r.object.GetName()}); err != nil {
			return progress{}, err
		}
		asked := bootstrapv1.MaintenanceRequest{Kind: r.work, Source: bootstrapv1.SourceMachineDeployment, ID: r.id}
		for i := range machines.Items {
			machine := &machines.Items[i]
			say(machine.Name, machineProgress(machine, asked).line)
			// A rollout that was told to go on past a failure completes with that Machine undone.
			if p.ended && p.failure == "" && leftUndone(machine, asked) {
				p.failure = fmt.Sprintf("the rollout went on past Machine %s, where it had failed", machine.Name)
			}
		}
	}
	say("", p.line)
	return p, nil
}

// leftUndone reports whether the request failed on the Machine, and no later one made up for it.
func leftUndone(machine *clusterv1.Machine, asked bootstrapv1.MaintenanceRequest) (undone bool) {
	record, _ := bootstrapv1.MaintenanceOf(machine) // machineProgress tells of a damaged one.
	for _, result := range record.Results {
		if result.Request == asked {
			undone = failed(result.Outcome)
		} else if result.Request.Kind == asked.Kind && result.Outcome == bootstrapv1.OutcomeSucceeded {
			undone = false
		}
	}
	return undone
}
