// Package doctor checks a cluster from its state store to its joined nodes, and names the first thing to fix.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
)

// doctor checks one cluster.
type doctor struct {
	client client.Client
	out    *term.Printer
	*snapshot.Snapshot
	now   time.Time
	scope snapshot.Scope
	// passing are the nodes that have passed every check so far.
	passing []snapshot.Worker
	// controllerLog is nil until it has been asked for.
	controllerLog *controllerLog
	reported      []checkReport
}

type check struct {
	name string
	run  func(context.Context) finding
}

// Result sums up the checks of a cluster. A greater one is worse.
type Result int

// The results.
const (
	Passed Result = iota
	// Undecided means that nothing is known to be broken, but a check is waiting or could not be made.
	Undecided
	Failed
)

// MarshalText names the Result in a Report.
func (r Result) MarshalText() ([]byte, error) {
	return []byte([...]string{Passed: "Passed", Undecided: "Undecided", Failed: "Failed"}[r]), nil
}

// Report is what Run has printed, for JSON.
type Report struct {
	Namespace string        `json:"namespace"`
	Name      string        `json:"name"`
	Result    Result        `json:"result"`
	Checks    []checkReport `json:"checks"`
}

type checkReport struct {
	Name    string   `json:"name"`
	State   string   `json:"state"`
	Message string   `json:"message"`
	Fixes   []string `json:"fixes,omitempty"`
}

// Run prints the checks of a cluster, up to the first that fails. It leaves out the nodes that are not in the scope.
func Run(ctx context.Context, c client.Client, s *snapshot.Snapshot, scope snapshot.Scope, out *term.Printer) Report {
	d := &doctor{client: c, out: out, Snapshot: s.Within(scope), now: time.Now(), scope: scope}
	d.passing = slices.DeleteFunc(slices.Clone(d.Workers), func(w snapshot.Worker) bool { return scope.Node == "" && w.Deleting() })
	result := d.runChecks(ctx)
	return Report{Namespace: s.Cluster.Namespace, Name: s.Cluster.Name, Result: result, Checks: d.reported}
}

func (d *doctor) report(name string, f finding) {
	label := verdictLabels[f.verdict]
	r := checkReport{Name: name, State: verdictStates[f.verdict], Message: term.Plain(f.text)}
	d.out.Cells(term.Cell{Text: fmt.Sprintf("  %-11s", label.Text), Color: label.Color}, term.Cell{Text: fmt.Sprintf("%-17s%s", name, f.text)})
	for _, fix := range f.fixes {
		heading := "Fix:"
		if strings.HasPrefix(fix, "* ") {
			heading = ""
		}
		d.out.Cells(term.Cell{Text: fmt.Sprintf("%13s%-17s", "", heading), Color: term.Bold}, term.Cell{Text: fix})
		r.Fixes = append(r.Fixes, term.Plain(fix))
	}
	d.reported = append(d.reported, r)
}

func (d *doctor) get(ctx context.Context, name string, object client.Object) error {
	return d.client.Get(ctx, client.ObjectKey{Namespace: d.Cluster.Namespace, Name: name}, object)
}

