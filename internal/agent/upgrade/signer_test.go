package upgrade

import (
	"encoding/pem"
	"io"
	"log"
	"net/http/httptest"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

func TestSignerMustUseTheAppliedCA(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	controller := httptest.NewUnstartedServer(nil)
	controller.Config.ErrorLog = log.New(io.Discard, "", 0)
	controller.StartTLS()
	defer controller.Close()
	address := controller.Listener.Addr().String()
	own := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: controller.Certificate().Raw})
	other, _, err := cert.GenerateSelfSignedCertKey("other", nil, nil)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(probeSigner(t.Context(), node.Signer{Address: address, CA: own})).To(Succeed())
	g.Expect(probeSigner(t.Context(), node.Signer{Address: address, CA: other})).To(MatchError(ContainSubstring("signs with another CA")))
}

func TestOwnSignerIsTheIssuerOfTheKubeletsCertificate(t *testing.T) {
	t.Parallel()
	g, disk := NewWithT(t), host.Disk{Root: t.TempDir()}
	chain := func(name string) (leaf, ca []byte) {
		both, _, err := cert.GenerateSelfSignedCertKey(name, nil, nil)
		g.Expect(err).NotTo(HaveOccurred())
		block, ca := pem.Decode(both)
		return pem.EncodeToMemory(block), ca
	}
	_, other := chain("other")
	leaf, issuer := chain("own")
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"": {Server: "https://api.test", CertificateAuthorityData: slices.Concat(other, issuer)}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"": {ClientCertificateData: leaf, ClientKeyData: []byte("key")}},
		Contexts:       map[string]*clientcmdapi.Context{"node": {}},
		CurrentContext: "node",
	})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(disk.Write(host.Kubeconfig, kubeconfig, host.Mode(0o600))).To(Succeed())
	g.Expect(ownSigner(disk)).To(BeZero())
	g.Expect(disk.Write(disk.BootConfig(), []byte("CloudProvider: aws\nClusterName: prod.test\n"), host.Mode(0o600))).To(Succeed())
	g.Expect(ownSigner(disk)).To(Equal(node.Signer{Address: "kops-controller.internal.prod.test:3988", CA: issuer}))
}
