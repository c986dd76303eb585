# The objects that the first release of generate printed for some of kOps's test clusters, given these variables.
complex:
  objects:
  - AWSCluster complex.example.com
  - KopsManagedControlPlane complex.example.com
  - Cluster complex.example.com
  - KopsConfigTemplate complex-example-com-nodes
  - AWSMachineTemplate complex-example-com-nodes-us-test-1a-876ae7
  - MachineDeployment complex-example-com-nodes-us-test-1a
  set:
    AWS_AMI: ami-1
    AWS_NODE_SECURITY_GROUP: sg-2
    AWS_SUBNET_US_TEST_1A: subnet-3
existing_sg:
  objects:
  - AWSCluster existingsg.example.com
  - KopsManagedControlPlane existingsg.example.com
  - Cluster existingsg.example.com
  - KopsConfigTemplate existingsg-example-com-nodes
  - AWSMachineTemplate existingsg-example-com-nodes-us-test-1a-495c81
  - MachineDeployment existingsg-example-com-nodes-us-test-1a
  set:
    AWS_AMI: ami-1
    AWS_SUBNET_US_TEST_1A: subnet-2
ha:
  objects:
  - AWSCluster ha.example.com
  - KopsManagedControlPlane ha.example.com
  - Cluster ha.example.com
  - KopsConfigTemplate ha-example-com-nodes
  - AWSMachineTemplate ha-example-com-nodes-us-test-1a-304457
  - MachineDeployment ha-example-com-nodes-us-test-1a
  - AWSMachineTemplate ha-example-com-nodes-us-test-1b-da5db9
  - MachineDeployment ha-example-com-nodes-us-test-1b
  - AWSMachineTemplate ha-example-com-nodes-us-test-1c-17ae92
  - MachineDeployment ha-example-com-nodes-us-test-1c
  set:
    AWS_AMI: ami-1
    AWS_NODE_SECURITY_GROUP: sg-2
    AWS_SUBNET_US_TEST_1A: subnet-3
    AWS_SUBNET_US_TEST_1B: subnet-4
    AWS_SUBNET_US_TEST_1C: subnet-5
many-addons:
  objects:
  - AWSCluster many-addons.example.com
  - KopsManagedControlPlane many-addons.example.com
  - Cluster many-addons.example.com
  - KopsConfigTemplate many-addons-example-com-nodes
  - AWSMachineTemplate many-addons-example-com-nodes-us-test-1a-6a53fb
  - MachineDeployment many-addons-example-com-nodes-us-test-1a
  set:
    AWS_AMI: ami-1
    AWS_NODE_SECURITY_GROUP: sg-2
    AWS_SUBNET_US_TEST_1A: subnet-3
minimal-1.34:
  objects:
  - AWSCluster minimal.example.com
  - KopsManagedControlPlane minimal.example.com
  - Cluster minimal.example.com
  - KopsConfigTemplate minimal-example-com-nodes
  - AWSMachineTemplate minimal-example-com-nodes-us-test-1a-b45f81
  - MachineDeployment minimal-example-com-nodes-us-test-1a
  set:
    AWS_AMI: ami-1
    AWS_NODE_SECURITY_GROUP: sg-2
    AWS_SUBNET_US_TEST_1A: subnet-3
minimal-ipv6:
  objects:
  - AWSCluster minimal-ipv6.example.com
  - KopsManagedControlPlane minimal-ipv6.example.com
  - Cluster minimal-ipv6.example.com
  - KopsConfigTemplate minimal-ipv6-example-com-nodes
  - AWSMachineTemplate minimal-ipv6-example-com-nodes-us-test-1a-9bfc75
  - MachineDeployment minimal-ipv6-example-com-nodes-us-test-1a
  - AWSMachineTemplate minimal-ipv6-example-com-nodes-us-test-1b-187e08
  - MachineDeployment minimal-ipv6-example-com-nodes-us-test-1b
  set:
    AWS_AMI: ami-1
    AWS_NODE_SECURITY_GROUP: sg-2
minimal-longclustername:
  objects:
  - AWSCluster this-is-truly-a-really-really-really-really-really-long-dc1932
  - KopsManagedControlPlane this-is-truly-a-really-really-really-really-really-long-dc1932
  - Cluster this-is-truly-a-really-really-really-really-really-long-dc1932
  - KopsConfigTemplate this-is-truly-a-really-really-really-really-d3039b
  - AWSMachineTemplate this-is-truly-a-really-really-really-really-b79ac1-54628b
  - MachineDeployment this-is-truly-a-really-really-really-really-b79ac1
  set:
    AWS_AMI: ami-1
    AWS_NODE_SECURITY_GROUP: sg-2
    AWS_SUBNET_US_TEST_1A: subnet-3
