# One of each shape of object that the kubernetes plugin answers for, with the API path that makes it.
- {path: /api/v1/namespaces, object: {metadata: {name: shop}}}
- {path: /api/v1/namespaces, object: {metadata: {name: empty}}}
- {path: /api/v1/namespaces/empty/serviceaccounts, object: {metadata: {name: default}}}
- path: /api/v1/namespaces/empty/pods
  object: {metadata: {name: lone}, spec: {containers: [{name: c, image: none}]}}
  status: {podIP: 10.244.9.9, podIPs: [{ip: 10.244.9.9}]}

- path: &services /api/v1/namespaces/shop/services
  object:
    metadata: {name: web, labels: &varied {varied: ""}}
    spec: {clusterIP: 10.96.0.20, externalIPs: [198.51.100.20], ports: [{name: http, port: 80}, {name: dns, port: 53, protocol: UDP}]}
- path: *services
  object: {metadata: {name: db, labels: {varied: "", app: db}}, spec: {clusterIP: None, ports: [{name: sql, port: 5432}]}}
- path: *services
  object: {metadata: {name: bare, labels: *varied}, spec: {clusterIP: None}}
- path: *services
  object: {metadata: {name: idle, labels: *varied}, spec: {type: NodePort, clusterIP: 10.96.0.21, ports: [{port: 80}]}}
- path: *services
  object: {metadata: {name: alias, labels: *varied}, spec: {type: ExternalName, externalName: web.shop.svc.cluster.local}}
- path: *services
  object: {metadata: {name: outside, labels: *varied}, spec: {type: ExternalName, externalName: www.example.org}}
- path: *services
  object: {metadata: {name: balanced, labels: *varied}, spec: {type: LoadBalancer, clusterIP: 10.96.0.22, ports: [{name: http, port: 80}]}}
  status: {loadBalancer: {ingress: [{ip: 198.51.100.22}, {hostname: balancer.example.org}]}}
- path: *services
  object:
    metadata: {name: dual, labels: *varied}
    spec: {ipFamilyPolicy: RequireDualStack, clusterIP: 10.96.0.23, clusterIPs: [10.96.0.23, "fd00:96::23"], ports: [{name: http, port: 80}]}

- path: &slices /apis/discovery.k8s.io/v1/namespaces/shop/endpointslices
  object:
    metadata: {name: web-a, labels: {varied: "", kubernetes.io/service-name: web}}
    addressType: IPv4
    ports: [{name: http, port: 8080}]
    endpoints: [{addresses: [10.244.2.1]}, {addresses: [10.244.1.1]}]
- path: *slices
  object:
    metadata: {name: db-a, labels: {varied: "", app: db, kubernetes.io/service-name: db}}
    addressType: IPv4
    ports: [{name: sql, port: 5432}]
    endpoints:
      - {addresses: [10.244.1.1], hostname: db-0, zone: Zone-A}
      - {addresses: [10.244.1.2], zone: zone-b, targetRef: {kind: Pod, name: db-pod-1}}
      - {addresses: [10.244.1.2], hostname: twice, zone: zone-b}
      - {addresses: [10.244.1.3], hostname: unready, conditions: {ready: false}}
- path: *slices
  object:
    metadata: {name: db-b, labels: {varied: "", kubernetes.io/service-name: db}}
    addressType: IPv6
    ports: [{name: sql, port: 5432}]
    endpoints: [{addresses: ["fd00:244::1"], hostname: db-0, zone: zone-a}]
- path: *slices
  object: {metadata: {name: bare-a, labels: {varied: "", kubernetes.io/service-name: bare}}, addressType: IPv4, endpoints: [{addresses: [10.244.3.1]}]}
- path: *slices
  object: {metadata: {name: ownerless, labels: {varied: "", kubernetes.io/service-name: missing}}, addressType: IPv4, endpoints: [{addresses: [10.244.4.1]}]}

- path: /apis/apiextensions.k8s.io/v1/customresourcedefinitions
  object:
    metadata: {name: serviceimports.multicluster.x-k8s.io}
    spec:
      group: multicluster.x-k8s.io
      scope: Namespaced
      names: {kind: ServiceImport, plural: serviceimports}
      versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
- path: &imports /apis/multicluster.x-k8s.io/v1alpha1/namespaces/shop/serviceimports
  object:
    {apiVersion: multicluster.x-k8s.io/v1alpha1, kind: ServiceImport, metadata: {name: web},
     spec: {type: ClusterSetIP, ips: [10.97.0.20], ports: [{name: http, protocol: TCP, port: 80}]}}
- path: *imports
  object: {apiVersion: multicluster.x-k8s.io/v1alpha1, kind: ServiceImport, metadata: {name: db}, spec: {type: Headless}}
- path: *slices
  object:
    metadata: {name: db-east, labels: {varied: "", kubernetes.io/service-name: derived, multicluster.kubernetes.io/service-name: db, multicluster.kubernetes.io/source-cluster: east}}
    addressType: IPv4
    ports: [{name: sql, port: 5432}]
    endpoints: [{addresses: [10.245.1.1], hostname: db-0}]
