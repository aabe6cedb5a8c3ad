{{- $autoscaling := .Values.autoscaling | default dict }}
{{- if and $autoscaling.enabled (not $autoscaling.external) }}
{{- $min := $autoscaling.minReplicas | default 2 | int }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "loopguard.metadata" (list . "dns") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "loopguard.name" . }}}
  minReplicas: {{ $min }}
  maxReplicas: {{ $autoscaling.maxReplicas | default 10 | max $min }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $autoscaling.targetCPUUtilizationPercentage | default 80 }}}
{{- end }}
