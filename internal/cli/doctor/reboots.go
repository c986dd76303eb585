package doctor

import (
	"context"
	"slices"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/cli/snapshot"
)

// checkReboots says nothing of a cluster where no agent reports on the operating system, and no policy needs that.
func (d *doctor) checkReboots(ctx context.Context) finding {
	f := d.each("no node still asks for one after its reboot", d.checkReboot)(ctx)
	if f.verdict == passed && !slices.ContainsFunc(d.passing, func(w snapshot.Worker) bool { return w.OS().Reported() }) {
		return finding{}
	}
	return f
}

func (d *doctor) checkReboot(_ context.Context, w snapshot.Worker) finding {
	os := w.OS()
	if os.StillRequired {
		return found(warning, "it still asks for a reboot after one for the same cause, and gets no other without a request: %s", os.RebootReason).
			fix("on the host, find what a reboot does not clear, such as a boot loader that starts an older kernel; then run capkops reboot -n %s %s, or replace the Machine",
				d.Cluster.Namespace, w.Key())
	}
	for _, p := range d.PoliciesOf(w) {
		switch automatic := p.Spec.Automatic; {
		case w.Node == nil:
		case !os.Reported() && isEnrolled(w) && (automatic.RebootRequired || automatic.Patch):
			return found(warning, "its agent has not reported on its operating system, so KopsMaintenancePolicy %s neither reboots nor patches it", p.Name).
				fix("if that lasts, see journalctl -u capkops-agent on the host")
		case !os.Reported() && (automatic.RebootRequired || automatic.Patch):
			return found(warning, "no agent reports on its operating system, so KopsMaintenancePolicy %s neither reboots nor patches it", p.Name).
				fix("capkops upgrade -n %s %s installs a current agent; a node that has none must be replaced", d.Cluster.Namespace, w.Key())
		case os.PackageManager == "" && automatic.Patch:
			return found(warning, "its host has neither apt nor dnf, so KopsMaintenancePolicy %s does not patch it", p.Name).
				fix("give it a policy without automatic.patch; automatic.rebootRequired suits a host that updates itself, as Flatcar does")
		case os.Reboot == node.RebootUnknown && automatic.RebootRequired:
			return found(warning, "whether it needs one is unknown, so KopsMaintenancePolicy %s does not reboot it: %s", p.Name, os.RebootReason).
				fix("if that lasts, fix it on the host; the agent checks again by itself")
		}
	}
	return finding{}
}
