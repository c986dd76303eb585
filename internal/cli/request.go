package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/spf13/cobra"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/preview"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// request is capkops upgrade, capkops reboot or capkops patch.
type request struct {
	work             bootstrapv1.MaintenanceKind
	verb, annotation string
	// id is that of --id, until ask has chosen one.
	id, version           string
	wait, dryRun, verbose bool
	timeout               time.Duration

	// subject is a node or a group.
	subject
}

func newRequest(work bootstrapv1.MaintenanceKind) *request {
	return &request{work: work, verb: strings.ToLower(string(work)), annotation: run.KindOf(work).Annotation}
}

var requestHelp = map[bootstrapv1.MaintenanceKind]struct{ short, more string }{
	bootstrapv1.MaintenanceUpgrade: {short: "Bring nodes, in place, to the configuration that a new Machine would get"},
	bootstrapv1.MaintenanceReboot:  {short: "Drain nodes and reboot them"},
	bootstrapv1.MaintenancePatch: {short: "Install updates of the operating system, and reboot the nodes that then require it", more: `

It installs security updates, unless a KopsMaintenancePolicy's spec.patch says otherwise. A node with nothing to install is not drained.
OS packages are not rolled back, so a group tries them on its first nodes before the rest.`},
}

func requestCommand(work bootstrapv1.MaintenanceKind) *cobra.Command {
	r, help := newRequest(work), requestHelp[work]
	command := &cobra.Command{
		Use:   r.verb + " " + requestArguments,
		Short: help.short,
		Long: help.short + ". The manager does the work, so it goes on if this command ends." + help.more + `

With --wait the exit status is 0 if the work succeeded, 2 if it did not, and 3 if it had not ended when the wait did.
With --dry-run it is 0 if there is nothing to do, 2 if a node would have a run or be refused, and 3 if that is not known.`,
		Example: fmt.Sprintf(`  capkops %[1]s workers-7x2kq-b4m9s --wait
  capkops %[1]s node/i-0abc123def4567890
  capkops %[1]s md/workers --dry-run

  # The nodes of an enrolled instance group.
  capkops %[1]s ig/nodes-us-east-1a --wait

  # A whole MachineDeployment, once, however often the script runs.
  capkops %[1]s md/workers --id 2026-03 --wait --timeout 2h`, r.verb),
		Args: cobra.RangeArgs(1, 2),
	}
	command.Flags().StringVar(&r.id, "id", "", "request's `ID`; each is carried out once (default that of an unfinished request, else a new one)")
	command.Flags().BoolVar(&r.wait, "wait", false, "follow the work, and exit by its result")
	command.Flags().DurationVar(&r.timeout, "timeout", 0, "how long to wait; 0 is forever")
	command.Flags().BoolVar(&r.dryRun, "dry-run", false, "show what would happen, and change nothing")
	command.Flags().BoolVar(&r.verbose, "verbose", false, "with --dry-run, "+verboseUsage)
	if run.KindOf(work).NeedsTarget {
		command.Flags().StringVar(&r.version, "to", "", "give a MachineDeployment this Kubernetes `VERSION`, which its new Machines get too")
		command.Example += "\n  capkops upgrade md/workers --to v1.34.3"
	}
	return connected(command, requestTakes.complete, func(ctx context.Context, s *session, args []string) (err error) {
		if err := r.checkFlags(command.Flags().Changed); err != nil {
			return err
		}
		// The manager treats a Node and its Machine alike, and the Machine needs no access to the workload cluster.
		if r.subject, err = s.subject(ctx, requestTakes, args); err != nil {
			return err
		}
		if !r.object.GetDeletionTimestamp().IsZero() {
			return fmt.Errorf("%s is being deleted, so there is nothing to %s", r.subject, r.verb)
		}
		if err := r.checkCluster(ctx, s); err != nil {
			return err
		}
		if r.dryRun {
			return r.preview(ctx, s, (*preview.Preview).Acts)
		}
		if err := r.checkTypes(ctx, s); err != nil {
			return err
		}
		if err := r.ask(ctx, s); err != nil || !r.wait {
			return err
		}
		return r.follow(ctx, s)
	})
}

func (r *request) checkFlags(given func(flag string) bool) (err error) {
	switch {
	case given("id") && (r.id == "" || r.id != record.RequestID(r.id) || r.id != term.Plain(r.id)):
		return fmt.Errorf("--id is %q: give 1 to 128 bytes of printable text", r.id)
	case r.timeout < 0 || r.timeout > 0 && !r.wait:
		return errors.New("--timeout limits --wait: give both, with a time above 0")
	case r.verbose && !r.dryRun:
		return errors.New("--verbose is for a preview: give --dry-run too")
	case given("to"):
		r.version, err = parseVersion(r.version)
	}
	return err
}

// checkCluster lets whoever may not read the Cluster ask all the same.
func (r *request) checkCluster(ctx context.Context, s *session) error {
	if cluster := (&clusterv1.Cluster{}); s.get(ctx, r.cluster, cluster) == nil && !capi.IsKopsCluster(cluster) {
		return notKops(r.cluster)
	}
	return nil
}

func (r *request) reread(ctx context.Context, s *session) error {
	fresh := reflect.New(reflect.TypeOf(r.object).Elem()).Interface().(client.Object)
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

// unfinishedOnNode is the ID of a request that the manager has taken up and the object's annotation does not name.
func (r *request) unfinishedOnNode() string {
	if !r.isNode() {
		return ""
	}
	rec, _ := record.Read(r.object) // A damaged record reads as empty here, and --wait reports it.
	pending, _ := record.PendingRequest(&rec, r.work, bootstrapv1.SourceMachine)
	return pending.ID
}

func newRequestID() string {
	return time.Now().UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:4])
}

// chooseID joins a request that has not ended, unless an ID is given, so that running the command
// again neither reboots a node twice nor starts a rollout over. It reports whether the ID is asked for already.
func (r *request) chooseID(given, fresh string) (id string, asked bool) {
	annotated, _ := r.annotatedID()
	switch onNode := r.unfinishedOnNode(); {
	case given != "":
		return given, given == annotated
	case annotated != "" && !r.progress(annotated).ended:
		return annotated, true
	case onNode != "":
		return onNode, true
	}
	return fresh, false
}

// ask sets the annotation, and the version in the same patch.
func (r *request) ask(ctx context.Context, s *session) error {
	fresh, id, asked := newRequestID(), "", false
	_, err := s.edit(ctx, r.object, func() error {
		id, asked = r.chooseID(r.id, fresh)
		if err := r.checkVersion(ctx, s, id); err != nil {
			return err
		}
		if r.version != "" {
			putAnnotation(r.object, node.VersionAnnotation, r.version)
		}
		if !asked {
			putAnnotation(r.object, r.annotation, id)
		}
		return nil
	})
	if err != nil {
		return err
	}
	what := fmt.Sprintf(`%s: %s "%s"`, r.subject, r.verb, id)
	if r.version != "" {
		what += " to " + r.version
	}
	if r.id = id; asked {
		s.out.Line(term.None, "%s was asked for already; give another --id to ask again", what)
	} else {
		s.out.Line(term.None, "%s asked for", what)
	}
	r.warnOfNeedsUpdate(ctx, s)
	return nil
}
