# A ClusterClass for the workers of kOps clusters on AWS. Cluster API needs its ClusterTopology feature gate.
# It is for IPv4 clusters only: it sets neither vpc.ipv6 nor a subnet's isIpv6.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSClusterTemplate
metadata:
  name: kops-aws
spec:
  template:
    metadata:
      annotations:
        # Without this the provider would change kOps's network, and delete it with the Cluster.
        cluster.x-k8s.io/managed-by: capkops
    spec:
      controlPlaneLoadBalancer:
        loadBalancerType: disabled
      network: {}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KopsManagedControlPlaneTemplate
metadata:
  name: kops-aws
spec:
  template:
    spec: {}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachineTemplate
metadata:
  name: kops-aws-worker
spec:
  template:
    spec:
      instanceType: set-by-patch
      ami: {}
      subnet: {}
      rootVolume:
        size: 128
        type: gp3
        encrypted: true
      instanceMetadataOptions:
        httpTokens: required
        httpPutResponseHopLimit: 1
      cloudInit:
        # kOps's node role may not read Secrets Manager.
        insecureSkipSecretsManager: true
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KopsConfigTemplate
metadata:
  name: kops-aws-worker
spec:
  template:
    spec: {}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: kops-aws
spec:
  # The names have no random suffix, so that a Cluster that is created again finds its restored signing key.
  infrastructure:
    naming:
      template: "{{ .cluster.name }}"
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
      kind: AWSClusterTemplate
      name: kops-aws
  controlPlane:
    naming:
      template: "{{ .cluster.name }}"
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta1
      kind: KopsManagedControlPlaneTemplate
      name: kops-aws
  workers:
    machineDeployments:
      - class: worker
        naming:
          template: "{{ .cluster.name }}-{{ .machineDeployment.topologyName }}"
        metadata:
          annotations:
            # With these checks, no Machine would be added or replaced for as long as a new version waits for kOps.
            machineset.cluster.x-k8s.io/skip-preflight-checks: ControlPlaneIsStable,ControlPlaneVersionSkew
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
            kind: KopsConfigTemplate
            name: kops-aws-worker
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: AWSMachineTemplate
            name: kops-aws-worker
        healthCheck:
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
  variables:
    - name: kopsClusterName
      required: true
      schema:
        openAPIV3Schema:
          description: The cluster's name in kOps. It cannot be changed.
          type: string
          minLength: 1
    - name: stateStore
      required: true
      schema:
        openAPIV3Schema:
          description: The kOps state store, as in a KopsManagedControlPlane's spec.stateStore.
          type: object
          required: [url]
          properties:
            url: {type: string, minLength: 1}
            credentialsSecretName: {type: string}
    - name: region
      required: true
      schema:
        openAPIV3Schema:
          description: The cluster's AWS region. It cannot be changed.
          type: string
          minLength: 1
    - name: subnets
      required: true
      schema:
        openAPIV3Schema:
          description: Every subnet that has workers.
          type: array
          minItems: 1
          items:
            type: object
            required: [id, availabilityZone]
            properties:
              id: {type: string, minLength: 1}
              availabilityZone: {type: string, minLength: 1}
              isPublic: {type: boolean, default: false}
    - name: instanceGroup
      required: true
      schema:
        openAPIV3Schema:
          description: The kOps instance group whose configuration the workers get.
          type: string
          minLength: 1
    - name: subnet
      required: true
      schema:
        openAPIV3Schema:
          description: The ID of the workers' subnet, which must be one of the subnets.
          type: string
          minLength: 1
    - name: instanceType
      required: true
      schema:
        openAPIV3Schema:
          description: The workers' EC2 instance type.
          type: string
          minLength: 1
    - name: ami
      required: true
      schema:
        openAPIV3Schema:
          description: The ID of the workers' image.
          type: string
          minLength: 1
    - name: instanceProfile
      required: true
      schema:
        openAPIV3Schema:
          description: The name of the instance group's IAM instance profile.
          type: string
          minLength: 1
    - name: securityGroups
      required: true
      schema:
        openAPIV3Schema:
          description: The IDs of the workers' security groups, which must include kOps's group for nodes.
          type: array
          minItems: 1
          items: {type: string, minLength: 1}
    - name: publicIP
      required: false
      schema:
        openAPIV3Schema:
          description: Whether the workers get public addresses, which they need in a public subnet.
          type: boolean
          default: false
    - name: sshKeyName
      required: false
      schema:
        openAPIV3Schema:
          description: The name of an EC2 key pair. By default the workers have none.
          type: string
          default: ""
    - name: rootVolumeSize
      required: false
      schema:
        openAPIV3Schema:
          description: The size of the root volume in GiB.
          type: integer
          minimum: 8
          default: 128
    - name: additionalTags
      required: false
      schema:
        openAPIV3Schema:
          description: More instance tags, such as those for the instance group's node labels.
          type: object
          additionalProperties: {type: string}
          default: {}
    - name: terminationHandlerTag
      required: false
      schema:
        openAPIV3Schema:
          description: The cluster's nodeTerminationHandler.managedASGTag in kOps.
          type: string
          minLength: 1
          default: aws-node-termination-handler/managed
    - name: configSource
      required: false
      schema:
        openAPIV3Schema:
          description: The KopsConfig's spec.configSource.
          type: string
          enum: [Pinned, Served]
          default: Pinned
  patches:
    - name: control-plane
      definitions:
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1beta1
            kind: KopsManagedControlPlaneTemplate
            matchResources:
              controlPlane: true
          jsonPatches:
            - {op: add, path: /spec/template/spec/clusterName, valueFrom: {variable: kopsClusterName}}
            - {op: add, path: /spec/template/spec/stateStore, valueFrom: {variable: stateStore}}
    - name: network
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: AWSClusterTemplate
            matchResources:
              infrastructureCluster: true
          jsonPatches:
            - {op: add, path: /spec/template/spec/region, valueFrom: {variable: region}}
            - {op: add, path: /spec/template/spec/network/subnets, valueFrom: {variable: subnets}}
    - name: bootstrap
      definitions:
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
            kind: KopsConfigTemplate
            matchResources:
              machineDeploymentClass: {names: [worker]}
          jsonPatches:
            - {op: add, path: /spec/template/spec/instanceGroup, valueFrom: {variable: instanceGroup}}
            - {op: add, path: /spec/template/spec/configSource, valueFrom: {variable: configSource}}
    - name: instance
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: AWSMachineTemplate
            matchResources:
              machineDeploymentClass: {names: [worker]}
          jsonPatches:
            - {op: add, path: /spec/template/spec/instanceType, valueFrom: {variable: instanceType}}
            - {op: add, path: /spec/template/spec/ami/id, valueFrom: {variable: ami}}
            - {op: add, path: /spec/template/spec/iamInstanceProfile, valueFrom: {variable: instanceProfile}}
            - {op: add, path: /spec/template/spec/subnet/id, valueFrom: {variable: subnet}}
            - {op: add, path: /spec/template/spec/publicIP, valueFrom: {variable: publicIP}}
            - {op: add, path: /spec/template/spec/sshKeyName, valueFrom: {variable: sshKeyName}}
            - {op: add, path: /spec/template/spec/rootVolume/size, valueFrom: {variable: rootVolumeSize}}
            - op: add
              path: /spec/template/spec/additionalSecurityGroups
              valueFrom:
                template: |
                  {{- range .securityGroups }}
                  - id: {{ toJson . }}
                  {{- end }}
            - op: add
              path: /spec/template/spec/additionalTags
              valueFrom:
                template: |
                  {{ mergeOverwrite (dict) .additionalTags (dict
                       "KubernetesCluster" .kopsClusterName
                       (print "kubernetes.io/cluster/" .kopsClusterName) "owned"
                       "kops.k8s.io/instancegroup" .instanceGroup
                       "k8s.io/role/node" "1"
                       .terminationHandlerTag ""
                       "k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/node" ""
                     ) | toJson }}
