package generate_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/cloud/aws"
	"github.com/capkops/capkops/internal/cloud/gce"
	"github.com/capkops/capkops/internal/generate"
	"github.com/capkops/capkops/internal/test/teststore"
)

// lay makes a store of a case, with the SSH key that kOps's tests give it.
func lay(t *testing.T, c teststore.Case) *teststore.Store {
	g := NewWithT(t)
	store, err := c.Lay(t.TempDir())
	g.Expect(err).NotTo(HaveOccurred())
	terraform, err := os.ReadFile(filepath.Join(string(c), "kubernetes.tf"))
	g.Expect(err).NotTo(HaveOccurred())
	if strings.Contains(string(terraform), "aws_key_pair") || strings.Contains(string(terraform), `"ssh-keys"`) {
		key, err := os.ReadFile(filepath.Join(string(c), "id_rsa.pub"))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(store.Write("pki/ssh/public/admin/1", key)).To(Succeed())
	}
	return store
}

// read reads a store as an s3:// one, which it is served as.
func read(t *testing.T, store *teststore.Store) *generate.Store {
	server := teststore.NewS3(store.Dir)
	defer server.Close()
	read, err := generate.Read(t.Context(), bootstrap.Source{
		StateStore: server.URL, ClusterName: store.ClusterName,
		S3: &bootstrap.S3Credentials{AccessKeyID: teststore.AccessKeyID, SecretAccessKey: teststore.SecretAccessKey, Endpoint: server.Endpoint},
	})
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return read
}

// manifests are a Result's objects, decoded.
type manifests struct {
	*generate.Result
	kinds        []string
	cluster      clusterv1.Cluster
	controlPlane controlplanev1.KopsManagedControlPlane
	managedBy    string
	awsCluster   aws.ClusterSpec
	gcpCluster   gce.ClusterSpec
	deployments  []clusterv1.MachineDeployment
	configs      map[string]bootstrapv1.KopsConfigSpec
	aws          map[string]aws.MachineSpec
	gcp          map[string]gce.MachineSpec
	healthChecks []clusterv1.MachineHealthCheck
	pools        []clusterv1.MachinePool
	awsPools     []aws.MachinePoolSpec
	objects      []metav1.PartialObjectMetadata
}

func decode[T any](g *WithT, document string) (into T) {
	g.Expect(yaml.Unmarshal([]byte(document), &into)).To(Succeed())
	return into
}

func specOf[T any](g *WithT, document string) T { return decode[struct{ Spec T }](g, document).Spec }

func templateOf[T any](g *WithT, document string) T {
	return specOf[struct{ Template struct{ Spec T } }](g, document).Template.Spec
}

func parse(g *WithT, result *generate.Result) manifests {
	m := manifests{Result: result, configs: map[string]bootstrapv1.KopsConfigSpec{}, aws: map[string]aws.MachineSpec{}, gcp: map[string]gce.MachineSpec{}}
	for _, document := range strings.Split(string(result.YAML), "\n---\n")[1:] {
		object := decode[metav1.PartialObjectMetadata](g, document)
		m.kinds, m.objects = append(m.kinds, object.Kind), append(m.objects, object)
		switch object.Kind {
		case "MachineHealthCheck":
			m.healthChecks = append(m.healthChecks, decode[clusterv1.MachineHealthCheck](g, document))
		case "MachinePool":
			m.pools = append(m.pools, decode[clusterv1.MachinePool](g, document))
		case "AWSMachinePool":
			m.awsPools = append(m.awsPools, specOf[aws.MachinePoolSpec](g, document))
		case "Cluster":
			m.cluster = decode[clusterv1.Cluster](g, document)
		case "KopsManagedControlPlane":
			m.controlPlane = decode[controlplanev1.KopsManagedControlPlane](g, document)
		case "AWSCluster":
			m.awsCluster, m.managedBy = specOf[aws.ClusterSpec](g, document), object.Annotations[clusterv1.ManagedByAnnotation]
		case "GCPCluster":
			m.gcpCluster, m.managedBy = specOf[gce.ClusterSpec](g, document), object.Annotations[clusterv1.ManagedByAnnotation]
		case "MachineDeployment":
			m.deployments = append(m.deployments, decode[clusterv1.MachineDeployment](g, document))
		case "KopsConfigTemplate":
			m.configs[object.Name] = templateOf[bootstrapv1.KopsConfigSpec](g, document)
		case "AWSMachineTemplate":
			m.aws[object.Name] = templateOf[aws.MachineSpec](g, document)
		case "GCPMachineTemplate":
			m.gcp[object.Name] = templateOf[gce.MachineSpec](g, document)
		}
	}
	return m
}

func (m manifests) group(deployment clusterv1.MachineDeployment) string {
	return m.configs[deployment.Spec.Template.Spec.Bootstrap.ConfigRef.Name].InstanceGroup
}

func (m manifests) total(group, annotation string) (sum int64) {
	for _, deployment := range m.deployments {
		if m.group(deployment) == group {
			n, _ := strconv.ParseInt(deployment.Annotations[annotation], 10, 64)
			sum += n
		}
	}
	return sum
}

// resolve turns a variable into the name that its command looks up.
func (m manifests) resolve(value string) string {
	i := slices.IndexFunc(m.Unset, func(v cloud.Variable) bool { return value == "${"+v.Name+"}" })
	if i < 0 {
		return value
	}
	_, name, _ := strings.Cut(m.Unset[i].Lookup, ",Values=")
	return strings.Fields(name)[0]
}
