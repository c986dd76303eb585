---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  labels:
    cluster.x-k8s.io/v1beta2: v1beta1
  name: kopsconfigs.bootstrap.cluster.x-k8s.io
spec:
  group: bootstrap.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: KopsConfig
    listKind: KopsConfigList
    plural: kopsconfigs
    singular: kopsconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels['cluster\.x-k8s\.io/cluster-name']
      name: Cluster
      type: string
    - jsonPath: .spec.instanceGroup
      name: Group
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="UpToDate")].status
      name: Up-to-date
      type: string
    - jsonPath: .status.conditions[?(@.type=="Maintaining")].reason
      name: Maintenance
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
        description: KopsConfig asks for the bootstrap data of one Machine or MachinePool.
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
            description: spec describes the node.
            properties:
              agent:
                description: agent says whether the node gets capkops-agent. The default
                  is Install.
                enum:
                - Install
                - Skip
                type: string
              configSource:
                description: configSource says where nodeup reads the configuration
                  from. The default is Pinned.
                enum:
                - Pinned
                - Served
                type: string
              dockerConfig:
                description: |-
                  dockerConfig must be set for a Pinned node when the store has a dockerconfig secret.
                  Embed makes those credentials readable in the user data.
                enum:
                - Embed
                - Omit
                type: string
              files:
                description: files are written before the first command runs.
                items:
                  description: File is a file to write on the node. With neither content
                    nor contentFrom it is empty.
                  properties:
                    content:
                      description: content is written byte for byte.
                      type: string
                    contentFrom:
                      description: contentFrom takes the content from a Secret.
                      properties:
                        secret:
                          description: secret is a key of a Secret in the KopsConfig's
                            namespace.
                          properties:
                            key:
                              description: key in the Secret's data.
                              maxLength: 253
                              minLength: 1
                              type: string
                            name:
                              description: name of the Secret.
                              maxLength: 253
                              minLength: 1
                              type: string
                          required:
                          - key
                          - name
                          type: object
                      required:
                      - secret
                      type: object
                    mode:
                      description: mode is in octal. The default is "0644", or "0600"
                        with contentFrom.
                      pattern: ^[0-7]{3,4}$
                      type: string
                    onChange:
                      description: |-
                        onChange is all that a running node needs after the file has changed. A policy with disruption Minimal
                        then changes the file without a drain. Changing onChange itself changes no node.
                      properties:
                        action:
                          description: action is None for a file that is read whenever
                            it is needed.
                          enum:
                          - None
                          - Reload
                          - Restart
                          type: string
                        unit:
                          description: unit is the systemd unit to reload or restart,
                            such as chrony.service.
                          maxLength: 255
                          pattern: ^[A-Za-z0-9_][-A-Za-z0-9_.:@]*\.(service|socket|timer|path)$
                          type: string
                      required:
                      - action
                      type: object
                      x-kubernetes-validations:
                      - message: Reload and Restart need a unit, and None takes none
                        rule: has(self.unit) == (self.action != 'None')
                    owner:
                      description: owner is user or user:group, by name or number.
                        The default is root:root.
                      maxLength: 65
                      pattern: ^[A-Za-z0-9_][-A-Za-z0-9_.]*(:[A-Za-z0-9_][-A-Za-z0-9_.]*)?$
                      type: string
                    path:
                      description: path is absolute. Missing directories are created.
                      maxLength: 1024
                      pattern: ^/.*[^/]$
                      type: string
                  required:
                  - path
                  type: object
                  x-kubernetes-validations:
                  - message: set content or contentFrom, not both
                    rule: '!(has(self.content) && has(self.contentFrom))'
                maxItems: 200
                type: array
                x-kubernetes-list-map-keys:
                - path
                x-kubernetes-list-type: map
              instanceGroup:
                description: |-
                  instanceGroup names the kOps worker group whose configuration the node gets.
                  It may be left out if the cluster has only one.
                maxLength: 253
                pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                type: string
              kubelet:
                description: kubelet overrides the group's kubelet settings.
                properties:
                  allowedUnsafeSysctls:
                    description: allowedUnsafeSysctls are sysctls, or patterns of
                      them, that pods may set.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  containerLogMaxFiles:
                    description: containerLogMaxFiles is how many log files a container
                      keeps.
                    format: int32
                    minimum: 2
                    type: integer
                  containerLogMaxSize:
                    description: containerLogMaxSize is the size at which a container's
                      log is rotated, such as "10Mi".
                    type: string
                  cpuManagerPolicy:
                    description: cpuManagerPolicy says whether pods can have CPUs
                      of their own.
                    enum:
                    - none
                    - static
                    type: string
                  evictionHard:
                    description: evictionHard lists thresholds that evict at once,
                      such as "memory.available<100Mi,nodefs.available<10%".
                    type: string
                  evictionSoft:
                    description: evictionSoft lists thresholds that evict after a
                      grace period.
                    type: string
                  evictionSoftGracePeriod:
                    description: evictionSoftGracePeriod gives each soft threshold's
                      grace period, such as "memory.available=30s".
                    type: string
                  featureGates:
                    additionalProperties:
                      type: boolean
                    description: featureGates turns kubelet features on and off.
                    type: object
                  imageGCHighThresholdPercent:
                    description: imageGCHighThresholdPercent is the disk use at which
                      unused images are removed.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                  imageGCLowThresholdPercent:
                    description: imageGCLowThresholdPercent is the disk use at which
                      their removal stops.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                  kubeReserved:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: kubeReserved is kept back for Kubernetes's daemons,
                      by resource name.
                    type: object
                  logLevel:
                    description: logLevel is the kubelet's verbosity.
                    format: int32
                    minimum: 0
                    type: integer
                  maxPods:
                    description: maxPods is the most pods that the node runs.
                    format: int32
                    minimum: 1
                    type: integer
                  podPidsLimit:
                    description: podPidsLimit is the most processes in one pod; -1
                      is no limit.
                    format: int64
                    minimum: -1
                    type: integer
                  serializeImagePulls:
                    description: serializeImagePulls pulls one image at a time.
                    type: boolean
                  shutdownGracePeriod:
                    description: shutdownGracePeriod is how long a shutdown waits
                      for pods.
                    pattern: ^([0-9]{1,5}(ms|s|m|h)){1,4}$
                    type: string
                  shutdownGracePeriodCriticalPods:
                    description: shutdownGracePeriodCriticalPods is the part of that
                      time kept for critical pods.
                    pattern: ^([0-9]{1,5}(ms|s|m|h)){1,4}$
                    type: string
                  systemReserved:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: systemReserved is kept back for the operating system,
                      by resource name.
                    type: object
                  topologyManagerPolicy:
                    description: topologyManagerPolicy says how a pod's resources
                      are aligned to NUMA nodes.
                    enum:
                    - none
                    - best-effort
                    - restricted
                    - single-numa-node
                    type: string
                type: object
              maxUserDataBytes:
                description: maxUserDataBytes replaces the cloud's limit on the size
                  of user data.
                format: int32
                maximum: 1000000
                minimum: 1
                type: integer
              postNodeupCommands:
                description: |-
                  postNodeupCommands run in order, each in its own bash, once the kubelet has registered.
                  The first to fail stops the bootstrap.
                items:
                  type: string
                maxItems: 200
                type: array
                x-kubernetes-list-type: atomic
              preNodeupCommands:
                description: |-
                  preNodeupCommands run in order, each in its own bash, before nodeup.
                  The first to fail stops the bootstrap.
                items:
                  type: string
                maxItems: 200
                type: array
                x-kubernetes-list-type: atomic
              taints:
                description: taints are registered with the Node, beside the group's
                  own.
                items:
                  description: Taint is a taint that the kubelet registers its Node
                    with.
                  properties:
                    effect:
                      description: effect of the taint on pods that do not tolerate
                        it.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: key of the taint.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    value:
                      description: value of the taint.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - key
                - effect
                x-kubernetes-list-type: map
            type: object
            x-kubernetes-validations:
            - message: 'taints and kubelet cannot take effect with configSource Served:
                use Pinned, or set them on the kOps instance group'
              rule: '!has(self.configSource) || self.configSource != ''Served'' ||
                (!has(self.taints) && !has(self.kubelet))'
          status:
            default: {}
            description: status is what the manager last saw.
            properties:
              conditions:
                description: |-
                  conditions are Ready, UpToDate, AgentConfigured, CertificatesValid, InfrastructureValid, Maintaining and Paused.
                  Reconciling and Stalled sum them up for kstatus.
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
              dataSecretName:
                description: dataSecretName names the Secret that holds the bootstrap
                  data.
                type: string
              initialization:
                description: initialization tells Cluster API that the bootstrap data
                  exists.
                properties:
                  dataSecretCreated:
                    description: dataSecretCreated is true once the Secret exists.
                    type: boolean
                type: object
              maintenanceResults:
                description: maintenanceResults say how the latest upgrades and reboots
                  that were requested by annotation ended, oldest first.
                items:
                  description: KopsConfigMaintenanceResult is how one request ended
                    on the Machine.
                  properties:
                    outcome:
                      description: outcome is Succeeded, or says how the request failed.
                      type: string
                    request:
                      description: request is the source, the kind and the ID, such
                        as Machine/Upgrade/june or MachineDeployment/Reboot/7.
                      type: string
                  required:
                  - outcome
                  - request
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              observedGeneration:
                default: -1
                description: observedGeneration is the latest generation that was
                  reconciled without error. It is -1 at first.
                format: int64
                type: integer
              ready:
                description: ready repeats initialization.dataSecretCreated for readers
                  of kOps's own KopsConfig.
                type: boolean
              targetConfiguration:
                description: |-
                  targetConfiguration is the digest of the configuration that an upgrade of the Machine, or of
                  a node of the MachinePool, would install now. It is empty while that is not known.
                maxLength: 64
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
