package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

const (
	replicas = 3
	patience = 5 * time.Minute
)

// tour is what the demo shows once its servers run.
type tour struct {
	api      *testenv.APIServer
	store    *teststore.MetalStore
	releases *teststore.Releases

	cluster      *clusterv1.Cluster
	controlPlane *controlplanev1.KopsManagedControlPlane
}

func (t *tour) run(ctx context.Context, keep bool) error {
	if err := t.showSecret(ctx); err != nil {
		return err
	}
	step("No host boots here. From now on SCRIPTED AGENTS stand in for the %d nodes: they answer the manager and change nothing", replicas)
	agents, err := t.joinScriptedNodes(ctx)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { return runAgents(ctx, agents) })
	running.Go(func() error {
		defer stop()
		if err := t.showRollout(ctx); err != nil || !keep {
			return err
		}
		step("Staying up until Ctrl-C, with the scripted agents. In another terminal:")
		fmt.Printf("export KUBECONFIG=%s\nexport KOPS_STATE_STORE=%s KOPS_CLUSTER_NAME=%s\n", t.api.KubeconfigPath(), t.store.URL(), t.store.ClusterName)
		fmt.Printf("bin/capkops status\nbin/capkops reboot md/workers --dry-run\n%s get kopsconfigs\n", filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "kubectl"))
		<-ctx.Done()
		return nil
	})
	return running.Wait()
}

func await(ctx context.Context, what string, done wait.ConditionWithContextFunc) error {
	if err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, patience, true, done); err != nil {
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	return nil
}

// capkops shows a command of the real CLI with its output, and fails unless it exits with the status.
func (t *tour) capkops(ctx context.Context, status int, arguments string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	fmt.Println("$ capkops", arguments)
	command := exec.CommandContext(ctx, "bin/capkops", strings.Fields(arguments)...)
	command.Env, command.Stdout, command.Stderr = []string{"KUBECONFIG=" + t.api.KubeconfigPath()}, os.Stdout, os.Stderr
	if err := command.Run(); command.ProcessState.ExitCode() != status {
		return errors.Join(fmt.Errorf("capkops %s did not exit with status %d", arguments, status), err)
	}
	return nil
}
