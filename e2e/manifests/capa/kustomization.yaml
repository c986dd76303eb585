# The AWS provider's own manifests, with the lab's image and the lab's AWS.
resources: [config/default]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: capa-controller-manager, namespace: capa-system}
      spec:
        template:
          spec:
            containers:
              - name: manager
                image: lab.invalid/capa:lab
                imagePullPolicy: Never
                command: [/bin/capa]
                env:
                  - {name: AWS_ENDPOINT_URL, value: "http://10.77.0.1:5000"}
                  - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
