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
        description: KopsMaintenancePolicy says how many nodes are upgraded, rebooted
          or patched at once, when, and with what care.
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
            description: spec holds the rules.
            properties:
              applyTimeout:
                description: |-
                  applyTimeout is how long the agent may take to change a host, and again to roll it back. Raise it where
                  nodeup installs large packages, such as a GPU driver. A package manager that is at work is never killed.
                maxLength: 18
                pattern: ^([0-9]{1,5}[hms]){1,3}$
                type: string
                x-kubernetes-validations:
                - message: must be from 30s to 24h
                  rule: duration(self) >= duration('30s') && duration(self) <= duration('24h')
              automatic:
                description: automatic says what starts a run without a request. By
                  default nothing does.
                properties:
                  certificatesExpiryDays:
                    description: certificatesExpiryDays upgrades a node whose certificates
                      expire within so many days.
                    format: int32
                    maximum: 365
                    minimum: 1
                    type: integer
                  drift:
                    description: drift upgrades a node that differs from what a new
                      Machine would be created with.
                    type: boolean
                  patch:
                    description: patch patches each node once in each window. One
                      that has no windows is patched once a day.
                    type: boolean
                  rebootRequired:
                    description: rebootRequired reboots a node whose operating system
                      asks for that, once for each cause.
                    type: boolean
                type: object
              canary:
                description: canary has a few nodes of each MachineDeployment go first,
                  and the rest wait for them.
                properties:
                  nodes:
                    description: nodes is how many go first.
                    format: int32
                    maximum: 20
                    minimum: 1
                    type: integer
                  requireApproval:
                    description: requireApproval has the rest wait for capkops approve,
                      or for its annotation.
                    type: boolean
                  soak:
                    description: soak is how long they must all stay healthy afterward.
                      The default is 10m.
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
                description: 'disruption is Full by default: every upgrade drains
                  the node and runs nodeup. With Minimal an upgrade does only what
                  the difference needs.'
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
                      mode is Evict by default. Force deletes the pods that are left at the timeout,
                      despite their PodDisruptionBudgets. Skip leaves the pods on the node.
                    enum:
                    - Evict
                    - Force
                    - Skip
                    type: string
                  timeout:
                    description: timeout counts from the end of that delay, and is
                      15m by default.
                    maxLength: 18
                    pattern: ^([0-9]{1,5}[hms]){1,3}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at least 1s
                      rule: duration(self) >= duration('1s')
                type: object
              gates:
                description: gates say what else must hold before a node has a run
                  of any kind. One that cannot be evaluated blocks.
                properties:
                  alerts:
                    description: alerts must not be firing when a node is about to
                      leave service.
                    items:
                      description: AlertGate picks the alerts of one Prometheus.
                      properties:
                        ignore:
                          description: ignore is one for those that do not, such as
                            Watchdog|InfoInhibitor.
                          maxLength: 1024
                          type: string
                        includePending:
                          description: includePending has an alert block already while
                            it is pending.
                          type: boolean
                        match:
                          description: match is a regular expression for the whole
                            names of the alerts that block. The default is all.
                          maxLength: 1024
                          type: string
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: 'matchLabels are labels that an alert must
                            have to block, such as severity: critical.'
                          maxProperties: 16
                          type: object
                        service:
                          description: service is Prometheus's in the workload cluster.
                            It is asked through the API server's proxy.
                          properties:
                            name:
                              description: name is the Service's.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            namespace:
                              description: namespace is the Service's.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            pathPrefix:
                              description: pathPrefix comes before /api/v1, as in
                                /prometheus.
                              maxLength: 256
                              pattern: ^(/[A-Za-z0-9_-][A-Za-z0-9._-]*)+$
                              type: string
                            port:
                              description: port is the number of one of its ports.
                              format: int32
                              maximum: 65535
                              minimum: 1
                              type: integer
                            scheme:
                              description: scheme is http by default.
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
                    description: checks are annotations that your own tooling sets
                      on the Node.
                    properties:
                      after:
                        description: after must pass once the node is back in service,
                          before its run counts as done.
                        items:
                          maxLength: 317
                          type: string
                        maxItems: 16
                        type: array
                        x-kubernetes-list-type: set
                      before:
                        description: before must pass before the node leaves service
                          or its host changes.
                        items:
                          maxLength: 317
                          type: string
                        maxItems: 16
                        type: array
                        x-kubernetes-list-type: set
                      timeout:
                        description: timeout is how long each of the two may take
                          before the run fails. The default is 1h.
                        maxLength: 18
                        pattern: ^([0-9]{1,5}[hms]){1,3}$
                        type: string
                        x-kubernetes-validations:
                        - message: must be at least 1s
                          rule: duration(self) >= duration('1s')
                    type: object
                  pods:
                    description: pods must finish before their node is drained. Other
                      nodes go first meanwhile.
                    items:
                      description: PodGate picks pods of the workload cluster.
                      properties:
                        namespace:
                          description: namespace is theirs. The default is all.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        selector:
                          description: selector picks them by label. It may be empty
                            only if there is a namespace.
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
                description: includeKopsNodes lets any selector pick KopsNodes too.
                type: boolean
              maxUnavailable:
                anyOf:
                - type: integer
                - type: string
                description: |-
                  maxUnavailable is how many of the Machines may be under maintenance or down for any reason: a number,
                  or a percentage that is rounded down but not below 1. The default is 1.
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: 'must be at least 1, or from 1% to 100%: to stop maintenance
                    set paused'
                  rule: 'type(self) == int ? self >= 1 : self.matches(''^([1-9][0-9]?|100)%$'')'
              maxUnavailablePerFailureDomain:
                anyOf:
                - type: integer
                - type: string
                description: maxUnavailablePerFailureDomain is a further limit of
                  the same form for each failure domain.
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
                    description: hold names packages to leave as they are. A * stands
                      for any text, as in nvidia-*.
                    items:
                      maxLength: 128
                      pattern: ^[A-Za-z0-9*][A-Za-z0-9*._+-]*$
                      type: string
                    maxItems: 100
                    type: array
                    x-kubernetes-list-type: set
                  updates:
                    description: 'updates is Security by default: those that the distribution
                      marks as such, and what they depend on.'
                    enum:
                    - Security
                    - All
                    type: string
                type: object
              paused:
                description: paused starts no new node. Those under maintenance finish.
                type: boolean
              selector:
                description: |-
                  selector picks Machines by label. If it is empty it picks all of the Cluster's. It picks KopsNodes
                  only if it requires a label that they alone have, or with includeKopsNodes.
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
                description: settle says what must hold before the next node starts,
                  beside this one being Ready at the target.
                properties:
                  daemonSets:
                    description: daemonSets waits for the node's DaemonSet pods to
                      be ready. The default is true.
                    type: boolean
                  loadBalancerDelay:
                    description: |-
                      loadBalancerDelay is the time that load balancers need to take the node back. It is the least soak after a drain,
                      if the cluster has a Service of type LoadBalancer or NodePort. The default is 5m.
                    maxLength: 18
                    pattern: ^([0-9]{1,5}[hms]){1,3}$
                    type: string
                  soak:
                    description: soak is how long all this must hold without a break.
                      The default is 0s.
                    pattern: ^([0-9]{1,5}[hms]){1,3}$
                    type: string
                  timeout:
                    description: timeout is how long it may take to become true, and
                      how long renewed DaemonSet pods may take before that. The default
                      is 10m.
                    maxLength: 18
                    pattern: ^([0-9]{1,5}[hms]){1,3}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at least 1s
                      rule: duration(self) >= duration('1s')
                  workloads:
                    description: workloads waits for the evicted workloads to be as
                      ready as they were. The default is true.
                    type: boolean
                type: object
              windows:
                description: windows are when a node may be drained and taken down.
                  Without any it may be at any time.
                items:
                  description: MaintenanceWindow is a span of time that comes round
                    again.
                  properties:
                    days:
                      description: days on which the window opens. The default is
                        every day.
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
                      description: duration is elapsed time, as 4h30m.
                      maxLength: 18
                      pattern: ^([0-9]{1,5}[hms]){1,3}$
                      type: string
                      x-kubernetes-validations:
                      - message: must be from 1m to 168h
                        rule: duration(self) >= duration('1m') && duration(self) <=
                          duration('168h')
                    start:
                      description: start is the time on the clock, as 22:30.
                      pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    timeZone:
                      description: timeZone is an IANA name, such as Europe/Berlin.
                        The default is UTC.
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
            description: status is where the selected Machines stand.
            properties:
              conditions:
                description: |-
                  conditions are Valid and Maintaining.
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
              failed:
                description: failed is how many are broken, or failed in a request
                  that is still pending.
                format: int32
                type: integer
              inProgress:
                description: inProgress is how many are under maintenance.
                format: int32
                type: integer
              machines:
                description: machines is how many Machines the policy selects.
                format: int32
                type: integer
              maxUnavailable:
                description: maxUnavailable is the limit as a number.
                format: int32
                type: integer
              nodes:
                description: nodes are those that count against the limit, those under
                  maintenance first. At most 50 are listed.
                items:
                  description: MaintenanceNodeStatus is one node that counts against
                    a limit.
                  properties:
                    machine:
                      description: machine is the Machine's name.
                      type: string
                    message:
                      description: message says what it waits for.
                      type: string
                    node:
                      description: node is the Node's name.
                      type: string
                    state:
                      description: state is the phase of its run, Broken or Down.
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
                  is about. It is -1 at first.
                format: int64
                type: integer
              pending:
                description: pending is how many of them wait for their turn.
                format: int32
                type: integer
              unavailable:
                description: unavailable is how many count against maxUnavailable.
                format: int32
                type: integer
              waitingReason:
                description: waitingReason is the code for what the first of them
                  waits for.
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
