package run

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/record"
)

const (
	// answerTimeout is how long an agent has to acknowledge its first plan.
	answerTimeout  = 3 * time.Minute
	prepareTimeout = 30 * time.Minute
	// stuckDrainTimeout is how long after its own timeout a forced or skipped drain fails.
	stuckDrainTimeout = 15 * time.Minute
	// startWithin is how long an Apply plan stays valid.
	startWithin = 5 * time.Minute
	// applyTimeout allows for a slow reboot of bare metal.
	applyTimeout  = 30 * time.Minute
	verifyTimeout = 6 * time.Minute
	cancelTimeout = time.Minute
	// errorGrace is how long errors must last before they let a timeout end a run. A manager that
	// has just started has no connection yet, and finds every timeout that passed while it was down.
	errorGrace = time.Minute
)

// What each phase waits for, unless it has something more exact to say.
var phaseWaits = map[bootstrapv1.MaintenancePhase]record.Wait{
	bootstrapv1.PhasePreparing:    {Reason: bootstrapv1.WaitForAgentReason, Message: "waiting for the agent to download and verify"},
	bootstrapv1.PhaseDraining:     {Reason: bootstrapv1.WaitForCordonReason, Message: "cordoning the node"},
	bootstrapv1.PhaseApplying:     {Reason: bootstrapv1.WaitForAgentReason, Message: "waiting for the agent to finish"},
	bootstrapv1.PhaseUnresponsive: {Reason: bootstrapv1.WaitForAgentReason},
	bootstrapv1.PhaseVerifying:    {Reason: bootstrapv1.WaitForNodeStatusReason, Message: "waiting for the Node to confirm the agent's report"},
	bootstrapv1.PhaseRenewing:     {Reason: bootstrapv1.WaitForNodeStatusReason, Message: "giving the Node its labels and taints, and renewing its DaemonSet pods"},
	bootstrapv1.PhaseSettling:     {Reason: bootstrapv1.WaitForCordonReason, Message: "returning the node to service"},
	bootstrapv1.PhaseCancelling:   {Reason: bootstrapv1.WaitForAgentReason},
	bootstrapv1.PhaseEnding:       {Reason: bootstrapv1.WaitForCleanupReason},
}

func phaseWait(run *record.Run, phase bootstrapv1.MaintenancePhase) record.Wait {
	if wait, differs := liveWaits[phase]; differs && isLive(run) {
		return wait
	}
	return phaseWaits[phase]
}

// Start is a run that has been given a slot.
type Start struct {
	Now     time.Time
	ID      string
	Request record.Request
	Node    *corev1.Node
	Plan    Plan
}

// Begin returns the record with a run whose body is in the workload cluster.
func Begin(r record.Record, start Start, bodySHA256 string) record.Record {
	return begin(r, start, bodySHA256).Record
}

// Abort returns the record with a run that cannot be given its body.
func Abort(r record.Record, start Start, why string) record.Record {
	s := begin(r, start, "")
	s.end(bootstrapv1.OutcomeFailed, why)
	return s.Record
}

func begin(r record.Record, start Start, bodySHA256 string) *step {
	r.Waiting, r.Run = nil, &record.Run{
		ID: start.ID, Request: start.Request, NodeName: start.Node.Name, NodeUID: start.Node.UID,
		Target: start.Plan.target, Renewal: start.Plan.renewal, Packages: start.Plan.packages, Patch: start.Plan.patch, BodySHA256: bodySHA256,
		RemovesStaticPods: start.Plan.removesStaticPods, Started: record.Timestamp(start.Now), Action: start.Plan.action, From: start.Plan.from,
		Reboots: start.Plan.Body.Reboot && start.Plan.Body.Configuration != nil,
	}
	s := newStep(Input{Now: start.Now, Record: r, Node: start.Node})
	s.allowExtraTime(start.Plan.extraTime)
	s.rememberBoot()
	s.enter(bootstrapv1.PhasePreparing)
	s.issue(node.StepPrepare)
	return s
}

