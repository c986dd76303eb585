---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: kopsmaintenancepolicies.bootstrap.cluster.x-k8s.io
spec:
  group: bootstrap.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: KopsMaintenancePolicy
    listKind: KopsMaintenancePolicyList
    plural: kopsmaintenancepolicies
    shortNames:
    - kmp
    singular: kopsmaintenancepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .status.conditions[?(@.type=="Maintaining")].reason
      name: State
      type: string
    - jsonPath: .status.machines
      name: Machines
      type: integer
    - jsonPath: .status.pending
      name: Pending
      type: integer
    - jsonPath: .status.inProgress
      name: In progress
      type: integer
    - jsonPath: .status.failed
      name: Failed
      type: integer
    - jsonPath: .status.unavailable
      name: Unavailable
      type: integer
    - jsonPath: .status.maxUnavailable
      name: Max
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Maintaining")].message
      name: Message
      priority: 1
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: KopsMaintenancePolicy controls when and how nodes are upgraded,
          rebooted or patched, and how many at once.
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
            description: spec selects nodes and says how they are maintained.
            properties:
              applyTimeout:
                description: |-
                  applyTimeout is how long the agent may take to change a host. It does not affect the time limits of a rollback. Raise it
                  if nodeup installs large packages, such as a GPU driver. The agent never kills a running package manager.
                maxLength: 18
                pattern: ^([0-9]{1,5}[hms]){1,3}$
                type: string
                x-kubernetes-validations:
                - message: must be from 30s to 24h
                  rule: duration(self) >= duration('30s') && duration(self) <= duration('24h')
              automatic:
                description: automatic says which maintenance starts without a request.
                  By default none does.
                properties:
                  certificatesExpiryDays:
                    description: certificatesExpiryDays upgrades a node whose certificates
                      expire within this number of days, which renews them.
                    format: int32
                    maximum: 365
                    minimum: 1
                    type: integer
                  drift:
                    description: drift upgrades a node that differs from what a new
                      Machine would be created with.
                    type: boolean
                  patch:
                    description: patch patches each node once in each maintenance
                      window. A node that has no windows is patched once a day.
                    type: boolean
                  rebootRequired:
                    description: rebootRequired reboots a node whose operating system
                      reports that it needs a reboot. It does so once for each cause.
                    type: boolean
                type: object
              canary:
                description: |-
                  canary makes a few nodes of each MachineDeployment, MachinePool or enrolled instance group get a change first, while the
                  rest wait.
                properties:
                  nodes:
                    description: nodes is how many nodes of each group get the change
                      first.
                    format: int32
                    maximum: 20
                    minimum: 1
                    type: integer
                  requireApproval:
                    description: |-
                      requireApproval makes the other nodes wait until you run capkops approve, or set the annotation
                      kops.cluster.x-k8s.io/approve on their group.
                    type: boolean
                  soak:
                    description: soak is how long the canary nodes must stay healthy
                      after the change before the other nodes get it. The default
                      is 10m.
                    maxLength: 18
                    pattern: ^([0-9]{1,5}[hms]){1,3}$
                    type: string
                required:
                - nodes
                type: object
              clusterName:
                description: clusterName is the Cluster, in this namespace, whose
                  Machines are selected.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: 'clusterName cannot be changed: make another policy for
                    another Cluster'
                  rule: self == oldSelf
              disruption:
                description: |-
                  disruption says how much an upgrade may disturb a node. With Full, the default, every upgrade drains the node and runs
                  nodeup. With Minimal, a change that needs no drain is made while the node stays in service.
                enum:
                - Full
                - Minimal
                type: string
              drain:
                description: drain says how pods leave a node.
                properties:
                  loadBalancerDelay:
                    description: loadBalancerDelay is how long the node is excluded
                      from load balancers before its first pod is evicted. The default
                      is 5s.
                    maxLength: 18
                    pattern: ^([0-9]{1,5}[hms]){1,3}$
                    type: string
                  mode:
                    description: |-
                      mode says how pods are removed. Evict, the default, honors PodDisruptionBudgets and fails at the timeout. Force deletes
                      the pods that are left at the timeout, despite their PodDisruptionBudgets. Skip leaves the pods on the node.
                    enum:
                    - Evict
                    - Force
                    - Skip
                    type: string
                  timeout:
                    description: timeout is how long the drain may take, counted from
                      the end of loadBalancerDelay. The default is 15m.
                    maxLength: 18
                    pattern: ^([0-9]{1,5}[hms]){1,3}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at least 1s
                      rule: duration(self) >= duration('1s')
                type: object
              gates:
                description: |-
                  gates make a node's maintenance wait for pods, alerts or your own checks. A gate that cannot be evaluated blocks
                  maintenance.
                properties:
                  alerts:
                    description: alerts selects Prometheus alerts that must not be
                      firing when a node's maintenance starts or the node is cordoned.
                    items:
                      description: AlertGate picks the alerts of one Prometheus.
                      properties:
                        ignore:
                          description: |-
                            ignore is a regular expression for the names of the alerts that never block maintenance, such as Watchdog|InfoInhibitor.
                            It must match the whole name.
                          maxLength: 1024
                          type: string
                        includePending:
                          description: includePending makes pending alerts block maintenance
                            too. By default only firing alerts do.
                          type: boolean
                        match:
                          description: |-
                            match is a regular expression for the names of the alerts that block maintenance. It must match the whole name. By
                            default every alert matches.
                          maxLength: 1024
                          type: string
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: 'matchLabels are labels that an alert must
                            have to block maintenance, such as severity: critical.'
                          maxProperties: 16
                          type: object
                        service:
                          description: service is the Service of Prometheus in the
                            workload cluster. The manager queries it through the API
                            server's proxy.
                          properties:
                            name:
                              description: name is the name of the Service.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            namespace:
                              description: namespace is the namespace of the Service.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            pathPrefix:
                              description: pathPrefix is the part of Prometheus's
                                URL path that comes before /api/v1, such as /prometheus.
                              maxLength: 256
                              pattern: ^(/[A-Za-z0-9_-][A-Za-z0-9._-]*)+$
                              type: string
                            port:
                              description: port is the number of the Service's port
                                on which Prometheus answers queries.
                              format: int32
                              maximum: 65535
                              minimum: 1
                              type: integer
                            scheme:
                              description: scheme is the protocol that Prometheus
                                serves on that port. The default is http.
                              enum:
                              - http
                              - https
                              type: string
                          required:
                          - name
                          - namespace
                          - port
                          type: object
                      required:
                      - service
                      type: object
                    maxItems: 4
                    type: array
                    x-kubernetes-list-type: atomic
                  checks:
                    description: checks names annotations that your own tooling must
                      set on the Node before and after its maintenance.
                    properties:
                      after:
                        description: |-
                          after lists the annotations that must pass once the node is back in service, before its run counts as done. An
                          annotation passes when it has the same value as the Node's label kops.cluster.x-k8s.io/checks.
                        items:
                          maxLength: 317
                          type: string
                        maxItems: 16
                        type: array
                        x-kubernetes-list-type: set
                      before:
                        description: |-
                          before lists the annotations that must pass before the node leaves service or its host changes. An annotation passes
                          when it has the same value as the Node's label kops.cluster.x-k8s.io/checks.
                        items:
                          maxLength: 317
                          type: string
                        maxItems: 16
                        type: array
                        x-kubernetes-list-type: set
                      timeout:
                        description: timeout is how long the before checks, and then
                          the after checks, may each take before the run fails. The
                          default is 1h.
                        maxLength: 18
                        pattern: ^([0-9]{1,5}[hms]){1,3}$
                        type: string
                        x-kubernetes-validations:
                        - message: must be at least 1s
                          rule: duration(self) >= duration('1s')
                    type: object
                  pods:
                    description: pods selects pods that must finish before their node
                      is drained. While one node waits for them, other nodes go first.
                    items:
                      description: PodGate picks pods of the workload cluster.
                      properties:
                        namespace:
                          description: namespace is the namespace of the pods. The
                            default is all namespaces.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        selector:
                          description: selector selects the pods by label. It may
                            be empty only if namespace is set.
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: |-
                                  A label selector requirement is a selector that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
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
                      type: object
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              includeKopsNodes:
                description: includeKopsNodes makes the selector apply to KopsNodes
                  as well as Machines.
                type: boolean
              maxUnavailable:
                anyOf:
                - type: integer
                - type: string
                description: |-
                  maxUnavailable is how many of the selected nodes may be under maintenance or down for any reason. It is a number, or a
                  percentage that is rounded down but not below 1. The default is 1.
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: 'must be at least 1, or from 1% to 100%: to stop maintenance
                    set paused'
                  rule: 'type(self) == int ? self >= 1 : self.matches(''^([1-9][0-9]?|100)%$'')'
              maxUnavailablePerFailureDomain:
                anyOf:
                - type: integer
                - type: string
                description: |-
                  maxUnavailablePerFailureDomain is an additional limit for each failure domain. Like maxUnavailable, it is a number or a
                  percentage.
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: 'must be at least 1, or from 1% to 100%: to stop maintenance
                    set paused'
                  rule: 'type(self) == int ? self >= 1 : self.matches(''^([1-9][0-9]?|100)%$'')'
              patch:
                description: patch says which updates of the operating system a patch
                  installs.
                properties:
                  hold:
                    description: hold names packages of the operating system that
                      a patch must not update. A * matches any text, as in nvidia-*.
                    items:
                      maxLength: 128
                      pattern: ^[A-Za-z0-9*][A-Za-z0-9*._+-]*$
                      type: string
                    maxItems: 100
                    type: array
                    x-kubernetes-list-type: set
                  updates:
                    description: |-
                      updates says which updates to install. Security, the default, installs those that the distribution marks as security
                      updates, and their dependencies. All installs every update.
                    enum:
                    - Security
                    - All
                    type: string
                type: object
              paused:
                description: |-
                  paused keeps maintenance from starting on any more of the selected nodes. Nodes that are already under maintenance
                  finish.
                type: boolean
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
              settle:
                description: |-
                  settle says what must be healthy after a node's maintenance before the next node starts. The node itself must always be
                  Ready.
                properties:
                  daemonSets:
                    description: daemonSets makes the run wait until the node's DaemonSet
                      pods are ready again. The default is true.
                    type: boolean
                  loadBalancerDelay:
                    description: |-
                      loadBalancerDelay is the time that load balancers need to register the node again. If the cluster has a Service of type
                      LoadBalancer or NodePort, a drained node soaks for at least this long. The default is 5m.
                    maxLength: 18
                    pattern: ^([0-9]{1,5}[hms]){1,3}$
                    type: string
                  soak:
                    description: |-
                      soak is how long the node, and the pods that the run waits for, must stay healthy without interruption. The default is
                      0s.
                    pattern: ^([0-9]{1,5}[hms]){1,3}$
                    type: string
                  timeout:
                    description: |-
                      timeout is how long the node and the pods may take to become healthy, not counting the soak. It also limits the earlier
                      step in which an upgrade replaces the node's DaemonSet pods. The default is 10m.
                    maxLength: 18
                    pattern: ^([0-9]{1,5}[hms]){1,3}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at least 1s
                      rule: duration(self) >= duration('1s')
                  workloads:
                    description: |-
                      workloads makes the run wait until the workloads whose pods were evicted have as many ready pods as before. The default
                      is true.
                    type: boolean
                type: object
              windows:
                description: windows are the times at which a node may be drained
                  and taken down. If there are none, that may happen at any time.
                items:
                  description: MaintenanceWindow is a span of time that comes round
                    again.
                  properties:
                    days:
                      description: days are the days of the week on which the window
                        opens. The default is every day.
                      items:
                        description: Weekday is a day of the week.
                        enum:
                        - Monday
                        - Tuesday
                        - Wednesday
                        - Thursday
                        - Friday
                        - Saturday
                        - Sunday
                        type: string
                      maxItems: 7
                      type: array
                      x-kubernetes-list-type: set
                    duration:
                      description: |-
                        duration is how long the window stays open, such as 4h30m. It is elapsed time, so a change of the clocks does not affect
                        it.
                      maxLength: 18
                      pattern: ^([0-9]{1,5}[hms]){1,3}$
                      type: string
                      x-kubernetes-validations:
                      - message: must be from 1m to 168h
                        rule: duration(self) >= duration('1m') && duration(self) <=
                          duration('168h')
                    start:
                      description: start is the time of day at which the window opens,
                        in timeZone, such as 22:30.
                      pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    timeZone:
                      description: timeZone is the IANA name of the window's time
                        zone, such as Europe/Berlin. The default is UTC.
                      maxLength: 64
                      type: string
                  required:
                  - duration
                  - start
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
            required:
            - clusterName
            type: object
          status:
            default: {}
            description: status is the state of maintenance on the selected nodes.
            properties:
              conditions:
                description: |-
                  conditions describe the state of the policy. Their types are Valid and Maintaining. Reconciling and Stalled summarize
                  them for tools that use kstatus, such as Flux.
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
              failed:
                description: failed is how many of the selected nodes are broken,
                  or have failed a request that is still set.
                format: int32
                type: integer
              inProgress:
                description: inProgress is how many of the selected nodes are under
                  maintenance.
                format: int32
                type: integer
              machines:
                description: machines is how many Machines and KopsNodes the policy
                  selects.
                format: int32
                type: integer
              maxUnavailable:
                description: maxUnavailable is spec.maxUnavailable as a number of
                  nodes.
                format: int32
                type: integer
              nodes:
                description: nodes lists up to 50 of the nodes that count against
                  maxUnavailable, starting with those under maintenance.
                items:
                  description: MaintenanceNodeStatus is one node that counts against
                    a limit.
                  properties:
                    machine:
                      description: machine is the name of the Machine, or kopsnode/NAME
                        for a KopsNode.
                      type: string
                    message:
                      description: message says what the node is waiting for, or why
                        it is unavailable.
                      type: string
                    node:
                      description: node is the Node's name.
                      type: string
                    state:
                      description: state is the phase of the node's run. For a node
                        that has no run, it is Broken or Down.
                      type: string
                  required:
                  - machine
                  - state
                  type: object
                maxItems: 50
                type: array
                x-kubernetes-list-type: atomic
              observedGeneration:
                default: -1
                description: observedGeneration is the generation that this status
                  describes. It is -1 until the manager has reconciled the policy.
                format: int64
                type: integer
              pending:
                description: pending is how many of the selected nodes are waiting
                  for their maintenance to start.
                format: int32
                type: integer
              unavailable:
                description: unavailable is how many of the selected nodes count against
                  maxUnavailable.
                format: int32
                type: integer
              waitingReason:
                description: waitingReason is the reason why the first of the pending
                  nodes is waiting, such as WindowClosed.
                maxLength: 256
                minLength: 1
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
