package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// cancellation is capkops cancel.
type cancellation struct {
	subject
	// id, if set, is the only one to withdraw.
	id        string
	withdrawn []record.Request
}

func cancelCommand() *cobra.Command {
	var id string
	command := &cobra.Command{
		Use:   "cancel " + requestArguments,
		Short: "Withdraw the requests for upgrades, reboots and patches, and say what finishes anyway",
		Long: `Withdraw the requests for upgrades, reboots and patches on a group, or on a Machine or a KopsNode and its Node.

A run whose agent has not begun to change the host is undone. Any other finishes, and no node is taken back to an earlier configuration or to earlier OS packages.`,
		Example: `  capkops cancel md/workers
  capkops cancel node/i-0abc123def4567890 --id kernel-6.12`,
		Args: cobra.RangeArgs(1, 2),
	}
	command.Flags().StringVar(&id, "id", "", "withdraw only the request with this `ID`")
	return connected(command, requestTakes.complete, func(ctx context.Context, s *session, args []string) error {
		if command.Flags().Changed("id") && id == "" {
			return errors.New("--id is empty: give an ID, or leave the flag out")
		}
		t, err := s.subject(ctx, requestTakes, args)
		if err != nil {
			return err
		}
		return (&cancellation{subject: t, id: record.RequestID(id)}).run(ctx, s)
	})
}

func (c *cancellation) run(ctx context.Context, s *session) error {
	var requests []record.Request
	_, err := s.edit(ctx, c.object, func() error {
		annotations := c.object.GetAnnotations()
		requests = c.open(annotations)
		for _, request := range requests {
			delete(annotations, run.KindOf(request.Kind).Annotation)
		}
		// It would approve whatever is next asked for under the same ID.
		isApproved := func(r record.Request) bool { return r.ID == record.RequestID(annotations[node.ApproveAnnotation]) }
		if c.isGroup() && slices.ContainsFunc(requests, isApproved) {
			delete(annotations, node.ApproveAnnotation)
		}
		return nil
	})
	if err != nil {
		return err
	}
	c.note(s, c.String(), requests)
	if w := (snapshot.Worker{Holder: c.object}); c.isNode() && w.NodeName() != "" {
		if err := c.withdrawOnNode(ctx, s, w.NodeName()); err != nil {
			return err
		}
	}
	if len(c.withdrawn) == 0 && c.id != "" {
		return fmt.Errorf("%s has no unfinished request with the ID %q: see capkops status", c, c.id)
	} else if len(c.withdrawn) == 0 {
		s.out.Line(term.None, "%s: there is no request to withdraw", c)
	}
	if err := c.sayWhatRemains(ctx, s); err != nil {
		s.errOut.Line(term.Yellow, "Warning: what goes on anyway cannot be listed: %v", err)
	}
	return nil
}

// open returns the requests to withdraw. One that has succeeded stays, since a manifest may keep it there.
func (c *cancellation) open(annotations map[string]string) []record.Request {
	source := bootstrapv1.SourceMachine
	if c.isGroup() {
		source = bootstrapv1.SourceMachineDeployment
	}
	// Of an object that has none, or a damaged one, every request is open.
	rec, _ := record.Read(c.object)
	rollouts, _ := record.ReadRollouts(c.object)
	return slices.DeleteFunc(run.Requested(annotations, source), func(r record.Request) bool {
		result, rollout := rec.Result(r), rollouts[r.Kind]
		return (c.id != "" && r.ID != c.id) || (result != nil && result.Outcome == bootstrapv1.OutcomeSucceeded) ||
			(rollout.ID == r.ID && rollout.State == bootstrapv1.RolloutCompleted)
	})
}

func (c *cancellation) note(s *session, where string, requests []record.Request) {
	for _, request := range requests {
		s.out.Line(term.None, "%s: %s withdrawn", where, record.Describe(request))
	}
	c.withdrawn = append(c.withdrawn, requests...)
}

// withdrawOnNode fails only if the record shows a request that must be on the Node.
func (c *cancellation) withdrawOnNode(ctx context.Context, s *session, name string) error {
	requests, err := c.patchNode(ctx, s, name)
	if err == nil {
		c.note(s, "node/"+name, requests)
		return nil
	}
	rec, _ := record.Read(c.object)
	for _, kind := range record.Kinds {
		pending, found := record.PendingRequest(&rec, kind, bootstrapv1.SourceMachine)
		if found && !slices.Contains(c.withdrawn, pending) && cmp.Or(c.id, pending.ID) == pending.ID {
			return fmt.Errorf("%s is not on the %s, and its Node cannot be changed (%w): in the workload cluster, run kubectl annotate node %s %s-",
				record.Describe(pending), c.scope().Noun(), err, name, run.KindOf(kind).Annotation)
		}
	}
	s.errOut.Line(term.Yellow, "Warning: if Node %s has a request too, that stays: %v", name, err)
	return nil
}

