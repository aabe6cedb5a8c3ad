{{- $selector := include "loopguard.selector" (list . "dns") -}}
{{- $hostFolders := include "loopguard.hostFolders" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "loopguard.metadata" (list . "dns") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (fromYaml $selector) .Values.service.selector | toYaml | nindent 8 }}
      annotations:
        checksum/corefile: {{ include "loopguard.corefile" . | sha256sum | quote }}
        {{- include "loopguard.scrapeAnnotations" (list . 9153) | nindent 8 }}
    spec:
      serviceAccountName: {{ include "loopguard.name" . }}
      priorityClassName: {{ .Values.priorityClassName | default "" | quote }}
      dnsPolicy: Default
      {{- include "loopguard.podSecurity" . | nindent 6 }}
      nodeSelector:
        {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations:
        {{- toYaml .Values.tolerations | nindent 8 }}
      # Each revision is spread by itself, or a rollout could end with the new pods together.
      # Nodes that cannot take a pod do not count, so a single usable node takes them all.
      topologySpreadConstraints:
        {{- range $key, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
        - topologyKey: {{ $key }}
          maxSkew: 1
          whenUnsatisfiable: {{ $otherwise }}
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
        {{- end }}
      containers:
        - name: coredns
          {{- include "loopguard.serverContainer" . | nindent 10 }}
          env:
            {{- include "loopguard.fallbackEnv" (list . .Values.fallback) | nindent 12 }}
            {{- if .Values.hostResolvers }}
            - {name: LOOPGUARD_HOST_RESOLVERS, value: "true"}
            {{- end }}
            {{- with include "loopguard.apiFallback" . }}
            - {name: LOOPGUARD_API_FALLBACK, value: {{ quote . }}}
            {{- end }}
            {{- if .Values.events }}
            - {name: LOOPGUARD_EVENTS, value: "true"}
            {{- end }}
          ports:
            - {name: dns, containerPort: 53, protocol: UDP}
            - {name: dns-tcp, containerPort: 53, protocol: TCP}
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
          {{- if not (regexMatch `\blameduck\s` (include "loopguard.directives" .)) }}
          # The Corefile has no lameduck, and kube-proxy needs a moment to stop sending queries.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/coredns, readOnly: true}
            {{- range $name, $path := $hostFolders }}
            - {name: {{ $name }}, mountPath: {{ $path }}, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "loopguard.name" . }}
        {{- range $name, $path := $hostFolders }}
        - name: {{ $name }}
          hostPath: {path: {{ $path }}, type: DirectoryOrCreate}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
