package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/protocol"
)

const (
	driftPrefix        = "drift-"
	certificatesPrefix = "certificates-"
)

// requestsOf returns all that is asked of the node, done or not, the most urgent first.
func (c *Cluster) requestsOf(m *member) []record.Request {
	requests := slices.Clone(m.Requests)
	if m.Object != nil && m.duplicateOf == nil {
		requests = append(requests, run.Requested(m.Object.Annotations, bootstrapv1.SourceMachine)...)
		slices.SortStableFunc(requests, byKind)
	}
	if m.InPlaceUpdate != nil {
		requests = append(requests, *m.InPlaceUpdate)
	}
	if g := c.groups[m.Group]; g != nil {
		requests = append(requests, g.Requests...)
	}
	// An automatic upgrade may wait for the node's whole life, and must not hide its packages.
	return slices.Concat(m.withPackages(requests), c.automaticUpgrades(m), m.automaticOSRequests(c.snapshot.Now))
}

func byKind(a, b record.Request) int {
	return cmp.Compare(slices.Index(record.Kinds, a.Kind), slices.Index(record.Kinds, b.Kind))
}

// automaticUpgrades returns those that all of the node's policies want. Their IDs name the
// state to be fixed, so that a failure is not tried again until that state changes.
func (c *Cluster) automaticUpgrades(m *member) []record.Request {
	if m.Object == nil || !run.HasAgent(m.Object) || m.duplicateOf != nil || !m.takes(bootstrapv1.MaintenanceUpgrade) {
		return nil
	}
	var requests []record.Request
	add := func(id string) {
		requests = append(requests, record.Request{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourcePolicy, ID: id})
	}
	if m.driftToFix() && (m.Type != bootstrapv1.NodeTypeWorker || c.snapshot.ControlPlane.Enroll.AllowWorkerUpgrades) {
		// The ID is stored, so its wording must not change.
		add(fmt.Sprintf("%s%d-%.19s", driftPrefix, m.DriftedSince.Unix(), cmp.Or(m.Configuration, "birth")))
	}
	if due, expiry := m.renewal(); !due.IsZero() && !c.snapshot.Now.Before(due) {
		add(certificatesPrefix + expiry.UTC().Format(time.RFC3339))
	}
	return requests
}

func (m *member) driftToFix() bool {
	return !m.DriftedSince.IsZero() && m.allPolicies(func(a bootstrapv1.MaintenanceAutomatic) bool { return a.Drift })
}

// FixesDrift reports whether a policy made the request because of drift.
func FixesDrift(request record.Request) bool {
	return request.Source == bootstrapv1.SourcePolicy && strings.HasPrefix(request.ID, driftPrefix)
}

func renewsCertificates(request record.Request) bool {
	return request.Source == bootstrapv1.SourcePolicy && strings.HasPrefix(request.ID, certificatesPrefix)
}

// automaticSince returns when the cause of the pending request arose, if a policy made it.
func (m *member) automaticSince() (since time.Time) {
	if FixesDrift(*m.pending) {
		return m.DriftedSince
	} else if renewsCertificates(*m.pending) {
		since, _ = m.renewal()
	}
	return since
}

// didByHand reports whether the node's latest run of a rollout's kind was a success with the rollout's ID, asked of the node alone.
func (m *member) didByHand(request record.Request) bool {
	if request.Source != bootstrapv1.SourceMachineDeployment || m.Record.Broken != "" {
		return false
	}
	request.Source = bootstrapv1.SourceMachine
	i := slices.IndexFunc(m.Record.Results, func(r record.Result) bool { return r.Request == request })
	return i >= 0 && m.Record.Results[i].Outcome == bootstrapv1.OutcomeSucceeded && !slices.ContainsFunc(m.Record.Results[i:], func(r record.Result) bool {
		return r.Request.Kind == request.Kind && record.IsFailure(r.Outcome)
	})
}

// renewal returns when the node's certificates are to be renewed, or zero if never.
func (m *member) renewal() (due, expiry time.Time) {
	days := m.policies[0].Spec.Automatic.CertificatesExpiryDays
	for _, p := range m.policies {
		days = min(days, p.Spec.Automatic.CertificatesExpiryDays)
	}
	if days == 0 || m.Object == nil {
		return time.Time{}, time.Time{}
	}
	expiry, known := protocol.CertificatesExpiry(m.Object.Annotations)
	if !known {
		return time.Time{}, time.Time{}
	}
	return expiry.Add(-time.Duration(days) * day), expiry
}

func (c *Cluster) nextRequest(m *member) (next *record.Request) {
	if m.Record.Run != nil || m.Damage != nil || m.lostRun || m.leaving() {
		return nil
	}
	for i, request := range m.requested {
		if c.due(m, request) && (next == nil || (c.givesWay(m, *next) && !c.givesWay(m, request))) {
			next = &m.requested[i]
		}
	}
	return next
}

// givesWay reports that a request must not hide another: it is halted, or is automatic and may wait for long.
func (c *Cluster) givesWay(m *member, request record.Request) bool {
	if haltOf(c.table.Halts, m, request) != nil {
		return true
	}
	_, unmet := c.snapshot.Unmet[NodeWork{m.Name, request.Kind}]
	return request.Source == bootstrapv1.SourcePolicy && (((unmet || c.awaitsCanary(m, request)) && m.closed().IsZero()) || !c.fitness(m, request).Wait.IsZero())
}

// awaitsCanary reports that the request's canary has had its runs, and may now keep the node waiting for days.
func (c *Cluster) awaitsCanary(m *member, request record.Request) bool {
	key, gated := m.asking(request).canaryKey()
	return gated && slices.ContainsFunc(c.table.Canaries, func(k Canary) bool {
		return k.key() == key && !k.running() && (k.has(m.Name) || (k.State != CanaryPassed && len(k.Nodes) >= c.canaryRulesFor(key).Nodes))
	})
}

// due reports whether a request has yet to be carried out on the node.
func (c *Cluster) due(m *member, request record.Request) bool {
	// A change of packages is no longer requested once it has had its turn.
	if !isPackages(request) && record.CarriedOut(&m.Record, request) {
		return false
	}
	g := c.groups[m.Group]
	switch request.Source {
	case bootstrapv1.SourceMachineDeployment:
		rollout := g.Rollouts[request.Kind]
		return rollout.ID == request.ID && record.Unfinished(rollout) && !m.createdAtTarget(request.Kind, rollout)
	case bootstrapv1.SourcePolicy:
		return !g.holdsBack(request.Kind) && m.Record.Broken == "" && !m.UpdateInProgress
	}
	return true
}

// withdrawn reports whether the annotation of the run's request is gone. One that was overwritten
// with a new ID is a second request, and the first goes on.
func (m *member) withdrawn() bool {
	current := m.Record.Run
	if isPackages(current.Request) {
		return !m.packages.Includes(current.Packages.Changes)
	}
	return !slices.ContainsFunc(m.requested, func(r record.Request) bool {
		// The Machine and its Node each have an annotation, and one may be left from long ago.
		leftOver := r != current.Request && r.Source == bootstrapv1.SourceMachine && record.CarriedOut(&m.Record, r)
		return r.Kind == current.Request.Kind && r.Source == current.Request.Source && !leftOver
	})
}
