# Generated from deploy/helm/loopguard by `make manifests`. Set the image before you apply it.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: loopguard
  namespace: kube-system
  labels:
    app.kubernetes.io/name: loopguard
    app.kubernetes.io/instance: "loopguard"
    app.kubernetes.io/component: dns
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: loopguard
      app.kubernetes.io/instance: "loopguard"
      app.kubernetes.io/component: dns
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: loopguard
  namespace: kube-system
  labels:
    app.kubernetes.io/name: loopguard
    app.kubernetes.io/instance: "loopguard"
    app.kubernetes.io/component: dns
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: loopguard-rebalance
  namespace: kube-system
  labels:
    app.kubernetes.io/name: loopguard
    app.kubernetes.io/instance: "loopguard"
    app.kubernetes.io/component: rebalance
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: loopguard
  labels:
    app.kubernetes.io/name: loopguard
    app.kubernetes.io/instance: "loopguard"
    app.kubernetes.io/component: dns
rules:
  - apiGroups: [""]
    resources: [namespaces, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: loopguard-rebalance
  labels:
    app.kubernetes.io/name: loopguard
    app.kubernetes.io/instance: "loopguard"
    app.kubernetes.io/component: rebalance
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: loopguard
  labels:
    app.kubernetes.io/name: loopguard
    app.kubernetes.io/instance: "loopguard"
    app.kubernetes.io/component: dns
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: loopguard
subjects:
  - kind: ServiceAccount
    name: loopguard
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: loopguard-rebalance
  labels:
    app.kubernetes.io/name: loopguard
    app.kubernetes.io/instance: "loopguard"
    app.kubernetes.io/component: rebalance
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: loopguard-rebalance
subjects:
  - kind: ServiceAccount
    name: loopguard-rebalance
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: loopguard-rebalance
  namespace: kube-system
  labels:
    app.kubernetes.io/name: loopguard
    app.kubernetes.io/instance: "loopguard"
    app.kubernetes.io/component: rebalance
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: loopguard-rebalance
  namespace: kube-system
  labels:
    app.kubernetes.io/name: loopguard
    app.kubernetes.io/instance: "loopguard"
    app.kubernetes.io/component: rebalance
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: loopguard-rebalance
subjects:
  - kind: ServiceAccount
    name: loopguard-rebalance
    namespace: kube-system
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: loopguard
  namespace: kube-system
  labels:
    app.kubernetes.io/name: loopguard
    app.kubernetes.io/instance: "loopguard"
    app.kubernetes.io/component: dns
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: loopguard
      app.kubernetes.io/instance: "loopguard"
      app.kubernetes.io/component: dns
  template:
    metadata:
      labels:
        app.kubernetes.io/component: dns
        app.kubernetes.io/instance: loopguard
        app.kubernetes.io/name: loopguard
        k8s-app: kube-dns
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: loopguard-snapshot
        loopguard/corefile: |-
          .:53 {
              errors {
                  consolidate 10s "concurrent queries exceeded maximum" error show_first
              }
              health {
                  lameduck 8s
              }
              ready
              kubernetes cluster.local in-addr.arpa ip6.arpa {
                  pods insecure
                  fallthrough in-addr.arpa ip6.arpa
                  ttl 30
              }
              prometheus :9153
              loopguard
              forward . /etc/resolv.conf {
                  max_concurrent 1000
              }
              cache 30 {
                  disable success cluster.local
                  disable denial cluster.local
              }
              loadbalance
          }
        prometheus.io/port: "9153"
        prometheus.io/scrape: "true"
    spec:
      serviceAccountName: loopguard
      priorityClassName: "system-cluster-critical"
      dnsPolicy: Default
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: coredns
          image: "loopguard:dev"
          imagePullPolicy: IfNotPresent
          args: [-conf, /etc/coredns/Corefile]
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              add: [NET_BIND_SERVICE]
              drop: [ALL]
          env:
            - name: LOOPGUARD_FALLBACK
              value: ""
            - name: LOOPGUARD_SELF_TEST
              value: "53"
            - name: LOOPGUARD_SERVE_STALE
              value: 1h
            - name: LOOPGUARD_SNAPSHOT
              value: /var/lib/loopguard
            - name: GOMEMLIMIT
              value: 153MiB
          ports:
            - {name: "dns", containerPort: 53, protocol: UDP}
            - {name: "dns-tcp", containerPort: 53, protocol: TCP}
            - {name: metrics, containerPort: 9153, protocol: TCP}
          # Fails well within the lame-duck period: only then does kube-proxy forget the UDP flows
          # to this pod, and a client that reuses a source port follows its old flow.
          readinessProbe:
            httpGet: {path: /ready, port: 8181}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /health, port: 8080}
            initialDelaySeconds: 60
            timeoutSeconds: 5
            failureThreshold: 5
          resources:
            limits:
              memory: 170Mi
            requests:
              cpu: 100m
              memory: 70Mi
          volumeMounts:
            - {name: config, mountPath: /etc/coredns, readOnly: true}
            - {name: loopguard-snapshot, mountPath: /var/lib/loopguard}
      volumes:
        - name: config
          projected:
            sources:
              - downwardAPI:
                  items:
                    - path: Corefile
                      fieldRef: {fieldPath: "metadata.annotations['loopguard/corefile']"}
        - name: loopguard-snapshot
          emptyDir: {sizeLimit: 128Mi}
      tolerations:
        - key: CriticalAddonsOnly
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
        - effect: NoExecute
          key: node.kubernetes.io/unreachable
          operator: Exists
          tolerationSeconds: 60
        - effect: NoExecute
          key: node.kubernetes.io/not-ready
          operator: Exists
          tolerationSeconds: 60
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - preference:
              matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: DoesNotExist
            weight: 100
      # Each revision is spread by itself, or a rollout could end with the new pods together.
      # Nodes that cannot take a pod do not count, so a single usable node takes them all.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: loopguard
              app.kubernetes.io/instance: "loopguard"
              app.kubernetes.io/component: dns
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: loopguard
              app.kubernetes.io/instance: "loopguard"
              app.kubernetes.io/component: dns
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: loopguard-rebalance
  namespace: kube-system
  labels:
    app.kubernetes.io/name: loopguard
    app.kubernetes.io/instance: "loopguard"
    app.kubernetes.io/component: rebalance
