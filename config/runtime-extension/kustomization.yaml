# Registers the manager's in-place update hooks with Cluster API. It is apart from the provider's
# components because Cluster API rejects an ExtensionConfig while its RuntimeSDK gate is off.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - service.yaml
  - certificate.yaml
  - extensionconfig.yaml
