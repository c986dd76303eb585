---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: kopspackages.bootstrap.cluster.x-k8s.io
spec:
  group: bootstrap.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: KopsPackage
    listKind: KopsPackageList
    plural: kopspackages
    shortNames:
    - kpkg
    singular: kopspackage
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .spec.packageName
      name: Package
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.targetVersion
      name: Target
      type: string
    - jsonPath: .status.currentVersion
      name: Current
      type: string
    - jsonPath: .status.doneNodes
      name: Done
      type: integer
    - jsonPath: .status.selectedNodes
      name: Selected
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.detail
      name: Detail
      priority: 1
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: KopsPackage asks for one package on the Machines that it selects.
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
            description: spec says which package to install, and on which nodes.
            properties:
              clusterName:
                description: clusterName is the Cluster, in this namespace, whose
                  Machines are selected.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: 'clusterName cannot be changed: make another KopsPackage
                    for another Cluster'
                  rule: self == oldSelf
              includeKopsNodes:
                description: includeKopsNodes makes the selector apply to KopsNodes
                  as well as Machines, except for control-plane nodes.
                type: boolean
              packageName:
                description: packageName is the package's name in the bundle.
                maxLength: 53
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: 'packageName cannot be changed: delete this KopsPackage
                    and make another'
                  rule: self == oldSelf
              selector:
                description: |-
                  selector selects the Cluster's Machines by label. An empty selector selects all of them. It selects KopsNodes only if
                  includeKopsNodes is true, or if it requires one of the labels node-type, instance-group or machine-pool, with the prefix
                  kops.cluster.x-k8s.io/.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              values:
                additionalProperties:
                  description: PackageText is one line without control characters.
                  maxLength: 1024
                  pattern: ^[^\p{Cc}\p{Zl}\p{Zp}]*$
                  type: string
                description: values fill the placeholders in the package's templates.
                  Do not put secrets in them.
                maxProperties: 64
                type: object
              version:
                description: |-
                  version is the version to install, which must be in the active bundle. If it is empty or latest, each node gets the
                  highest stable version that supports it, and is never downgraded.
                maxLength: 63
                type: string
                x-kubernetes-validations:
                - message: must be latest or a whole version without a leading v,
                    such as 1.10.0
                  rule: self.matches('^(latest|[0-9]+[.][0-9]+[.][0-9]+(-[-.0-9A-Za-z]+)?)?$')
            required:
            - clusterName
            - packageName
            type: object
          status:
            default: {}
            description: status is the observed state of the package on the nodes.
            properties:
              conditions:
                description: |-
                  conditions describe the state of the package. Ready is true if the state is Installed. Reconciling and Stalled summarize
                  it for tools that use kstatus, such as Flux.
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
              currentVersion:
                description: currentVersion is the version that the nodes have. If
                  that differs between nodes, it lists each version.
                type: string
              detail:
                description: detail names the cause of the state, and the fix.
                type: string
              doneNodes:
                description: |-
                  doneNodes is how many of the selected nodes already have the package as requested, or no longer have it if the
                  KopsPackage is being deleted.
                format: int32
                type: integer
              observedGeneration:
                default: -1
                description: |-
                  observedGeneration is the generation that this status describes. It is -1 until the manager has reconciled the
                  KopsPackage.
                format: int64
                type: integer
              selectedNodes:
                description: selectedNodes is how many Machines and KopsNodes are
                  selected.
                format: int32
                type: integer
              state:
                description: state is Installed, Progressing, Uninstalling, Blocked
                  or Failed.
                type: string
              targetVersion:
                description: |-
                  targetVersion is the version that the nodes should have, such as "1.10.0 (latest)". If that differs between nodes, it
                  lists each version.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
