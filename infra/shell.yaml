# Somewhere to type `owd`, with the shared volume and a driver's rights:
#   kubectl --namespace owd exec -it deployment/shell -- bash
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shell
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: owd-driver, app.kubernetes.io/component: shell}
  template:
    metadata:
      labels: {app.kubernetes.io/name: owd-driver, app.kubernetes.io/component: shell}
    spec:
      serviceAccountName: owd-driver
      terminationGracePeriodSeconds: 1
      containers:
        - name: shell
          image: owd:0.1.0
          command: [sleep, infinity]
          workingDir: /shared
          envFrom:
            - configMapRef: {name: owd-driver}
            - secretRef: {name: owd-servers}
            - secretRef: {name: owd-driver, optional: true}
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {memory: 8Gi}
          volumeMounts:
            - {name: shared, mountPath: /shared}
            - {name: cluster, mountPath: /etc/owd}
      volumes:
        - {name: shared, persistentVolumeClaim: {claimName: owd-shared}}
        - {name: cluster, configMap: {name: owd-cluster}}
