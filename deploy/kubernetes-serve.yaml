# Three servers of `zabfast serve`, which ZooKeeper's clients reach at zookeeper:2181.
#   kubectl create secret generic zk --from-literal=members=$(openssl rand -hex 32)
#   kubectl apply -f deploy/kubernetes-serve.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: zk
data:
  zoo.cfg: |
    dataDir=/data/node
    clientPort=2181
    standaloneEnabled=false
    quorumListenOnAllIPs=true
    metricsProvider.className=PrometheusMetricsProvider
    zabfast.secretFile=/run/secrets/zabfast/members
    server.1=zk-1.zk:2888:3888
    server.2=zk-2.zk:2888:3888
    server.3=zk-3.zk:2888:3888
---
apiVersion: v1
kind: Service
metadata:
  name: zookeeper
spec:
  selector: { app: zk }
  ports: [{ name: client, port: 2181 }]
---
apiVersion: v1
kind: Service
metadata:
  name: zk
spec:
  clusterIP: None
  publishNotReadyAddresses: true # no pod is ready until the pods have found each other
  selector: { app: zk }
  ports: [{ name: peer, port: 2888 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: zk
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: zk }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: zk
spec:
  serviceName: zk
  replicas: 3
  ordinals: { start: 1 } # a pod's ordinal is its id
  podManagementPolicy: Parallel # a new cluster waits for every voter
  selector:
    matchLabels: { app: zk }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
  template:
    metadata:
      labels: { app: zk }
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
                  matchLabels: { app: zk }
      volumes:
        - name: secrets
          secret: { secretName: zk }
        - name: conf
          configMap: { name: zk }
      containers:
        - name: zabfast
          image: zabfast:0.2.0
          command: [sh, -c]
          args:
            - mkdir -p /data/node && echo $ID > /data/node/myid && exec zabfast serve /conf/zoo.cfg
          env:
            - name: ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: conf, mountPath: /conf, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/zabfast, readOnly: true }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          startupProbe: # a large tree may take long to load
            httpGet: { path: /metrics, port: 7000 }
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /metrics, port: 7000 }
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            exec:
              command: [zabfast, status, /conf/zoo.cfg, --check, --timeout, "5"]
            timeoutSeconds: 10
