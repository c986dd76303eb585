kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking:
  disableDefaultCNI: true
nodes:
  - role: control-plane
    image: lab-kind
    extraMounts:
      - {hostPath: /lab/cached/v1.34.3, containerPath: /lab/kubernetes, readOnly: true}
      - {hostPath: /lab/images, containerPath: /lab/images, readOnly: true}
      - {hostPath: /lab/logs/machines/kind, containerPath: /var/log}
kubeadmConfigPatches:
  # Without leader election, a stall on a busy machine does not restart the control plane.
  - |
    kind: ClusterConfiguration
    etcd:
      local:
        imageTag: 3.5.16-0
        extraArgs: {unsafe-no-fsync: "true"}
    controllerManager:
      extraArgs: {leader-elect: "false"}
    scheduler:
      extraArgs: {leader-elect: "false"}
  # Docker's resolver answers at this address. Pods need it for the load balancers of the lab's AWS.
  - |
    kind: KubeletConfiguration
    clusterDNS: [10.77.0.1]
  - |
    kind: InitConfiguration
    skipPhases: [preflight, addon/coredns]
