apiVersion: v1
kind: Namespace
metadata:
  name: owd
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Only drivers and the worker may reach Prefect and MLflow.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: owd-servers
spec:
  podSelector:
    matchExpressions: [{key: app.kubernetes.io/name, operator: In, values: [prefect, mlflow]}]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions: [{key: app.kubernetes.io/name, operator: In, values: [owd-driver, prefect-worker]}]
