apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: owd

resources:
  - namespace.yaml
  - rbac.yaml
  - volume.yaml
  - prefect-server.yaml
  - prefect-worker.yaml
  - mlflow.yaml
  - shell.yaml

configMapGenerator:
  - name: owd-cluster
    files: [cluster.yaml]
    options: {disableNameSuffixHash: true} # flow-job.json refers to it by name
  - name: owd-driver
    literals:
      - DVC_SITE_CACHE_DIR=/tmp/dvc-state # the pod's own: SQLite's WAL does not work across nodes
      - HF_HOME=/shared/models
      - MLFLOW_TRACKING_URI=http://mlflow:5000
      - MLFLOW_TRACKING_USERNAME=admin
      - OWD_CLUSTER=/etc/owd/cluster.yaml
      - PREFECT_API_URL=http://prefect:4200/api
      - PREFECT_CLIENT_MAX_RETRIES=8 # about eight minutes, for the server to restart in
    options: {disableNameSuffixHash: true}
  - name: owd-flow-job
    files: [flow-job.json]
  - name: mlflow-auth
    files: [mlflow-auth.ini]

# What the Deployments have in common.
patches:
  - target: {kind: Deployment}
    patch: |-
      - op: add
        path: /spec/template/spec/securityContext
        value:
          runAsNonRoot: true
          runAsUser: 10001
          runAsGroup: 10001
          fsGroup: 10001
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
      - op: add
        path: /spec/template/spec/containers/0/securityContext
        value: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, readOnlyRootFilesystem: true}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: tmp, mountPath: /tmp}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: tmp, emptyDir: {}}
      - op: add
        path: /spec/template/spec/enableServiceLinks # they would set MLFLOW_PORT and PREFECT_PORT to URLs
        value: false
