{{- if .Values.everyNode }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "loopguard.metadata" (list . "local") | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "loopguard.selector" (list . "local") | nindent 6 }}
  template:
    {{- include "loopguard.replica" (list . "local") | nindent 4 }}
      # A tainted node has clients too.
      tolerations:
        - operator: Exists
{{- end }}
