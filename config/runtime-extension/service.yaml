apiVersion: v1
kind: Service
metadata:
  name: capkops-runtime-extension
  namespace: capkops-system
spec:
  selector:
    cluster.x-k8s.io/provider: bootstrap-kops
    control-plane: controller-manager
  ports:
    - name: hooks
      port: 443
      targetPort: 9443
