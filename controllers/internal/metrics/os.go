package metrics

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
)

var (
	reboots        = gauge("capkops_nodes_reboot", "Nodes by whether their operating system asks for a reboot.", "state")
	kernels        = gauge("capkops_nodes_kernel", "Nodes by the release of their running kernel.", "kernel")
	updates        = gauge("capkops_security_updates_pending", "Packages with a pending security update, summed over the nodes that know.")
	updatesUnknown = gauge("capkops_nodes_security_updates_unknown", "Nodes whose pending security updates are unknown.")
)

const rebootUnknown = string(node.RebootUnknown)

// joinedNode is a Machine or a KopsNode that has had a Node.
type joinedNode struct {
	nodeName string
	record   *record.Record
}

// emitOS counts a node that cannot be read as unknown. It gives no zero that rests on no node's word.
func emitOS(emit emitter, joined []joinedNode, nodes map[string]*corev1.Node) {
	byNeed, byKernel := counts{}, counts{}
	var pending, known float64
	for _, one := range joined {
		n := nodes[one.nodeName]
		os := record.OSOf(n, one.record)
		byNeed[rebootState(os)]++
		if n != nil {
			byKernel[cmp.Or(os.Kernel, n.Status.NodeInfo.KernelVersion, "unknown")]++
		}
		if os.SecurityUpdates != nil {
			pending, known = pending+float64(*os.SecurityUpdates), known+1
		}
	}
	all := float64(len(joined))
	emit(reboots, byNeed[rebootUnknown], rebootUnknown)
	if byNeed[rebootUnknown] < all {
		for _, state := range []string{bootstrapv1.RebootRequiredReason, bootstrapv1.RebootStillRequiredReason, bootstrapv1.RebootNotRequiredReason} {
			emit(reboots, byNeed[state], state)
		}
	}
	for kernel, n := range byKernel.bounded() {
		emit(kernels, n, kernel)
	}
	emit(updatesUnknown, all-known)
	if known > 0 {
		emit(updates, pending)
	}
}

func rebootState(os record.OS) string {
	switch {
	case os.StillRequired:
		return bootstrapv1.RebootStillRequiredReason
	case os.Reboot == node.RebootRequired:
		return bootstrapv1.RebootRequiredReason
	case os.Reboot == node.RebootNotRequired:
		return bootstrapv1.RebootNotRequiredReason
	}
	return rebootUnknown
}