spec:
  schedule: "*/2 * * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 60
  successfulJobsHistoryLimit: 0
  failedJobsHistoryLimit: 1
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 110
      ttlSecondsAfterFinished: 600
      template:
        metadata:
          labels:
            app.kubernetes.io/name: loopguard-rebalance
            app.kubernetes.io/component: rebalance
        spec:
          serviceAccountName: loopguard-rebalance
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile:
              type: RuntimeDefault
          nodeSelector:
            kubernetes.io/os: linux
          tolerations:
            - key: CriticalAddonsOnly
              operator: Exists
            - effect: NoSchedule
              key: node-role.kubernetes.io/control-plane
              operator: Exists
            - effect: NoExecute
              key: node.kubernetes.io/unreachable
              operator: Exists
              tolerationSeconds: 60
            - effect: NoExecute
              key: node.kubernetes.io/not-ready
              operator: Exists
              tolerationSeconds: 60
          containers:
            - name: rebalance
              image: "loopguard:dev"
              imagePullPolicy: IfNotPresent
              command: [/loopguard-helper]
              terminationMessagePolicy: FallbackToLogsOnError
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              args:
                - rebalance
                - "kube-system"
                - app.kubernetes.io/component=dns,app.kubernetes.io/instance=loopguard,app.kubernetes.io/name=loopguard
              resources:
                requests: {cpu: 10m, memory: 32Mi}
