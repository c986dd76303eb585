package decide

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

const (
	maxIDLength = 128
	maxResults  = 32
	// Bounds on text, which may come from a node.
	maxMessageLength = 1024
	maxQuoteLength   = 600
)

// Kinds are in the order in which a Machine that has both gets them.
var Kinds = []bootstrapv1.MaintenanceKind{bootstrapv1.MaintenanceUpgrade, bootstrapv1.MaintenanceReboot}

// Annotations are those by which people ask for each kind.
var Annotations = map[bootstrapv1.MaintenanceKind]string{
	bootstrapv1.MaintenanceUpgrade: node.UpgradeAnnotation,
	bootstrapv1.MaintenanceReboot:  node.RebootAnnotation,
}

// Asked returns the ID with which an object's annotations ask for a kind of work.
func Asked(object metav1.Object, kind bootstrapv1.MaintenanceKind) (id string, ok bool) {
	id, ok = object.GetAnnotations()[Annotations[kind]]
	if len(id) > maxIDLength {
		id = fmt.Sprintf("%x", sha256.Sum256([]byte(id)))
	}
	return id, ok
}

// Describe names a request in a sentence.
func Describe(request Request) string {
	if request.Source == bootstrapv1.SourceInPlaceUpdate {
		return "in-place update"
	}
	return fmt.Sprintf("%s %q", strings.ToLower(string(request.Kind)), request.ID)
}

// standing returns all that is asked of the Machine, done or not, the most urgent first.
func (w *World) standing(m *Machine) []Request {
	var requests []Request
	for _, kind := range Kinds {
		if id, ok := Asked(m, kind); ok {
			requests = append(requests, Request{Kind: kind, Source: bootstrapv1.SourceMachine, ID: id})
		}
		if m.Node != nil {
			if id, ok := Asked(m.Node, kind); ok {
				requests = append(requests, Request{Kind: kind, Source: bootstrapv1.SourceMachine, ID: id})
			}
		}
	}
	if request, ok := inPlaceUpdate(m); ok {
		requests = append(requests, request)
	}
	if d := w.Deployments[m.deploymentName()]; d != nil {
		for _, kind := range Kinds {
			if id, ok := Asked(d, kind); ok {
				requests = append(requests, Request{Kind: kind, Source: bootstrapv1.SourceMachineDeployment, ID: id})
			}
		}
	}
	return withPackages(m, append(requests, w.unasked(m)...))
}

func inPlaceUpdate(m *Machine) (Request, bool) {
	id, asked := m.Annotations[bootstrapv1.InPlaceUpdateAnnotation]
	return Request{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourceInPlaceUpdate, ID: id},
		asked && metav1.HasAnnotation(m.ObjectMeta, clusterv1.UpdateInProgressAnnotation)
}

// unasked returns the upgrades that all of the Machine's policies want. Their IDs name the state
// to be mended, so that a failure is not tried again until that state changes.
func (w *World) unasked(m *Machine) []Request {
	if m.Node == nil || !hasAgent(m.Node) {
		return nil
	}
	var requests []Request
	add := func(id string) {
		requests = append(requests, Request{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourcePolicy, ID: id})
	}
	if !m.DriftedSince.IsZero() && m.mendsDrift() {
		add(fmt.Sprintf("%s%d-%.19s", driftPrefix, m.DriftedSince.Unix(), cmp.Or(m.Annotations[node.ConfigurationAnnotation], "birth")))
	}
	if due, expiry := m.renewal(); !due.IsZero() && !w.Now.Before(due) {
		add("certificates-" + expiry.UTC().Format(time.RFC3339))
	}
	return requests
}

const driftPrefix = "drift-"

// MendsDrift reports whether a policy made the request because of drift.
func MendsDrift(request Request) bool {
	return request.Source == bootstrapv1.SourcePolicy && strings.HasPrefix(request.ID, driftPrefix)
}

func (m *Machine) mendsDrift() bool {
	return !slices.ContainsFunc(m.policies, func(p *Policy) bool { return !p.Spec.Automatic.Drift })
}

