package bootstrap_test

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/nodemodel"
	"k8s.io/kops/pkg/wellknownservices"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/util/pkg/vfs"
	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/teststore"
)

func bootConfig(node *bootstrap.Node) (boot nodeup.BootConfig) {
	check(yaml.UnmarshalStrict(node.Configuration.BootConfig, &boot))
	return boot
}

func TestAddressesAreNarrowedAsKopsNarrowsThem(t *testing.T) {
	t.Parallel()
	addresses := []string{"10.0.0.5", "10.0.16.5", "172.20.32.5", "2001:db8::5", "203.0.113.5"}
	for _, name := range []string{"minimal-dns-none", "minimal-ipv6-dns-none", "minimal_gce_dns-none", "minimal_azure", "minimal_hetzner", "minimal_scaleway", "minimal-1.32"} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			store := cloud(t, name)
			check(store.Set(controlPlaneConfig(store), []any{addresses[0], addresses[1], addresses[2], addresses[3], addresses[4]}, "ApiserverAdditionalIPs"))
			node := render(t, source(store), "", served)
			g.Expect(node.Warnings).To(BeEmpty())

			object, _, err := kopscodecs.Decode(must(store.Read(teststore.CompletedSpec)), nil)
			check(err)
			cluster := object.(*kops.Cluster)
			cluster.Spec.ConfigStore.Base = store.Path("")
			builder := must(nodemodel.NewNodeUpConfigBuilder(cluster, assets.NewAssetBuilder(vfs.Context, nil, false), ""))
			keyset := must(fi.NewVFSKeystoreReader(vfs.NewFSPath(store.Path("pki"))).FindKeyset(t.Context(), fi.CertificateIDCA))
			group := &kops.InstanceGroup{Spec: kops.InstanceGroupSpec{Role: kops.InstanceGroupRoleNode}}
			group.Name = node.InstanceGroup
			_, want, err := builder.BuildConfig(group, model.WellKnownAddresses{wellknownservices.KubeAPIServer: addresses}, map[string]*fi.Keyset{fi.CertificateIDCA: keyset})
			check(err)

			want.NodeupConfigHash = bootConfig(node).NodeupConfigHash
			g.Expect(bootConfig(node)).To(Equal(*want))
			g.Expect(bootConfig(render(t, source(store), "", spec{})).APIServerIPs).To(Equal(want.APIServerIPs))
		})
	}
}

func TestAControlPlaneGroupNamesTheManifestsThatNodeupCopies(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	const group, channels = "master-us-test-1a", "manifests/channels/kops-channels.yaml"
	store := cloud(t, "privateciliumadvanced")
	cluster := func() bootstrap.Cluster { return must(bootstrap.Read(t.Context(), source(store))).Cluster() }
	digest := func(object string) string { return fmt.Sprintf("%x", sha256.Sum256(must(store.Read(object)))) }
	var etcd []string
	for _, name := range []string{"main", "events", "cilium"} {
		etcd = append(etcd, digest("manifests/etcd/"+name+"-"+group+".yaml"))
	}
	g.Expect(cluster().StaticPods).To(Equal(map[string][]string{group: append(etcd, digest(channels))}))

	check(store.Set(controlPlaneConfig(store), true, "containerdConfig", "selinuxEnabled"))
	g.Expect(cluster().StaticPods).To(Equal(map[string][]string{group: etcd}))

	before := render(t, source(store), "", spec{}).Configuration.Digest
	check(os.RemoveAll(store.Path("manifests")))
	g.Expect(cluster().NodeupConfigHashes).To(And(HaveKey("nodes"), Not(HaveKey(group))))
	g.Expect(render(t, source(store), "", spec{}).Configuration.Digest).To(Equal(before), "workers do not depend on them")
}

func TestAnUnknownAPIAddressWarnsUntilOneIsGiven(t *testing.T) {
	g := NewWithT(t)
	from := source(cloud(t, "minimal-dns-none"))
	g.Expect(render(t, from, "", spec{}).Warnings).To(ConsistOf(And(
		HaveField("Reason", bootstrapv1.APIAddressUnknownReason), HaveField("Message", ContainSubstring("spec.apiAddresses")))))
	g.Expect(must(bootstrap.Read(t.Context(), from)).Cluster().APIHost).To(BeEmpty())

	from.APIAddresses = []string{"203.0.113.5"}
	node := render(t, from, "", served)
	g.Expect(node.Warnings).To(BeEmpty())
	g.Expect(bootConfig(node).ConfigServer.Servers).To(ConsistOf("https://203.0.113.5:3988/"))
	g.Expect(must(bootstrap.Read(t.Context(), from)).Cluster().APIHost).To(Equal("203.0.113.5"))
}

func TestClusterEndpoint(t *testing.T) {
	g := NewWithT(t)
	cluster := func(store *teststore.Store) bootstrap.Cluster {
		return must(bootstrap.Read(t.Context(), source(store))).Cluster()
	}
	g.Expect(cluster(cloud(t, "minimal_gce"))).To(And(
		HaveField("Name", "minimal-gce.example.com"), HaveField("CloudProvider", "gce"), HaveField("KopsVersion", "1.37.0-beta.1"),
		HaveField("APIHost", "api.minimal-gce.example.com"), HaveField("APIPort", int32(443)),
		HaveField("TLSServerName", "api.internal.minimal-gce.example.com"), HaveField("BareMetal", false)))
	g.Expect(cluster(cloud(t, "complex")).APIPort).To(Equal(int32(8443)), "its load balancer has a certificate of its own")

	store := cloud(t, "minimal-dns-none")
	check(store.Set(controlPlaneConfig(store), []any{"172.20.32.5", "api-1.elb.example.com"}, "ApiserverAdditionalIPs"))
	g.Expect(cluster(store).APIHost).To(Equal("api-1.elb.example.com"))
}