func (d *doctor) checks() []check {
	fromControlPlane := func(conditionType string, fine func() string) func(context.Context) finding {
		return func(context.Context) finding {
			return fromCondition(snapshot.Condition(d.ControlPlane, conditionType), fine())
		}
	}
	return []check{
		{"Manager", d.checkManager},
		{"State store", fromControlPlane(controlplanev1.StoreReadableCondition, func() string {
			return fmt.Sprintf("%s has Kubernetes %s, from kOps %s", d.ControlPlane.Spec.ClusterName, d.ControlPlane.Status.StoreVersion, d.ControlPlane.Status.KopsVersion)
		})},
		{"Kubeconfig", fromControlPlane(controlplanev1.KubeconfigReadyCondition, func() string { return "Cluster API has one" })},
		{"API server", fromControlPlane(controlplanev1.AvailableCondition, func() string { return "answers the manager, at " + d.ControlPlane.Status.Version })},
		{"Signing key", fromControlPlane(controlplanev1.SigningKeyReadyCondition, func() string { return "present" })},
		{"Infrastructure", d.checkInfrastructure},
		{"kops-controller", d.checkKopsController},
		{"Machines", d.checkMachines},
		{"Bootstrap data", d.eachMachine("written", d.checkData)},
		{"Instance", d.eachMachine("provisioned", d.checkInstance)},
		{"Join", d.eachMachine("registered", d.checkJoin)},
		{"Enrollment", d.checkEnrollment},
		{"Node", d.each("Ready", d.checkNode)},
		{"Rollouts", d.checkRollouts},
		{"Agent", d.each("running", d.checkAgent)},
		{"Drift", d.eachOf(isKopsNode, "none", d.checkDrift)},
		{"Policies", d.checkPolicies},
		{"Selectors", d.checkSelectors},
		{"Reboots", d.checkReboots},
		{"OS updates", d.checkUnattendedUpgrades},
		{"kured", d.checkKured},
		{"Gates", d.checkGates},
	}
}

func (d *doctor) runChecks(ctx context.Context) Result {
	worst := passed
	d.out.Line(term.Bold, "Cluster %s/%s", d.Cluster.Namespace, d.Cluster.Name)
	for _, c := range d.checks() {
		f := c.run(ctx)
		if f.text == "" {
			continue
		}
		d.report(c.name, f)
		if worst = max(worst, f.verdict); worst == broken {
			d.out.Line(term.Red, "The first failed check is: %s.", c.name)
			return Failed
		}
		// The control plane's later conditions would only repeat what it waits for.
		if f.verdict == waiting && (c.name == "Manager" || c.name == "State store") {
			break
		}
	}
	if worst < unchecked {
		d.out.Line(term.Green, "All checks passed.")
		return Passed
	}
	d.out.Line(term.Yellow, "No check failed, but some are waiting or could not be made.")
	return Undecided
}

// each runs a check for every node that has come this far, and reports the worst.
func (d *doctor) each(fine string, check func(context.Context, snapshot.Worker) finding) func(context.Context) finding {
	return d.eachOf(func(snapshot.Worker) bool { return true }, fine, check)
}

// machine is a Worker for the checks up to the join, which a KopsNode has behind it.
type machine struct {
	*clusterv1.Machine
	snapshot.Worker
}

func isMachine(w snapshot.Worker) bool { return w.Machine() != nil }

func (d *doctor) eachMachine(fine string, check func(context.Context, machine) finding) func(context.Context) finding {
	return d.eachOf(isMachine, fine, func(ctx context.Context, w snapshot.Worker) finding { return check(ctx, machine{w.Machine(), w}) })
}

func (d *doctor) eachOf(applies func(snapshot.Worker) bool, fine string, check func(context.Context, snapshot.Worker) finding) func(context.Context) finding {
	return func(ctx context.Context) finding {
		keys := snapshot.Keys(only(d.passing, applies))
		if len(keys) == 0 {
			return finding{}
		}
		worst := found(passed, "%s (%s)", fine, count(len(keys), snapshot.Noun(keys...)))
		var others []string
		d.passing = slices.DeleteFunc(d.passing, func(w snapshot.Worker) bool {
			if !applies(w) {
				return false
			}
			f := check(ctx, w)
			if f.verdict > worst.verdict {
				worst, others = f.about(w), nil
			} else if f.verdict == worst.verdict && f.verdict != passed {
				others = append(others, w.Key())
			}
			return f.verdict >= waiting
		})
		if len(others) > 0 {
			worst.text += fmt.Sprintf(" (and %s)", count(len(others), "other "+snapshot.Noun(others...)))
		}
		return worst
	}
}

func only(workers []snapshot.Worker, keep func(snapshot.Worker) bool) []snapshot.Worker {
	return slices.DeleteFunc(slices.Clone(workers), func(w snapshot.Worker) bool { return !keep(w) })
}
