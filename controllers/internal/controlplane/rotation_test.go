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
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/workload"
)

type failingClusters struct{ clustercache.ClusterCache }

func (failingClusters) GetClient(context.Context, client.ObjectKey) (client.Client, error) {
	return nil, errors.New("the real cause")
}

func TestAFailureToReadTheWorkersIsReported(t *testing.T) {
	r := &Reconciler{Workload: &workload.Gate{Clusters: failingClusters{}, Limit: 1}}
	s := &scope{controlPlane: &controlplanev1.KopsManagedControlPlane{}, cluster: &clusterv1.Cluster{}}
	s.probe.At = time.Now()
	r.reportRotation(t.Context(), s)
	NewWithT(t).Expect(conditions.GetMessage(s.controlPlane, controlplanev1.CARotationSafeCondition)).To(ContainSubstring("the real cause"))
}
