# No image is published: `make image` or `make push` builds one.
image:
  repository: loopguard
  tag: dev
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Resolvers to use while every nameserver of the node loops, such as [192.0.2.53]. An entry may also be the path
# of a resolv.conf in the pod, from extraVolumeMounts. With no fallback, the names that loop get SERVFAIL.
fallback: []
# Use the node's real nameservers as the fallback, before those above. This mounts two folders of the node
# read-only, by hostPath: /run/systemd/resolve, which also has systemd-resolved's sockets, and /run/NetworkManager.
hostResolvers: false
# Also leave out a nameserver that is down, and use the fallback while all are. A public fallback
# then sees your inside names, and denies them: list their zones in stubDomains.
fallbackWhenDown: false

# Answer outside names from cache entries up to an hour past their TTL, while the upstream fails.
# It applies to the built-in Corefile and to stubDomains, and never to clusterDomain.
serveStale: true

# The API server's own addresses, such as [192.0.2.10:6443], for a new pod that cannot reach the kubernetes Service.
# Empty: those that Helm finds at each install and upgrade. `off` turns off the second way to the API altogether.
apiFallback: []

# Write faults and recoveries as Events on the replicas, and give them the permission for that.
events: false

clusterDomain: cluster.local

# Zones with servers of their own, such as {corp.example: [192.0.2.54]}.
stubDomains: {}

# Replaces the built-in Corefile; stubDomains are still appended. It needs `health` and `ready`
# on their default ports. Pass a file with --set-file corefile=PATH.
corefile: ""

service:
  # The Service that the kubelets' clusterDNS points at.
  name: kube-dns
  # That Service's selector. The pods get these labels.
  selector:
    k8s-app: kube-dns
  # Helm makes the Service by itself when it sees that the cluster has none.
  # Set this where it cannot look, as with `helm template`.
  create: false
  # The kubelets' clusterDNS, for a Service that the chart makes. Empty: ask kubeadm's records.
  clusterIP: ""

replicas: 2
resources:
  requests:
    cpu: 100m
    memory: 70Mi
  limits:
    memory: 170Mi
# For the replicas, as in a pod's spec.
extraVolumes: []
extraVolumeMounts: []
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  # Kubernetes' own default is to wait 300 s.
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 10}

# One replica at a time may be evicted. Left out on a cluster of one node, whose drain it would block.
disruptionBudget:
  enabled: true

# A CronJob that moves a replica when two share a node and another node could take one.
rebalance:
  enabled: true
  schedule: "*/2 * * * *"

# A resolver on each node's own address, port 53, that lets the node resolve cluster names.
node:
  enabled: false
  # Further zones to send to cluster DNS, beside clusterDomain and stubDomains.
  domains: []
  # The pod networks. Pods that inherit the node's resolv.conf, such as cluster DNS, are answered
  # only from here. Empty: ask kubeadm's records, then the nodes.
  podCIDRs: []
  # Ports on the node.
  ports:
    metrics: 9153
    health: 9154
  nodeSelector:
    kubernetes.io/os: linux
  resources:
    requests:
      cpu: 25m
      memory: 40Mi
    limits:
      memory: 170Mi

monitoring:
  # prometheus.io/scrape and prometheus.io/port on the pods.
  annotations: true
  # These two need the Prometheus Operator.
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Labels for the three above, such as {release: kube-prometheus-stack}.
  labels: {}
