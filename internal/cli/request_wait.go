package cli

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// progress is how far a request has come.
type progress struct {
	line  term.Cell
	ended bool
	// failure is why waiting is over without success.
	failure string
}

func (r *request) progress(id string) progress {
	var p progress
	if machine, ok := r.object.(*clusterv1.Machine); ok {
		p = machineProgress(machine, record.Request{Kind: r.work, Source: bootstrapv1.SourceMachine, ID: id})
	} else {
		p = rolloutProgress(r.object, r.work, id)
	}
	switch annotated, asked := r.annotatedID(); {
	case p.line.Text != "" && (p.ended || r.kind == kindMachine):
		// A run goes on to a result, whatever becomes of its annotation.
	case !asked:
		p = progress{ended: true, failure: "the request was withdrawn"}
	case annotated != id:
		p = progress{ended: true, failure: fmt.Sprintf("the request was replaced by %q", annotated)}
	}
	return p
}

func machineProgress(machine *clusterv1.Machine, asked record.Request) progress {
	rec, err := record.Read(machine)
	if err != nil {
		return progress{line: machineLine(machine.Name, record.StatusFrom(&rec, err)), failure: err.Error()}
	}
	at := record.ProgressOf(&rec, asked)
	if at.State == "" {
		return progress{}
	}
	p := progress{line: machineLine(machine.Name, at.Status), ended: at.Ended}
	switch {
	case at.Ended && record.Outcome(at.State) != bootstrapv1.OutcomeSucceeded:
		p.failure = string(at.State) + ": " + at.Message
	case at.Failed():
		p.failure = at.Message
	}
	return p
}

func rolloutProgress(deployment client.Object, work bootstrapv1.MaintenanceKind, id string) progress {
	rollouts, err := record.ReadRollouts(deployment)
	if err != nil {
		// The manager may yet repair the annotation, so this does not end the wait.
		return progress{line: term.Cell{Text: "Warning: " + err.Error(), Color: term.Yellow}}
	}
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
	said := map[string]term.Cell{}
	say := func(about string, line term.Cell) {
		if line.Text != "" && line != said[about] {
			s.out.Cells(line)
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
			s.errOut.Line(term.Yellow, "Warning: the manager has not taken up the request; capkops doctor may tell why")
		}
		return undecided(`stopped waiting, but %s "%s" is still pending: run this again to follow it, or withdraw it with capkops cancel or kubectl annotate -n %s %s %s-`,
			r.verb, r.id, s.namespace, r.subject, r.annotation)
	case err != nil:
		return err
	case p.failure != "":
		return &exitError{status: exitBadNews, message: fmt.Sprintf("the %s of %s did not succeed: %s", r.verb, r.subject, p.failure)}
	}
	return nil
}

func (r *request) look(ctx context.Context, s *session, say func(about string, line term.Cell)) (progress, error) {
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
		asked := record.Request{Kind: r.work, Source: bootstrapv1.SourceMachineDeployment, ID: r.id}
		for i := range machines.Items {
			machine := &machines.Items[i]
			say(machine.Name, machineProgress(machine, asked).line)
			// A rollout that was told to go on past a failure completes with that Machine undone.
			if rec, err := record.Read(machine); err == nil && p.ended && p.failure == "" && record.LeftUndone(&rec, asked) {
				p.failure = fmt.Sprintf("the rollout went on past Machine %s, where it had failed", machine.Name)
			}
		}
	}
	say("", p.line)
	return p, nil
}
