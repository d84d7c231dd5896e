apiVersion: apps/v1
kind: Deployment
metadata:
  name: demur
spec:
  replicas: 1  # more should share a PostgreSQL database, or each withdraws a guarantee only for itself
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000", prometheus.io/path: /metrics}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 50  # the pause below, the request timeout, and 5 s more for the drain
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: demur
          image: demur
          ports: [{name: http, containerPort: 8000}]
          envFrom:
            - configMapRef: {name: demur}
            - secretRef: {name: demur, optional: true}
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 5, timeoutSeconds: 5}
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}  # requests still arrive until the Service has dropped the pod
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/demur}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 64Mi}}
