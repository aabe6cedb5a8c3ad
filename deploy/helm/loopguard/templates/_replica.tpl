{{/* The pod of a replica. Takes (list $ COMPONENT). The caller adds where it may run to the spec, which comes last. */}}
{{- define "loopguard.replica" -}}
{{- $arguments := . -}}
{{- with first . -}}
{{- $hostFolders := include "loopguard.hostFolders" . | fromYaml -}}
{{- $corefile := list . (include "loopguard.corefile" .) -}}
{{- $snapshot := include "loopguard.snapshotFolder" . -}}
{{- /* Without this, the cluster autoscaler would never remove a node that has a replica. */ -}}
{{- $evictable := empty $snapshot | ternary dict (dict "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "loopguard-snapshot") -}}
metadata:
  labels:
    {{- include "loopguard.podLabels" $arguments | nindent 4 }}
  annotations:
    {{- merge (include "loopguard.corefileAnnotation" $corefile | fromYaml) (.Values.podAnnotations | default dict)
      (include "loopguard.scrapeAnnotations" (list . 9153) | fromYaml) $evictable | toYaml | nindent 4 }}
spec:
  serviceAccountName: {{ include "loopguard.name" . }}
  priorityClassName: {{ .Values.priorityClassName | default "" | quote }}
  dnsPolicy: Default
  {{- include "loopguard.podSecurity" . | nindent 2 }}
  nodeSelector:
    {{- toYaml .Values.nodeSelector | nindent 4 }}
  containers:
    - name: coredns
      {{- include "loopguard.serverContainer" . | nindent 6 }}
      env:
        {{- include "loopguard.env" . | nindent 8 }}
      ports:
        - {name: {{ include "loopguard.portName" (list . "udp") | quote }}, containerPort: {{ include "loopguard.port" . }}, protocol: UDP}
        - {name: {{ include "loopguard.portName" (list . "tcp") | quote }}, containerPort: {{ include "loopguard.port" . }}, protocol: TCP}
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
        {{- toYaml .Values.resources | nindent 8 }}
      volumeMounts:
        - {name: config, mountPath: /etc/coredns, readOnly: true}
        {{- with $snapshot }}
        - {name: loopguard-snapshot, mountPath: {{ . }}}
        {{- end }}
        {{- if .Values.customConfigMap }}
        - {name: custom, mountPath: /etc/coredns/custom, readOnly: true}
        {{- end }}
        {{- range $name, $path := $hostFolders }}
        - {name: {{ $name }}, mountPath: {{ $path }}, readOnly: true}
        {{- end }}
        {{- with .Values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: config
      projected:
        sources:
          {{- include "loopguard.corefileSource" $corefile | nindent 10 }}
          {{- with .Values.configSources }}
          {{- toYaml . | nindent 10 }}
          {{- end }}
    {{- if $snapshot }}
    - name: loopguard-snapshot
      emptyDir: {sizeLimit: 128Mi}
    {{- end }}
    {{- with .Values.customConfigMap }}
    - name: custom
      configMap: {name: {{ quote . }}, optional: true}
    {{- end }}
    {{- range $name, $path := $hostFolders }}
    - name: {{ $name }}
      hostPath: {path: {{ $path }}, type: DirectoryOrCreate}
    {{- end }}
    {{- with .Values.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
{{- end }}