func TestCARotationCountsOnceItIsApplied(t *testing.T) {
	g := NewWithT(t)
	store := cloud(t, "minimal-1.34")
	staged := must(store.StageCA())
	old, both := appliedID, []string{appliedID, staged}
	expect := func(stage, primary, applied string, appliedTrust, nodeTrust []string) {
		snapshot := must(bootstrap.Read(t.Context(), source(store)))
		cluster := snapshot.Cluster()
		g.Expect(cluster.CA).To(And(HaveField("Primary", primary), HaveField("Applied", applied),
			HaveField("AppliedTrust", appliedTrust), HaveField("Groups", map[string]string{"nodes": applied})), stage)

		node := render(t, source(store), "", spec{})
		g.Expect(node).To(And(HaveField("SigningCA", applied), HaveField("TrustedCAs", nodeTrust)), stage)
		g.Expect(parse(node.NodeupConfig)).To(And(
			HaveKeyWithValue("KeypairIDs", HaveKeyWithValue("kubernetes-ca", applied)),
			HaveKeyWithValue("CAs", HaveKeyWithValue("kubernetes-ca", string(cluster.CACertificates)))), stage)
		g.Expect(strings.Count(string(cluster.CACertificates), "BEGIN")).To(Equal(len(nodeTrust)), stage)

		start := time.Now().Add(-time.Minute).Truncate(time.Second)
		certificate, key, err := snapshot.IssueClientCertificate("manager", []string{"system:masters"}, start, start.Add(time.Hour))
		g.Expect(err).NotTo(HaveOccurred())
		leaf, roots := must(tls.X509KeyPair(certificate, key)).Leaf, x509.NewCertPool()
		roots.AppendCertsFromPEM(cluster.CACertificates)
		chains := must(leaf.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}))
		g.Expect(chains[0][1].SerialNumber.String()).To(Equal(applied), stage)
		g.Expect(leaf.Subject.String()).To(Equal("CN=manager,O=system:masters"))
		g.Expect(leaf.NotAfter).To(BeTemporally("==", start.Add(time.Hour)))
	}

	expect("staged", old, old, []string{old}, both)
	check(store.ApplyCA())
	expect("staged and applied", old, old, both, both)
	check(store.PromoteCA(staged))
	expect("promoted", staged, old, both, both)
	check(store.DistrustCA(old))
	expect("distrusted while it still signs", staged, old, both, both)
	check(store.ApplyCA())
	expect("all applied", staged, staged, []string{staged}, []string{staged})
}

func TestAKeysetThatCannotSign(t *testing.T) {
	g := NewWithT(t)
	store := must(must(teststore.Cases(""))[0].Lay(t.TempDir()))
	_, _, err := must(bootstrap.Read(t.Context(), source(store))).IssueClientCertificate("manager", nil, time.Now(), time.Now())
	g.Expect(err).To(beProblem(bootstrapv1.KeysetInvalidReason, "no usable private key", appliedID))

	check(store.Replace(teststore.CAKeyset, appliedID, "1"))
	g.Expect(render(t, source(store), "", spec{}).Warnings).To(ConsistOf(HaveField("Message", ContainSubstring(appliedID))))
}

// expectNoKey looks for the secret part of a PEM key, as it is and as a keyset encodes it.
func expectNoKey(g Gomega, text string, key []byte) {
	g.Expect(text).NotTo(Or(
		ContainSubstring(strings.Split(string(key), "\n")[15]),
		ContainSubstring(base64.StdEncoding.EncodeToString(key)[1400:1440]),
	))
}

func TestNoCredentialReachesANode(t *testing.T) {
	g := NewWithT(t)
	const secret = "hunter2"
	for _, name := range []string{"AWS_SECRET_ACCESS_KEY", "OS_AUTH_URL", "OS_PASSWORD", "HCLOUD_TOKEN", "SCW_SECRET_KEY", "DIGITALOCEAN_ACCESS_TOKEN", "AZURE_CLIENT_SECRET"} {
		t.Setenv(name, secret)
	}
	for _, provider := range []string{"aws", "azure", "digitalocean", "gce", "hetzner", "linode", "openstack", "scaleway"} {
		store := storeOn(t, provider)
		server, from := overS3(t, store)
		ownS3(t, server)
		from.S3 = nil
		_, key, _ := store.CA()
		environment := os.Environ()
		for _, config := range []spec{{}, served} {
			node := render(t, from, "", config)
			g.Expect(string(bootConfig(node).CloudProvider)).To(Equal(provider))
			everything := string(node.UserData) + string(node.NodeupConfig) + string(must(yaml.Marshal(node.Configuration)))
			g.Expect(everything).NotTo(Or(ContainSubstring(secret), ContainSubstring(teststore.SecretAccessKey), ContainSubstring("PRIVATE KEY")))
			expectNoKey(g, everything, key)
		}
		g.Expect(os.Environ()).To(Equal(environment), "one cluster's settings must not reach another through the environment")
	}
}
