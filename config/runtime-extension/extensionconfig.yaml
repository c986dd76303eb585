apiVersion: runtime.cluster.x-k8s.io/v1beta2
kind: ExtensionConfig
metadata:
  name: capkops
  annotations:
    runtime.cluster.x-k8s.io/inject-ca-from-secret: capkops-system/capkops-runtime-extension
spec:
  clientConfig:
    service:
      name: capkops-runtime-extension
      namespace: capkops-system
      port: 443
