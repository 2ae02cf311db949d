apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  strategy: {type: Recreate} # SQLite has one writer
  selector:
    matchLabels: {app.kubernetes.io/name: mlflow}
  template:
    metadata:
      labels: {app.kubernetes.io/name: mlflow}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: mlflow
          image: owd:0.1.0
          command:
            - mlflow
            - server
            - --app-name=basic-auth
            - --host=0.0.0.0
            - --port=5000
            - --workers=2
            - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
            - --backend-store-uri=sqlite:////state/mlflow.db
            - --artifacts-destination=/state/artifacts
          env:
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"} # unused, and several processes
            - {name: MLFLOW_AUTH_CONFIG_PATH, value: /etc/mlflow/mlflow-auth.ini}
            - name: MLFLOW_AUTH_ADMIN_PASSWORD
              valueFrom: {secretKeyRef: {name: owd-servers, key: MLFLOW_TRACKING_PASSWORD}}
            - name: MLFLOW_FLASK_SERVER_SECRET_KEY
              valueFrom: {secretKeyRef: {name: owd-servers, key: MLFLOW_FLASK_SERVER_SECRET_KEY}}
          ports: [{name: http, containerPort: 5000}]
          readinessProbe:
            httpGet: {path: /health, port: http}
          resources:
            requests: {cpu: 250m, memory: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts: [{name: state, mountPath: /state}, {name: auth, mountPath: /etc/mlflow}]
      volumes: [{name: state, persistentVolumeClaim: {claimName: mlflow}}, {name: auth, configMap: {name: mlflow-auth}}]
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app.kubernetes.io/name: mlflow}
  ports: [{port: 5000, targetPort: http}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mlflow
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
