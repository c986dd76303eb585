# What kOps leaves to the owner of a bare-metal cluster, beside the Host CRD.
apiVersion: v1
kind: Namespace
metadata:
  name: kops-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kops-controller:hosts
rules:
  - apiGroups: [kops.k8s.io]
    resources: [hosts]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kops-controller:hosts
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kops-controller:hosts"}
subjects:
  - {kind: ServiceAccount, namespace: kube-system, name: kops-controller}
