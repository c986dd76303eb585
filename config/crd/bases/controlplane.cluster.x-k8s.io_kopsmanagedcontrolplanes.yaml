---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  labels:
    cluster.x-k8s.io/v1beta2: v1beta1
  name: kopsmanagedcontrolplanes.controlplane.cluster.x-k8s.io
spec:
  group: controlplane.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: KopsManagedControlPlane
    listKind: KopsManagedControlPlaneList
    plural: kopsmanagedcontrolplanes
    shortNames:
    - kmcp
    singular: kopsmanagedcontrolplane
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: kOps cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="StoreReadable")].reason
      name: Store
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.kopsVersion
      name: kOps
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: |-
          KopsManagedControlPlane ties a Cluster to a control plane that kOps runs.
          It changes neither that control plane nor the state store.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: spec says which kOps cluster this is.
            properties:
              agent:
                description: agent says where nodes download capkops-agent. By default
                  they get the agent of the manager's own release.
                items:
                  description: Binary is an executable for one processor architecture.
                  properties:
                    architecture:
                      description: architecture is the processor architecture that
                        the binary runs on.
                      enum:
                      - amd64
                      - arm64
                      type: string
                    sha256:
                      description: sha256 is the digest, in hex, of the file as it
                        is downloaded.
                      pattern: ^[0-9a-fA-F]{64}$
                      type: string
                    urls:
                      description: |-
                        urls are mirrors of the binary, which are tried in order. For nodeup you may leave them out, to set only the digest and
                        keep the default URLs.
                      items:
                        maxLength: 1024
                        pattern: ^[a-z0-9]+://[^\s]+$
                        type: string
                      maxItems: 8
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - architecture
                  - sha256
                  type: object
                maxItems: 2
                type: array
                x-kubernetes-list-map-keys:
                - architecture
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: each agent binary needs urls
                  rule: self.all(b, has(b.urls))
              apiAddresses:
                description: |-
                  apiAddresses are the IP addresses at which nodes reach the API server and kops-controller. They override the addresses
                  in the state store, and are used only if nodes do not find the control plane through DNS.
                items:
                  maxLength: 45
                  type: string
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - message: apiAddresses must be IP addresses, without port or prefix
                    length
                  rule: self.all(a, isIP(a))
              clusterName:
                description: clusterName is the cluster's name in kOps. It cannot
                  be changed.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                x-kubernetes-validations:
                - message: 'clusterName cannot be changed: make another Cluster for
                    another kOps cluster'
                  rule: self == oldSelf
              controlPlaneEndpoint:
                description: |-
                  controlPlaneEndpoint is where the management cluster reaches the API server.
                  If it is empty the manager fills it in from the store.
                minProperties: 1
                properties:
                  host:
                    description: host is the hostname on which the API server is serving.
                    maxLength: 512
                    minLength: 1
                    type: string
                  port:
                    description: port is the port on which the API server is serving.
                    format: int32
                    maximum: 65535
                    minimum: 1
                    type: integer
                type: object
              enroll:
                description: |-
                  enroll installs the agent on nodes that kOps launched, so that they can be maintained in place. By default no node is
                  enrolled.
                properties:
                  allowControlPlaneDowntime:
                    description: |-
                      allowControlPlaneDowntime lets a control plane of fewer than three nodes be rebooted and patched.
                      The cluster then has no API server while a node is down.
                    type: boolean
                  allowWorkerUpgrades:
                    description: |-
                      allowWorkerUpgrades lets an upgrade bring one of kOps's own workers to a new configuration. kOps still lists
                      such a node as NeedsUpdate, and its next rolling update replaces it.
                    type: boolean
                  image:
                    description: |-
                      image is the container image that installs the agent. It runs once on each node, with full privileges. The default is
                      the agent image of the manager's own release.
                    maxLength: 1024
                    pattern: ^[^\s]+$
                    type: string
                  instanceGroups:
                    description: |-
                      instanceGroups names the kOps groups whose nodes get the agent, or is ["*"] for all of them, the control plane's included.
                      Removing a group removes the agent from its nodes.
                    items:
                      maxLength: 253
                      pattern: ^(\*|[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)$
                      type: string
                    maxItems: 1000
                    type: array
                    x-kubernetes-list-type: set
                type: object
              kubernetesReleaseURL:
                description: |-
                  kubernetesReleaseURL is the base URL from which Kubernetes binaries are downloaded, as in
                  <url>/v1.34.3/bin/linux/amd64/kubelet. It is used for Machines whose Kubernetes version differs from the state store's.
                maxLength: 1024
                pattern: ^https?://[^\s]+$
                type: string
              nodeup:
                description: |-
                  nodeup says where nodes download nodeup. By default they get the kOps release that the state store's kops-version.txt
                  names, from the cluster's file repository if it has one.
                items:
                  description: Binary is an executable for one processor architecture.
                  properties:
                    architecture:
                      description: architecture is the processor architecture that
                        the binary runs on.
                      enum:
                      - amd64
                      - arm64
                      type: string
                    sha256:
                      description: sha256 is the digest, in hex, of the file as it
                        is downloaded.
                      pattern: ^[0-9a-fA-F]{64}$
                      type: string
                    urls:
                      description: |-
                        urls are mirrors of the binary, which are tried in order. For nodeup you may leave them out, to set only the digest and
                        keep the default URLs.
                      items:
                        maxLength: 1024
                        pattern: ^[a-z0-9]+://[^\s]+$
                        type: string
                      maxItems: 8
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - architecture
                  - sha256
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - architecture
                x-kubernetes-list-type: map
              nodeupVersion:
                description: |-
                  nodeupVersion is the kOps version of the binaries in nodeup, such as 1.37.0. No bootstrap data is written for an
                  instance group that was applied with a different version of kOps.
                maxLength: 64
                type: string
              packageBundleName:
                description: |-
                  packageBundleName names the KopsPackageBundle, in this namespace, from which the cluster's packages are installed. The
                  manager never changes it.
                maxLength: 253
                type: string
              repeatableHooks:
                description: |-
                  repeatableHooks names the kOps hooks that an upgrade may run on a node that is already in use.
                  An upgrade that would run any other hook is refused. The suffix .service may be left out.
                items:
                  maxLength: 255
                  minLength: 1
                  type: string
                maxItems: 200
                type: array
                x-kubernetes-list-type: set
              startupTaints:
                description: |-
                  startupTaints are the keys of taints that a node registers with and that a controller removes once the node is ready. A
                  node that lacks such a taint has not drifted, and an upgrade does not add it again. You need not list keys that end in
                  not-ready, such as Cilium's.
                items:
                  maxLength: 317
                  minLength: 1
                  type: string
                maxItems: 64
                type: array
                x-kubernetes-list-type: set
              stateStore:
                description: stateStore is the kOps state store that holds the cluster.
                properties:
                  credentialsSecretName:
                    description: |-
                      credentialsSecretName names a Secret in this namespace with the keys accessKeyID and secretAccessKey, and optionally
                      sessionToken, region and endpoint. It works only with s3:// stores. Without it the manager uses its own credentials, for
                      the stores that it is allowed to open.
                    maxLength: 253
                    type: string
                  url:
                    description: url is the location of the state store, as in KOPS_STATE_STORE,
                      such as s3://bucket/prefix.
                    maxLength: 1024
                    minLength: 1
                    type: string
                required:
                - url
                type: object
              version:
                description: |-
                  version is the Kubernetes version to wait for, such as v1.34.3. It upgrades nothing, because kOps upgrades the control plane.
                  Cluster API sets it for a Cluster that has a ClusterClass, and upgrades the workers once the control plane has reached it.
                maxLength: 256
                pattern: ^v(0|[1-9][0-9]{0,8})(\.(0|[1-9][0-9]{0,8})){2}(-[0-9A-Za-z.-]+)?$
                type: string
            required:
            - clusterName
            - stateStore
            type: object
            x-kubernetes-validations:
            - message: 'nodeup and nodeupVersion go together: say which kOps version
                those binaries are of'
              rule: has(self.nodeup) == has(self.nodeupVersion)
          status:
            default: {}
            description: status is the observed state of the kOps cluster.
            properties:
              cloudProvider:
                description: cloudProvider is kOps's name for the cluster's cloud,
                  such as aws.
                type: string
              conditions:
                description: |-
                  conditions describe the state of the kOps cluster. Their types are Available, StoreReadable, KubeconfigReady,
                  SigningKeyReady, CARotationSafe, Maintaining, NodesEnrolled, PackageBundleUpToDate, VersionReached and Paused.
                  Reconciling and Stalled summarize them for tools that use kstatus, such as Flux.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              etcdClusters:
                description: etcdClusters lists the control plane's etcd clusters,
                  as kOps last applied them.
                items:
                  description: EtcdCluster is one of the control plane's etcd clusters,
                    as kOps last applied it.
                  properties:
                    members:
                      description: members is how many members the etcd cluster should
                        have.
                      format: int32
                      type: integer
                    name:
                      description: name is the name of the etcd cluster, such as main
                        or events.
                      maxLength: 253
                      type: string
                  required:
                  - members
                  - name
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              externalManagedControlPlane:
                description: |-
                  externalManagedControlPlane is always true, because the control plane has no Machines. Without it, Cluster API would
                  delete workers without draining them.
                type: boolean
              initialization:
                description: initialization tells Cluster API that the cluster has
                  been adopted.
                properties:
                  controlPlaneInitialized:
                    description: controlPlaneInitialized is true once the cluster
                      has an endpoint and a kubeconfig.
                    type: boolean
                  provisioned:
                    description: |-
                      provisioned is true once a Cluster owns this object, since kOps has already made the infrastructure.
                      It lets a Cluster with no infrastructure object of its own name this one in spec.infrastructureRef.
                    type: boolean
                type: object
              kopsVersion:
                description: kopsVersion is the version of kOps that last applied
                  the cluster.
                type: string
              managerVersion:
                description: managerVersion is the version of capkops's manager.
                type: string
              newerPackageBundleName:
                description: |-
                  newerPackageBundleName names the newest KopsPackageBundle in the active bundle's series. It is empty if there is no
                  newer bundle than the active one.
                type: string
              observedGeneration:
                default: -1
                description: observedGeneration is the latest generation that was
                  reconciled without error. It is -1 until then.
                format: int64
                type: integer
              servingKeypairID:
                description: |-
                  servingKeypairID is the ID of the CA keypair that issued the API server's certificate, which is also the one that
                  kops-controller signs with. It is empty if no trusted keypair issued that certificate.
                type: string
              storeVersion:
                description: storeVersion is the Kubernetes version that kOps last
                  applied.
                type: string
              version:
                description: |-
                  version is the lowest Kubernetes version among the API server and the control-plane Nodes, as of the last time that the
                  API server answered.
                type: string
              versions:
                description: versions lists the Kubernetes versions of the API server
                  and the control-plane Nodes, lowest first.
                items:
                  description: StatusVersion groups version-related status information.
                  properties:
                    replicas:
                      description: replicas is the number of replicas at this version.
                      format: int32
                      minimum: 1
                      type: integer
                    version:
                      description: version is the Kubernetes version.
                      maxLength: 256
                      minLength: 1
                      type: string
                  required:
                  - version
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - version
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
