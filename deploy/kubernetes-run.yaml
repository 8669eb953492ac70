# Three nodes of `zabfast run`. Put your own image and machine in place of zabfast and jobs:Jobs.
#   kubectl create secret generic jobs \
#       --from-literal=members=$(openssl rand -hex 32) --from-literal=clients=$(openssl rand -hex 32)
#   kubectl apply -f deploy/kubernetes-run.yaml
apiVersion: v1
kind: Service
metadata:
  name: jobs
spec:
  clusterIP: None
  publishNotReadyAddresses: true # no pod is ready until the pods have found each other
  selector: { app: jobs }
  ports: [{ name: zabfast, port: 7001 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: jobs
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: jobs }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: jobs
spec:
  serviceName: jobs
  replicas: 3
  ordinals: { start: 1 } # a pod's ordinal is its id
  podManagementPolicy: Parallel # a new cluster waits for every voter
  selector:
    matchLabels: { app: jobs }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
  template:
    metadata:
      labels: { app: jobs }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: { app: jobs }
      volumes:
        - name: secrets
          secret: { secretName: jobs }
      containers:
        - name: zabfast
          image: zabfast:0.2.0
          args: [run, "jobs:Jobs"]
          env:
            - name: ZABFAST_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - name: ZABFAST_VOTERS
              value: 1=jobs-1.jobs:7001,2=jobs-2.jobs:7001,3=jobs-3.jobs:7001
            - { name: ZABFAST_LISTEN, value: "0.0.0.0:7001" }
            - { name: ZABFAST_HTTP, value: "0.0.0.0:8080" }
            - { name: ZABFAST_SECRET_FILE, value: /run/secrets/zabfast/members }
            - { name: ZABFAST_CLIENT_SECRET_FILE, value: /run/secrets/zabfast/clients }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: secrets, mountPath: /run/secrets/zabfast, readOnly: true }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          startupProbe: # a large state may take long to load
            httpGet: { path: /health, port: 8080 }
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /health, port: 8080 }
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            httpGet: { path: /ready, port: 8080 }
            periodSeconds: 2
