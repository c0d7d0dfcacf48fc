# Turnike as a sidecar: the Service reaches it, and it reaches the API on the pod's loopback.
# Set the two images and trusted_proxies, and make the Secret:
#   kubectl create secret generic turnike --from-literal=admin-token=... --from-literal=redis-url=redis://...
apiVersion: v1
kind: ConfigMap
metadata:
  name: turnike
data:
  turnike.toml: |
    [serve]
    listen = "0.0.0.0:8080"
    upstream = "http://127.0.0.1:3000"
    admin = "0.0.0.0:9090"
    workers = 2
    log_format = "json"

    [store]
    redis_env = "REDIS_URL"

    [clients]
    trusted_proxies = ["10.244.0.0/24"]   # your ingress, and nothing else

    [policies]
    global = { sliding = "100/1m" }

    [routes]
    "GET /health" = "exempt"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 2
  selector:
    matchLabels: { app: api }
  template:
    metadata:
      labels: { app: api }
    spec:
      # The pause before SIGTERM, and then timeouts.drain.
      terminationGracePeriodSeconds: 35
      containers:
        # It listens on 127.0.0.1:3000 only, so that nobody can go around the limits.
        - name: api
          image: registry.example/api:1.0.0
          lifecycle:
            # Outlasts Turnike's draining.
            preStop: { sleep: { seconds: 30 } }
        - name: turnike
          image: registry.example/turnike:0.1.0
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 9090 }
          env:
            - name: TURNIKE_ADMIN_TOKEN
              valueFrom: { secretKeyRef: { name: turnike, key: admin-token } }
            - name: REDIS_URL
              valueFrom: { secretKeyRef: { name: turnike, key: redis-url } }
          volumeMounts:
            # The whole directory: a subPath mount never sees the ConfigMap change.
            - { name: rules, mountPath: /etc/turnike, readOnly: true }
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
          readinessProbe:
            httpGet: { path: /health, port: http }
          lifecycle:
            # Goes on accepting until the Service has stopped sending.
            preStop: { sleep: { seconds: 5 } }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
      volumes:
        - name: rules
          configMap: { name: turnike }
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: { app: api }
  ports:
    - { name: http, port: 80, targetPort: http }
