apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: capkops-runtime-extension
  namespace: capkops-system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: capkops-runtime-extension
  namespace: capkops-system
spec:
  secretName: capkops-runtime-extension
  dnsNames:
    - capkops-runtime-extension.capkops-system.svc
  issuerRef:
    kind: Issuer
    name: capkops-runtime-extension
