# Workers for a kOps cluster on GCE, in one zone. The Cluster's name may have no dots.
# capkops generate fills in more, from the store, such as the range that IP aliases need.
# It does not support a cluster with IPv6 or useStartupScript: the provider gives an instance no IPv6 range,
# and passes bootstrap data only as user-data, so the image must run cloud-init.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: GCPCluster
metadata:
  name: ${CLUSTER_NAME}
  annotations:
    # Without this the provider would change kOps's network, and delete it with the Cluster.
    cluster.x-k8s.io/managed-by: capkops
spec:
  project: ${GCP_PROJECT}
  region: ${GCP_REGION}
  network:
    name: ${GCP_NETWORK_NAME}
  failureDomains:
    - ${GCP_ZONE}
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
    kind: GCPCluster
    name: ${CLUSTER_NAME}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: GCPMachineTemplate
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  template:
    spec:
      instanceType: ${GCP_NODE_MACHINE_TYPE}
      image: ${GCP_IMAGE}
      rootDeviceSize: ${GCP_ROOT_DEVICE_SIZE:=128}
      subnet: ${GCP_SUBNET}
      publicIP: ${GCP_PUBLIC_IP:=false}
      additionalNetworkTags:
        - ${GCP_NODE_NETWORK_TAG}
      additionalMetadata:
        - key: cluster-name
          value: ${KOPS_CLUSTER_NAME}
        - key: kops-k8s-io-instance-group-name
          value: ${KOPS_INSTANCE_GROUP}
      serviceAccounts:
        email: ${GCP_SERVICE_ACCOUNT}
        scopes:
          - https://www.googleapis.com/auth/cloud-platform
      shieldedInstanceConfig:
        virtualizedTrustedPlatformModule: Enabled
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
      failureDomain: ${GCP_ZONE}
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KopsConfigTemplate
          name: ${CLUSTER_NAME}-workers
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: GCPMachineTemplate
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
