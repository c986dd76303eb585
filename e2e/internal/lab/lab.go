// Package lab drives the end-to-end lab from inside it: a management cluster on kind, kOps
// clusters on bare metal and on a mock of AWS, and hosts that join them. docs/development/lab.md describes the whole.
package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The Kubernetes releases on the file server. The store and the control plane are at the newer.
const (
	OldKubernetesVersion = "v1.33.4"
	KubernetesVersion    = "v1.34.3"
)

const (
	// Address is where hosts and pods reach the lab's servers.
	Address = "10.77.0.1"
	// FilesURL is the file server.
	FilesURL = "http://" + Address + ":8080"
	// StateStore holds the kOps cluster KopsClusterName, whose workers are in InstanceGroup.
	StateStore      = "s3://" + bucket
	KopsClusterName = "lab.k8s.local"
	InstanceGroup   = "nodes-main"
	// Image is on every host. It is BusyBox, and sleeps unless it is given a command.
	Image = "registry.k8s.io/pause:3.10.1"
	// NetworkAgentImage is on every bare-metal host, and runs e2e/cmd/lab-network-agent.
	NetworkAgentImage = "lab.invalid/network-agent:lab"
	// Version is the release of capkops that the lab builds.
	Version = "v0.1.0-lab"
	// NextVersion is that of a second build of the agent.
	NextVersion = "v0.1.1-lab"
)

// The only keys that the lab's S3 server accepts.
const (
	S3Endpoint        = "http://" + Address + ":9000"
	S3AccessKeyID     = "lab"
	S3SecretAccessKey = "lab-secret"
)

// Administrators' kubeconfigs.
const (
	ManagementKubeconfig = "/lab/management.kubeconfig"
	WorkloadKubeconfig   = workloadDir + "/admin.kubeconfig"
)

const (
	bucket      = "kops-state"
	filesDir    = "/lab/files"
	workloadDir = "/lab/workload"
	releaseDir  = "/lab/repository/" + Version
	kindNode    = "kind-control-plane"
)

// Lab is a running lab. Its clients are administrators', and have no cache.
type Lab struct {
	Management client.WithWatch
	// Workload is replaced by Use and RestartControlPlane.
	Workload client.WithWatch
	// Keep leaves the objects and hosts of a failed test in place.
	Keep bool

	installed, installedAWS bool
	running                 KopsCluster
	// awsClusters is nil until the lab's AWS has been started.
	awsClusters *sync.Map
}

// Start readies the lab for a run. Of an earlier run it keeps only kind and Cluster API's core.
func Start(ctx context.Context) (*Lab, error) {
	if _, err := os.Stat("/lab/ready"); err != nil {
		return nil, errors.New("these tests run only inside the lab: use make test-e2e")
	}
	l := &Lab{}
	if err := removeContainers(ctx); err != nil {
		return nil, err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return timed("the management cluster", func() error { return l.startManagement(groupCtx) })
	})
	group.Go(func() error { return timed("the store", func() error { return createStore(groupCtx) }) })
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return l, startService(ctx, "infrastructure-provider", nil, "lab-services", "provider")
}

// SaveLogs writes every log and object, as they are now, into a directory of the run's artifacts.
func SaveLogs(ctx context.Context, name string) error {
	if _, err := Run(ctx, "/lab/src/scripts/collect-logs.sh", name); err != nil {
		return fmt.Errorf("saving logs: %w", err)
	}
	return nil
}