// Advance returns the record one step on. The caller stores it, and only then makes the Node match it.
func Advance(in Input) record.Record {
	if in.ReadError != "" {
		in.Record = WithError(in.Record, in.Now, in.ReadError)
	}
	s := newStep(in)
	if s.Deleting || (s.Node == nil && s.ReadError == "") {
		s.abandon()
		return s.Record
	}
	if s.kind.note != nil {
		s.kind.note(&s.Record, s.Report)
	}
	s.noteReboot()
	s.allowExtraTime(time.Duration(s.Report.TimeLimitSeconds) * time.Second)
	s.trackMarks()
	switch s.run.Phase {
	case bootstrapv1.PhasePreparing:
		s.prepare()
	case bootstrapv1.PhaseDraining:
		s.drain()
	case bootstrapv1.PhaseApplying, bootstrapv1.PhaseUnresponsive:
		s.apply()
	case bootstrapv1.PhaseVerifying:
		s.verify()
	case bootstrapv1.PhaseRenewing:
		s.renew()
	case bootstrapv1.PhaseSettling:
		s.settle()
	case bootstrapv1.PhaseCancelling:
		s.awaitCancel()
	case bootstrapv1.PhaseEnding:
		s.cleanUp()
	}
	s.trackMarks()
	return s.Record
}

// WithError returns the record with the error of the latest attempt to advance its run, or without
// any if cause is empty. The error is the run's message too, unless that explains an outcome.
func WithError(r record.Record, now time.Time, cause string) record.Record {
	run := *r.Run
	r.Run = &run
	wait := record.Waitf(bootstrapv1.WaitAPIErrorReason, "%s", cause)
	switch {
	case cause == "" && run.Error == "":
		return r
	case cause == "":
		run.Error, run.FailingSince, wait = "", metav1.Time{}, phaseWait(&run, run.Phase)
	case run.Error == "":
		run.Error, run.FailingSince = wait.Message, record.Timestamp(now)
	default:
		run.Error = wait.Message
	}
	if run.Reason = wait.Reason; run.Outcome == "" && run.Phase != bootstrapv1.PhaseUnresponsive {
		run.Message = wait.Message
	}
	return r
}

// WithWait returns the record of a run that has no error, with what it waits for.
func WithWait(r record.Record, wait record.Wait) record.Record {
	run := *r.Run
	run.Reason, run.Message, r.Run = wait.Reason, wait.Message, &run
	return r
}

// Halts reports whether the run stops the other nodes of its rollout.
func Halts(run *record.Run) bool {
	return record.IsFailure(run.Outcome) || run.Phase == bootstrapv1.PhaseUnresponsive
}

// step owns its copy of the record.
type step struct {
	Input
	run  *record.Run
	kind *Kind
}

func newStep(in Input) *step {
	in.Record = *in.Record.DeepCopy()
	return &step{Input: in, run: in.Record.Run, kind: kindOfRun(in.Record.Run)}
}

func (s *step) enter(phase bootstrapv1.MaintenancePhase) {
	s.enterWith(phase, phaseWait(s.run, phase).Message)
}

func (s *step) enterWith(phase bootstrapv1.MaintenancePhase, message string) {
	s.run.Phase, s.run.Since, s.run.Reason, s.run.Message = phase, record.Timestamp(s.Now), phaseWait(s.run, phase).Reason, record.Truncate(record.Advise(s.Name, message))
}

// wait leaves an error as the message, so that the two do not take turns.
func (s *step) wait(reason, message string) {
	if s.run.Error == "" {
		s.run.Reason, s.run.Message = reason, record.Truncate(message)
	}
}

// issue numbers a new plan. The clock keeps the numbers rising after a restore from backup.
func (s *step) issue(next node.Step) {
	s.run.Step, s.run.StartBy = next, metav1.Time{}
	if next == node.StepApply {
		s.run.StartBy = record.Timestamp(s.Now.Add(startWithin))
	}
	s.Record.Sequence = max(s.Record.Sequence+1, uint64(s.Now.UnixMilli()))
}

func (s *step) rememberBoot() {
	s.run.BootID, s.run.Heartbeat = s.Node.Status.NodeInfo.BootID, ReadyCondition(s.Node).LastHeartbeatTime
	s.run.KubeletVersion, s.run.ModifiedFiles = kubeletVersion(s.Node), drift.ModifiedFiles(s.Node)
	s.run.RebootCause = record.OSOf(s.Node, &s.Record).RebootCause
}

// allowExtraTime is bounded, since a node may ask for it.
func (s *step) allowExtraTime(extra time.Duration) {
	const atMost = 30 * 24 * time.Hour
	if extra > 0 {
		s.run.ApplyTimeoutSeconds = max(s.run.ApplyTimeoutSeconds, int64((applyTimeout + min(extra, atMost)).Seconds()))
	}
}

func (s *step) overdue(timeout time.Duration) bool {
	return !s.Now.Before(s.run.Since.Add(timeout)) && (s.ReadError == "" || s.keepsFailing())
}

func (s *step) keepsFailing() bool {
	return s.run.Error != "" && !s.Now.Before(s.run.FailingSince.Add(errorGrace))
}
