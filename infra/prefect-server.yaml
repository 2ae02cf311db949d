apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefect
spec:
  strategy: {type: Recreate} # SQLite has one writer
  selector:
    matchLabels: {app.kubernetes.io/name: prefect}
  template:
    metadata:
      labels: {app.kubernetes.io/name: prefect}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: prefect
          image: owd:0.1.0
          command: [prefect, server, start, --host=0.0.0.0, --port=4200]
          env:
            - {name: PREFECT_HOME, value: /state}
            - {name: PREFECT_SERVER_UI_STATIC_DIRECTORY, value: /tmp/ui}
            - {name: PREFECT_SERVER_UI_API_URL, value: /api} # wherever the browser finds the page
            - name: PREFECT_SERVER_API_AUTH_STRING
              valueFrom: {secretKeyRef: {name: owd-servers, key: PREFECT_API_AUTH_STRING}}
          ports: [{name: http, containerPort: 4200}]
          readinessProbe:
            httpGet: {path: /api/health, port: http}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 1Gi}
          volumeMounts: [{name: state, mountPath: /state}]
      volumes: [{name: state, persistentVolumeClaim: {claimName: prefect}}]
---
apiVersion: v1
kind: Service
metadata:
  name: prefect
spec:
  selector: {app.kubernetes.io/name: prefect}
  ports: [{port: 4200, targetPort: http}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: prefect
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
