# What the first release of capkops generate printed for a cluster with one subnet. The AWSCluster has
# no controlPlaneLoadBalancer, which cannot be set later, and the group has no MachineHealthCheck.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSCluster
metadata:
  annotations:
    cluster.x-k8s.io/managed-by: capkops
  name: prod.example.com
spec:
  network:
    securityGroupOverrides:
      node: ${AWS_NODE_SECURITY_GROUP}
    subnets:
    - availabilityZone: us-east-1a
      id: ${AWS_SUBNET_US_EAST_1A}
      isPublic: true
  region: us-east-1
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KopsManagedControlPlane
metadata:
  name: prod.example.com
spec:
  clusterName: prod.example.com
  stateStore:
    url: s3://my-state-store
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: prod.example.com
spec:
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KopsManagedControlPlane
    name: prod.example.com
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: AWSCluster
    name: prod.example.com
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KopsConfigTemplate
metadata:
  name: prod-example-com-nodes-us-east-1a
spec:
  template:
    spec:
      instanceGroup: nodes-us-east-1a
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachineTemplate
metadata:
  name: prod-example-com-nodes-us-east-1a-726b75
spec:
  template:
    spec:
      additionalSecurityGroups:
      - id: ${AWS_NODE_SECURITY_GROUP}
      additionalTags:
        KubernetesCluster: prod.example.com
        aws-node-termination-handler/managed: ""
        k8s.io/cluster-autoscaler/node-template/label/kops.k8s.io/instancegroup: nodes-us-east-1a
        k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/node: ""
        k8s.io/role/node: "1"
        kops.k8s.io/instancegroup: nodes-us-east-1a
        kubernetes.io/cluster/prod.example.com: owned
      ami:
        id: ${AWS_AMI}
      cloudInit:
        insecureSkipSecretsManager: true
      iamInstanceProfile: nodes.prod.example.com
      instanceMetadataOptions:
        httpEndpoint: enabled
        httpPutResponseHopLimit: 1
        httpTokens: required
      instanceType: t3.medium
      publicIP: true
      rootVolume:
        encrypted: true
        iops: 3000
        size: 128
        throughput: 125
        type: gp3
      sshKeyName: ""
      subnet:
        id: ${AWS_SUBNET_US_EAST_1A}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  annotations:
    capacity.cluster-autoscaler.kubernetes.io/ephemeral-disk: 128Gi
    capacity.cluster-autoscaler.kubernetes.io/labels: kops.k8s.io/instancegroup=nodes-us-east-1a,node-role.kubernetes.io/node=,node.kubernetes.io/instance-type=t3.medium,topology.kubernetes.io/region=us-east-1,topology.kubernetes.io/zone=us-east-1a
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "1"
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "1"
  labels:
    cluster.x-k8s.io/cluster-name: prod.example.com
  name: prod-example-com-nodes-us-east-1a
spec:
  clusterName: prod.example.com
  replicas: 0
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: prod.example.com
      cluster.x-k8s.io/deployment-name: prod-example-com-nodes-us-east-1a
  template:
    metadata:
      labels:
        cluster.x-k8s.io/cluster-name: prod.example.com
        cluster.x-k8s.io/deployment-name: prod-example-com-nodes-us-east-1a
    spec:
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KopsConfigTemplate
          name: prod-example-com-nodes-us-east-1a
      clusterName: prod.example.com
      failureDomain: us-east-1a
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: AWSMachineTemplate
        name: prod-example-com-nodes-us-east-1a-726b75
