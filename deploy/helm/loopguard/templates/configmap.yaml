apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "loopguard.metadata" (list . "dns") | nindent 2 }}
data:
  Corefile: |
    {{- include "loopguard.corefile" . | nindent 4 }}
