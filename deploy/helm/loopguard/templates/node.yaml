{{- if .Values.node.enabled }}
{{- $corefile := include "loopguard.nodeCorefile" . }}
{{- /* Only the replicas have the mounts for a fallback that is a file. */}}
{{- $addresses := list }}
{{- range .Values.fallback }}{{ if not (hasPrefix "/" .) }}{{ $addresses = append $addresses . }}{{ end }}{{ end }}
# Not the DNS Service: NodeLocal DNSCache takes that one's address, and would send stub domains back to the resolver.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "loopguard.upstreamService" . }}
  namespace: {{ include "loopguard.namespace" . }}
  labels:
    {{- include "loopguard.labels" (list . "node") | nindent 4 }}
spec:
  selector:
    {{- include "loopguard.selector" (list . "dns") | nindent 4 }}
  ports:
    {{- include "loopguard.servicePorts" . | trim | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "loopguard.metadata" (list . "node") | nindent 2 }}
spec:
  # The new pod shares the port with the old one (SO_REUSEPORT), so the node is never without a
  # resolver. That is why no port is declared: the scheduler would refuse the second pod.
  updateStrategy:
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
  # The old pod may be the one that passes the new one's probe.
  minReadySeconds: 5
  selector:
    matchLabels:
      {{- include "loopguard.selector" (list . "node") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "loopguard.selector" (list . "node") | nindent 8 }}
      annotations:
        {{- dict "loopguard/corefile" (printf "%s\n" $corefile) | toYaml | nindent 8 }}
        {{- include "loopguard.scrapeAnnotations" (list . .Values.node.ports.metrics) | nindent 8 }}
    spec:
      hostNetwork: true
      dnsPolicy: Default
      automountServiceAccountToken: false
      enableServiceLinks: true
      priorityClassName: system-node-critical
      {{- include "loopguard.podSecurity" . | nindent 6 }}
      nodeSelector:
        {{- toYaml .Values.node.nodeSelector | nindent 8 }}
      tolerations:
        - operator: Exists
      initContainers:
        - name: other-nameservers
          {{- include "loopguard.helperContainer" . | nindent 10 }}
          args: [other-nameservers, /etc/resolv.conf, /run/loopguard/resolv.conf, $(NODE_IP)]
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          resources:
            {{- toYaml .Values.node.resources | nindent 12 }}
          volumeMounts:
            - {name: nameservers, mountPath: /run/loopguard}
      containers:
        - name: coredns
          {{- include "loopguard.serverContainer" . | nindent 10 }}
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            {{- include "loopguard.fallbackEnv" (list . $addresses) | nindent 12 }}
            {{- include "loopguard.memoryEnv" .Values.node.resources | nindent 12 }}
          readinessProbe:
            tcpSocket: {port: 53}
            periodSeconds: 2
          livenessProbe:
            httpGet: {host: 127.0.0.1, path: /health, port: {{ .Values.node.ports.health }}}
            initialDelaySeconds: 60
            timeoutSeconds: 5
            failureThreshold: 5
          resources:
            {{- toYaml .Values.node.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/coredns, readOnly: true}
            - {name: nameservers, mountPath: /run/loopguard, readOnly: true}
      volumes:
        - name: config
          projected:
            sources:
              {{- include "loopguard.corefileSource" (list . "") | nindent 14 }}
        - name: nameservers
          emptyDir: {}
{{- end }}