func (c *cancellation) patchNode(ctx context.Context, s *session, name string) (requests []record.Request, err error) {
	cluster := &clusterv1.Cluster{}
	if err := s.get(ctx, c.cluster, cluster); err != nil {
		return nil, err
	}
	config, err := snapshot.WorkloadConfig(ctx, s, cluster, s.workloadTimeout)
	if err != nil {
		return nil, err
	}
	workload, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		n, err := workload.Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if requests = c.open(n.Annotations); len(requests) == 0 {
			return nil
		}
		removed := map[string]*string{}
		for _, request := range requests {
			removed[run.KindOf(request.Kind).Annotation] = nil
		}
		patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"resourceVersion": n.ResourceVersion, "annotations": removed}})
		if err == nil {
			_, err = workload.Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: cliFieldOwner})
		}
		return err
	})
	return requests, err
}

func (c *cancellation) sayWhatRemains(ctx context.Context, s *session) error {
	holders, err := s.holdersIn(ctx, c.subject)
	if err != nil {
		return err
	}
	var lines []string
	for _, holder := range holders {
		if line := c.remainder(holder); line != "" && !slices.Contains(lines, line) {
			lines = append(lines, line)
			s.out.Line(term.Yellow, "%s", line)
		}
	}
	if err := c.sayRollouts(ctx, s); err != nil {
		return err
	}
	if len(c.withdrawn) == 0 {
		return nil
	}
	policies, err := s.policiesSelecting(ctx, c.cluster, holders)
	for _, policy := range policies {
		for _, kind := range record.Kinds {
			withdrawn := slices.ContainsFunc(c.withdrawn, func(r record.Request) bool { return r.Kind == kind })
			if work := automaticWork(policy.Spec.Automatic, kind); work != "" && withdrawn && !policy.Spec.Paused {
				s.out.Line(term.Yellow, "KopsMaintenancePolicy %s %s by itself: to stop that too, run capkops pause %s", policy.Name, work, c)
			}
		}
	}
	return err
}

// automaticWork says what a policy does of one kind without a request, or nothing.
func automaticWork(automatic bootstrapv1.MaintenanceAutomatic, kind bootstrapv1.MaintenanceKind) string {
	switch {
	case kind == bootstrapv1.MaintenanceUpgrade && automatic.Drift:
		return "upgrades drifted nodes"
	case kind == bootstrapv1.MaintenanceReboot && automatic.RebootRequired:
		return "reboots nodes that require it"
	case kind == bootstrapv1.MaintenancePatch && automatic.Patch:
		return "patches nodes in each window"
	}
	return ""
}

// sayRollouts names the rollouts that have yet to reach a node, of which its own record says nothing.
func (c *cancellation) sayRollouts(ctx context.Context, s *session) error {
	if !c.isNode() {
		return nil
	}
	object, err := s.groupOf(ctx, c.object)
	if object == nil {
		return err
	}
	rec, _ := record.Read(c.object)
	group := cancellation{subject: subject{kind: kindDeployment, object: object}}
	for _, request := range group.open(object.GetAnnotations()) {
		if !record.CarriedOut(&rec, request) {
			s.out.Line(term.Yellow, "The rollout of %s includes this %s: run capkops cancel %s, or capkops pause %s",
				record.Describe(request), c.scope().Noun(), record.GroupArgument(capi.Key(object)), c)
		}
	}
	return nil
}

// remainder says what becomes of a node's maintenance, or nothing if it has none left.
func (c *cancellation) remainder(holder capi.Holder) string {
	status, name := record.StatusOf(holder), record.NameNode(capi.Key(holder))
	what, withdrawn := record.Describe(status.Request), slices.Contains(c.withdrawn, status.Request)
	switch phase := bootstrapv1.MaintenancePhase(status.State); {
	case status.State == record.StateBroken || phase == bootstrapv1.PhaseUnresponsive:
		return fmt.Sprintf("%s stays %s: %s", name, status.State, status.Message)
	case withdrawn && (phase == bootstrapv1.PhasePreparing || phase == bootstrapv1.PhaseDraining || phase == bootstrapv1.PhaseCancelling):
		return fmt.Sprintf("%s: %s is %s, and is undone unless its agent has just begun to change the host", name, what, phase)
	case withdrawn && status.InProgress():
		return fmt.Sprintf("%s: %s is %s, and finishes anyway", name, what, phase)
	case withdrawn || (status.State != record.StateWaiting && !status.InProgress()):
		return ""
	}
	switch status.Request.Source {
	case bootstrapv1.SourceMachine:
		return fmt.Sprintf("%s: %s goes on; to withdraw it, run capkops cancel %s", name, what, record.NodeArgument(capi.Key(holder)))
	case bootstrapv1.SourceMachineDeployment:
		return fmt.Sprintf("%s: %s is %s, and goes on as part of its rollout", name, what, status.State)
	}
	return fmt.Sprintf("Maintenance that comes from a policy, a package or Cluster API goes on; to start no more of it, run capkops pause %s", c)
}
