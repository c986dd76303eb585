package preview

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
	"github.com/capkops/capkops/internal/preflight"
	"github.com/capkops/capkops/internal/summary"
)

// machine is all that a Preview has found of one Machine or KopsNode.
type machine struct {
	snapshot.Worker
	differs Answer
	// noTarget is why what it would get is not known.
	noTarget string
	// installed is a digest, or empty if it cannot be read.
	installed string
	target    preflight.Target
	// version is set if it would get another than the target's, for which the manager has rendered nothing yet.
	version string
	// before and after are what it has and what it would get, unless summariesErr says why not.
	before, after summary.Summary
	summariesErr  error

	turn  schedule.Turn
	found preflight.Result
	// unknown is why its disruption is not known.
	unknown string
}

func (m *machine) upToDate() metav1.Condition {
	return snapshot.Condition(m.Config, bootstrapv1.UpToDateCondition)
}

// runs reports whether it is known to get a run.
func (m *machine) runs() bool { return m.unknown == "" && m.turn.NeedsRun() && m.turn.Verdict.Passed() }

func (m *machine) evicts() bool {
	return m.runs() && m.turn.Verdict.Action != bootstrapv1.ActionLive && m.turn.Drain != bootstrapv1.DrainSkip
}

// WhyNoTarget says why what an upgrade would install is not known, or nothing.
func WhyNoTarget(w snapshot.Worker) string {
	config, object := w.Config, "KopsConfig"
	if w.KopsNode() != nil {
		object = "KopsNode"
	}
	ready, upToDate := snapshot.Condition(config, bootstrapv1.ReadyCondition), snapshot.Condition(config, bootstrapv1.UpToDateCondition)
	switch paused := snapshot.Condition(config, clusterv1.PausedCondition); {
	case config == nil:
		return "the Machine has no KopsConfig"
	case paused.Status == metav1.ConditionTrue:
		return paused.Message + ", so the manager does not follow the store"
	case ready.Status == metav1.ConditionFalse:
		return ready.Message
	case upToDate.Status == metav1.ConditionUnknown && upToDate.Message != "" && (!hasUnknownConfiguration(w) || config.Status.TargetConfiguration == ""):
		return upToDate.Message
	case w.KopsNode() != nil && upToDate.Status == metav1.ConditionFalse && config.Status.TargetConfiguration == "":
		return "the manager cannot render its group at present, and " + upToDate.Message
	case config.Status.TargetConfiguration == "" || upToDate.ObservedGeneration != config.Generation:
		return "the manager has yet to look at the " + object + "; try again, or run capkops doctor"
	}
	return ""
}

// hasUnknownConfiguration reports whether the manager has never seen which configuration a KopsNode has.
func hasUnknownConfiguration(w snapshot.Worker) bool {
	n := w.KopsNode()
	return n != nil && preflight.Subject{Holder: n, CreatedWith: n.Spec.CreatedWith}.Installed() == ""
}

func (m *machine) isControlPlane() bool {
	return capi.TypeOf(m.Holder) == bootstrapv1.NodeTypeControlPlane
}

// differsByCondition is for a node of which nothing can be compared.
func (m *machine) differsByCondition() Answer {
	switch state, _, _ := m.Drift(); {
	case state == bootstrapv1.DriftedReason:
		return Yes
	case state == bootstrapv1.UpToDateReason && m.isControlPlane():
		return No
	}
	return Unknown
}

func (p *maker) findTarget(ctx context.Context, m *machine) error {
	if !p.question.upgrades() {
		return nil
	}
	if m.isControlPlane() {
		m.differs = m.differsByCondition()
		return nil
	}
	version, unresolved := p.newVersion()
	if m.noTarget = cmp.Or(WhyNoTarget(m.Worker), unresolved); m.noTarget != "" {
		if m.differs = Unknown; m.KopsNode() != nil {
			m.differs = m.differsByCondition()
		}
		return nil
	}
	if err := p.findInstalled(ctx, m); err != nil {
		return err
	}
	m.target, m.summariesErr = p.judge.StoredTarget(ctx, m.Holder, m.Config)
	if m.summariesErr == nil {
		m.after, m.summariesErr = m.target.Summary()
	}
	if m.summariesErr == nil {
		m.before, m.summariesErr = p.installedSummary(ctx, m)
	}
	if version != cmp.Or(m.target.Version, m.WantedVersion()) {
		m.version = version
	}
	switch has := KubeletVersion(m.Worker); {
	case hasUnknownConfiguration(m.Worker):
		m.differs = m.differsByCondition()
	case m.version == has && has != "":
		// The manager compares it with a version that it would not get.
		m.differs = Unknown
	case m.version != "" || m.installed != m.target.Digest || m.upToDate().Status != metav1.ConditionTrue:
		m.differs = Yes
	}
	return nil
}

// KubeletVersion goes by the Machine or the KopsNode if the Node was not read.
func KubeletVersion(w snapshot.Worker) string {
	if w.Node != nil {
		return w.Node.Status.NodeInfo.KubeletVersion
	}
	return cmp.Or(w.NodeInfo().KubeletVersion, w.WantedVersion())
}

