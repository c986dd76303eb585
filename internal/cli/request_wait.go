package cli

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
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
	if r.isNode() {
		p = nodeProgress(r.object, record.Request{Kind: r.work, Source: bootstrapv1.SourceMachine, ID: id})
	} else {
		p = rolloutProgress(r.object, r.work, id)
	}
	switch annotated, asked := r.annotatedID(); {
	case p.line.Text != "" && (p.ended || r.isNode()):
		// A run goes on to a result, whatever becomes of its annotation.
	case !asked:
		p = progress{ended: true, failure: "the request was withdrawn"}
	case annotated != id:
		p = progress{ended: true, failure: fmt.Sprintf("the request was replaced by %q", annotated)}
	}
	return p
}

func nodeProgress(holder capi.Holder, asked record.Request) progress {
	rec, err := record.Read(holder)
	if err != nil {
		return progress{line: nodeLine(capi.Key(holder), record.StatusFrom(&rec, err)), failure: err.Error()}
	}
	at := record.ProgressOf(&rec, asked)
	if at.State == "" {
		return progress{}
	}
	p := progress{line: nodeLine(capi.Key(holder), at.Status), ended: at.Ended}
	switch {
	case at.Ended && record.Outcome(at.State) != bootstrapv1.OutcomeSucceeded:
		p.failure = string(at.State) + ": " + at.Message
	case at.Failed():
		p.failure = at.Message
	}
	return p
}

func rolloutProgress(group capi.Group, work bootstrapv1.MaintenanceKind, id string) progress {
	rollouts, err := record.ReadRollouts(group)
	if err != nil {
		// The manager may yet repair the annotation, so this does not end the wait.
		return progress{line: term.Cell{Text: "Warning: " + err.Error(), Color: term.Yellow}}
	}
	rollout, known := rollouts[work]
	if !known || rollout.ID != id || rollout.State == bootstrapv1.RolloutWithdrawn {
		return progress{}
	}
	p := progress{line: reportRollout(capi.Key(group), work, rollout).line(), ended: rollout.State != bootstrapv1.RolloutRunning}
	// One that has completed has a message only if it has left nodes out.
	if p.ended {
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
			r.verb, r.id, s.namespace, r.resource(), r.annotation)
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
	if r.isGroup() {
		holders, err := s.holdersIn(ctx, r.subject)
		if err != nil {
			return progress{}, err
		}
		asked := record.Request{Kind: r.work, Source: bootstrapv1.SourceMachineDeployment, ID: r.id}
		for _, holder := range holders {
			say(capi.Key(holder), nodeProgress(holder, asked).line)
			// A rollout that was told to go on past a failure completes with that node undone.
			if rec, err := record.Read(holder); err == nil && p.ended && p.failure == "" && record.LeftUndone(&rec, asked) {
				p.failure = fmt.Sprintf("the rollout went on past %s, where it had failed", record.NameNode(capi.Key(holder)))
			}
		}
	}
	say("", p.line)
	return p, nil
}
