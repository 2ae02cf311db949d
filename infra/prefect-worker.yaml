apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefect-worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: prefect-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: prefect-worker}
    spec:
      serviceAccountName: prefect-worker
      containers:
        - name: worker
          image: owd:0.1.0
          command:
            - prefect
            - worker
            - start
            - --pool=owd
            - --type=kubernetes
            - --install-policy=never
            - --base-job-template=/etc/owd/flow-job.json # used when the pool is first made
          env:
            - {name: PREFECT_API_URL, value: "http://prefect:4200/api"}
            - name: PREFECT_API_AUTH_STRING
              valueFrom: {secretKeyRef: {name: owd-servers, key: PREFECT_API_AUTH_STRING}}
            # Without these the worker writes that password into each driver's Job.
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_WORKER_API_AUTH_STRING_SECRET_NAME, value: owd-servers}
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_WORKER_API_AUTH_STRING_SECRET_KEY, value: PREFECT_API_AUTH_STRING}
            # Without this the worker watches the whole cluster, which its role does not allow.
            - name: PREFECT_INTEGRATIONS_KUBERNETES_OBSERVER_NAMESPACES
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 512Mi}
          volumeMounts: [{name: flow-job, mountPath: /etc/owd}]
      volumes: [{name: flow-job, configMap: {name: owd-flow-job}}]
