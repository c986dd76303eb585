package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/test/scripted"
)

// follow shows see every object of a kind and then each change. An error from it ends the benchmark.
func follow[T client.Object](ctx context.Context, b *bench, watches cache.Cache, kind T, see func(T) error) error {
	informer, err := watches.GetInformer(ctx, kind)
	if err != nil {
		return err
	}
	handle := func(object any) {
		if err := see(object.(T)); err != nil {
			b.fail(err)
		}
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: handle, UpdateFunc: func(_, object any) { handle(object) }})
	return err
}

// startAgents gives each node an agent. They all read their Nodes from one watch, which also wakes them.
func (r *rollout) startAgents(ctx context.Context, watches cache.Cache) error {
	trusted, err := scripted.TrustedKeys(ctx, r.API.Client, client.ObjectKeyFromObject(r.cluster))
	if err != nil {
		return err
	}
	c, err := client.New(r.API.Config, client.Options{
		Scheme: r.API.Scheme, Cache: &client.CacheOptions{Reader: watches, DisableFor: []client.Object{&corev1.Secret{}}},
	})
	if err != nil {
		return err
	}
	wake := map[string]chan struct{}{}
	for i := range r.machines {
		name, changed := machineName(rolled, i), make(chan struct{}, 1)
		wake[name] = changed
		go func() {
			if err := r.runAgent(ctx, &scripted.Agent{Client: c, Node: name, Trusted: trusted, Now: time.Now}, changed); err != nil {
				r.fail(fmt.Errorf("the agent of %s: %w", name, err))
			}
		}()
	}
	return follow(ctx, r.bench, watches, &corev1.Node{}, func(n *corev1.Node) error {
		select {
		case wake[n.Name] <- struct{}{}:
		default:
		}
		return r.seen.seeNode(n)
	})
}

// runAgent spends all of its time in applying, and none in preparing.
func (r *rollout) runAgent(ctx context.Context, agent *scripted.Agent, changed <-chan struct{}) error {
	var applied <-chan time.Time
	agent.HoldAt = node.StateApplying
	agent.OnApply = func(n *corev1.Node) {
		applied = time.After(r.agentTime)
		if err := r.seen.beginApply(n, r.workloads.podsOn(n.Name)); err != nil {
			r.fail(err)
		}
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-applied:
			r.seen.endApply(agent.Node)
			agent.HoldAt = ""
		}
		for moved := true; moved; {
			var err error
			if moved, err = agent.Step(ctx); err != nil {
				return err
			}
		}
	}
}
