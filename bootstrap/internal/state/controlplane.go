package state

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
)

// applied returns the published configurations of the groups with a role.
func (s *State) applied(role kops.InstanceGroupRole) []Applied {
	var configs []Applied
	for _, group := range s.Groups {
		if group.Role == role && group.Applied.Signer() != "" {
			configs = append(configs, group.Applied)
		}
	}
	return configs
}

// Signer is the ID of the CA keypair that the control plane was last applied with. A bare-metal
// store does not record that, so there it is the primary.
func (s *State) Signer() string {
	for _, role := range []kops.InstanceGroupRole{kops.InstanceGroupRoleControlPlane, kops.InstanceGroupRoleNode} {
		if configs := s.applied(role); len(configs) > 0 {
			return slices.MinFunc(configs, func(a, b Applied) int { return compareIDs(a.Signer(), b.Signer()) }).Signer()
		}
	}
	return s.CA.Primary
}

// GroupSigner is the ID of the CA keypair that a group's nodes ask kops-controller for.
func (s *State) GroupSigner(group *Group) string { return cmp.Or(group.Applied.Signer(), s.CA.Primary) }

// AppliedTrust lists the CA keypairs that every control-plane group was applied to trust. A worker's
// published configuration does not hold them. On bare metal they are the keyset's trusted ones.
func (s *State) AppliedTrust() []string {
	if s.BareMetal() {
		ids, _ := s.CA.Trust()
		return ids
	}
	configs := s.applied(kops.InstanceGroupRoleControlPlane)
	var ids []string
	for _, keypair := range s.CA.Keypairs {
		lacks := func(config Applied) bool {
			return !strings.Contains(config.CAs[fi.CertificateIDCA], string(keypair.Certificate))
		}
		if len(configs) > 0 && !slices.ContainsFunc(configs, lacks) {
			ids = append(ids, keypair.ID)
		}
	}
	return ids
}

// APIAddresses are the names and addresses that kOps found for the API server.
func (s *State) APIAddresses() []string {
	if s.BareMetal() {
		if _, err := netip.ParseAddr(s.Cluster.Spec.API.PublicName); err == nil {
			return []string{s.Cluster.Spec.API.PublicName}
		}
	}
	for _, config := range s.applied(kops.InstanceGroupRoleControlPlane) {
		if len(config.ApiserverAdditionalIPs) > 0 {
			return config.ApiserverAdditionalIPs
		}
	}
	return nil
}

// Gossip says that nodes find the control plane through protokube, which kOps 1.37 dropped.
func (s *State) Gossip() bool {
	return s.Kops.Minor <= 36 && !s.Cluster.UsesNoneDNS() && strings.HasSuffix(s.Cluster.Name, ".k8s.local")
}

// Endpoint is where a client outside the cluster reaches the API server. The host is empty if
// the cluster has no DNS and no address is known.
func (s *State) Endpoint(fallback []string) (host string, port int32) {
	api, defaultName := s.Cluster.Spec.API, "api."+s.Cluster.Name
	port = 443
	// The first listener then ends TLS itself, so client certificates need the second.
	if lb := api.LoadBalancer; lb != nil && lb.SSLCertificate != "" && lb.Class == kops.LoadBalancerClassNetwork {
		port = 8443
	}
	host = cmp.Or(api.PublicName, defaultName)
	if host != defaultName || !s.Cluster.UsesNoneDNS() && !s.Gossip() {
		return host, port
	}
	addresses := slices.Concat(s.APIAddresses(), fallback)
	if len(addresses) == 0 {
		return "", port
	}
	return slices.MinFunc(addresses, func(a, b string) int { return cmp.Compare(seclusion(a), seclusion(b)) }), port
}

// seclusion ranks a name before a public address, and that before a private one.
func seclusion(address string) int {
	ip, err := netip.ParseAddr(address)
	switch {
	case err != nil:
		return 0
	case !ip.IsPrivate():
		return 1
	}
	return 2
}
