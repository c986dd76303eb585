# The manager's own credentials for state stores. It unsets the empty ones when it starts.
# The prefix keeps clusterctl from copying those of whoever runs it.
apiVersion: v1
kind: Secret
metadata:
  name: environment
  namespace: system
stringData:
  AWS_REGION: ${CAPKOPS_AWS_REGION:=""}
  AWS_ACCESS_KEY_ID: ${CAPKOPS_AWS_ACCESS_KEY_ID:=""}
  AWS_SECRET_ACCESS_KEY: ${CAPKOPS_AWS_SECRET_ACCESS_KEY:=""}
  AWS_SESSION_TOKEN: ${CAPKOPS_AWS_SESSION_TOKEN:=""}
  S3_ENDPOINT: ${CAPKOPS_S3_ENDPOINT:=""}
  S3_REGION: ${CAPKOPS_S3_REGION:=""}
  S3_ACCESS_KEY_ID: ${CAPKOPS_S3_ACCESS_KEY_ID:=""}
  S3_SECRET_ACCESS_KEY: ${CAPKOPS_S3_SECRET_ACCESS_KEY:=""}
  GOOGLE_APPLICATION_CREDENTIALS: ${CAPKOPS_GOOGLE_APPLICATION_CREDENTIALS:=""}
  AZURE_TENANT_ID: ${CAPKOPS_AZURE_TENANT_ID:=""}
  AZURE_CLIENT_ID: ${CAPKOPS_AZURE_CLIENT_ID:=""}
  AZURE_CLIENT_SECRET: ${CAPKOPS_AZURE_CLIENT_SECRET:=""}
---
apiVersion: v1
kind: Secret
metadata:
  name: credentials-file
  namespace: system
data:
  credentials: ${CAPKOPS_B64_CREDENTIALS_FILE:=""}
