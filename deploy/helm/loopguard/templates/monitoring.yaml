{{- $name := include "loopguard.name" . }}
{{- $labels := merge (include "loopguard.labels" (list . "monitoring") | fromYaml) (.Values.monitoring.labels | default dict) }}

{{- if .Values.monitoring.serviceMonitor }}
{{- $ports := dict "dns" 9153 }}
{{- if .Values.everyNode }}{{ $_ := set $ports "local" 9153 }}{{ end }}
{{- if .Values.node.enabled }}{{ $_ := set $ports "node" .Values.node.ports.metrics }}{{ end }}
{{- range $component, $port := $ports }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-{{ $component }}-metrics
  namespace: {{ include "loopguard.namespace" $ }}
  labels:
    {{- include "loopguard.labels" (list $ "monitoring") | nindent 4 }}
spec:
  clusterIP: None
  # A replica that cannot sync is not ready, and its metrics say why.
  publishNotReadyAddresses: true
  selector:
    {{- include "loopguard.selector" (list $ $component) | nindent 4 }}
  ports:
    - {name: metrics, port: {{ $port }}}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ include "loopguard.namespace" . }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "loopguard.identity" (list . "monitoring") | nindent 6 }}
  endpoints:
    - port: metrics
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}

{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ include "loopguard.namespace" . }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ include "loopguard.namespace" . }}
  labels:
    {{- merge (dict) $labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  loopguard.json: |
    {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
