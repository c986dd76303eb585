package cli

import (
	"context"
	"fmt"
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// checkTypes refuses work that a node never has, which would also halt its group's rollout.
// Whoever may not list a group's nodes may ask all the same, and gets the manager's refusal.
func (r *request) checkTypes(ctx context.Context, s *session) error {
	if !r.scope().OfKopsNodes() {
		return nil
	}
	holders, err := s.holdersIn(ctx, r.subject)
	if err != nil && !isPermanent(err) {
		return err
	}
	for _, holder := range holders {
		if why := run.TypeRefusal(capi.TypeOf(holder), r.work); why != "" {
			return fmt.Errorf("the %s of %s would be refused, so nothing was changed: %s", r.verb, r.subject, why)
		}
	}
	return nil
}

// warnOfNeedsUpdate goes by the KopsNodes alone if the rest of the cluster cannot be read.
func (r *request) warnOfNeedsUpdate(ctx context.Context, s *session) {
	if !run.KindOf(r.work).NeedsTarget || !r.scope().OfKopsNodes() || r.kind == kindPool {
		return
	}
	var workers []snapshot.Worker
	if cluster := (&clusterv1.Cluster{}); s.get(ctx, r.cluster, cluster) == nil {
		if read, err := snapshot.Read(ctx, s, cluster, s.workloadTimeout); err == nil && read.ControlPlane != nil {
			// The manager then refuses to change them.
			if !read.ControlPlane.Spec.Enroll.AllowWorkerUpgrades {
				return
			}
			workers = read.Within(r.scope()).Workers
		}
	}
	if workers == nil {
		holders, _ := s.holdersIn(ctx, r.subject) // The run's result repeats the warning.
		for _, holder := range holders {
			workers = append(workers, snapshot.Worker{Holder: holder})
		}
	}
	if keys := snapshot.Keys(slices.DeleteFunc(workers, func(w snapshot.Worker) bool { return !w.StaysNeedsUpdate() })); len(keys) > 0 {
		s.errOut.Line(term.Yellow, "Warning: %s: %s", nameNodes(keys), run.NeedsUpdateWarning)
	}
}

// nameNodes gives the kind of some nodes, and the first few names.
func nameNodes(keys []string) string {
	if len(keys) == 1 {
		return record.NameNode(keys[0])
	}
	return snapshot.Noun(keys...) + "s " + record.Summarize(snapshot.Names(keys))
}

// versionAdvice says where the version of nodes comes from that take no --to.
func (r *request) versionAdvice() string {
	switch nodeType := capi.TypeOf(r.object); {
	case r.kind == kindPool || nodeType == bootstrapv1.NodeTypeMachinePool:
		return "set the MachinePool's spec.template.spec.version, and upgrade without --to"
	case r.scope().OfKopsNodes():
		return "kOps's own nodes get the state store's version, so set kubernetesVersion with kops edit cluster, apply that, and upgrade without --to"
	}
	return "give md/NAME, or set spec.version on a Machine that has no MachineDeployment"
}
