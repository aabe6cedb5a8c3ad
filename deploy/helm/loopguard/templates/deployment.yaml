{{- $selector := include "loopguard.selector" (list . "dns") -}}
{{- $hostFolders := include "loopguard.hostFolders" . | fromYaml -}}
{{- $corefile := list . (include "loopguard.corefile" .) -}}
{{- $snapshot := include "loopguard.snapshotFolder" . -}}
{{- /* Without this, the cluster autoscaler would never remove a node that has a replica. */ -}}
{{- $evictable := empty $snapshot | ternary dict (dict "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "loopguard-snapshot") -}}
{{- $ports := .Values.service.targetPorts | default dict -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "loopguard.metadata" (list . "dns") | nindent 2 }}
{{- if not (.Values.autoscaling).enabled }}
spec:
  replicas: {{ .Values.replicas }}
{{- else if and .found.deployment (not (dig "metadata" "annotations" "loopguard/replicas" "" .found.deployment)) }}
spec:
  # As it is now: a count that is taken out of the manifest falls to 1.
  replicas: {{ .found.deployment.spec.replicas }}
{{- else }}
  annotations:
    loopguard/replicas: left to the autoscaler
spec:
{{- end }}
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
        {{- include "loopguard.podLabels" . | nindent 8 }}
      annotations:
        {{- merge (include "loopguard.corefileAnnotation" $corefile | fromYaml) (.Values.podAnnotations | default dict)
          (include "loopguard.scrapeAnnotations" (list . 9153) | fromYaml) $evictable | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "loopguard.name" . }}
      priorityClassName: {{ .Values.priorityClassName | default "" | quote }}
      dnsPolicy: Default
      {{- include "loopguard.podSecurity" . | nindent 6 }}
      nodeSelector:
        {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations:
        {{- toYaml .Values.tolerations | nindent 8 }}
      {{- with include "loopguard.affinity" . | fromYaml }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ merge (deepCopy .) (hasKey . "labelSelector" | ternary dict (dict "labelSelector" (dict "matchLabels" (fromYaml $selector)))) | toJson }}
        {{- end }}
      {{- else }}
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
      {{- end }}
      containers:
        - name: coredns
          {{- include "loopguard.serverContainer" . | nindent 10 }}
          env:
            {{- include "loopguard.env" . | nindent 12 }}
          ports:
            - {name: {{ $ports.udp | default "dns" | quote }}, containerPort: 53, protocol: UDP}
            - {name: {{ $ports.tcp | default "dns-tcp" | quote }}, containerPort: 53, protocol: TCP}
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
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          projected:
            sources:
              {{- include "loopguard.corefileSource" $corefile | nindent 14 }}
              {{- with .Values.configSources }}
              {{- toYaml . | nindent 14 }}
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
        {{- toYaml . | nindent 8 }}
        {{- end }}
