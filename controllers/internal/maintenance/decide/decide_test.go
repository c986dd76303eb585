package decide

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

type spec = bootstrapv1.KopsMaintenancePolicySpec

func minutes(n int) *metav1.Duration {
	return &metav1.Duration{Duration: time.Duration(n) * time.Minute}
}

func policy(name string, s spec) *bootstrapv1.KopsMaintenancePolicy {
	return &bootstrapv1.KopsMaintenancePolicy{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: s}
}

func machine(name string) *Machine {
	m := &Machine{Machine: &clusterv1.Machine{}, Node: &corev1.Node{}}
	m.Name, m.Status.NodeRef.Name, m.Node.Name = name, name, name
	m.Labels, m.Annotations = map[string]string{clusterv1.MachineDeploymentNameLabel: "d", "name": name}, map[string]string{}
	m.Spec.Bootstrap.ConfigRef = clusterv1.ContractVersionedObjectReference{APIGroup: bootstrapv1.GroupVersion.Group, Kind: "KopsConfig"}
	m.Node.Annotations = map[string]string{node.ComponentAnnotationPrefix + "agent": "v1"}
	m.Node.Status.NodeInfo.OperatingSystem = "linux"
	m.Node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	return m
}

// asking returns Machines a, b, c and so on, each with a request.
func asking(n int) (machines []*Machine) {
	for i := range n {
		m := machine(string(rune('a' + i)))
		m.Annotations[node.RebootAnnotation] = "one"
		machines = append(machines, m)
	}
	return machines
}

func world(machines []*Machine, specs ...spec) *World {
	w := &World{Now: epoch, Machines: machines}
	for i, s := range specs {
		w.Policies = append(w.Policies, NewPolicy(policy(fmt.Sprint("p", i), s)))
	}
	w.Index()
	return w
}

type approve struct{}

func (approve) Vet(*Machine, Request) Verdict { return Verdict{} }
func (approve) RunID() string                 { return "run" }

func started(w *World) (names string) {
	for _, start := range w.Schedule(approve{}).Starts {
		names += start.Machine.Name
	}
	return names
}

func TestLimits(t *testing.T) {
	limit := func(value string) spec { return spec{MaxUnavailable: new(intstr.Parse(value))} }
	only := func(s spec, names ...string) spec {
		s.Selector.MatchExpressions = []metav1.LabelSelectorRequirement{{Key: "name", Operator: metav1.LabelSelectorOpIn, Values: names}}
		return s
	}
	for name, c := range map[string]struct {
		policies []spec
		down     []int
		want     string
	}{
		"one at a time by default":            {nil, nil, "a"},
		"by default a down node stops nobody": {nil, []int{5}, "a"},
		"a percentage is rounded down":        {[]spec{limit("49%")}, nil, "ab"},
		"but not to zero":                     {[]spec{limit("1%")}, nil, "a"},
		"down nodes count, and may be mended": {[]spec{limit("3")}, []int{4, 5}, "aef"},
		"down nodes are not all taken":        {[]spec{limit("1")}, []int{4, 5}, "e"},
		"the stricter holds":                  {[]spec{limit("5"), only(limit("1"), "a", "b", "c")}, nil, "adef"},
		"the unselected go one at a time":     {[]spec{only(limit("2"), "a", "b", "c")}, nil, "abd"},
		"each failure domain has its limit":   {[]spec{{MaxUnavailable: new(intstr.FromInt(6)), MaxUnavailablePerFailureDomain: new(intstr.FromString("67%"))}}, nil, "abde"},
		"one pause is enough":                 {[]spec{limit("6"), only(spec{Paused: true}, "a")}, nil, "bcdef"},
		"a bad selector holds all":            {[]spec{limit("6"), only(spec{})}, nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			machines := asking(6)
			for i, m := range machines {
				m.Spec.FailureDomain = fmt.Sprint(i / 3)
			}
			for _, i := range c.down {
				machines[i].Node.Status.Conditions = nil
			}
			NewWithT(t).Expect(started(world(machines, c.policies...))).To(Equal(c.want))
		})
	}
}

// storeDown has every upgrade wait.
type storeDown struct{ approve }

func (storeDown) Vet(_ *Machine, request Request) Verdict {
	if request.Kind == bootstrapv1.MaintenanceUpgrade {
		return Verdict{Waits: "the store is down"}
	}
	return Verdict{}
}

func TestWaitingUpgradesHoldUpNoReboot(t *testing.T) {
	machines := asking(maxWaitsPerDeployment + 2)
	for _, m := range machines[:len(machines)-1] {
		m.Annotations[node.UpgradeAnnotation] = "one"
	}
	NewWithT(t).Expect(world(machines).Schedule(storeDown{}).Starts).To(ConsistOf(HaveField("Request.Kind", bootstrapv1.MaintenanceReboot)))
}

func TestANodeThatKeepsAskingStarvesNoOther(t *testing.T) {
	machines := asking(2)
	machines[0].Record.Results = []bootstrapv1.MaintenanceResult{{Time: stamp(epoch)}}
	NewWithT(t).Expect(started(world(machines))).To(Equal("b"))
}

