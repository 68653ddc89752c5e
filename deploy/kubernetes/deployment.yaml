# Two copies of serve. The policy needs `state: ${KEEPTIL_STATE_URL}` (PostgreSQL), `audit.signing_key` and `serve.tokens`.
#   kubectl create configmap keeptil --from-file=keeptil.yaml
#   kubectl create secret generic keeptil --from-env-file=keeptil.env
apiVersion: apps/v1
kind: Deployment
metadata:
  name: keeptil
spec:
  replicas: 2
  selector:
    matchLabels: {app: keeptil}
  template:
    metadata:
      labels: {app: keeptil}
    spec:
      terminationGracePeriodSeconds: 600
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: keeptil
          image: keeptil   # build it from the Dockerfile, and name your copy here
          args: [serve, --listen, ":8737", --json, -f, /etc/keeptil/keeptil.yaml]
          envFrom:
            - secretRef: {name: keeptil}
          ports:
            - {name: http, containerPort: 8737}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          volumeMounts:
            - {name: policy, mountPath: /etc/keeptil, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: policy, configMap: {name: keeptil}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: keeptil
spec:
  selector: {app: keeptil}
  ports:
    - {name: http, port: 8737, targetPort: http}
