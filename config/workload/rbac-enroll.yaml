# What a supplied kubeconfig also needs for spec.enroll. Whoever may create pods in kube-system is root on every node.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: capkops-workload-enroll
  namespace: kube-system
rules:
  # The pod that installs the agent on a node, or removes it. capkops-workload allows listing and deleting it.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: capkops-workload-enroll
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: capkops-workload-enroll}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "capkops:managers"}
