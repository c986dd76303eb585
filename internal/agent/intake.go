package agent

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/kube"
	"github.com/capkops/capkops/internal/protocol"
)

// intake is what the agent knows of a plan that it has not accepted.
type intake struct {
	mu     sync.Mutex
	digest string
	// unreadableSince is when its body first could not be read. After too long the agent has givenUp.
	unreadableSince time.Time
	givenUp         bool
	// objection is told in the reason annotation.
	objection string
}

func (i *intake) currentObjection() string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.objection
}

// notYetError is an obstacle to a plan that may pass.
type notYetError struct{ error }

var errBusy = notYetError{errors.New("another run is being applied")}

// consider takes in the Node's plan, and reports whether it should be looked at again soon.
func (a *agent) consider(ctx context.Context, n *kube.Node) (again bool) {
	in := &a.intake
	in.mu.Lock()
	defer in.mu.Unlock()
	sealed := n.Metadata.Annotations[node.PlanAnnotation]
	digest := digestOf([]byte(sealed))
	if digest != in.digest {
		in.digest, in.unreadableSince, in.givenUp = digest, time.Time{}, false
	}
	// The accepted plan is not verified again: its own run may have changed the trusted keys.
	if sealed == "" || digest == a.journal.get().PlanDigest {
		in.objection = ""
		return false
	}
	if in.givenUp {
		return false
	}
	err := a.accept(ctx, n, sealed)
	objection := ""
	if _, again = errors.AsType[notYetError](err); again {
		objection = presentable("a plan is waiting: " + err.Error())
	} else if err != nil {
		objection = presentable("a plan was rejected: " + err.Error())
	}
	if objection != "" && objection != in.objection {
		klog.InfoS("Plan not accepted", "cause", objection)
	}
	in.objection = objection
	return again
}

func (a *agent) accept(ctx context.Context, n *kube.Node, sealed string) error {
	settings, err := readSettings(a.Host.Disk)
	if err != nil {
		return err
	}
	p, err := protocol.Verify(sealed, settings.TrustedKeys)
	if err != nil {
		return err
	}
	current := a.journal.get()
	if err := admit(current, p, n); err != nil {
		return err
	}
	var body node.Body
	if !current.is(p.Run, p.NodeUID) {
		if err := a.finishRestoring(current); err != nil {
			return err
		}
		if body, err = a.readBody(ctx, p.Body); err != nil {
			return err
		}
	}
	a.journal.note(func(r *record) {
		// The run in hand may have begun while the body was read.
		if err = admit(*r, p, n); err == nil {
			r.follow(p, digestOf([]byte(sealed)), body)
			r.recallEnd(a.Host.Disk)
		}
	})
	if interrupt := a.interrupt.Load(); interrupt != nil {
		(*interrupt)(a.journal.get())
	}
	return err
}

// admit says why a plan with a good signature cannot be followed, if it cannot.
func admit(r record, p node.Plan, n *kube.Node) error {
	sameRun := r.is(p.Run, p.NodeUID)
	switch {
	case p.NodeName != n.Metadata.Name:
		return fmt.Errorf("it is meant for another node, %s", p.NodeName)
	case p.NodeUID != n.Metadata.UID:
		return fmt.Errorf("it is meant for another node of this name, with UID %s", p.NodeUID)
	// Numbering may start again for a new Node: a UID never returns, nor so can the old one's plans.
	case p.NodeUID == r.Plan.NodeUID && p.Sequence <= r.Plan.Sequence:
		return fmt.Errorf("it is replayed: its number is %d and this node has seen %d", p.Sequence, r.Plan.Sequence)
	case p.Run == "":
		return errors.New("it names no run")
	case !slices.Contains([]node.Step{node.StepPrepare, node.StepApply, node.StepCancel}, p.Step):
		return fmt.Errorf("this agent does not know the step %q", p.Step)
	case sameRun && p.Body != r.Plan.Body:
		return fmt.Errorf("it gives run %s another body", p.Run)
	case !sameRun && (p.Run == r.Plan.Run || slices.Contains(r.Earlier, p.Run)):
		return fmt.Errorf("run %s has ended", p.Run)
	case !sameRun && r.underWay():
		return errBusy
	}
	return nil
}

// follow records an admitted plan. The body counts only if the plan opens a run.
func (r *record) follow(p node.Plan, digest string, body node.Body) {
	if !r.is(p.Run, p.NodeUID) {
		earlier := r.Earlier[max(0, len(r.Earlier)-rememberedRuns+1):]
		if r.Plan.Run != "" {
			earlier = slices.Concat(earlier, []string{r.Plan.Run})
		}
		*r = record{Format: journalFormat, Earlier: earlier, Body: body, State: node.StatePreparing}
	}
	r.Plan, r.PlanDigest = p, digest
	if p.Step == node.StepCancel && r.waiting() {
		r.enter(node.StateCancelled, "the request was withdrawn")
	}
}

func (a *agent) readBody(ctx context.Context, reference node.BodyReference) (node.Body, error) {
	data, err := a.api.Secret(ctx, reference.Namespace, reference.Name)
	if err == nil {
		return decodeBody(data[node.BodySecretKey], reference)
	}
	err = fmt.Errorf("its body, Secret %s/%s, cannot be read: %w", reference.Namespace, reference.Name, err)
	if a.intake.unreadableSince.IsZero() {
		a.intake.unreadableSince = time.Now()
	}
	if a.intake.givenUp = time.Since(a.intake.unreadableSince) > a.Timing.Body; a.intake.givenUp {
		return node.Body{}, err
	}
	return node.Body{}, notYetError{err}
}

func decodeBody(content []byte, reference node.BodyReference) (node.Body, error) {
	var body node.Body
	if digestOf(content) != reference.SHA256 {
		return body, fmt.Errorf("its body, Secret %s/%s, was altered", reference.Namespace, reference.Name)
	}
	if err := json.Unmarshal(content, &body); err != nil {
		return body, fmt.Errorf("decoding its body: %w", err)
	}
	if body.Format != node.Format {
		return body, fmt.Errorf("its body has format %d and this agent reads format %d: replace the Machine", body.Format, node.Format)
	}
	if len(body.ReportKey) == 0 {
		return body, errors.New("its body has no report key")
	}
	body.Reboot = body.Reboot || (body.Packages != nil && body.Packages.Reboot)
	return body, nil
}

func digestOf(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}
