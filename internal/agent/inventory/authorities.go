package inventory

import (
	"encoding/json"

	"k8s.io/client-go/util/cert"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/protocol"
	"github.com/capkops/capkops/internal/yamlinput"
)

// authorities returns the value of the certificate-authorities annotation, or "" if the kubelet's
// kubeconfig does not tell.
func (i *Inventory) authorities() string {
	kubeconfig, err := i.Host.Read(host.Kubeconfig)
	if err != nil {
		return ""
	}
	config, err := yamlinput.RESTConfig(kubeconfig)
	if err != nil {
		return ""
	}
	certificates, err := cert.ParseCertsPEM(config.CertData)
	if err != nil {
		return ""
	}
	found := node.Authorities{Issuer: protocol.IssuingCA(certificates[0], config.CAData), Trusted: protocol.CAFingerprints(config.CAData)}
	value, err := json.Marshal(found)
	if err != nil || found.Issuer == "" {
		return ""
	}
	return string(value)
}
