# What Cluster API's own manager needs, since it uses the same kubeconfig. A ClusterResourceSet also
# needs permissions for whatever it applies.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capkops-cluster-api
rules:
  # The health probe.
  - nonResourceURLs: [/]
    verbs: [get]
  # Each Machine's Node, which is deleted with it.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch, delete]
  # The drain of a Machine that is being deleted.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  # The wait for its volumes to detach.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capkops-cluster-api
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capkops-cluster-api}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "capkops:managers"}
