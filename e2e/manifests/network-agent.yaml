# Shaped as kOps's Cilium add-on is: on the host's network of every node, and updated only when a pod is deleted.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: network-agent
  namespace: kube-system
spec:
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {k8s-app: network-agent}
  template:
    metadata:
      labels: {k8s-app: network-agent}
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      containers:
        - name: agent
          image: lab.invalid/network-agent:lab
          imagePullPolicy: Never
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9099}
            periodSeconds: 2
