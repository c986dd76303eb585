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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capkops-workload-metal
rules:
  # The manager reads Hosts from a cache, which spans all namespaces.
  - apiGroups: [kops.k8s.io]
    resources: [hosts]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capkops-workload-metal
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capkops-workload-metal}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "capkops:managers"}
