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
	"github.com/capkops/capkops/internal/agent/journal"
	"github.com/capkops/capkops/internal/agent/kube"
	"github.com/capkops/capkops/internal/protocol"
)

// admission is what the agent knows of a plan that it has not accepted.
type admission struct {
	mu     sync.Mutex
	digest string
	// unreadableSince is when its body first could not be read. After too long the agent has givenUp.
	unreadableSince time.Time
	givenUp         bool
	// message goes into the reason annotation.
	message string
}

func (s *admission) currentMessage() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.message
}

// notYetError is an obstacle to a plan that may pass.
type notYetError struct{ error }

var errBusy = notYetError{errors.New("another run is being applied")}

// consider admits or refuses the Node's plan, and reports whether it should be looked at again soon.
func (a *agent) consider(ctx context.Context, n *kube.Node) (again bool) {
	s := &a.admission
	s.mu.Lock()
	defer s.mu.Unlock()
	sealed := n.Metadata.Annotations[node.PlanAnnotation]
	digest := digestOf([]byte(sealed))
	if digest != s.digest {
		s.digest, s.unreadableSince, s.givenUp = digest, time.Time{}, false
	}
	// The accepted plan is not verified again: its own run may have changed the trusted keys.
	if sealed == "" || digest == a.Journal.Get().PlanDigest {
		s.message = ""
		return false
	}
	if s.givenUp {
		return false
	}
	err := a.accept(ctx, n, sealed)
	message := ""
	if _, again = errors.AsType[notYetError](err); again {
		message = journal.Sanitize("a plan is waiting: " + err.Error())
	} else if err != nil {
		message = journal.Sanitize("a plan was rejected: " + err.Error())
	}
	if message != "" && message != s.message {
		klog.InfoS("Plan not accepted", "cause", message)
	}
	s.message = message
	return again
}

func (a *agent) accept(ctx context.Context, n *kube.Node, sealed string) error {
	settings, err := a.Settings()
	if err != nil {
		return err
	}
	p, err := protocol.Verify(sealed, settings.TrustedKeys)
	if err != nil {
		return err
	}
	current := a.Journal.Get()
	if err := admit(current, p, n); err != nil {
		return err
	}
	var body node.Body
	if !current.Is(p.Run, p.NodeUID) {
		if err := a.finishRestoring(current); err != nil {
			return err
		}
		if body, err = a.readBody(ctx, p.Body); err != nil {
			return err
		}
		body.Reboot = body.Reboot || jobFor(a.Env, body).Reboot
	}
	a.Journal.Note(func(r *journal.Record) {
		// The current run may have begun while the body was read.
		if err = admit(*r, p, n); err == nil {
			r.Follow(p, digestOf([]byte(sealed)), body)
			r.ReadEndMark(a.Host.Disk)
		}
	})
	if interrupt := a.interrupt.Load(); interrupt != nil {
		(*interrupt)(a.Journal.Get())
	}
	return err
}

// admit says why a plan with a good signature cannot be followed, if it cannot.
func admit(r journal.Record, p node.Plan, n *kube.Node) error {
	sameRun := r.Is(p.Run, p.NodeUID)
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
	case !sameRun && r.InProgress():
		return errBusy
	}
	return nil
}

func (a *agent) readBody(ctx context.Context, reference node.BodyReference) (node.Body, error) {
	data, err := a.API.Secret(ctx, reference.Namespace, reference.Name)
	if err == nil {
		return decodeBody(data[node.BodySecretKey], reference)
	}
	err = fmt.Errorf("its body, Secret %s/%s, cannot be read: %w", reference.Namespace, reference.Name, err)
	if a.admission.unreadableSince.IsZero() {
		a.admission.unreadableSince = time.Now()
	}
	if a.admission.givenUp = time.Since(a.admission.unreadableSince) > a.Timing.Body; a.admission.givenUp {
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
	return body, nil
}

func digestOf(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}
