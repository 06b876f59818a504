# Two replicas in front of a Flight SQL server. docs/deployment.md names the two secrets to create first.
apiVersion: v1
kind: ConfigMap
metadata:
  name: flightgate
data:
  flightgate.toml: |
    state_directory = "/var/lib/flightgate"

    [listen]
    flight = "0.0.0.0:32010"
    admin = "0.0.0.0:32011"
    metrics_token_file = "/etc/flightgate/secrets/metrics-token"

    [tls]
    certificate = "/etc/flightgate/tls/tls.crt"
    key = "/etc/flightgate/tls/tls.key"

    [log]
    format = "json"

    [backends.warehouse]
    kind = "flight"
    urls = ["grpc+tls://warehouse.example.com:8070"]
    username = "gateway"
    password_file = "/etc/flightgate/secrets/warehouse-password"

    [users.admin]
    role = "admin"
    password_file = "/etc/flightgate/secrets/admin-password"
---
apiVersion: v1
kind: Service
metadata:
  name: flightgate
spec:
  selector:
    app.kubernetes.io/name: flightgate
  ports:
    - {name: flight, port: 32010, targetPort: flight}
  # A session lives in one replica, and drivers drop and redial their connections. This is the longest timeout.
  sessionAffinity: ClientIP
  sessionAffinityConfig:
    clientIP:
      timeoutSeconds: 86400
---
# Names each replica, since each has its own sessions, console and metrics.
apiVersion: v1
kind: Service
metadata:
  name: flightgate-admin
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: flightgate
  ports:
    - {name: admin, port: 32011, targetPort: admin}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: flightgate
spec:
  replicas: 2
  serviceName: flightgate-admin
  selector:
    matchLabels:
      app.kubernetes.io/name: flightgate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: flightgate
    spec:
      # Longer than the preStop sleep and the drain together.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: flightgate
      containers:
        - name: flightgate
          # Built from deploy/Dockerfile, and pushed to your registry.
          image: registry.example.com/flightgate:0.1.0
          args: [serve, --config, /etc/flightgate/config/flightgate.toml]
          ports:
            - {name: flight, containerPort: 32010}
            - {name: admin, containerPort: 32011}
          startupProbe:
            httpGet: {path: /healthz, port: admin, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: admin, scheme: HTTPS}
            # A restart ends every session, so this is patient.
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # New connections stop arriving before SIGTERM starts the drain, which refuses logins.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/flightgate/config, readOnly: true}
            - {name: secrets, mountPath: /etc/flightgate/secrets, readOnly: true}
            - {name: tls, mountPath: /etc/flightgate/tls, readOnly: true}
            - {name: state, mountPath: /var/lib/flightgate}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: flightgate}
        - name: secrets
          secret: {secretName: flightgate}
        - name: tls
          secret: {secretName: flightgate-tls}
        - name: scratch
          emptyDir: {}
  # A disabled user must stay disabled when the pod is replaced.
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: flightgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: flightgate
