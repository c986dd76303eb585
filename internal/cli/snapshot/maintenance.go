package snapshot

import (
	"cmp"
	"fmt"
	"slices"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// Canary is one that other nodes wait for.
type Canary struct {
	schedule.Canary
	// Approved says that the annotation is set, which the manager may not have seen yet.
	Approved bool
}

// Canaries leaves out those of rollouts that were withdrawn or have halted. It returns none if the slot table is damaged.
func (s *Snapshot) Canaries() (canaries []Canary) {
	if s.ControlPlane == nil {
		return nil
	}
	table, _ := schedule.ReadTable(s.ControlPlane.Annotations)
	for _, k := range table.Canaries {
		if !k.Underway() || k.Changed != "" || !s.hasGroup(k.Group) {
			continue
		}
		approves := func(annotations map[string]string) bool {
			return record.RequestID(annotations[node.ApproveAnnotation]) == k.Request.ID
		}
		if k.Group == "" {
			canaries = append(canaries, Canary{k, slices.ContainsFunc(s.Workers, func(w Worker) bool { return approves(w.Holder.GetAnnotations()) })})
		} else if d := s.Group(k.Group); d != nil {
			rollouts, _ := record.ReadRollouts(d)
			stopped := rollouts[k.Request.Kind].State == bootstrapv1.RolloutHalted || !slices.Contains(run.Requested(d.GetAnnotations(), k.Request.Source), k.Request)
			if k.Request.Source != bootstrapv1.SourceMachineDeployment || !stopped {
				canaries = append(canaries, Canary{k, approves(d.GetAnnotations())})
			}
		}
	}
	return canaries
}

// Describe says in one line what the canary tries, and how far it has come.
func (k Canary) Describe() string {
	var keys []string
	for _, n := range k.Nodes {
		keys = append(keys, n.Machine)
	}
	text := GroupTitle(k.Group)
	if k.Group == "" && Noun(keys...) == "Machine" {
		text = "Machines without a MachineDeployment"
	} else if k.Group == "" {
		text = "Nodes without a group"
	}
	text += fmt.Sprintf(": the canary of %s (%s) is %s", record.Describe(k.Request), cmp.Or(record.Summarize(keys), "no "+MemberNoun(k.Group)+" yet"), k.State)
	if k.Approved {
		text += ", and has been approved"
	}
	return text
}

// ApproveCommand is what lets the other nodes go, or nothing if they do not wait for that.
func (k Canary) ApproveCommand() string {
	if k.State != schedule.CanaryAwaitingApproval || k.Approved {
		return ""
	}
	return "capkops approve " + k.ApprovedOn()
}

// Halted reports whether a halt concerns the Snapshot's nodes.
func (s *Snapshot) Halted(halt schedule.Halt) bool {
	ofGroup := halt.Request.Source == bootstrapv1.SourceMachineDeployment || halt.Request.Source == bootstrapv1.SourceInPlaceUpdate
	ofPolicy := halt.Request.Source == bootstrapv1.SourcePolicy && slices.ContainsFunc(s.PoliciesOf(s.Workers...), func(p Policy) bool { return p.Name == halt.Owner })
	return s.scope.IsCluster() || (ofGroup && s.hasGroup(halt.Owner)) || ofPolicy ||
		slices.ContainsFunc(s.Workers, func(w Worker) bool { return w.Key() == halt.Machine })
}

// Holds names the pauses that capkops pause has set on the cluster, its groups and its nodes.
func (s *Snapshot) Holds() (holds []string) {
	add := func(name string) {
		holds = append(holds, fmt.Sprintf("maintenance of %[1]s is paused: lift that with capkops resume %[1]s", name))
	}
	if s.ControlPlane != nil && capi.OnHold(s.ControlPlane) {
		add("cluster/" + s.Cluster.Name)
	}
	for _, group := range s.Groups {
		if capi.OnHold(group) {
			add(record.GroupArgument(capi.Key(group)))
		}
	}
	for _, w := range s.Workers {
		if capi.OnHold(w.Holder) {
			add(record.NodeArgument(w.Key()))
		}
	}
	return holds
}