func TestTheStricterRulesHold(t *testing.T) {
	g := NewWithT(t)
	rules := func(specs ...spec) Rules { return world(asking(1), specs...).Machines[0].Rules() }
	lax := spec{
		Drain:  bootstrapv1.MaintenanceDrain{Mode: bootstrapv1.DrainSkip},
		Settle: bootstrapv1.MaintenanceSettle{DaemonSets: new(false), Workloads: new(false), Soak: minutes(3)},
	}
	force := func(timeout int) spec {
		return spec{Drain: bootstrapv1.MaintenanceDrain{Mode: bootstrapv1.DrainForce, Timeout: minutes(timeout)}}
	}
	g.Expect(rules(lax)).To(Equal(Rules{Drain: bootstrapv1.DrainSkip, Soak: 3 * time.Minute, SettleTimeout: defaultSettleTimeout}))
	g.Expect(rules(lax, force(1), force(2))).To(Equal(Rules{
		Drain: bootstrapv1.DrainForce, DrainTimeout: 2 * time.Minute, DaemonSets: true, Workloads: true, Soak: 3 * time.Minute, SettleTimeout: defaultSettleTimeout,
	}))
	g.Expect(rules(force(60), spec{})).To(And(HaveField("Drain", bootstrapv1.DrainEvict), HaveField("DrainTimeout", defaultDrainTimeout)))

	drifted := machine("a")
	drifted.DriftedSince = epoch
	mend := spec{Automatic: bootstrapv1.MaintenanceAutomatic{Drift: true}}
	g.Expect(started(world([]*Machine{drifted}, mend, spec{}))).To(BeEmpty())
	g.Expect(started(world([]*Machine{drifted}, mend, mend))).To(Equal("a"))
}

func TestWindows(t *testing.T) {
	for name, c := range map[string]struct {
		window        bootstrapv1.MaintenanceWindow
		opens, closes string
	}{
		"across midnight, on the day it opens": {bootstrapv1.MaintenanceWindow{Days: []bootstrapv1.Weekday{"Saturday"}, Start: "23:00", Duration: *minutes(180), TimeZone: "Asia/Tokyo"},
			"2026-01-03T23:00:00+09:00", "2026-01-04T02:00:00+09:00"},
		"over several days": {bootstrapv1.MaintenanceWindow{Days: []bootstrapv1.Weekday{"Friday"}, Start: "18:00", Duration: *minutes(60 * 60)},
			"2026-01-02T18:00:00Z", "2026-01-05T06:00:00Z"},
		"across the spring change": {bootstrapv1.MaintenanceWindow{Start: "01:00", Duration: *minutes(180), TimeZone: "Europe/Berlin"},
			"2026-03-29T01:00:00+01:00", "2026-03-29T05:00:00+02:00"},
		"just after the spring change": {bootstrapv1.MaintenanceWindow{Start: "03:00", Duration: *minutes(30), TimeZone: "Europe/Berlin"},
			"2026-03-29T03:00:00+02:00", "2026-03-29T03:30:00+02:00"},
		"at a time that is skipped": {bootstrapv1.MaintenanceWindow{Start: "02:30", Duration: *minutes(20), TimeZone: "America/New_York"},
			"2026-03-08T03:30:00-04:00", "2026-03-08T03:50:00-04:00"},
		"across the autumn change": {bootstrapv1.MaintenanceWindow{Start: "00:30", Duration: *minutes(180), TimeZone: "America/New_York"},
			"2026-11-01T00:30:00-04:00", "2026-11-01T02:30:00-05:00"},
		"at a time that comes twice": {bootstrapv1.MaintenanceWindow{Start: "02:30", Duration: *minutes(20), TimeZone: "Europe/Berlin"},
			"2026-10-25T02:30:00+02:00", "2026-10-25T02:50:00+02:00"},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			parsed, err := parseWindows([]bootstrapv1.MaintenanceWindow{c.window})
			g.Expect(err).NotTo(HaveOccurred())
			opens, err := time.Parse(time.RFC3339, c.opens)
			g.Expect(err).NotTo(HaveOccurred())
			closes, err := time.Parse(time.RFC3339, c.closes)
			g.Expect(err).NotTo(HaveOccurred())
			for now := opens.Add(-12 * time.Hour); now.Before(closes.Add(12 * time.Hour)); now = now.Add(5 * time.Minute) {
				open, next := parsed.at(now)
				g.Expect(open).To(Equal(!now.Before(opens) && now.Before(closes)), "at %s", now)
				if now.Before(opens) {
					g.Expect(next).To(BeTemporally("==", opens))
				}
			}
		})
	}
}

func TestOldResultsGoButNotOneThatStands(t *testing.T) {
	m := asking(1)[0]
	w := world([]*Machine{m})
	standing := Request{Kind: bootstrapv1.MaintenanceReboot, Source: bootstrapv1.SourceMachine, ID: "one"}
	record := w.WithResult(m, Record{}, standing, bootstrapv1.OutcomeSucceeded, "")
	for i := range 100 {
		record = w.WithResult(m, record, Request{ID: fmt.Sprint(i)}, bootstrapv1.OutcomeSucceeded, "")
	}
	g := NewWithT(t)
	g.Expect(record.Results).To(HaveLen(maxResults))
	g.Expect(record.Result(standing)).NotTo(BeNil())
}

func TestARolloutWaitsForANewNodesAgent(t *testing.T) {
	g := NewWithT(t)
	m := machine("a")
	m.Node.Annotations, m.Node.CreationTimestamp = nil, stamp(epoch)
	w, request := world([]*Machine{m}), Request{Source: bootstrapv1.SourceMachineDeployment}
	g.Expect(w.Unfit(m, request).Waits).NotTo(BeEmpty())
	w.Now = epoch.Add(agentGrace)
	g.Expect(w.Unfit(m, request).Refused).To(ContainSubstring("no capkops-agent"))
}

func BenchmarkPassOver10000IdleMachines(b *testing.B) {
	var machines []*Machine
	for i := range 10_000 {
		machines = append(machines, machine(fmt.Sprint(i)))
	}
	for b.Loop() {
		w := world(machines)
		w.Schedule(approve{})
		w.Condition()
		for _, m := range w.Machines {
			if record := w.AtRest(m); !Unchanged(&m.Record, &record) {
				b.Fatal("an idle Machine was changed")
			}
		}
	}
}
