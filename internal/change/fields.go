package change

import (
	"reflect"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

var (
	renamesNode    = replaced("the host would register as a second Node")
	movesCgroups   = replaced("the pods that stay on the node are in the old cgroups")
	movesData      = replaced("the pods that stay on the node have their data in the old place")
	changesNetwork = replaced("the host keeps the old network's interfaces, rules and files")
	changesDNS     = replaced("the pods that stay on the node keep their old resolv.conf")
	changesCluster = replaced("the instance belongs to the old one")
	changesGroup   = replaced("kops-controller reads the group from the instance")
	onlyRegistered = replaced("the kubelet applies it only when it registers its Node")
)

// bootFields are those of kOps's nodeup.BootConfig.
var bootFields = fields{
	"CloudProvider":     changesCluster,
	"ClusterName":       changesCluster,
	"InstanceGroupName": changesGroup,
	"InstanceGroupRole": changesGroup,
	"APIServerIPs":      replacedIfUnset("the old addresses would stay in /etc/hosts"),
}.andInPlace(`ConfigBase ConfigServer NodeupConfigHash EtcdIPs`)

// configFields are those of kOps's nodeup.Config. Compare looks further at the first line of those
// that change in place. The last line has those that only older versions of kOps write.
var configFields = fields{
	"KubeletConfig":    kubeletFields.compare,
	"containerdConfig": containerdFields.compare,
	"KubeProxy":        kubeProxy,

	"ClusterName":         changesCluster,
	"useIPBasedNodeNames": renamesNode,
	"Networking":          changesNetwork,
	"UseCiliumEtcd":       changesNetwork,
	"UsesKubenet":         changesNetwork,
	"InstallCNIAssets":    replacedIfUnset("the CNI plugins would stay installed"),
	"usesLegacyGossip":    replaced("nodeup does not remove protokube or its entries in /etc/hosts"),
	"VolumeMounts":        replaced("nodeup would format and mount devices under running pods, and unmounts none"),
	"UpdatePolicy":        replaced("nodeup does not undo what it set up for the old policy"),
	"packages":            packages,
	"SysctlParameters":    sysctls,
	"NTPUnmanaged":        ntp,
	"NvidiaGPU":           runtime("the NVIDIA driver"),
	"GVisor":              runtime("gVisor"),
}.andInPlace(`
	Assets EnableLifecycleHook FileAssets Hooks
	images KubernetesVersion configStore CAs KeypairIDs DefaultMachineType ServiceNodePortRange usesNoneDNS warmPoolImages
	disableSecurityGroupIngress elbSecurityGroup nlbSecurityGroupMode nodeIPFamilies multizone nodeTags nodeInstancePrefix Openstack
	ApiserverAdditionalIPs APIServerConfig AzureAdminUser ControlPlaneConfig DNSZone EtcdClusterNames etcdManifests channelsManifest
	staticManifests discoveryServiceWithUniverse
	channels GossipConfig AzureLocation AzureSubscriptionID AzureTenantID AzureResourceGroup AzureRouteTableName`)

var kubeletFields = fields{
	"hostnameOverride":    renamesNode,
	"cpuManagerPolicy":    defaulted("none", replaced("a kubelet does not start with the checkpoint of another policy")),
	"memoryManagerPolicy": defaulted("None", replaced("a kubelet does not start with the checkpoint of another policy")),
	"cgroupDriver":        movesCgroups,
	"cgroupRoot":          movesCgroups,
	"kubeletCgroups":      movesCgroups,
	"runtimeCgroups":      movesCgroups,
	"systemCgroups":       movesCgroups,
	"rootDir":             defaulted("/var/lib/kubelet", movesData),
	"podManifestPath":     replaced("the old directory keeps its manifests"),
	"cloudProvider":       onlyRegistered,
	"clusterDNS":          changesDNS,
	"clusterDomain":       changesDNS,
	"resolvConf":          changesDNS,
}.andInPlace(`
	allowPrivileged allowedUnsafeSysctls anonymousAuth apiServers authenticationTokenWebhook authenticationTokenWebhookCacheTTL
	authorizationMode babysitDaemons bootstrapKubeconfig clientCAFile configureCbr0 containerLogMaxFiles containerLogMaxSize
	cpuCFSQuota cpuCFSQuotaPeriod crashLoopBackOffMaxContainerRestartPeriod enableCadvisorJsonEndpoints enableCustomMetrics
	enableDebuggingHandlers enforceNodeAllocatable eventBurst eventQPS eventRecordQPS evictionHard evictionMaxPodGracePeriod
	evictionMinimumReclaim evictionPressureTransitionPeriod evictionSoft evictionSoftGracePeriod experimentalAllocatableIgnoreEviction
	experimentalAllowedUnsafeSysctls failSwapOn featureGates hairpinMode housekeepingInterval imageGCHighThresholdPercent
	imageGCLowThresholdPercent imageMaximumGCAge imageMinimumGCAge imagePullProgressDeadline kernelMemcgNotification kubeAPIQPS
	kubeReserved kubeReservedCgroup kubeconfigPath logFormat logLevel maxParallelImagePulls maxPods memorySwapBehavior
	networkPluginMTU networkPluginName nodeLabels nodeLeaseDurationSeconds nodeStatusReportFrequency nodeStatusUpdateFrequency
	nonMasqueradeCIDR nvidiaGPUs podCIDR podInfraContainerImage podPidsLimit protectKernelDefaults readOnlyPort reconcileCIDR
	registerNode registerSchedulable registryBurst registryPullQPS requireKubeconfig rotateCertificates runtimeRequestTimeout
	seccompDefault seccompProfileRoot serializeImagePulls shutdownGracePeriod shutdownGracePeriodCriticalPods
	streamingConnectionIdleTimeout systemReserved systemReservedCgroup taints tlsCertFile tlsCipherSuites tlsMinVersion
	tlsPrivateKeyFile topologyManagerPolicy volumePluginDirectory volumeStatsAggPeriod`)

// nodeup installs nvidiaGPU and gvisor by their copies at the top of the configuration.
var containerdFields = fields{
	"root":            defaulted("/var/lib/containerd", movesData),
	"state":           defaulted("/run/containerd", movesData),
	"address":         defaulted("/run/containerd/containerd.sock", replaced("the containers that stay on the node report to the old one")),
	"skipInstall":     replaced("the host keeps the containerd that it has"),
	"selinuxEnabled":  replaced("the containers that stay on the node keep their labels"),
	"configOverride":  replaced("it may move containerd's data or change its cgroup driver"),
	"configAdditions": containerdAdditions,
}.andInPlace(`gvisor installCriCtl installNerdCtl logLevel nri nvidiaGPU packages registryMirrors runc sandboxImage
	useECRCredentialsForMirrors version`)

var kubeProxyFields = fields{
	"proxyMode": defaulted("iptables", changesNetwork),
}.andInPlace(`bindAddress clusterCIDR conntrackMaxPerCore conntrackMin cpuLimit cpuRequest enabled featureGates hostnameOverride image
	ipvsExcludeCIDRs ipvsMinSyncPeriod ipvsScheduler ipvsSyncPeriod logLevel master memoryLimit memoryRequest metricsBindAddress`)

func kubeProxy(c *Change, name string, from, to any) {
	switch {
	case to == nil:
		c.replace("kube-proxy is turned off, and its rules would stay in the kernel")
	case from != nil:
		kubeProxyFields.compare(c, name, from, to)
	case object(to)["proxyMode"] == "nftables":
		c.Installs = append(c.Installs, "nftables")
	}
}

// storageSetting matches the keys of containerd's configuration that running containers depend on.
var storageSetting = regexp.MustCompile(`^"?(root|state|grpc"?\."?address)"?$|\."?(snapshotter|SystemdCgroup)"?$`)

func containerdAdditions(c *Change, name string, from, to any) {
	before, after := object(from), object(to)
	for _, key := range sets.List(sets.KeySet(before).Union(sets.KeySet(after))) {
		if storageSetting.MatchString(key) && !reflect.DeepEqual(before[key], after[key]) {
			c.replace("%s changes %s, on which the containers that stay on the node depend", name, key)
		}
	}
}

func packages(c *Change, _ string, from, to any) {
	for _, name := range without(texts(from), texts(to)) {
		c.replace("package %s is dropped, and nodeup removes none", name)
	}
	c.Installs = append(c.Installs, without(texts(to), texts(from))...)
}

func sysctls(c *Change, _ string, from, to any) {
	for _, key := range without(sysctlKeys(from), sysctlKeys(to)) {
		c.replace("sysctl %s is dropped, and the kernel would keep its value", key)
	}
}

func sysctlKeys(parameters any) (keys []string) {
	for line := range strings.Lines(strings.Join(texts(parameters), "\n")) {
		if key, _, assigns := strings.Cut(strings.TrimSpace(line), "="); assigns && strings.IndexAny(key, "#;") != 0 {
			keys = append(keys, strings.TrimSpace(strings.TrimPrefix(key, "-")))
		}
	}
	return keys
}

func ntp(c *Change, _ string, _, unmanaged any) {
	if unmanaged != nil {
		c.replace("NTP is no longer managed, and kOps's chrony would keep running")
	} else {
		c.Installs = append(c.Installs, "chrony")
	}
}

// runtime is for a container runtime that nodeup gets from the package manager.
func runtime(what string) rule {
	return func(c *Change, name string, from, to any) {
		switch was, is := object(from)["enabled"] == true, object(to)["enabled"] == true; {
		case was && !is:
			c.replace("%s is turned off, and nodeup removes no package", what)
		case was:
			fields{"package": replaced("the old driver stays loaded")}.andInPlace(`dcgmExporter enabled image platform`).compare(c, name, from, to)
		case is:
			c.Installs = append(c.Installs, what)
		}
	}
}
