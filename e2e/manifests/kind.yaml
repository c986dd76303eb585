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
  - |
    kind: InitConfiguration
    skipPhases: [preflight, addon/coredns]
