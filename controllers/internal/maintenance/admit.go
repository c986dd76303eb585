package maintenance

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/maintenance/decide"
)

// admit lets workloads onto a new node. The Machine's mark goes first: a Node whose taint is gone
// must never pass for new again.
func (p *pass) admit(ctx context.Context, m *decide.Machine) error {
	if !p.world.Admits(m) {
		if decide.AwaitsAgent(m) {
			p.wakeIn(longPoll)
		}
		return nil
	}
	if metav1.HasAnnotation(m.ObjectMeta, node.AwaitsPackagesAnnotation) {
		updated := m.DeepCopy()
		delete(updated.Annotations, node.AwaitsPackagesAnnotation)
		if err := p.Client.Patch(ctx, updated, lockedPatch(m.Machine), client.FieldOwner(fieldOwner)); err != nil {
			return fmt.Errorf("admitting Machine %s: %w", m.Name, err)
		}
		m.Machine = updated
	}
	if !decide.Tainted(m.Node) {
		return nil
	}
	n := m.Node.DeepCopy()
	n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, decide.IsPackagesTaint)
	if err := p.workload.Patch(ctx, n, lockedPatch(m.Node)); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("removing the taint of Node %s: %w", n.Name, err)
	}
	if m.Node = n; m.Packages.Lacking() {
		p.announce(ctx, m, decide.Event{Warning: true, Reason: "PackagesSkipped", Message: "the node cannot take packages, and takes workloads without them"})
	}
	return nil
}

// packageNews reports whether a change of a Node may change its packages or free it.
func packageNews(old client.Object, n *corev1.Node) bool {
	before, _ := old.(*corev1.Node)
	if before == nil {
		return decide.Tainted(n)
	}
	return decide.Tainted(before) != decide.Tainted(n) || (decide.Tainted(n) && annotationsDiffer(before, n, node.ComponentAnnotationPrefix+"agent"))
}
