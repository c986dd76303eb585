package main

import (
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// observer times the rollout and checks its rules. A watch gives the changes of one kind in the
// order in which they were stored, so no limit can be exceeded unseen.
type observer struct {
	limit int

	mutex sync.Mutex
	// starts and ends are those of all runs, in order.
	starts, ends []time.Time
	running      map[string]phaseStart
	inPhase      map[bootstrapv1.MaintenancePhase]time.Duration
	cordoned     sets.Set[string]
	mostCordoned int
	// applied holds the nodes whose host has changed, and applying those where it is changing.
	applied, applying sets.Set[string]
}

type phaseStart struct {
	phase bootstrapv1.MaintenancePhase
	since time.Time
}

func newObserver(limit int) *observer {
	return &observer{
		limit: limit, running: map[string]phaseStart{}, inPhase: map[bootstrapv1.MaintenancePhase]time.Duration{},
		cordoned: sets.New[string](), applied: sets.New[string](), applying: sets.New[string](),
	}
}

func (o *observer) seeRecord(machine string, record bootstrapv1.MaintenanceRecord, now time.Time) error {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	last, wasRunning := o.running[machine]
	if wasRunning {
		o.inPhase[last.phase] += now.Sub(last.since)
	}
	switch {
	case record.Run != nil:
		o.running[machine] = phaseStart{record.Run.Phase, now}
		if !wasRunning {
			o.starts = append(o.starts, now)
		}
	case wasRunning:
		delete(o.running, machine)
		o.ends = append(o.ends, now)
	}
	for _, result := range record.Results {
		if result.Outcome != bootstrapv1.OutcomeSucceeded {
			return fmt.Errorf("the upgrade of %s ended as %s: %s", machine, result.Outcome, result.Message)
		}
	}
	if len(o.running) > o.limit {
		return fmt.Errorf("%d Machines have a run, and the limit is %d", len(o.running), o.limit)
	}
	return nil
}

func (o *observer) seeNode(n *corev1.Node) error {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if !n.Spec.Unschedulable {
		// An earlier state of the Node may still be on its way here when the agent begins.
		if o.cordoned.Has(n.Name) && o.applying.Has(n.Name) {
			return fmt.Errorf("node %s was uncordoned while its host was changing", n.Name)
		}
		o.cordoned.Delete(n.Name)
		return nil
	}
	o.mostCordoned = max(o.mostCordoned, o.cordoned.Insert(n.Name).Len())
	if o.mostCordoned > o.limit {
		return fmt.Errorf("%d Nodes are cordoned, and the limit is %d", o.mostCordoned, o.limit)
	}
	return nil
}

func (o *observer) beginApply(n *corev1.Node, podsLeft int) error {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	switch {
	case !n.Spec.Unschedulable:
		return fmt.Errorf("node %s was upgraded without a cordon", n.Name)
	case podsLeft > 0:
		return fmt.Errorf("node %s was upgraded with %d pods on it", n.Name, podsLeft)
	case o.applied.Has(n.Name):
		return fmt.Errorf("node %s was upgraded twice", n.Name)
	}
	o.applied.Insert(n.Name)
	o.applying.Insert(n.Name)
	return nil
}

func (o *observer) endApply(name string) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.applying.Delete(name)
}

func (o *observer) ended() int {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return len(o.ends)
}

// timings are the observer's figures, in seconds.
type timings struct {
	// firstSlots is how long it took from the request until every slot had been taken once.
	firstSlots float64
	// retaken holds, for each run that needed a used slot, how long that slot had been free.
	retaken      []float64
	inPhase      map[bootstrapv1.MaintenancePhase]float64
	mostCordoned int
}

// finish checks that the rollout did all of its work, and left none.
func (o *observer) finish(machines int, requested time.Time) (timings, error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if o.applied.Len() != machines || len(o.ends) < machines || len(o.running) > 0 || o.cordoned.Len() > 0 {
		return timings{}, fmt.Errorf("the rollout is complete, but of %d nodes %d were upgraded, %d ended a run, %d have one and %d are cordoned",
			machines, o.applied.Len(), len(o.ends), len(o.running), o.cordoned.Len())
	}
	t := timings{firstSlots: o.starts[o.limit-1].Sub(requested).Seconds(), inPhase: map[bootstrapv1.MaintenancePhase]float64{}, mostCordoned: o.mostCordoned}
	// Slots have no identity, so each run is taken to get the one that has been free the longest.
	for i, start := range o.starts[o.limit:] {
		t.retaken = append(t.retaken, start.Sub(o.ends[i]).Seconds())
	}
	for phase, total := range o.inPhase {
		t.inPhase[phase] = total.Seconds() / float64(machines)
	}
	return t, nil
}
