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
                description: agent says whether the node gets capkops-agent, without
                  which it cannot be maintained in place. The default is Install.
                enum:
                - Install
                - Skip
                type: string
              configSource:
                description: |-
                  configSource says where nodeup reads the node's configuration: from the user data with Pinned, or from kops-controller
                  with Served. The default is Pinned.
                enum:
                - Pinned
                - Served
                type: string
              dockerConfig:
                description: |-
                  dockerConfig says whether a Pinned node gets the registry credentials in the state store's dockerconfig secret, and must
                  be set if that secret exists. Embed puts them in the user data, where anyone who can read that can see them. Omit leaves
                  them out.
                enum:
                - Embed
                - Omit
                type: string
              files:
                description: files are written to the node before preNodeupCommands
                  and nodeup run.
                items:
                  description: File is a file to write on the node. With neither content
                    nor contentFrom it is empty.
                  properties:
                    content:
                      description: content is the content of the file, which is written
                        exactly as given.
                      type: string
                    contentFrom:
                      description: contentFrom takes the content from a Secret.
                      properties:
                        secret:
                          description: secret names the Secret, in the KopsConfig's
                            namespace, and the key that holds the file's content.
                          properties:
                            key:
                              description: key is the key in the Secret's data.
                              maxLength: 253
                              minLength: 1
                              type: string
                            name:
                              description: name is the name of the Secret.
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
                      description: mode is the file's permissions, in octal. The default
                        is "0644", or "0600" with contentFrom.
                      pattern: ^[0-7]{3,4}$
                      type: string
                    onChange:
                      description: |-
                        onChange says what a running node must do for a change of this file to take effect. If it is set, a policy with
                        disruption Minimal changes the file without a drain. Editing onChange itself changes no node.
                      properties:
                        action:
                          description: |-
                            action says whether to reload or restart the unit after the file has changed. Use None for a file that is read each time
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
                      description: owner is the file's owner, as user or user:group,
                        by name or number. The default is root:root.
                      maxLength: 65
                      pattern: ^[A-Za-z0-9_][-A-Za-z0-9_.]*(:[A-Za-z0-9_][-A-Za-z0-9_.]*)?$
                      type: string
                    path:
                      description: path is the absolute path of the file on the node.
                        Missing directories are created.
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
                    description: |-
                      evictionHard lists the thresholds at which pods are evicted immediately, such as
                      "memory.available<100Mi,nodefs.available<10%".
                    type: string
                  evictionSoft:
                    description: evictionSoft lists the thresholds at which pods are
                      evicted after a grace period.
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
                      the removal of unused images stops.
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
                    description: kubeReserved lists the resources that are reserved
                      for Kubernetes system daemons, by resource name.
                    type: object
                  logLevel:
                    description: logLevel is the kubelet's verbosity.
                    format: int32
                    minimum: 0
                    type: integer
                  maxPods:
                    description: maxPods is the maximum number of pods on the node.
                    format: int32
                    minimum: 1
                    type: integer
                  podPidsLimit:
                    description: podPidsLimit is the maximum number of processes in
                      one pod. -1 means no limit.
                    format: int64
                    minimum: -1
                    type: integer
                  serializeImagePulls:
                    description: serializeImagePulls makes the kubelet pull one image
                      at a time.
                    type: boolean
                  shutdownGracePeriod:
                    description: shutdownGracePeriod is how long the node delays its
                      shutdown so that pods can terminate.
                    pattern: ^([0-9]{1,5}(ms|s|m|h)){1,4}$
                    type: string
                  shutdownGracePeriodCriticalPods:
                    description: shutdownGracePeriodCriticalPods is the part of shutdownGracePeriod
                      that is reserved for critical pods.
                    pattern: ^([0-9]{1,5}(ms|s|m|h)){1,4}$
                    type: string
                  systemReserved:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: systemReserved lists the resources that are reserved
                      for the operating system, by resource name.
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
                  postNodeupCommands run in order once the kubelet has registered the Node, each in its own bash shell. If one fails, the
                  bootstrap stops.
                items:
                  type: string
                maxItems: 200
                type: array
                x-kubernetes-list-type: atomic
              preNodeupCommands:
                description: preNodeupCommands run in order before nodeup, each in
                  its own bash shell. If one fails, the bootstrap stops.
                items:
                  type: string
                maxItems: 200
                type: array
                x-kubernetes-list-type: atomic
              taints:
                description: taints are registered with the Node, in addition to those
                  of the instance group.
                items:
                  description: Taint is a taint that the kubelet registers its Node
                    with.
                  properties:
                    effect:
                      description: effect is the effect of the taint on pods that
                        do not tolerate it.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: key is the key of the taint.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    value:
                      description: value is the value of the taint.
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
            description: status is the observed state of the KopsConfig and its node.
            properties:
              conditions:
                description: |-
                  conditions describe the state of the KopsConfig and its node. Their types are Ready, UpToDate, AgentConfigured,
                  CertificatesValid, InfrastructureValid, Maintaining, RebootRequired and Paused. Reconciling and Stalled summarize them
                  for tools that use kstatus, such as Flux.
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
                    description: dataSecretCreated is true once the Secret with the
                      bootstrap data exists.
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
              observedGeneration:
                default: -1
                description: observedGeneration is the latest generation that was
                  reconciled without error. It is -1 until then.
                format: int64
                type: integer
              ready:
                description: ready has the same value as initialization.dataSecretCreated,
                  for clients that were written for kOps's own KopsConfig.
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
