---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: kopsnodes.bootstrap.cluster.x-k8s.io
spec:
  group: bootstrap.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: KopsNode
    listKind: KopsNodeList
    plural: kopsnodes
    singular: kopsnode
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      priority: 1
      type: string
    - jsonPath: .spec.nodeName
      name: Node
      priority: 1
      type: string
    - jsonPath: .status.group
      name: Group
      type: string
    - jsonPath: .spec.type
      name: Type
      type: string
    - jsonPath: .status.conditions[?(@.type=="Enrolled")].reason
      name: Enrollment
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.conditions[?(@.type=="UpToDate")].reason
      name: Drift
      type: string
    - jsonPath: .status.conditions[?(@.type=="Maintaining")].reason
      name: Maintenance
      type: string
    - jsonPath: .status.conditions[?(@.type=="RebootRequired")].reason
      name: Reboot
      type: string
    - jsonPath: .status.certificatesExpire
      name: Certificates expire
      type: string
    - jsonPath: .status.conditions[?(@.type=="Maintaining")].message
      name: Maintenance message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: |-
          KopsNode represents a node that has no KopsConfig of its own: an enrolled node, or a node of a MachinePool. It takes the
          same annotations as a Machine. The manager creates it, and deleting it never touches the Node.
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
            description: spec says which node this is.
            properties:
              clusterName:
                description: clusterName is the name of the Cluster, in this namespace,
                  that the node belongs to.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: clusterName cannot be changed
                  rule: self == oldSelf
              createdWith:
                description: createdWith is the digest of the node's first configuration.
                  It is empty while that is not known.
                maxLength: 64
                type: string
              enrollment:
                description: enrollment records the installation or removal of the
                  agent on a node that kOps launched.
                properties:
                  kopsVersion:
                    description: kopsVersion is the version of the host's nodeup when
                      the node was last enrolled.
                    maxLength: 64
                    type: string
                  nodeupConfigHash:
                    description: |-
                      nodeupConfigHash is the hash of the configuration that the host's nodeup accepted when the node was last enrolled. A
                      bare-metal host has none.
                    maxLength: 64
                    type: string
                  pod:
                    description: pod identifies the pod that is installing or removing
                      the agent. The manager trusts no other pod's report.
                    properties:
                      revision:
                        description: revision is a digest of the settings that the
                          pod was created with.
                        maxLength: 64
                        type: string
                      uid:
                        description: uid is the UID of the pod.
                        maxLength: 64
                        type: string
                    required:
                    - revision
                    - uid
                    type: object
                  revision:
                    description: revision is a digest of the image and the trusted
                      keys that the node was last enrolled with.
                    maxLength: 64
                    type: string
                  state:
                    description: state says whether the node has the agent. Maintenance
                      starts only while the state is Enrolled.
                    enum:
                    - Enrolling
                    - Enrolled
                    - Unenrolling
                    - Unenrolled
                    type: string
                  staticPods:
                    description: staticPods are the SHA-256 digests of the manifests
                      that a control-plane node's nodeup had copied from the state
                      store, such as etcd's.
                    items:
                      maxLength: 64
                      type: string
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: atomic
                  trustedCAs:
                    description: trustedCAs are the SHA-256 fingerprints of the CAs
                      in the host's boot configuration.
                    items:
                      maxLength: 64
                      type: string
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - state
                type: object
              instanceGroup:
                description: instanceGroup is the kOps group of an enrolled node,
                  if that is known.
                maxLength: 253
                type: string
              kopsConfigName:
                description: kopsConfigName is the name of the KopsConfig of the node's
                  MachinePool, if type is MachinePool.
                maxLength: 253
                type: string
              machinePoolName:
                description: machinePoolName is the name of the node's MachinePool,
                  if type is MachinePool.
                maxLength: 253
                type: string
              nodeName:
                description: nodeName is the name of the Node.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: nodeName cannot be changed
                  rule: self == oldSelf
              nodeUID:
                description: nodeUID is the UID of the Node, which distinguishes it
                  from a later Node of the same name.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: nodeUID cannot be changed
                  rule: self == oldSelf
              type:
                description: type says what created the node, which determines the
                  kinds of maintenance that it can have.
                enum:
                - MachinePool
                - Worker
                - Karpenter
                - ControlPlane
                type: string
            required:
            - clusterName
            - nodeName
            - nodeUID
            - type
            type: object
          status:
            description: status is the observed state of the node.
            properties:
              certificatesExpire:
                description: certificatesExpire is the time at which the first of
                  the node's certificates expires.
                format: date-time
                type: string
              conditions:
                description: |-
                  conditions describe the state of the node. Their types are Enrolled, UpToDate, Maintaining, RebootRequired,
                  CertificatesValid and Paused.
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
              group:
                description: 'group names the node''s group as the capkops command
                  does: ig/NAME for an instance group, or mp/NAME for a MachinePool.'
                type: string
              maintenanceResults:
                description: maintenanceResults say how the latest requests that were
                  made by annotation ended, oldest first.
                items:
                  description: KopsConfigMaintenanceResult is how one request ended
                    on the Machine.
                  properties:
                    outcome:
                      description: outcome is Succeeded, or says how the request failed.
                      type: string
                    request:
                      description: request identifies the request by its source, kind
                        and ID, such as Machine/Upgrade/june or MachineDeployment/Reboot/7.
                      type: string
                  required:
                  - outcome
                  - request
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              nodeupConfigOutdated:
                description: |-
                  nodeupConfigOutdated is true if kOps has applied a newer configuration to an enrolled node's instance group, so that at
                  the next boot nodeup would fail or would install a different manifest for etcd. It is unset until that is known.
                type: boolean
              observedGeneration:
                description: observedGeneration is the latest generation that was
                  reconciled without error.
                format: int64
                type: integer
              targetConfiguration:
                description: |-
                  targetConfiguration is the digest of the configuration that an upgrade would install now. It is empty while that is not
                  known, and for a control-plane node.
                maxLength: 64
                type: string
              version:
                description: version is the version of the node's kubelet.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
