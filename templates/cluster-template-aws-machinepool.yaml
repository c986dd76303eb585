# Workers for a kOps cluster on AWS, as an Auto Scaling group. The provider needs its MachinePool
# feature, and cannot ask for public addresses here: use a private subnet.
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
    securityGroupOverrides:
      node: ${AWS_NODE_SECURITY_GROUP}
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
kind: AWSMachinePool
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  minSize: 0
  maxSize: ${AWS_POOL_MAX_SIZE:=10}
  subnets:
    - id: ${AWS_SUBNET}
  additionalTags:
    KubernetesCluster: ${KOPS_CLUSTER_NAME}
    kubernetes.io/cluster/${KOPS_CLUSTER_NAME}: owned
    kops.k8s.io/instancegroup: ${KOPS_INSTANCE_GROUP}
    k8s.io/role/node: "1"
    ${AWS_TERMINATION_HANDLER_TAG:=aws-node-termination-handler/managed}: ""
    k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/node: ""
  # Cluster API does not drain a pool's nodes. This holds an instance while kOps's termination handler does.
  lifecycleHooks:
    - name: ${KOPS_INSTANCE_GROUP}-NTHLifecycleHook
      lifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
      defaultResult: CONTINUE
      heartbeatTimeout: 300s
  awsLaunchTemplate:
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
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KopsConfig
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  instanceGroup: ${KOPS_INSTANCE_GROUP}
  configSource: ${KOPS_CONFIG_SOURCE:=Pinned}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  clusterName: ${CLUSTER_NAME}
  replicas: ${WORKER_MACHINE_COUNT}
  template:
    spec:
      clusterName: ${CLUSTER_NAME}
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KopsConfig
          name: ${CLUSTER_NAME}-workers
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: AWSMachinePool
        name: ${CLUSTER_NAME}-workers
