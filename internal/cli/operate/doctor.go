package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

// verdict is how a link stands, the worst last.
type verdict int

const (
	sound verdict = iota
	// caution is worth knowing, and keeps no node from joining.
	caution
	unchecked
	waiting
	broken
)

var verdictLabels = map[verdict]cell{
	sound: {"ok", green}, caution: {"warning", yellow}, unchecked: {"unchecked", yellow}, waiting: {"waiting", yellow}, broken: {"BROKEN", red},
}

type finding struct {
	verdict verdict
	// text is the cause. Where it comes from a condition of capkops, it ends with the mend.
	text  string
	mends []string
}

func found(v verdict, format string, args ...any) finding {
	return finding{verdict: v, text: fmt.Sprintf(format, args...)}
}

func (f finding) mend(format string, args ...any) finding {
	f.mends = append(f.mends, fmt.Sprintf(format, args...))
	return f
}

// doctor walks one cluster.
type doctor struct {
	*session
	*fleet
	now time.Time
	// machine, if set, is the only one to look at.
	machine string
	// passing are the Machines that every link so far has let through.
	passing []worker
	// controllerLog is nil until it has been asked for.
	controllerLog *controllerLog
}

type link struct {
	name  string
	check func(context.Context) finding
}

func doctorCommand() *cobra.Command {
	takes := kinds{kindCluster, kindMachine, kindNode}
	return connected(&cobra.Command{
		Use:   "doctor [CLUSTER | machine/NAME | node/NAME]",
		Short: "Walk from the state store to joined nodes, and name the first broken link and its mend",
		Long: `Walk from the state store to joined nodes, and name the first broken link and its mend. Nothing is changed.

The exit status is 0 if every link holds, 2 if one is broken, and 3 if one is still waiting or could not be checked.`,
		Example: `  # Every kOps cluster in a namespace.
  capkops doctor -n fleet

  # Why has this Machine no Node?
  capkops doctor machine/workers-7x2kq-b4m9s`,
		Args: cobra.MaximumNArgs(2),
	}, takes.complete, func(ctx context.Context, s *session, args []string) error {
		cluster, machine, err := s.patient(ctx, takes, args)
		if err != nil {
			return err
		}
		clusters, err := s.clusters(ctx, cluster)
		if err != nil {
			return err
		}
		if len(clusters) == 0 {
			return errors.New(s.noClusters())
		}
		return s.examine(ctx, clusters, machine)
	})
}

func (s *session) patient(ctx context.Context, takes kinds, args []string) (cluster, machine string, err error) {
	if len(args) == 0 {
		return "", "", nil
	}
	k, name, err := takes.parse(args)
	if err != nil || k == kindCluster {
		return name, "", err
	}
	m, err := s.machine(ctx, k, name)
	if err != nil {
		return "", "", err
	}
	return m.Spec.ClusterName, m.Name, nil
}

func (s *session) examine(ctx context.Context, clusters []clusterv1.Cluster, machine string) error {
	worst := sound
	for i := range clusters {
		f, err := s.readFleet(ctx, &clusters[i])
		if err != nil {
			return err
		}
		d := &doctor{session: s, fleet: f, now: time.Now(), machine: machine}
		d.passing = slices.DeleteFunc(slices.Clone(f.workers), func(w worker) bool {
			return machine != "" && w.Name != machine || machine == "" && !w.DeletionTimestamp.IsZero()
		})
		worst = max(worst, d.walk(ctx))
	}
	switch {
	case s.out.err != nil || worst < unchecked:
		return s.out.err
	case worst == broken:
		return &exitError{status: exitBadNews}
	}
	return &exitError{status: exitUndecided}
}

