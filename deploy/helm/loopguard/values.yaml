# `kubectl loopguard values` prints the values that fit a cluster.

# No image is published. Use the one that was built with this chart, or build one with `make image` in loopguard's source.
# Push it to a registry, or load it on every node. If it then has another name or tag, set them here.
image:
  repository: loopguard
  # In quotes if it looks like a number.
  tag: dev
  # Such as sha256:..., to pin the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The objects' names and namespace, which an upgrade cannot change. The namespace must be the DNS Service's.
nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""

# Resolvers to use while every nameserver of the node loops, or it has none, such as [192.0.2.53]. An entry may also be
# the path of a resolv.conf in the pod, from extraVolumeMounts. With no fallback, the names that loop get SERVFAIL.
fallback: []
# Use the node's real nameservers as the fallback, before those above. This mounts two directories of the node
# read-only, by hostPath: /run/systemd/resolve, which also has systemd-resolved's sockets, and /run/NetworkManager.
hostResolvers: false
# Also leave out a nameserver that is down, and use the fallback while all are. A public fallback
# then sees your inside names, and answers NXDOMAIN for them: list their zones in stubDomains.
fallbackWhenDown: false

# While the upstreams fail, give each outside name its last answer, up to an hour past its TTL.
# It applies to every guarded block, also of a corefile of your own, and never to cluster names.
serveStale: true

# The API server's own addresses, such as [192.0.2.10:6443], for a new pod that cannot reach the kubernetes Service.
# Empty: those that Helm finds at each install and upgrade. `off`: use only the Service, even after a first sync.
apiFallback: []

# Keep Services and endpoints in an emptyDir, so that a container that restarts during an outage of the API still
# answers cluster names. As for any pod with an emptyDir, `kubectl drain` then needs --delete-emptydir-data.
snapshot: true

# While a replica gets more queries than it can read, drop the heaviest clients' excess, so that the others are served.
# All of a node's host-network pods, and a cache on the node, count as one client.
fairShare: false

# Write faults and recoveries as Events on the replicas, and give them the permission for that.
events: false

clusterDomain: cluster.local

# Zones with servers of their own, such as {corp.example: [192.0.2.54]}. Each may have 1,000 queries waiting.
stubDomains: {}

# Servers for all other outside names, such as [192.0.2.53]. Empty: those in each node's resolv.conf.
upstreams: []

# Host records, such as {192.0.2.99: [legacy.example.test]}.
hosts: {}

# Lines for the main block of the built-in Corefile, such as ["rewrite name old.example new.example"].
extraDirectives: []

# A ConfigMap, such as coredns-custom, to mount at /etc/coredns/custom. The built-in Corefile imports its *.override
# keys into the main block, and its *.server keys as blocks. It need not exist.
# After you change it, run `kubectl rollout restart` on the Deployment.
customConfigMap: ""

# Replaces the built-in Corefile; stubDomains are still appended. It needs `health` and `ready`
# on their default ports. Pass a file with --set-file corefile=PATH.
corefile: ""
# More files beside the Corefile, as sources of a projected volume:
# [{configMap: {name: coredns, items: [{key: NodeHosts, path: NodeHosts}]}}]
configSources: []
# Install even though stock CoreDNS's Corefile has a domain, lines or files that these values lack.
ignoreStockCorefile: false

service:
  # The Service that the kubelets' clusterDNS points at.
  name: kube-dns
  # That Service's selector. The pods get these labels. If it has no k8s-app, write `k8s-app: null`.
  selector:
    k8s-app: kube-dns
  # The names of the pods' ports, for a Service whose targetPort is a name.
  targetPorts:
    udp: dns
    tcp: dns-tcp
  # Helm makes the Service by itself when it sees that the cluster has none.
  # Set this where it cannot look, as with `helm template`.
  create: false
  # The kubelets' clusterDNS, for a Service that the chart makes. Empty: read from the ConfigMap kubelet-config.
  clusterIP: ""
  # The same for a dual-stack cluster, such as [10.96.0.10, "fd00:10:96::a"].
  clusterIPs: []

# Also run a replica on every node that nodeSelector allows, for that node's own pods. It needs Kubernetes 1.34.
# Unless the chart made the Service, run the command that Helm then prints.
everyNode: false

replicas: 2
autoscaling:
  # Leave the number of replicas to an autoscaler, in place of `replicas`.
  enabled: false
  # Make no HorizontalPodAutoscaler, since another scales them, such as the cluster-proportional-autoscaler.
  external: false
  minReplicas: 2
  maxReplicas: 10
  targetCPUUtilizationPercentage: 80

# GOMEMLIMIT is set to nine tenths of the memory limit.
resources:
  requests:
    cpu: 100m
    memory: 70Mi
  limits:
    memory: 170Mi

# For the replicas, as in a pod's spec.
podAnnotations: {}
podLabels: {}
# A variable here overrides the chart's own: LOOPGUARD_FALLBACK overrides `fallback`, for example.
env: []
# Nodes outside the control plane are preferred, unless this has a preferred nodeAffinity, or you set topologySpreadConstraints.
affinity: {}
# In place of the chart's own, which spread each revision over nodes and zones. labelSelector may be left out.
topologySpreadConstraints: []
extraVolumes: []
extraVolumeMounts: []
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  # Kubernetes' own default is 300 s. Much less would evict healthy pods after an outage of the control plane,
  # which can leave every node tainted until its kubelet has reported again.
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60}

# One replica at a time may be evicted. Left out where another budget covers the replicas, and on a
# cluster of one node, whose drain it would block.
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
  # only from here. Empty: read from the ConfigMap kubeadm-config, or else the nodes. `helm template` cannot do that.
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

test:
  # An outside name that must exist, for `helm test`. Empty: example.com, for which NXDOMAIN also passes.
  outsideName: ""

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
