package upgrade

import (
	"encoding/pem"
	"io"
	"log"
	"net/http/httptest"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/util/cert"

	"github.com/capkops/capkops/api/node"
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
