package nodeconfig

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/kops/pkg/wellknownports"
	"k8s.io/kops/upup/pkg/fi"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
	"github.com/capkops/capkops/bootstrap/internal/state"
)

// Boot holds a group's boot configuration for each config source. kOps publishes none, and its
// builder makes one only for its own minor, together with a whole configuration.
type Boot struct {
	Served, Pinned *nodeup.BootConfig
	// Warning is set if nodes need an address that is unknown.
	Warning *problem.Error
}

var gossipNeedsCredentials = []kops.CloudProviderID{
	kops.CloudProviderAzure, kops.CloudProviderHetzner, kops.CloudProviderOpenstack, kops.CloudProviderScaleway,
}

// BuildBoot makes the boot configurations. Given addresses replace the store's.
func BuildBoot(s *state.State, group *state.Group, caBundle []byte, givenAddresses []string) (Boot, error) {
	cloud := s.Cluster.GetCloudProvider()
	viaAddress := s.BareMetal() || fi.ValueOf(group.Applied.UsesNoneDNS) || gossipViaLoadBalancer(s)
	if s.Gossip() && s.Kops.Minor <= 35 && slices.Contains(gossipNeedsCredentials, cloud) {
		return Boot{}, problem.New(bootstrapv1.KopsVersionUnsupportedReason,
			"with kOps %s, gossip workers on %s need credentials or settings from kops's environment, which capkops never puts in user data: move the cluster to dns: none, or to kOps 1.36", s.Kops, cloud)
	}
	common := nodeup.BootConfig{
		CloudProvider: cloud, ClusterName: s.Cluster.Name,
		InstanceGroupName: group.Name, InstanceGroupRole: kops.InstanceGroupRoleNode,
	}
	if viaAddress || cloud == kops.CloudProviderHetzner || cloud == kops.CloudProviderScaleway || cloud == kops.CloudProviderDO {
		if common.APIServerIPs = givenAddresses; len(givenAddresses) == 0 {
			common.APIServerIPs = reachable(s, s.APIAddresses())
		}
	}
	boot := Boot{Served: new(common), Pinned: new(common)}
	if viaAddress && len(common.APIServerIPs) == 0 {
		boot.Warning = &problem.Error{Reason: bootstrapv1.APIAddressUnknownReason, Message: fmt.Sprintf(
			"nodes of cluster %s find the API server by IP address, and the store has none that they can reach: run kops update cluster --yes once the load balancer exists (on bare metal, make spec.api.publicName an IP address), or give it in the KopsManagedControlPlane's spec.apiAddresses (capkops render: --api-address)",
			s.Cluster.Name)}
	}

	boot.Pinned.ConfigBase = new("file://" + PinnedBase)
	boot.Served.NodeupConfigHash = group.ConfigHash
	// kOps leaves the CA in the configuration of workers that read the state store themselves.
	if s.Gossip() && group.Applied.CAs[fi.CertificateIDCA] != "" {
		boot.Served.ConfigBase = new(s.Cluster.Spec.ConfigStore.Base)
	} else {
		boot.Served.ConfigServer = configServer(s, caBundle, common.APIServerIPs)
	}
	return boot, nil
}

// gossipViaLoadBalancer is the rule of kOps 1.36 alone.
func gossipViaLoadBalancer(s *state.State) bool {
	lb := s.Cluster.Spec.API.LoadBalancer
	return s.Gossip() && s.Kops.Minor == 36 && lb != nil &&
		(s.Cluster.GetCloudProvider() != kops.CloudProviderAWS || lb.Class == kops.LoadBalancerClassNetwork)
}

func configServer(s *state.State, caBundle []byte, addresses []string) *nodeup.ConfigServerOptions {
	name := "kops-controller.internal." + s.Cluster.Name
	options := &nodeup.ConfigServerOptions{CACertificates: string(caBundle)}
	if len(addresses) == 0 {
		addresses = []string{name}
	} else if s.Kops.Minor >= 36 {
		options.TLSServerName = name
	}
	for _, host := range addresses {
		options.Servers = append(options.Servers, "https://"+net.JoinHostPort(host, strconv.Itoa(wellknownports.KopsControllerPort))+"/")
	}
	return options
}

// reachable narrows the API server's addresses, as kOps does, to those inside the nodes' network.
func reachable(s *state.State, addresses []string) []string {
	networking := s.Cluster.Spec.Networking
	var keep func(netip.Addr) bool
	switch s.Cluster.GetCloudProvider() {
	case kops.CloudProviderAWS, kops.CloudProviderHetzner, kops.CloudProviderOpenstack:
		networks := slices.Concat(networking.AdditionalNetworkCIDRs, []string{networking.NetworkCIDR})
		only6 := s.Cluster.Spec.IsIPv6Only() && s.Kops.Minor >= 37
		keep = func(ip netip.Addr) bool { return ip.Is6() || !only6 && within(networks, ip) }
	case kops.CloudProviderGCE:
		var networks []string
		for _, subnet := range networking.Subnets {
			networks = append(networks, subnet.CIDR)
		}
		keep = func(ip netip.Addr) bool { return within(networks, ip) }
	default:
		keep = func(netip.Addr) bool { return true }
	}
	return slices.DeleteFunc(slices.Clone(addresses), func(address string) bool {
		ip, err := netip.ParseAddr(address)
		return err != nil || !keep(ip)
	})
}

func within(networks []string, ip netip.Addr) bool {
	return slices.ContainsFunc(networks, func(network string) bool {
		prefix, err := netip.ParsePrefix(network)
		return err == nil && prefix.Contains(ip)
	})
}
