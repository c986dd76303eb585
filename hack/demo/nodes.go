package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/test/scripted"
	"github.com/capkops/capkops/internal/test/testenv"
)

// agentPace is the time that a scripted agent takes for each of its steps.
const agentPace = 400 * time.Millisecond

// joinScriptedNodes plays the infrastructure provider and the kubelets, and returns an agent for each Node.
func (t *tour) joinScriptedNodes(ctx context.Context) (agents []*scripted.Agent, err error) {
	ca, _, err := t.store.CA()
	if err != nil {
		return nil, err
	}
	if _, err := testenv.PublishCAs(ctx, t.api.Client, ca); err != nil {
		return nil, err
	}
	trusted, err := scripted.TrustedKeys(ctx, t.api.Client, client.ObjectKeyFromObject(t.controlPlane))
	if err != nil {
		return nil, err
	}
	machines := &clusterv1.MachineList{}
	if err := t.api.Client.List(ctx, machines); err != nil {
		return nil, err
	}
	for i := range machines.Items {
		machine, secret := &machines.Items[i], &corev1.Secret{}
		if err := t.api.Client.Get(ctx, client.ObjectKeyFromObject(machine), secret); err != nil {
			return nil, err
		}
		n := scripted.NewNode(machine.Name, machine.Spec.Version)
		scripted.Announce(n, secret.Annotations[node.ConfigurationAnnotation], time.Now())
		if err := errors.Join(t.api.Create(ctx, n), t.api.Provision(ctx, machine, n.Spec.ProviderID)); err != nil {
			return nil, err
		}
		agents = append(agents, &scripted.Agent{Client: t.api.Client, Node: n.Name, Trusted: trusted, Now: time.Now})
	}
	return agents, await(ctx, "the Machines to have their Nodes", func(ctx context.Context) (bool, error) {
		err := t.api.Client.List(ctx, machines)
		return !slices.ContainsFunc(machines.Items, func(machine clusterv1.Machine) bool { return !machine.Status.NodeRef.IsDefined() }), err
	})
}

// runAgents returns when the context ends, or an agent fails.
func runAgents(ctx context.Context, agents []*scripted.Agent) error {
	err := wait.PollUntilContextCancel(ctx, agentPace, true, func(ctx context.Context) (bool, error) {
		for _, agent := range agents {
			if _, err := agent.Step(ctx); err != nil {
				return false, fmt.Errorf("the scripted agent of %s: %w", agent.Node, err)
			}
		}
		return false, nil
	})
	if ctx.Err() != nil {
		return nil //nolint:nilerr // The step was cut short by the end of the demo.
	}
	return err
}
