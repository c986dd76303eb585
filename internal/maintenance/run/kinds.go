// Package run holds the kinds of run, and the state machine that takes one node through a run.
// It does no I/O and reads no clock.
package run

import (
	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// Kind is all that sets one kind of run apart.
type Kind struct {
	Name bootstrapv1.MaintenanceKind
	// Annotation is how people ask for it, if they can.
	Annotation string
}

var kinds = []Kind{
	{Name: bootstrapv1.MaintenanceUpgrade, Annotation: node.UpgradeAnnotation},
	{Name: bootstrapv1.MaintenanceReboot, Annotation: node.RebootAnnotation},
	{Name: bootstrapv1.MaintenancePackages},
}

// KindOf returns the row of a kind that record.Read has let through.
func KindOf(name bootstrapv1.MaintenanceKind) *Kind {
	for i := range kinds {
		if kinds[i].Name == name {
			return &kinds[i]
		}
	}
	return nil
}

// Requested returns what an object's annotations ask for, in the order in which a node gets it.
func Requested(annotations map[string]string, source bootstrapv1.MaintenanceSource) []record.Request {
	var requests []record.Request
	for i := range kinds {
		if value, ok := annotations[kinds[i].Annotation]; ok {
			requests = append(requests, record.Request{Kind: kinds[i].Name, Source: source, ID: record.RequestID(value)})
		}
	}
	return requests
}
