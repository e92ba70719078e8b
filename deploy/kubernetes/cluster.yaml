# Needs the secret gwasprio-tls. See docs/cloud.md.
# These are Deployments because the Dask operator does not replace the pods of a DaskCluster whose image has changed.
apiVersion: v1
kind: Service
metadata:
  name: gwasprio-scheduler
spec:
  selector: { app.kubernetes.io/name: gwasprio-scheduler }
  ports:
    - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gwasprio-scheduler
spec:
  replicas: 1
  strategy: { type: Recreate } # two schedulers behind one Service would split the workers
  selector:
    matchLabels: { app.kubernetes.io/name: gwasprio-scheduler }
  template:
    metadata:
      labels: { app.kubernetes.io/name: gwasprio-scheduler, app.kubernetes.io/part-of: gwasprio }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: scheduler
          image: registry.example.org/gwasprio:0.3.0.dev0
          args: [dask, scheduler, --protocol, tls, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          ports:
            - { name: tcp-comm, containerPort: 8786, protocol: TCP }
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tls, mountPath: /etc/dask/tls, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: tls, secret: { secretName: gwasprio-tls } }
        - { name: scratch, emptyDir: {} }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gwasprio-worker
spec:
  replicas: 4
  strategy: { type: Recreate } # a worker of another version than the driver fails its tasks
  selector:
    matchLabels: { app.kubernetes.io/name: gwasprio-worker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: gwasprio-worker, app.kubernetes.io/part-of: gwasprio }
    spec:
      serviceAccountName: gwasprio
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: registry.example.org/gwasprio:0.3.0.dev0
          args:
            - dask
            - worker
            - tls://gwasprio-scheduler:8786
            - --nthreads=2
            - --memory-limit=8GiB
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          envFrom:
            - secretRef: { name: gwasprio-s3, optional: true }
          resources:
            requests: { cpu: "2", memory: 8Gi, ephemeral-storage: 20Gi }
            limits: { memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tls, mountPath: /etc/dask/tls, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: tls, secret: { secretName: gwasprio-tls } }
        - { name: scratch, emptyDir: {} }
