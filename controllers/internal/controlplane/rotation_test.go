package controlplane

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/daemonpods"
	"github.com/capkops/capkops/controllers/internal/workload"
)

// failingClusters has only DaemonSet pods that can be read, if it has a client for them.
type failingClusters struct {
	clustercache.ClusterCache
	daemonPods client.Client
}

func (failingClusters) GetClient(context.Context, client.ObjectKey) (client.Client, error) {
	return nil, errors.New("the real cause")
}

func (c failingClusters) GetUncachedClient(context.Context, client.ObjectKey) (client.Client, error) {
	if c.daemonPods == nil {
		return nil, errors.New("no pods")
	}
	return c.daemonPods, nil
}

func (c failingClusters) GetReader(context.Context, client.ObjectKey) (client.Reader, error) {
	return c.daemonPods, nil
}

func (failingClusters) Watch(context.Context, client.ObjectKey, clustercache.Watcher) error {
	return nil
}

func TestAFailureToReadTheWorkersIsReported(t *testing.T) {
	for cause, clusters := range map[string]failingClusters{"the real cause": {daemonPods: fake.NewFakeClient()}, "no pods": {}} {
		g, r := NewWithT(t), &Reconciler{Workload: &workload.Gate{Clusters: clusters, Limit: 1}, DaemonPods: &daemonpods.Tracker{Clusters: clusters}}
		g.Expect(r.DaemonPods.Reconcile(t.Context(), ctrl.Request{})).Error().NotTo(HaveOccurred())
		s := &scope{controlPlane: &controlplanev1.KopsManagedControlPlane{}, cluster: &clusterv1.Cluster{}}
		s.probe.At = time.Now()
		r.reportRotation(t.Context(), s)
		g.Expect(conditions.GetMessage(s.controlPlane, controlplanev1.CARotationSafeCondition)).To(ContainSubstring(cause))
	}
}
