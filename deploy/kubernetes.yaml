# Push the image to your registry, name it below, and copy a bundle into the `bundle` claim.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: systemone
spec:
  # Its data is in SQLite. kustomization.yaml makes it three replicas on PostgreSQL.
  replicas: 1
  # The old pod must release the GPU and the volumes first.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: systemone}
  template:
    metadata:
      labels: {app.kubernetes.io/name: systemone}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than preStop and server.shutdown_seconds together.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: systemone
          image: registry.example.com/systemone:0.2.0
          args: [serve, --bundle, /bundle]
          env:
            # The private networks. Narrow it to that of your ingress controller's pods.
            - name: SYSTEMONE_SERVER_TRUSTED_PROXIES
              value: 10.0.0.0/8,100.64.0.0/10,172.16.0.0/12,192.168.0.0/16,fc00::/7
          ports:
            - {name: http, containerPort: 8000}
          # The port opens once the bundle's checksums are checked, and the model loads after that.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 240
          # The only replica stays in the Service while its engine restarts, so that callers get a
          # 503 with Retry-After and not a refused connection. With several replicas, use /readyz.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          # Not /readyz: the server restarts its own engine, and exits if that does not help.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Time for the Service to stop sending requests here.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {memory: 24Gi, nvidia.com/gpu: "1"}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: bundle, mountPath: /bundle, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: home, mountPath: /home/systemone}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: bundle
          persistentVolumeClaim: {claimName: systemone-bundle, readOnly: true}
        - name: data
          persistentVolumeClaim: {claimName: systemone-data}
        # Compiled kernels are kept under HOME. Without them, every new pod compiles for minutes.
        - name: home
          persistentVolumeClaim: {claimName: systemone-cache}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: systemone
spec:
  selector: {app.kubernetes.io/name: systemone}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: systemone-bundle
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: systemone-data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: systemone-cache
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
