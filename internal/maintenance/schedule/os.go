package schedule

import (
	"fmt"
	"slices"
	"time"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/protocol"
)

const (
	windowPrefix   = "window-"
	requiredPrefix = "required-"
	// rebootMemory is how long after its reboot a cause is kept at least. What asks again at each boot may take a while to do so.
	rebootMemory = time.Hour
)

func (m *member) os() record.OS { return record.OSOf(m.Object, &m.Record) }

func (m *member) allPolicies(want func(bootstrapv1.MaintenanceAutomatic) bool) bool {
	return !slices.ContainsFunc(m.policies, func(p *policy) bool { return !want(p.Spec.Automatic) })
}

func (m *member) patchesAutomatically() bool {
	return m.allPolicies(func(a bootstrapv1.MaintenanceAutomatic) bool { return a.Patch })
}

// automaticOSRequests returns the patch and the reboot that all of the node's policies want. The patch
// comes first, since it may reboot too. It stays requested until the next window opens.
func (m *member) automaticOSRequests(now time.Time) (requests []record.Request) {
	if m.Object == nil || !run.HasAgent(m.Object) || m.duplicateOf != nil {
		return nil
	}
	if m.patchesAutomatically() {
		requests = append(requests, record.Request{Kind: bootstrapv1.MaintenancePatch, Source: bootstrapv1.SourcePolicy, ID: m.windowID(now)})
	}
	if !m.allPolicies(func(a bootstrapv1.MaintenanceAutomatic) bool { return a.RebootRequired }) {
		return requests
	}
	if os := m.os(); os.Reboot == node.RebootRequired && !os.StillRequired {
		id := fmt.Sprintf("%s%.12s-in-boot-%.8s", requiredPrefix, os.RebootCause, os.BootID)
		requests = append(requests, record.Request{Kind: bootstrapv1.MaintenanceReboot, Source: bootstrapv1.SourcePolicy, ID: id})
	}
	return requests
}

// windowID is that of the node's latest automatic patch. A later one sorts after it.
func (m *member) windowID(now time.Time) string {
	opened := slices.MaxFunc(m.policies, func(a, b *policy) int { return a.opened.Compare(b.opened) }).opened
	if opened.IsZero() {
		opened = now.Truncate(day)
	}
	return windowPrefix + opened.UTC().Format(time.RFC3339)
}

// rebootToTry identifies, for a canary, what the pending automatic reboot would change. Flatcar names no packages, so the kernel counts too.
func (m *member) rebootToTry() string {
	if m.pending.Source != bootstrapv1.SourcePolicy || m.pending.Kind != bootstrapv1.MaintenanceReboot {
		return ""
	}
	os := m.os()
	return os.RebootCause + "/" + os.Kernel
}

// rebootForgottenAt is from when the cause of the latest required reboot may count as a new one, or zero.
func (m *member) rebootForgottenAt() time.Time {
	if m.Record.Rebooted.Cause == "" {
		return time.Time{}
	}
	return m.Record.Rebooted.Time.Add(rebootMemory)
}

func (m *member) patchFitness(request record.Request) Verdict {
	switch os := m.os(); {
	case !protocol.Understands(m.Object.Annotations, protocol.FieldPatch):
		return RefuseFor(request, bootstrapv1.WaitForAgentReason, "the node's agent is too old to patch: upgrade the node first")
	case !os.Reported():
		return Verdict{Wait: record.Wait{Reason: bootstrapv1.WaitForAgentReason, Message: "the agent has yet to report on the operating system"}}
	case os.PackageManager == "":
		return Refuse(request, "the host has neither apt nor dnf: replace the Machine, or use automatic.rebootRequired if it updates itself as Flatcar does")
	}
	return Verdict{}
}

// patchSettings merges the node's policies. A broken node returns to service only by a boot, which shows that it works as a whole.
func (m *member) patchSettings() node.Patch {
	patch := node.Patch{Updates: node.AllUpdates, Reboot: m.Record.Broken != "", RebootedFor: m.Record.Rebooted.Cause}
	for _, p := range m.policies {
		if p.Spec.Patch.Updates != node.AllUpdates {
			patch.Updates = node.SecurityUpdates
		}
		for _, pattern := range p.Spec.Patch.Hold {
			patch.Hold = with(patch.Hold, pattern)
		}
	}
	return patch
}
