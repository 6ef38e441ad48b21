# kubernetes.yaml with three replicas on PostgreSQL:
#   kubectl create secret generic systemone-database --from-literal=url=postgresql://USER:PASSWORD@HOST/NAME
#   kubectl apply -k deploy
# A new database has no keys, and so lets anyone in. To keep a single replica's data, stop its
# callers, and first run this in its pod, with SYSTEMONE_DATABASE_URL set:
#   systemone restore /data --force
# Its other two claims must be made anew, since a claim's access mode cannot change.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [kubernetes.yaml]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: systemone}
      spec:
        replicas: 3
        # One pod at a time, which needs no spare GPU.
        strategy:
          type: RollingUpdate
          rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
        template:
          spec:
            containers:
              - name: systemone
                env:
                  - name: SYSTEMONE_DATABASE_URL
                    valueFrom:
                      secretKeyRef: {name: systemone-database, key: url}
                # The others answer while one restarts its engine or cannot reach the database.
                readinessProbe:
                  httpGet: {path: /readyz}
                  periodSeconds: 2
            volumes:
              # It now holds only the socket for `systemone reload`.
              - {name: data, persistentVolumeClaim: null, emptyDir: {}}
  # The pods share the bundle and the compiled kernels.
  - target: {kind: PersistentVolumeClaim, name: systemone-(bundle|cache)}
    patch: |
      - {op: replace, path: /spec/accessModes, value: [ReadWriteMany]}
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: systemone-data}
