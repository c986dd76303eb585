apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - bases/bootstrap.cluster.x-k8s.io_kopsconfigs.yaml
  - bases/bootstrap.cluster.x-k8s.io_kopsconfigtemplates.yaml
  - bases/bootstrap.cluster.x-k8s.io_kopsmaintenancepolicies.yaml
  - bases/bootstrap.cluster.x-k8s.io_kopsnodegroups.yaml
  - bases/bootstrap.cluster.x-k8s.io_kopsnodes.yaml
  - bases/bootstrap.cluster.x-k8s.io_kopspackagebundles.yaml
  - bases/bootstrap.cluster.x-k8s.io_kopspackages.yaml
  - bases/controlplane.cluster.x-k8s.io_kopsmanagedcontrolplanes.yaml
  - bases/controlplane.cluster.x-k8s.io_kopsmanagedcontrolplanetemplates.yaml