minimal_gce:
  objects:
  - GCPCluster minimal-gce-example-com
  - KopsManagedControlPlane minimal-gce-example-com
  - Cluster minimal-gce-example-com
  - KopsConfigTemplate minimal-gce-example-com-nodes
  - GCPMachineTemplate minimal-gce-example-com-nodes-us-test1-a-82fd7a
  - MachineDeployment minimal-gce-example-com-nodes-us-test1-a
  - GCPMachineTemplate minimal-gce-example-com-nodes-us-test1-b-82fd7a
  - MachineDeployment minimal-gce-example-com-nodes-us-test1-b
minimal_gce_plb_apiserver:
  objects:
  - GCPCluster minimal-gce-plb-apiserver-example-com
  - KopsManagedControlPlane minimal-gce-plb-apiserver-example-com
  - Cluster minimal-gce-plb-apiserver-example-com
  - KopsConfigTemplate minimal-gce-plb-apiserver-example-com-nodes
  - GCPMachineTemplate minimal-gce-plb-apiserver-example-com-nodes-28d3e4-01f521
  - MachineDeployment minimal-gce-plb-apiserver-example-com-nodes-28d3e4
  - GCPMachineTemplate minimal-gce-plb-apiserver-example-com-nodes-1b6d92-01f521
  - MachineDeployment minimal-gce-plb-apiserver-example-com-nodes-1b6d92
  set:
    GCE_CPUS_C4_STANDARD_8: us-test-1a
    GCE_MEMORY_MIB_C4_STANDARD_8: us-test-1a
minimal_gce_private:
  objects:
  - GCPCluster minimal-gce-private-example-com
  - KopsManagedControlPlane minimal-gce-private-example-com
  - Cluster minimal-gce-private-example-com
  - KopsConfigTemplate minimal-gce-private-example-com-nodes
  - GCPMachineTemplate minimal-gce-private-example-com-nodes-us-test1-a-776659
  - MachineDeployment minimal-gce-private-example-com-nodes-us-test1-a
  - GCPMachineTemplate minimal-gce-private-example-com-nodes-us-test1-b-776659
  - MachineDeployment minimal-gce-private-example-com-nodes-us-test1-b
mixed_instances:
  objects:
  - AWSCluster mixedinstances.example.com
  - KopsManagedControlPlane mixedinstances.example.com
  - Cluster mixedinstances.example.com
  - KopsConfigTemplate mixedinstances-example-com-nodes
  - AWSMachineTemplate mixedinstances-example-com-nodes-us-test-1b-953d3d
  - MachineDeployment mixedinstances-example-com-nodes-us-test-1b
  set:
    AWS_AMI: ami-1
    AWS_NODE_SECURITY_GROUP: sg-2
    AWS_SUBNET_US_TEST_1B: subnet-3
nvidia:
  objects:
  - AWSCluster minimal.example.com
  - KopsManagedControlPlane minimal.example.com
  - Cluster minimal.example.com
  - KopsConfigTemplate minimal-example-com-nodes
  - AWSMachineTemplate minimal-example-com-nodes-us-test-1a-6c7c29
  - MachineDeployment minimal-example-com-nodes-us-test-1a
  set:
    AWS_AMI: ami-1
    AWS_NODE_SECURITY_GROUP: sg-2
    AWS_SUBNET_US_TEST_1A: subnet-3
privatecilium:
  objects:
  - AWSCluster privatecilium.example.com
  - KopsManagedControlPlane privatecilium.example.com
  - Cluster privatecilium.example.com
  - KopsConfigTemplate privatecilium-example-com-nodes
  - AWSMachineTemplate privatecilium-example-com-nodes-us-test-1a-9bd721
  - MachineDeployment privatecilium-example-com-nodes-us-test-1a
  set:
    AWS_AMI: ami-1
    AWS_NODE_SECURITY_GROUP: sg-2
shared_subnet:
  objects:
  - AWSCluster sharedsubnet.example.com
  - KopsManagedControlPlane sharedsubnet.example.com
  - Cluster sharedsubnet.example.com
  - KopsConfigTemplate sharedsubnet-example-com-nodes
  - AWSMachineTemplate sharedsubnet-example-com-nodes-us-test-1a-46708b
  - MachineDeployment sharedsubnet-example-com-nodes-us-test-1a
  set:
    AWS_AMI: ami-1
    AWS_NODE_SECURITY_GROUP: sg-2
