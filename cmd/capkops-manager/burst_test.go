package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

// burst is one cluster, with a store of its own behind S3, to which a test adds Machines.
type burst struct {
	*WithT
	t       *testing.T
	api     *testenv.APIServer
	store   *teststore.Store
	s3      *teststore.S3
	cluster *clusterv1.Cluster
	version string
	count   int
}

func newBurst(t *testing.T, api *testenv.APIServer, original *teststore.Store, namespace, name string, endpoint clusterv1.APIEndpoint) *burst {
	b := &burst{WithT: NewWithT(t), t: t, api: api, store: &teststore.Store{Dir: t.TempDir(), ClusterName: original.ClusterName}}
	b.Expect(os.CopyFS(filepath.Clean(b.store.Path("")), os.DirFS(original.Path("")))).To(Succeed())
	b.s3 = teststore.NewS3(b.store.Dir)
	t.Cleanup(b.s3.Close)
	b.version = b.group().KubernetesVersion()

	var controlPlane *controlplanev1.KopsManagedControlPlane
	b.cluster, controlPlane = testenv.NewCluster(namespace, name, controlplanev1.KopsManagedControlPlaneSpec{
		StateStore:           controlplanev1.StateStore{URL: b.s3.URL, CredentialsSecretName: name + "-store"},
		ClusterName:          b.store.ClusterName,
		ControlPlaneEndpoint: endpoint,
		Nodeup:               teststore.NodeupDigests(),
		NodeupVersion:        teststore.NodeupVersion,
	})
	b.Expect(client.IgnoreAlreadyExists(api.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))).To(Succeed())
	b.Expect(api.Create(t.Context(), b.s3.Credentials(namespace, name+"-store"))).To(Succeed())
	b.Expect(api.CreateProvisioned(t.Context(), b.cluster, controlPlane)).To(Succeed())
	return b
}

func (b *burst) group() *bootstrap.Group {
	snapshot, err := bootstrap.Read(b.t.Context(), bootstrap.Source{StateStore: b.store.URL(), ClusterName: b.store.ClusterName, Nodeup: teststore.NodeupDigests()})
	b.Expect(err).NotTo(HaveOccurred())
	group, err := snapshot.Group(b.t.Context(), "", "")
	b.Expect(err).NotTo(HaveOccurred())
	return group
}

// current is the user data that the store, as it is now, gives.
func (b *burst) current() string {
	rendered, err := b.group().Render(bootstrap.Request{})
	b.Expect(err).NotTo(HaveOccurred())
	return string(rendered.UserData)
}

func (b *burst) add(count int) (last *clusterv1.Machine) {
	for range count {
		b.count++
		var err error
		last, err = b.api.CreateMachine(b.t.Context(), b.cluster, fmt.Sprint(b.cluster.Name, "-", b.count), b.version, "KopsConfig", &bootstrapv1.KopsConfig{})
		b.Expect(err).NotTo(HaveOccurred())
	}
	return last
}

func (b *burst) list(list client.ObjectList) error {
	return b.api.Client.List(b.t.Context(), list, client.InNamespace(b.cluster.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: b.cluster.Name})
}

// unready lists what the KopsConfigs that are not ready say.
func (b *burst) unready() ([]string, error) {
	configs := &bootstrapv1.KopsConfigList{}
	err := b.list(configs)
	var unready []string
	for _, config := range configs.Items {
		if !conditions.IsTrue(&config, bootstrapv1.ReadyCondition) || config.Status.DataSecretName != config.Name {
			unready = append(unready, config.Name+": "+conditions.GetMessage(&config, bootstrapv1.ReadyCondition))
		}
	}
	return unready, err
}

// data holds, for each KopsConfig, the data of all the Secrets that it controls.
func (b *burst) data() (map[string][]string, error) {
	secrets := &corev1.SecretList{}
	err := b.list(secrets)
	data := map[string][]string{}
	for _, secret := range secrets.Items {
		if owner := metav1.GetControllerOf(&secret); owner != nil && owner.Kind == "KopsConfig" {
			data[owner.Name] = append(data[owner.Name], string(secret.Data["value"]))
		}
	}
	return data, err
}
