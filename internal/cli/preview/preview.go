// Package preview says what an upgrade, a reboot or a patch would do, by the manager's own rules. It only reads.
package preview

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/drain"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
	"github.com/capkops/capkops/internal/preflight"
	"github.com/capkops/capkops/internal/protocol"
)

// Question is a request that has not been made.
type Question struct {
	// Object is a capi.Holder or a capi.Group, and Scope its nodes.
	Object client.Object
	Scope  snapshot.Scope
	Kind   bootstrapv1.MaintenanceKind
	ID     string
	// NewID says that ID was made up, so that the real request would have another.
	NewID bool
	// Version, if set, is the one that the MachineDeployment would be given.
	Version string
	// Timeout is for each request to the workload cluster.
	Timeout time.Duration
}

func (q Question) request() record.Request {
	if q.ofGroup() {
		return record.Request{Kind: q.Kind, Source: bootstrapv1.SourceMachineDeployment, ID: q.ID}
	}
	return record.Request{Kind: q.Kind, Source: bootstrapv1.SourceMachine, ID: q.ID}
}

func (q Question) ofGroup() bool { return q.Scope.Group != "" }

func (q Question) cluster() client.ObjectKey {
	return client.ObjectKey{Namespace: q.Object.GetNamespace(), Name: capi.ClusterName(q.Object)}
}

func (q Question) upgrades() bool { return run.KindOf(q.Kind).NeedsTarget }

// Preview is the answer to a Question.
type Preview struct {
	question Question
	// machines are in the order of their turns.
	machines []*machine
	forecast schedule.Forecast
	// planErr is why there is no forecast, and nodesErr why it was made without the Nodes.
	planErr, nodesErr error
	blocks            []drain.Block
	blocksErr         error
	// runPolicies select the nodes that need a run.
	runPolicies []snapshot.Policy
}

// maker holds what is read on the way to a Preview.
type maker struct {
	Preview
	management client.Reader
	cluster    *snapshot.Snapshot
	policies   []bootstrapv1.KopsMaintenancePolicy
	secrets    client.Reader
	judge      *preflight.Judge
	workload   *workload
	templates  map[string]*bootstrapv1.KopsConfigTemplate
	now        time.Time
}

// Make answers a Question. What the user may not read is left unknown, and is no error.
func Make(ctx context.Context, management client.Reader, q Question) (*Preview, error) {
	p := &maker{Preview: Preview{question: q}, management: management, now: time.Now(), templates: map[string]*bootstrapv1.KopsConfigTemplate{}}
	if err := p.read(ctx); err != nil {
		return nil, err
	}
	var workers []snapshot.Worker
	for _, m := range p.machines {
		workers = append(workers, m.Worker)
	}
	p.secrets = snapshot.NewSecretReader(management, q.cluster(), workers)
	// What the checks ask of their second reader needs a Secret's data too.
	p.judge = preflight.NewJudge(p.secrets, snapshot.NewSecretReader(management, q.cluster(), nil))
	for _, m := range p.machines {
		if err := p.findTarget(ctx, m); err != nil {
			return nil, err
		}
	}
	if p.planErr != nil {
		for _, m := range p.machines {
			m.turn.Verdict = p.withoutNode(m, p.planErr)
		}
		return &p.Preview, nil
	}
	p.nodesErr, p.workload = p.cluster.NodesErr, newWorkload(ctx, p.cluster.WorkloadConfig)
	p.plan(ctx)
	p.findBlocks(ctx)
	return &p.Preview, ctx.Err()
}

func (p *maker) read(ctx context.Context) error {
	q := p.question
	if p.planErr = p.readCluster(ctx); p.planErr != nil && (!isDenied(p.planErr) || (p.cluster == nil && q.ofGroup())) {
		return p.planErr
	}
	if p.cluster != nil {
		for _, w := range p.cluster.Workers {
			if q.Scope.Has(w.Holder) && (!q.ofGroup() || !w.Deleting()) {
				p.machines = append(p.machines, &machine{Worker: w})
			}
		}
		return nil
	}
	// Whoever may get one Machine or KopsNode, and its KopsConfig, may see what differs.
	var config *bootstrapv1.KopsConfig
	if name := capi.KopsConfigName(q.Object); name != "" {
		config = &bootstrapv1.KopsConfig{}
		if err := p.management.Get(ctx, client.ObjectKey{Namespace: q.Object.GetNamespace(), Name: name}, config); err != nil {
			return err
		}
	}
	p.machines = []*machine{{Worker: snapshot.NewWorker(q.Object, config)}}
	return nil
}

func (p *maker) readCluster(ctx context.Context) (err error) {
	key, cluster, policies := p.question.cluster(), &clusterv1.Cluster{}, &bootstrapv1.KopsMaintenancePolicyList{}
	if err := p.management.Get(ctx, key, cluster); err != nil {
		return err
	}
	if p.cluster, err = snapshot.Read(ctx, p.management, cluster, p.question.Timeout); err != nil {
		return err
	}
	if err := p.cluster.Within(p.question.Scope).Unseen(); err != nil {
		p.cluster = nil
		return err
	}
	if p.cluster.ControlPlane == nil {
		return fmt.Errorf("the KopsManagedControlPlane of Cluster %s does not exist: create it", key.Name)
	}
	err = p.management.List(ctx, policies, client.InNamespace(key.Namespace))
	p.policies = slices.DeleteFunc(policies.Items, func(policy bootstrapv1.KopsMaintenancePolicy) bool { return policy.Spec.ClusterName != key.Name })
	return err
}