// newVersion returns the rollout's version where the manager's targets may be for another, or why that is not known.
func (p *maker) newVersion() (version, unresolved string) {
	q := p.question
	deployment, _ := q.Object.(*clusterv1.MachineDeployment)
	if q.Version != "" || deployment == nil || deployment.Spec.Template.Spec.Version != "" {
		return q.Version, ""
	}
	rollouts, _ := record.ReadRollouts(deployment) // Damaged ones hold nothing.
	held, earlier := record.HeldVersion(rollouts), rollouts[q.Kind].ID
	switch asked := strings.TrimSpace(deployment.Annotations[node.VersionAnnotation]); {
	case held == "" || earlier == q.ID:
	case asked != "":
		return "v" + strings.TrimPrefix(asked, "v"), ""
	case p.cluster.ControlPlane.Status.StoreVersion != held:
		return "", fmt.Sprintf("upgrade %q holds the Machines at %s, and a new one would take its version from the state store; give --to", earlier, held)
	}
	return "", ""
}

func (p *maker) findInstalled(ctx context.Context, m *machine) (err error) {
	if m.installed, err = m.Installed(ctx, p.judge); isDenied(err) {
		return nil
	}
	return err
}

func (p *maker) installedSummary(ctx context.Context, m *machine) (summary.Summary, error) {
	if m.installed == "" {
		return nil, snapshot.ErrNoFirstConfiguration
	}
	return summary.Read(ctx, p.secrets, p.question.cluster(), m.installed)
}

// check stands for the scheduler's preflight checks, with the manager's published target in place of the store.
func (p *maker) check(ctx context.Context, m *machine, c schedule.Candidate) schedule.Verdict {
	if p.nodesErr != nil {
		return p.withoutNode(m, p.nodesErr)
	}
	ask := p.checkReboot
	if p.question.upgrades() {
		ask = p.checkUpgrade
	}
	verdict, err := ask(ctx, m, c)
	if err != nil {
		return p.withoutNode(m, err)
	}
	return verdict
}

// withoutNode repeats a refusal that the manager has foreseen, and otherwise leaves the disruption unknown.
func (p *maker) withoutNode(m *machine, why error) schedule.Verdict {
	if refusal := run.TypeRefusal(capi.TypeOf(m.Holder), p.question.Kind); refusal != "" {
		return schedule.Verdict{Refused: refusal}
	}
	if refusal := run.AdvisedRefusal(m.upToDate().Message); refusal != "" && p.question.upgrades() && m.noTarget == "" && m.version == "" {
		return schedule.Verdict{Refused: refusal}
	}
	return m.undecided(why.Error())
}

// undecided gives a verdict by which the node keeps its place in the order.
func (m *machine) undecided(why string) schedule.Verdict {
	m.unknown = why
	return schedule.Verdict{From: "unknown"}
}

func (p *maker) checkReboot(ctx context.Context, m *machine, c schedule.Candidate) (schedule.Verdict, error) {
	if m.Config == nil {
		return m.undecided(WhyNoTarget(m.Worker)), nil
	}
	why, err := p.judge.RebootRefusal(ctx, preflight.Subject{ControlPlane: p.cluster.ControlPlane, Holder: m.Holder, Node: c.Object}, m.Config)
	return schedule.Verdict{Refused: why}, err
}

func (p *maker) checkUpgrade(ctx context.Context, m *machine, c schedule.Candidate) (verdict schedule.Verdict, err error) {
	if m.noTarget != "" {
		return m.undecided(m.noTarget), nil
	}
	if _, err := m.target.Summary(); err != nil {
		return verdict, err
	}
	if why, err := p.templateRefusal(ctx, m); why != "" || err != nil {
		return schedule.Verdict{Refused: why}, err
	}
	upgrade := preflight.Upgrade{
		ControlPlane: p.cluster.ControlPlane, Holder: m.Holder, Node: c.Object,
		Request: c.Request, Target: m.target, Minimal: c.Minimal, Now: p.now, Pods: p.workload.podsOn,
	}
	upgrade.Target.Version = cmp.Or(m.version, m.target.Version)
	if m.found, err = p.judge.Upgrade(ctx, upgrade); err != nil || m.version == "" || !m.found.Verdict.Passed() {
		return m.found.Verdict, err
	}
	if m.differs == Unknown && c.Minimal {
		return m.undecided("the manager has yet to render " + m.version), nil
	} else if c.Minimal {
		m.found.Why = "the Kubernetes version changes"
	}
	return schedule.Verdict{Action: bootstrapv1.ActionFull, From: m.installed, To: m.version}, nil
}

// templateRefusal takes the manager's word that the KopsConfig differs from its template, since that needs the store.
func (p *maker) templateRefusal(ctx context.Context, m *machine) (string, error) {
	difference, _, _ := strings.Cut(m.upToDate().Message, capi.TemplateBesides)
	if !strings.HasPrefix(difference, capi.TemplateDiffers) {
		return "", nil
	}
	name := capi.ClonedFrom(m.Config)
	if p.templates[name] == nil {
		template := &bootstrapv1.KopsConfigTemplate{}
		if err := p.management.Get(ctx, client.ObjectKey{Namespace: m.Holder.GetNamespace(), Name: name}, template); client.IgnoreNotFound(err) != nil {
			return "", err
		}
		p.templates[name] = template
	}
	if !capi.TemplateEdited(p.templates[name]) {
		return "", nil
	}
	return difference, nil
}
