# Workers for a kOps cluster on AWS, in one subnet. capkops generate fills in more, from the store.
# It is for IPv4 clusters only: it sets neither vpc.ipv6 nor the subnet's isIpv6.
# Give the Cluster the kOps cluster's name: the provider makes a cluster tag from it, and any other gives instances two.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSCluster
metadata:
  name: ${CLUSTER_NAME}
  annotations:
    # Without this the provider would change kOps's network, and delete it with the Cluster.
    cluster.x-k8s.io/managed-by: capkops
spec:
  region: ${AWS_REGION}
  controlPlaneLoadBalancer:
    loadBalancerType: disabled
  network:
    subnets:
      - id: ${AWS_SUBNET}
        availabilityZone: ${AWS_ZONE}
        isPublic: ${AWS_PUBLIC_IP:=false}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KopsManagedControlPlane
metadata:
  name: ${CLUSTER_NAME}
spec:
  clusterName: ${KOPS_CLUSTER_NAME}
  stateStore:
    url: ${KOPS_STATE_STORE}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KopsManagedControlPlane
    name: ${CLUSTER_NAME}
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: AWSCluster
    name: ${CLUSTER_NAME}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachineTemplate
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  template:
    spec:
      instanceType: ${AWS_NODE_MACHINE_TYPE}
      ami:
        id: ${AWS_AMI}
      iamInstanceProfile: ${AWS_INSTANCE_PROFILE}
      sshKeyName: ${AWS_SSH_KEY_NAME:=""}
      rootVolume:
        size: ${AWS_ROOT_VOLUME_SIZE:=128}
        type: gp3
        encrypted: true
      instanceMetadataOptions:
        httpTokens: required
        httpPutResponseHopLimit: 1
      additionalTags:
        KubernetesCluster: ${KOPS_CLUSTER_NAME}
        kubernetes.io/cluster/${KOPS_CLUSTER_NAME}: owned
        kops.k8s.io/instancegroup: ${KOPS_INSTANCE_GROUP}
        k8s.io/role/node: "1"
        ${AWS_TERMINATION_HANDLER_TAG:=aws-node-termination-handler/managed}: ""
        k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/node: ""
      subnet:
        id: ${AWS_SUBNET}
      publicIP: ${AWS_PUBLIC_IP:=false}
      additionalSecurityGroups:
        - id: ${AWS_NODE_SECURITY_GROUP}
      cloudInit:
        # kOps's node role may not read Secrets Manager.
        insecureSkipSecretsManager: true
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KopsConfigTemplate
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  template:
    spec:
      instanceGroup: ${KOPS_INSTANCE_GROUP}
      configSource: ${KOPS_CONFIG_SOURCE:=Pinned}
---
# With no version in the template, nodes get the store's, and can be upgraded in place.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  clusterName: ${CLUSTER_NAME}
  replicas: ${WORKER_MACHINE_COUNT}
  selector:
    matchLabels: {}
  template:
    spec:
      clusterName: ${CLUSTER_NAME}
      failureDomain: ${AWS_ZONE}
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KopsConfigTemplate
          name: ${CLUSTER_NAME}-workers
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: AWSMachineTemplate
        name: ${CLUSTER_NAME}-workers
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  clusterName: ${CLUSTER_NAME}
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: ${CLUSTER_NAME}-workers
  checks:
    nodeStartupTimeoutSeconds: 1200
    unhealthyNodeConditions:
      - type: Ready
        status: Unknown
        timeoutSeconds: 600
  remediation:
    triggerIf:
      # More than this are taken for an outage, which new Machines would not end.
      unhealthyLessThanOrEqualTo: 2
