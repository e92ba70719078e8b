# Bind this account to a role that has aws/iam-policy.json, or put AWS_* variables in the secret gwasprio-s3.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gwasprio
automountServiceAccountToken: false
---
# In addition to TLS, only the cluster's own pods and the driver can connect to the scheduler and workers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gwasprio
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/part-of: gwasprio }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/part-of: gwasprio }
        - podSelector:
            matchLabels: { app.kubernetes.io/name: gwasprio-reprocess }
