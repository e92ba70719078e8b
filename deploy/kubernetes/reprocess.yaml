# Every night, recompute the results whose inputs have changed.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: gwasprio-reprocess
spec:
  schedule: "17 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2 # a retry resumes where the last attempt stopped
      activeDeadlineSeconds: 21600 # a run that hangs must not block the next
      template:
        metadata:
          labels: { app.kubernetes.io/name: gwasprio-reprocess }
        spec:
          restartPolicy: Never
          serviceAccountName: gwasprio
          securityContext:
            runAsNonRoot: true
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: run
              image: registry.example.org/gwasprio:0.3.0.dev0
              args: [gwasprio, run, --config, /etc/gwasprio/traits.toml, --scheduler, "tls://gwasprio-scheduler:8786"]
              envFrom:
                - secretRef: { name: gwasprio-s3, optional: true }
              resources:
                requests: { cpu: 500m, memory: 2Gi }
                limits: { memory: 2Gi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: traits, mountPath: /etc/gwasprio, readOnly: true }
                - { name: tls, mountPath: /etc/dask/tls, readOnly: true }
                - { name: scratch, mountPath: /tmp }
          volumes:
            - { name: traits, configMap: { name: gwasprio-traits } }
            - { name: tls, secret: { secretName: gwasprio-tls } }
            - { name: scratch, emptyDir: {} }
