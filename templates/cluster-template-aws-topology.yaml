# Workers for a kOps cluster on AWS, in one subnet, from the ClusterClass in clusterclass-kops-aws.yaml.
# Give the Cluster the kOps cluster's name: the provider makes a cluster tag from it, and any other gives instances two.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  topology:
    classRef:
      name: kops-aws
    # The workers' version. Cluster API waits until kOps has brought the control plane to it.
    version: ${KUBERNETES_VERSION}
    variables:
      - name: kopsClusterName
        value: ${KOPS_CLUSTER_NAME}
      - name: stateStore
        value:
          url: ${KOPS_STATE_STORE}
      - name: region
        value: ${AWS_REGION}
      - name: subnets
        value:
          - id: ${AWS_SUBNET}
            availabilityZone: ${AWS_ZONE}
            isPublic: ${AWS_PUBLIC_IP:=false}
      - name: instanceGroup
        value: ${KOPS_INSTANCE_GROUP}
      - name: subnet
        value: ${AWS_SUBNET}
      - name: instanceType
        value: ${AWS_NODE_MACHINE_TYPE}
      - name: ami
        value: ${AWS_AMI}
      - name: instanceProfile
        value: ${AWS_INSTANCE_PROFILE}
      - name: securityGroups
        value:
          - ${AWS_NODE_SECURITY_GROUP}
      - name: publicIP
        value: ${AWS_PUBLIC_IP:=false}
      - name: sshKeyName
        value: ${AWS_SSH_KEY_NAME:=""}
      - name: rootVolumeSize
        value: ${AWS_ROOT_VOLUME_SIZE:=128}
      - name: terminationHandlerTag
        value: ${AWS_TERMINATION_HANDLER_TAG:=aws-node-termination-handler/managed}
      - name: configSource
        value: ${KOPS_CONFIG_SOURCE:=Pinned}
    workers:
      machineDeployments:
        - name: workers
          class: worker
          replicas: ${WORKER_MACHINE_COUNT}
          failureDomain: ${AWS_ZONE}
