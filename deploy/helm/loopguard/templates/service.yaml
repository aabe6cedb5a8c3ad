{{- if include "loopguard.ownsService" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Values.service.name }}
  namespace: {{ include "loopguard.namespace" . }}
  labels:
    {{- merge (include "loopguard.labels" (list . "dns") | fromYaml) (include "loopguard.serviceSelector" . | fromYaml) | toYaml | nindent 4 }}
spec:
  clusterIP: {{ include "loopguard.clusterIP" . | quote }}
  selector:
    {{- include "loopguard.serviceSelector" . | fromYaml | default (include "loopguard.selector" (list . "dns") | fromYaml) | toYaml | nindent 4 }}
  ports:
    - {name: dns, port: 53, protocol: UDP}
    - {name: dns-tcp, port: 53, protocol: TCP}
    - {name: metrics, port: 9153, protocol: TCP}
{{- end }}
