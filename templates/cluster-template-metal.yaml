# Workers for a kOps cluster on bare metal, from any infrastructure provider that runs user data
# with cloud-init. Create that provider's machine template first, in the same namespace.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KopsManagedControlPlane
    name: ${CLUSTER_NAME}
  # A Cluster is never Available without this. If the provider has a cluster object, name that instead.
  infrastructureRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KopsManagedControlPlane
    name: ${CLUSTER_NAME}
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
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KopsConfigTemplate
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  template:
    spec:
      instanceGroup: ${KOPS_INSTANCE_GROUP}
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
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KopsConfigTemplate
          name: ${CLUSTER_NAME}-workers
      infrastructureRef:
        apiGroup: ${MACHINE_TEMPLATE_GROUP:=infrastructure.cluster.x-k8s.io}
        kind: ${MACHINE_TEMPLATE_KIND}
        name: ${MACHINE_TEMPLATE_NAME}
