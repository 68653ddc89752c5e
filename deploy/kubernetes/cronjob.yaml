# Runs apply every hour. Give the policy the same `schedule`, and `state: /var/lib/keeptil/state.db`.
#   kubectl create configmap keeptil --from-file=keeptil.yaml
#   kubectl create secret generic keeptil --from-env-file=keeptil.env
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: keeptil-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: keeptil
spec:
  schedule: "0 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0   # the next run picks up where this one stopped
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 600
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
          containers:
            - name: keeptil
              image: keeptil   # build it from the Dockerfile, and name your copy here
              args: [apply, --yes, -f, /etc/keeptil/keeptil.yaml]
              envFrom:
                - secretRef: {name: keeptil}
              securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
              resources:
                requests: {cpu: 250m, memory: 512Mi}
              volumeMounts:
                - {name: policy, mountPath: /etc/keeptil, readOnly: true}
                - {name: state, mountPath: /var/lib/keeptil}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: policy, configMap: {name: keeptil}}
            - {name: state, persistentVolumeClaim: {claimName: keeptil-state}}
            - {name: tmp, emptyDir: {}}
