---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  labels:
    cluster.x-k8s.io/v1beta2: v1beta1
  name: kopsmanagedcontrolplanetemplates.controlplane.cluster.x-k8s.io
spec:
  group: controlplane.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: KopsManagedControlPlaneTemplate
    listKind: KopsManagedControlPlaneTemplateList
    plural: kopsmanagedcontrolplanetemplates
    singular: kopsmanagedcontrolplanetemplate
  scope: Namespaced
  versions:
  - name: v1beta1
    schema:
      openAPIV3Schema:
        description: KopsManagedControlPlaneTemplate describes the KopsManagedControlPlanes
          of a ClusterClass.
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
            default:
              template:
                spec: {}
            description: spec holds the template.
            properties:
              template:
                default:
                  spec: {}
                description: template is copied into a KopsManagedControlPlane for
                  each Cluster of the ClusterClass.
                properties:
                  metadata:
                    description: metadata holds labels and annotations for the KopsManagedControlPlane.
                    minProperties: 1
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: |-
                          annotations is an unstructured key value map stored with a resource that may be
                          set by external tools to store and retrieve arbitrary metadata. They are not
                          queryable and should be preserved when modifying objects.
                          More info: http://kubernetes.io/docs/user-guide/annotations
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: |-
                          labels is a map of string keys and values that can be used to organize and categorize
                          (scope and select) objects. May match selectors of replication controllers
                          and services.
                          More info: http://kubernetes.io/docs/user-guide/labels
                        type: object
                    type: object
                  spec:
                    default: {}
                    description: spec holds the settings that the Clusters share.
                    properties:
                      agent:
                        description: agent says where nodes download capkops-agent.
                          By default they get the agent of the manager's own release.
                        items:
                          description: Binary is an executable for one processor architecture.
                          properties:
                            architecture:
                              description: architecture is the processor architecture
                                that the binary runs on.
                              enum:
                              - amd64
                              - arm64
                              type: string
                            sha256:
                              description: sha256 is the digest, in hex, of the file
                                as it is downloaded.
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
                              description: architecture is the processor architecture
                                that the binary runs on.
                              enum:
                              - amd64
                              - arm64
                              type: string
                            sha256:
                              description: sha256 is the digest, in hex, of the file
                                as it is downloaded.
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
                        description: stateStore is the kOps state store that holds
                          the clusters. Without it, a patch of the ClusterClass must
                          set one.
                        properties:
                          credentialsSecretName:
                            description: |-
                              credentialsSecretName names a Secret in this namespace with the keys accessKeyID and secretAccessKey, and optionally
                              sessionToken, region and endpoint. It works only with s3:// stores. Without it the manager uses its own credentials, for
                              the stores that it is allowed to open.
                            maxLength: 253
                            type: string
                          url:
                            description: url is the location of the state store, as
                              in KOPS_STATE_STORE, such as s3://bucket/prefix.
                            maxLength: 1024
                            minLength: 1
                            type: string
                        required:
                        - url
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: 'nodeup and nodeupVersion go together: say which kOps
                        version those binaries are of'
                      rule: has(self.nodeup) == has(self.nodeupVersion)
                type: object
            type: object
        type: object
    served: true
    storage: true
