package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// request is capkops upgrade or capkops reboot.
type request struct {
	work             bootstrapv1.MaintenanceKind
	verb, annotation string
	id               string
	wait             bool
	timeout          time.Duration

	// kind and object are a Machine or a MachineDeployment.
	kind   kind
	object client.Object
}

func requestCommand(work bootstrapv1.MaintenanceKind) *cobra.Command {
	r := &request{work: work, verb: strings.ToLower(string(work)), annotation: run.KindOf(work).Annotation}
	short := "Drain nodes and bring them, in place, to the configuration that a new Machine would get"
	if work == bootstrapv1.MaintenanceReboot {
		short = "Drain nodes and reboot them"
	}
	command := &cobra.Command{
		Use:   r.verb + " (MACHINE | node/NAME | machinedeployment/NAME)",
		Short: short,
		Long: short + `. The manager does the work, so it goes on if this command ends.

With --wait the exit status is 0 if the work succeeded, 2 if it did not, and 3 if it had not ended when the wait did.`,
		Example: fmt.Sprintf(`  capkops %[1]s workers-7x2kq-b4m9s --wait
  capkops %[1]s node/i-0abc123def4567890

  # A whole MachineDeployment, once, however often the script runs.
  capkops %[1]s md/workers --id 2026-03 --wait --timeout 2h`, r.verb),
		Args: cobra.RangeArgs(1, 2),
	}
	command.Flags().StringVar(&r.id, "id", "", "request's `ID`; each is carried out once (default that of an unfinished request, else a new one)")
	command.Flags().BoolVar(&r.wait, "wait", false, "follow the work, and exit by its result")
	command.Flags().DurationVar(&r.timeout, "timeout", 0, "how long to wait; 0 is forever")
	takes := kinds{kindMachine, kindNode, kindDeployment}
	return connected(command, takes.complete, func(ctx context.Context, s *session, args []string) error {
		switch {
		case command.Flags().Changed("id") && (r.id == "" || r.id != record.RequestID(r.id) || r.id != term.Plain(r.id)):
			return fmt.Errorf("--id is %q: give 1 to 128 bytes of printable text", r.id)
		case r.timeout < 0 || r.timeout > 0 && !r.wait:
			return errors.New("--timeout limits --wait: give both, with a time above 0")
		}
		k, name, err := takes.parse(args)
		if err == nil {
			err = r.find(ctx, s, k, name)
		}
		if err == nil {
			err = r.ask(ctx, s)
		}
		if err != nil || !r.wait {
			return err
		}
		return r.follow(ctx, s)
	})
}

// find takes a Node's Machine for the Node. The manager treats the two alike, and the Machine
// needs no access to the workload cluster.
func (r *request) find(ctx context.Context, s *session, k kind, name string) error {
	var clusterName string
	if k == kindDeployment {
		deployment := &clusterv1.MachineDeployment{}
		if err := s.named(ctx, k, name, deployment); err != nil {
			return err
		}
		r.kind, r.object, clusterName = k, deployment, deployment.Spec.ClusterName
	} else {
		machine, err := s.machine(ctx, k, name)
		if err != nil {
			return err
		}
		r.kind, r.object, clusterName = kindMachine, machine, machine.Spec.ClusterName
	}
	if !r.object.GetDeletionTimestamp().IsZero() {
		return fmt.Errorf("%s is being deleted, so there is nothing to %s", r.subject(), r.verb)
	}
	// Whoever may not read the Cluster may still ask.
	if cluster := (&clusterv1.Cluster{}); s.get(ctx, clusterName, cluster) == nil && !capi.IsKopsCluster(cluster) {
		return notKops(clusterName)
	}
	return nil
}

func (r *request) subject() string { return string(r.kind) + "/" + r.object.GetName() }

func (r *request) reread(ctx context.Context, s *session) error {
	fresh := client.Object(&clusterv1.Machine{})
	if r.kind == kindDeployment {
		fresh = &clusterv1.MachineDeployment{}
	}
	if err := s.get(ctx, r.object.GetName(), fresh); err != nil {
		return err
	}
	r.object = fresh
	return nil
}

// annotatedID is the ID under which the manager records what the object's annotation asks for.
func (r *request) annotatedID() (string, bool) {
	for _, requested := range run.Requested(r.object.GetAnnotations(), "") {
		if requested.Kind == r.work {
			return requested.ID, true
		}
	}
	return "", false
}

// unfinishedOnNode is the ID of a request that the manager has taken up and the Machine's annotation does not name.
func (r *request) unfinishedOnNode() string {
	if r.kind != kindMachine {
		return ""
	}
	rec, _ := record.Read(r.object) // A damaged record reads as empty here, and --wait reports it.
	pending, _ := record.PendingRequest(&rec, r.work, bootstrapv1.SourceMachine)
	return pending.ID
}

// ask sets the annotation. Without an ID it joins a request that has not ended, so that running the
// command again neither reboots a node twice nor starts a rollout over.
func (r *request) ask(ctx context.Context, s *session) error {
	given := r.id
	fresh := time.Now().UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:4])
	backoff := retry.DefaultRetry
	backoff.Steps = 20
	return retry.RetryOnConflict(backoff, func() error {
		if err := r.reread(ctx, s); err != nil {
			return err
		}
		annotated, _ := r.annotatedID()
		r.id = cmp.Or(given, fresh)
		if given == "" && annotated != "" && !r.progress(annotated).ended {
			r.id = annotated
		}
		if onNode := r.unfinishedOnNode(); given == "" && r.id != annotated && onNode != "" {
			r.id, annotated = onNode, onNode
		}
		if r.id == annotated {
			s.out.Line(term.None, `%s: %s "%s" was asked for already; give another --id to ask again`, r.subject(), r.verb, r.id)
			return nil
		}
		patch := client.MergeFromWithOptions(r.object.DeepCopyObject().(client.Object), client.MergeFromWithOptimisticLock{})
		meta := metav1.ObjectMeta{Annotations: r.object.GetAnnotations()}
		metav1.SetMetaDataAnnotation(&meta, r.annotation, r.id)
		r.object.SetAnnotations(meta.Annotations)
		if err := s.Patch(ctx, r.object, patch, client.FieldOwner("capkops-cli")); err != nil {
			return err
		}
		s.out.Line(term.None, `%s: %s "%s" asked for`, r.subject(), r.verb, r.id)
		return nil
	})
}
