package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/test/teststore"
)

const (
	waitingSpan   = 45 * time.Second
	missingSecret = "absent-file"
	// Each of these is a MachineDeployment of one Machine.
	lacksSecret = "missing-secret"
	lacksWindow = "closed-window"
)

// storeReads holds the time of each request to the store.
type storeReads struct {
	mutex sync.Mutex
	times []time.Time
}

func (s *storeReads) note(string) teststore.Fault {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.times = append(s.times, time.Now())
	return teststore.NoFault
}

func (s *storeReads) between(from, to time.Time) []time.Time {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.DeleteFunc(slices.Clone(s.times), func(t time.Time) bool { return t.Before(from) || !t.Before(to) })
}

// measureWaiting compares requests that cannot start with no request at all. The store is read less
// often than a span lasts, so each span starts just after such a read, and any read within it is extra.
func (b *bench) measureWaiting(ctx context.Context) error {
	file := bootstrapv1.File{Path: "/etc/bench", ContentFrom: &bootstrapv1.FileSource{Secret: bootstrapv1.SecretKey{Name: missingSecret, Key: "content"}}}
	if err := errors.Join(
		b.createDeployment(ctx, lacksSecret, 1, bootstrapv1.KopsConfigSpec{Files: []bootstrapv1.File{file}}),
		b.createPolicy(ctx, lacksSecret, bootstrapv1.KopsMaintenancePolicySpec{}),
		b.createDeployment(ctx, lacksWindow, 1, bootstrapv1.KopsConfigSpec{}),
		b.createPolicy(ctx, lacksWindow, closedWindow()),
	); err != nil {
		return err
	}
	reads := &storeReads{}
	b.S3.SetFaultFunc(reads.note)
	table := newTable()
	fmt.Fprintf(table, "\n%s after the first write\tstore reads\tAPI reads\twrites\tto an object already written\twritten\n", waitingSpan)
	for _, c := range []struct{ name, deployment, cause string }{
		{"no request", "", ""}, {"a missing Secret", lacksSecret, missingSecret}, {"a closed window", lacksWindow, "window"},
	} {
		progress("waiting with %s", c.name)
		if err := errors.Join(b.awaitRest(ctx), b.awaitRefresh(ctx, reads)); err != nil {
			return err
		}
		row, err := b.measureSpan(ctx, reads, c.deployment, c.cause)
		if err != nil {
			return fmt.Errorf("with %s: %w", c.name, err)
		}
		fmt.Fprintf(table, "%s\t%s\n", c.name, row)
	}
	return table.Flush()
}

// awaitRefresh returns once the manager has next read the store.
func (b *bench) awaitRefresh(ctx context.Context, reads *storeReads) error {
	began := time.Now()
	return b.await(ctx, 100*time.Millisecond, patience, func() (string, error) {
		if times := reads.between(began, time.Now()); len(times) == 0 || time.Since(times[len(times)-1]) < time.Second {
			return "the manager has not finished a read of the store", nil
		}
		return "", nil
	})
}

// measureSpan asks for an upgrade of the deployment's Machine, if there is one, and withdraws it afterward.
func (b *bench) measureSpan(ctx context.Context, reads *storeReads, deployment, cause string) (row string, err error) {
	began, machine := time.Now(), &clusterv1.Machine{ObjectMeta: named(machineName(deployment, 0))}
	from, written := began, sets.New[string]()
	if deployment != "" {
		first, err := b.beginWaiting(ctx, machine, cause)
		if err != nil {
			return "", err
		}
		from = first.Received.Add(time.Nanosecond)
		written.Insert(objectOf(first))
	}
	to := from.Add(waitingSpan)
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case <-time.After(time.Until(to) + time.Second):
	}
	requests, err := b.audit.between(from, to)
	if err != nil {
		return "", err
	}
	row = fmt.Sprintf("%d\t%s", len(reads.between(from, to)), describeWrites(requests, written))
	if deployment == "" {
		return row, nil
	}
	if wait, err := b.waitOf(ctx, machine); err != nil || wait == "" {
		return "", errors.Join(errors.New("the request no longer waits"), err)
	}
	return row, b.API.Client.Patch(ctx, machine, mergePatch(`{"metadata":{"annotations":{%q:null}}}`, node.UpgradeAnnotation))
}

// beginWaiting returns the manager's first write, once the request waits for the cause.
func (b *bench) beginWaiting(ctx context.Context, machine *clusterv1.Machine, cause string) (request, error) {
	began := time.Now()
	if err := b.requestUpgrade(ctx, machine); err != nil {
		return request{}, err
	}
	var written []request
	if err := b.await(ctx, 100*time.Millisecond, waitingSpan, func() (string, error) {
		wait, waitErr := b.waitOf(ctx, machine)
		requests, auditErr := b.audit.between(began, time.Now())
		if written = writes(requests); len(written) == 0 || !strings.Contains(wait, cause) {
			return fmt.Sprintf("the request waits with %q, which does not mention %q", wait, cause), errors.Join(waitErr, auditErr)
		}
		return "", nil
	}); err != nil {
		return request{}, err
	}
	return written[0], nil
}

func (b *bench) waitOf(ctx context.Context, machine *clusterv1.Machine) (string, error) {
	if err := b.API.Client.Get(ctx, client.ObjectKeyFromObject(machine), machine); err != nil {
		return "", err
	}
	record, err := bootstrapv1.MaintenanceOf(machine)
	if record.Waiting == nil {
		return "", err
	}
	return record.Waiting.Message, nil
}

// objectOf takes the events about an object for one, although each has a suffix of its own.
func objectOf(r request) string {
	name := r.ObjectRef.Name
	if r.ObjectRef.Resource == "events" {
		name, _, _ = strings.Cut(name, ".")
	}
	return r.cluster() + " " + r.resource() + " " + name
}

// describeWrites tells repeated writes apart, because several objects each report a wait once.
func describeWrites(requests []request, written sets.Set[string]) string {
	all, repeated, byResource := writes(requests), 0, map[string]int{}
	for _, r := range all {
		if written.Has(objectOf(r)) {
			repeated++
		}
		written.Insert(objectOf(r))
		byResource[r.resource()]++
	}
	var parts []string
	for _, resource := range slices.Sorted(maps.Keys(byResource)) {
		parts = append(parts, fmt.Sprint(byResource[resource], " ", resource))
	}
	return fmt.Sprintf("%d\t%d\t%d\t%s", len(requests)-len(all), len(all), repeated, strings.Join(parts, ", "))
}
