# What a supplied kubeconfig also needs on bare metal. Other clusters have no such namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: capkops-workload-metal
  namespace: kops-system
rules:
  # Each Machine's Host, which tells kops-controller its key.
  - apiGroups: [kops.k8s.io]
    resources: [hosts]
    verbs: [get, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: capkops-workload-metal
  namespace: kops-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: capkops-workload-metal}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "capkops:managers"}
