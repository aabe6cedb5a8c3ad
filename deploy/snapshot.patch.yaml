# Turns the snapshot on in deployment/coredns, after an image swap: see docs/api-outage.md.
spec:
  template:
    metadata:
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: loopguard-snapshot
    spec:
      containers:
        - name: coredns
          env:
            - {name: LOOPGUARD_SNAPSHOT, value: /var/lib/loopguard}
          volumeMounts:
            - {name: loopguard-snapshot, mountPath: /var/lib/loopguard}
      volumes:
        - name: loopguard-snapshot
          emptyDir: {sizeLimit: 128Mi}