func (d *doctor) links() []link {
	fromControlPlane := func(conditionType string, fine func() string) func(context.Context) finding {
		return func(context.Context) finding {
			return fromCondition(conditionOf(d.controlPlane, conditionType), fine())
		}
	}
	return []link{
		{"Manager", d.checkManager},
		{"State store", fromControlPlane(controlplanev1.StoreReadableCondition, func() string {
			return fmt.Sprintf("%s has Kubernetes %s, from kOps %s", d.controlPlane.Spec.ClusterName, d.controlPlane.Status.StoreVersion, d.controlPlane.Status.KopsVersion)
		})},
		{"Kubeconfig", fromControlPlane(controlplanev1.KubeconfigReadyCondition, func() string { return "Cluster API has one" })},
		{"API server", fromControlPlane(controlplanev1.AvailableCondition, func() string { return "answers the manager, at " + d.controlPlane.Status.Version })},
		{"Signing key", fromControlPlane(controlplanev1.SigningKeyReadyCondition, func() string { return "present" })},
		{"Infrastructure", d.checkInfrastructure},
		{"kops-controller", d.checkKopsController},
		{"Machines", d.checkMachines},
		{"Bootstrap data", d.each("written", d.checkData)},
		{"Instance", d.each("provisioned", d.checkInstance)},
		{"Join", d.each("registered", d.checkJoin)},
		{"Node", d.each("Ready", d.checkNode)},
		{"Agent", d.each("running", d.checkAgent)},
	}
}

func (d *doctor) walk(ctx context.Context) (worst verdict) {
	d.out.line(bold, "Cluster %s/%s", d.cluster.Namespace, d.cluster.Name)
	for _, l := range d.links() {
		f := l.check(ctx)
		if f.text == "" {
			continue
		}
		label := verdictLabels[f.verdict]
		d.out.cells(cell{fmt.Sprintf("  %-11s", label.text), label.colour}, cell{text: fmt.Sprintf("%-17s%s", l.name, f.text)})
		for _, mend := range f.mends {
			heading := "Mend:"
			if strings.HasPrefix(mend, "* ") {
				heading = ""
			}
			d.out.cells(cell{fmt.Sprintf("%13s%-17s", "", heading), bold}, cell{text: mend})
		}
		if worst = max(worst, f.verdict); worst == broken {
			d.out.line(red, "The first broken link is: %s.", l.name)
			return worst
		}
		// The control plane's later conditions would only repeat what it waits for.
		if f.verdict == waiting && (l.name == "Manager" || l.name == "State store") {
			break
		}
	}
	if worst < unchecked {
		d.out.line(green, "Every link holds.")
	} else {
		d.out.line(yellow, "No link is known to be broken.")
	}
	return worst
}

// each checks a link for every Machine that has come this far, and reports the worst.
func (d *doctor) each(fine string, check func(context.Context, worker) finding) func(context.Context) finding {
	return func(ctx context.Context) finding {
		if len(d.passing) == 0 {
			return finding{}
		}
		worst, others := found(sound, "%s (%s)", fine, count(len(d.passing), "Machine")), 0
		d.passing = slices.DeleteFunc(d.passing, func(w worker) bool {
			f := check(ctx, w)
			if f.verdict > worst.verdict {
				f.text = fmt.Sprintf("Machine %s: %s", w.Name, f.text)
				worst, others = f, 0
			} else if f.verdict == worst.verdict && f.verdict != sound {
				others++
			}
			return f.verdict >= waiting
		})
		if others > 0 {
			worst.text += fmt.Sprintf(" (and %s)", count(others, "other Machine"))
		}
		return worst
	}
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// fromCondition reads a condition of capkops, whose message has the cause and the mend.
func fromCondition(c metav1.Condition, fine string) finding {
	switch {
	case c.Status == metav1.ConditionTrue && c.Message != "" && c.Type == controlplanev1.StoreReadableCondition:
		return found(caution, "%s", c.Message)
	case c.Status == metav1.ConditionTrue:
		return found(sound, "%s", fine)
	case c.Status == metav1.ConditionUnknown || strings.HasPrefix(c.Reason, "WaitingFor") || c.Reason == bootstrapv1.ConfigurationUnknownReason:
		return found(waiting, "%s", cmp.Or(c.Message, "the manager has not reported "+c.Type+" yet"))
	}
	return found(broken, "%s: %s", c.Reason, c.Message)
}

// overdue is the verdict on something that began at a time, and should be over within a limit.
func (d *doctor) overdue(since metav1.Time, limit time.Duration) verdict {
	if d.now.Sub(since.Time) > limit {
		return broken
	}
	return waiting
}
