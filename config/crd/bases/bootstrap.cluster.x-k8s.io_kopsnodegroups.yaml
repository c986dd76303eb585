---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: kopsnodegroups.bootstrap.cluster.x-k8s.io
spec:
  group: bootstrap.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: KopsNodeGroup
    listKind: KopsNodeGroupList
    plural: kopsnodegroups
    singular: kopsnodegroup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .spec.instanceGroup
      name: Instance group
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: |-
          KopsNodeGroup represents an enrolled instance group. It takes the same annotations as a MachineDeployment, which request
          a rollout over the group's KopsNodes. The manager creates it.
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
            description: spec says which instance group this is.
            properties:
              clusterName:
                description: clusterName is the name of the Cluster, in this namespace,
                  that the instance group belongs to.
                maxLength: 63
                minLength: 1
                type: string
              instanceGroup:
                description: instanceGroup is the group's name in kOps.
                maxLength: 253
                minLength: 1
                type: string
            required:
            - clusterName
            - instanceGroup
            type: object
            x-kubernetes-validations:
            - message: the spec cannot be changed
              rule: self == oldSelf
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
