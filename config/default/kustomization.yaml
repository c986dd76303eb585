apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: capkops-system
namePrefix: capkops-
labels:
  - includeSelectors: true
    pairs:
      cluster.x-k8s.io/provider: bootstrap-kops
resources:
  - namespace.yaml
  - ../crd
  - ../rbac
  - ../manager