// renewal returns when the node's certificates are to be renewed, or zero if never.
func (m *Machine) renewal() (due, expiry time.Time) {
	days := m.policies[0].Spec.Automatic.CertificatesExpiryDays
	for _, p := range m.policies {
		days = min(days, p.Spec.Automatic.CertificatesExpiryDays)
	}
	if days == 0 || m.Node == nil {
		return time.Time{}, time.Time{}
	}
	expiry, err := time.Parse(time.RFC3339, m.Node.Annotations[node.CertificatesExpireAnnotation])
	if err != nil {
		return time.Time{}, time.Time{}
	}
	return expiry.Add(-time.Duration(days) * day), expiry
}

// withdrawn reports whether the request's annotation is gone. One that was overwritten with
// a new ID is a second request, and the first goes on.
func (w *World) withdrawn(m *Machine, request Request) bool {
	if isPackages(request) {
		return !m.Packages.Includes(m.Record.Run.Packages.Changes)
	}
	return !slices.ContainsFunc(w.standing(m), func(r Request) bool {
		// The Machine and its Node each have an annotation, and one may be left from long ago.
		leftOver := r != request && r.Source == bootstrapv1.SourceMachine && carriedOut(&m.Record, r)
		return r.Kind == request.Kind && r.Source == request.Source && !leftOver
	})
}

// carriedOut reports whether the request has had its one turn.
func carriedOut(record *Record, request Request) bool {
	result := record.Result(request)
	return result != nil && result.Outcome != bootstrapv1.OutcomeWithdrawn
}

// Failure reports whether an outcome halts a rollout.
func Failure(outcome Outcome) bool {
	switch outcome {
	case bootstrapv1.OutcomeRefused, bootstrapv1.OutcomeFailed, bootstrapv1.OutcomeRolledBack, bootstrapv1.OutcomeUnsettled, bootstrapv1.OutcomeBroken:
		return true
	}
	return false
}

// Mended reports whether the request succeeded, or an upgrade asked for after it did.
func Mended(record *Record, request Request) bool {
	i := slices.IndexFunc(record.Results, func(r bootstrapv1.MaintenanceResult) bool { return r.Request == request })
	return i >= 0 && slices.ContainsFunc(record.Results[i:], func(r bootstrapv1.MaintenanceResult) bool {
		return r.Request.Kind == request.Kind && r.Outcome == bootstrapv1.OutcomeSucceeded
	})
}

// WithResult adds a result to a record. It forgets the oldest, but none that is still asked for.
func (w *World) WithResult(m *Machine, record Record, request Request, outcome Outcome, message string) Record {
	results := slices.DeleteFunc(slices.Clone(record.Results), func(r bootstrapv1.MaintenanceResult) bool { return r.Request == request })
	if len(results) >= maxResults {
		standing := w.standing(m)
		oldest := slices.IndexFunc(results, func(r bootstrapv1.MaintenanceResult) bool { return !slices.Contains(standing, r.Request) })
		results = slices.Delete(results, oldest, oldest+1)
	}
	results = append(results, bootstrapv1.MaintenanceResult{Request: request, Outcome: outcome, Message: Bounded(message), Time: stamp(w.Now)})
	record.Results, record.Waiting = results, nil
	return record
}

// Bounded cuts a message to a length that suits an annotation or an event.
func Bounded(message string) string { return cut(message, maxMessageLength) }

func cut(text string, length int) string {
	if len(text) <= length {
		return text
	}
	return strings.ToValidUTF8(text[:length-len("...")], "") + "..."
}

// quote makes a node's words safe to repeat.
func quote(text string) string { return fmt.Sprintf("%q", cut(text, maxQuoteLength)) }

// Summary joins the first few items of a list.
func Summary(items []string) string {
	const shown = 3
	if len(items) > shown {
		return fmt.Sprintf("%s; and %d more", strings.Join(items[:shown], "; "), len(items)-shown)
	}
	return strings.Join(items, "; ")
}