func isDenied(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err)
}

func (p *maker) plan(ctx context.Context) {
	byName := make(map[string]*machine, len(p.machines))
	for _, m := range p.machines {
		byName[m.Key()] = m
	}
	cluster, damage := p.scheduleSnapshot()
	p.forecast = schedule.Preview(cluster, capi.Key(p.question.Object), p.question.request(), func(c schedule.Candidate) schedule.Verdict {
		return p.check(ctx, byName[c.Name], c)
	})
	if damage != nil {
		p.forecast.Holds = append(p.forecast.Holds, record.Wait{Message: damage.Error()})
	}
	p.machines = p.machines[:0]
	var running []snapshot.Worker
	for _, turn := range p.forecast.Turns {
		m := byName[turn.Name]
		if m.turn, p.machines = turn, append(p.machines, m); turn.NeedsRun() {
			running = append(running, m.Worker)
		}
	}
	p.runPolicies = p.cluster.PoliciesOf(running...)
}

// scheduleSnapshot leaves out the packages, whose changes wait behind a request that someone has made.
func (p *maker) scheduleSnapshot() (*schedule.Snapshot, error) {
	c := p.cluster
	s := &schedule.Snapshot{Now: p.now, Paused: annotations.IsPaused(c.Cluster, c.ControlPlane), OnHold: capi.OnHold(c.ControlPlane), Policies: p.policies}
	s.ControlPlane = capi.ScheduleControlPlane(c.ControlPlane)
	groups := map[string]capi.Group{}
	for _, group := range c.Groups {
		groups[capi.Key(group)] = group
	}
	if p.question.ofGroup() {
		groups[p.question.Scope.Group] = p.question.Object
	}
	nodes := map[string]*corev1.Node{}
	for i := range c.Nodes {
		nodes[c.Nodes[i].Name] = &c.Nodes[i]
	}
	for _, w := range c.Workers {
		stored, damage := record.Read(w.Holder)
		n := capi.ScheduleNode(w.Holder, stored, damage, nodes)
		if w.Config != nil {
			n.DriftedSince = capi.DriftedSince(w.Config)
		}
		if p.nodesErr != nil && n.NodeName != "" {
			n.Object = placeholder(w)
		}
		s.Nodes = append(s.Nodes, n)
	}
	var tableErr, groupsErr error
	s.Table, tableErr = schedule.ReadTable(c.ControlPlane.Annotations)
	s.Groups, groupsErr = capi.ScheduleGroups(c.ControlPlane, groups)
	return s, cmp.Or(tableErr, groupsErr)
}

// placeholder keeps a Node that cannot be read from seeming deleted or unfit. Nothing is shown that depends on it.
func placeholder(w snapshot.Worker) *corev1.Node {
	const unknown = "unknown"
	host, _ := json.Marshal(node.HostStatus{ // Plain data cannot fail.
		Agent: unknown, Understands: []string{protocol.FieldPatch}, OS: node.OSStatus{PackageManager: unknown, Reboot: node.RebootUnknown},
	})
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{CreationTimestamp: w.Holder.GetCreationTimestamp(), Annotations: map[string]string{run.AgentAnnotation: unknown, node.HostAnnotation: string(host)}},
		Status:     corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{OperatingSystem: "linux", KubeletVersion: w.WantedVersion()}},
	}
}

func (p *maker) findBlocks(ctx context.Context) {
	var drained []capi.Holder
	for _, m := range p.machines {
		if m.evicts() {
			drained = append(drained, m.Holder)
		}
	}
	if len(drained) == 0 {
		return
	}
	if p.blocksErr = p.workload.err; p.blocksErr == nil {
		p.blocks, p.blocksErr = drain.Blocks(ctx, p.management, p.workload.reader, p.workload.pods, p.cluster.Cluster, drained)
	}
}

// Answer sums a Preview up for an exit status.
type Answer int

// If one node says Yes, so does the Preview.
const (
	No Answer = iota
	Unknown
	Yes
)

func (p *Preview) any(of func(*machine) Answer) (answer Answer) {
	for _, m := range p.machines {
		answer = max(answer, of(m))
	}
	return answer
}

// Differs says whether a node is not up to date.
func (p *Preview) Differs() Answer { return p.any(func(m *machine) Answer { return m.differs }) }

// Acts says whether the request would run on a node, or be refused, or has failed already.
func (p *Preview) Acts() Answer {
	return p.any(func(m *machine) Answer {
		switch past := m.turn.Past.State; {
		case past == record.State(bootstrapv1.OutcomeSucceeded), m.turn.Verdict.Done != "":
			return No
		case past == "" && m.differs != Yes && (m.unknown != "" || !m.turn.Verdict.Wait.IsZero()):
			return Unknown
		}
		return Yes
	})
}
