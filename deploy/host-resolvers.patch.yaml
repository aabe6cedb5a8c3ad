# Swaps the image of deployment/coredns, with each node's own nameservers as the fallback.
# Set the image before you apply it: see docs/install.md.
spec:
  template:
    spec:
      containers:
        - name: coredns
          image: loopguard:dev
          env:
            - {name: LOOPGUARD_HOST_RESOLVERS, value: "true"}
          volumeMounts:
            - {name: systemd-resolved, mountPath: /run/systemd/resolve, readOnly: true}
            - {name: network-manager, mountPath: /run/NetworkManager, readOnly: true}
      volumes:
        - name: systemd-resolved
          hostPath: {path: /run/systemd/resolve, type: DirectoryOrCreate}
        - name: network-manager
          hostPath: {path: /run/NetworkManager, type: DirectoryOrCreate}
