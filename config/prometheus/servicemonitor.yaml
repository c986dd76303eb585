# Has the Prometheus Operator scrape the manager. It is apart from the provider's components because it needs the operator's CRD.
apiVersion: v1
kind: Service
metadata:
  name: capkops-metrics
  namespace: capkops-system
  labels:
    app.kubernetes.io/name: capkops-metrics
spec:
  selector:
    cluster.x-k8s.io/provider: bootstrap-kops
    control-plane: controller-manager
  ports:
    - name: metrics
      port: 8443
      targetPort: metrics
---
# The manager's certificate is self-signed, so it is sent a token that can only read metrics, and never Prometheus's own.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: capkops-metrics-reader
  namespace: capkops-system
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  name: capkops-metrics-reader
  namespace: capkops-system
  annotations:
    kubernetes.io/service-account.name: capkops-metrics-reader
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capkops-metrics-reader
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capkops-metrics-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: capkops-metrics-reader
subjects:
  - kind: ServiceAccount
    name: capkops-metrics-reader
    namespace: capkops-system
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: capkops
  namespace: capkops-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: capkops-metrics
  endpoints:
    - port: metrics
      scheme: https
      # The namespace label of a metric is its cluster's, not the manager's.
      honorLabels: true
      tlsConfig:
        insecureSkipVerify: true
      authorization:
        credentials:
          name: capkops-metrics-reader
          key: token
