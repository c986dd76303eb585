package workload

import (
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/test/testenv"
)

func TestAClusterIsFirstTriedWhenItsKubeconfigAppears(t *testing.T) {
	ctrl.SetLogger(logr.Discard())
	g, ctx := NewWithT(t), t.Context()
	g.SetDefaultEventuallyTimeout(2 * time.Minute)
	api, err := testenv.StartAPIServer(testenv.Options{})
	g.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { g.Expect(api.Stop()).To(Succeed()) })
	mgr, err := ctrl.NewManager(api.Config, ctrl.Options{
		Scheme: api.Scheme, Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
	})
	g.Expect(err).NotTo(HaveOccurred())
	clusters, err := Connect(ctx, mgr, "ours", 1)
	g.Expect(err).NotTo(HaveOccurred())
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()
	t.Cleanup(func() { g.Expect(<-stopped).To(Succeed()) })

	create := func(name, filter string) client.ObjectKey {
		cluster, _ := testenv.NewCluster(metav1.NamespaceDefault, name, controlplanev1.KopsManagedControlPlaneSpec{})
		cluster.Labels = map[string]string{clusterv1.WatchLabel: filter}
		g.Expect(api.CreateProvisioned(ctx, cluster)).To(Succeed())
		return client.ObjectKeyFromObject(cluster)
	}
	supply := func(cluster client.ObjectKey) {
		g.Expect(api.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: cluster.Name + "-kubeconfig"}, Data: map[string][]byte{"value": api.Kubeconfig},
		})).To(Succeed())
	}
	connection := func(cluster client.ObjectKey) func() error {
		return func() error {
			_, err := clusters.GetClient(ctx, cluster)
			return err
		}
	}
	late, theirs, early := create("late", "ours"), create("theirs", "theirs"), create("early", "ours")
	supply(theirs)
	supply(early)
	g.Eventually(connection(early)).Should(Succeed())
	g.Expect(clusters.GetHealthCheckingState(ctx, late).ConsecutiveFailures).To(BeZero(), "a failed attempt delays the next by 30 s")

	supply(late)
	g.Eventually(connection(late)).Should(Succeed())
	g.Expect(connection(theirs)()).To(MatchError(clustercache.ErrClusterNotConnected))
}
