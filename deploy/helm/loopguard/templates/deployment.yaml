{{- $selector := include "loopguard.selector" (list . "dns") -}}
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
    {{- include "loopguard.replica" (list . "dns") | nindent 4 }}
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
