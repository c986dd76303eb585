package node

// AuthoritiesAnnotation holds Authorities as JSON: on a bootstrap Secret those of its data, and on
// a Node those that the agent finds on the host.
const AuthoritiesAnnotation = Prefix + "certificate-authorities"

// Authorities say how far a node is in a rotation of the cluster's CA. Each CA is given as the
// SHA-256, in hex, of its certificate.
type Authorities struct {
	// Issuer signed the kubelet's certificate.
	Issuer string `json:"issuer"`
	// Trusted are the CAs that the kubelet accepts of the API server.
	Trusted []string `json:"trusted"`
}

// Signer is the kops-controller that an upgrade gets its certificates from.
type Signer struct {
	// Address is its name and port.
	Address string `json:"address"`
	// CA, in PEM, is the one that it must be signing with. It refuses to sign with another.
	CA []byte `json:"ca"`
}
