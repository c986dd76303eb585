// The demo runs capkops against a real API server, Cluster API and kOps, all on loopback.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

func main() {
	keep := flag.Bool("keep", false, "stay up until interrupted")
	flag.Parse()
	log.SetLogger(klog.Background().V(1))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx, *keep)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func step(format string, args ...any) { fmt.Printf("\n==> "+format+"\n", args...) }

func run(ctx context.Context, keep bool) (err error) {
	dir, err := os.MkdirTemp("", "capkops-demo-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	step("Making a state store with kops create cluster and kops update cluster")
	releases := teststore.NewReleases()
	defer releases.Close()
	store, err := teststore.Metal(ctx, dir, teststore.MetalOptions{Releases: releases, ClusterName: "demo.example.com", Set: []string{"spec.assets.fileRepository=" + releases.URL}})
	if err != nil {
		return err
	}
	caCert, caKey, err := store.CA()
	if err != nil {
		return err
	}

	step("Starting etcd, kube-apiserver and Cluster API; this API server also stands in for the kOps cluster's")
	api, err := testenv.StartAPIServer(testenv.Options{
		Core:     true,
		StandIns: []testenv.StandIn{{ClusterName: store.ClusterName, CACert: caCert, CAKey: caKey}},
	})
	if err != nil {
		return err
	}
	defer func() {
		step("Stopping")
		err = errors.Join(err, api.Stop())
	}()

	step("Starting capkops-manager")
	manager, err := startManager(ctx, api, store.URL())
	if err != nil {
		return err
	}
	defer manager.Kill()

	if err := (&tour{api: api, store: store, releases: releases}).run(ctx, keep); err != nil {
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		return fmt.Errorf("%w\nThe manager's log:\n%s", err, manager.Log())
	}
	return nil
}

func startManager(ctx context.Context, api *testenv.APIServer, storeURL string) (*testenv.Process, error) {
	user, err := api.ManagerUser(ctx)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := user.KubeConfig()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(api.Dir, "manager.kubeconfig")
	if err := os.WriteFile(path, kubeconfig, 0o600); err != nil {
		return nil, err
	}
	health, err := testenv.FreeAddress()
	if err != nil {
		return nil, err
	}
	manager, err := api.StartProcess(exec.Command("bin/capkops-manager", "--kubeconfig="+path, "--allowed-state-stores="+storeURL,
		"--store-refresh-interval=2s", "--health-addr="+health, "--diagnostics-address=0"))
	if err != nil {
		return nil, err
	}
	if err := manager.WaitReady(health); err != nil {
		manager.Kill()
		return nil, err
	}
	return manager, nil
}
