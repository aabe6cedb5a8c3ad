{{- if and .Values.disruptionBudget.enabled (not (include "loopguard.singleNode" .)) (not (include "loopguard.otherBudgets" .)) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "loopguard.metadata" (list . "dns") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "loopguard.selector" (list . "dns") | nindent 6 }}
{{- end }}
