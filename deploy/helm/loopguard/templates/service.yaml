{{- if include "loopguard.ownsService" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Values.service.name }}
  namespace: {{ include "loopguard.namespace" . }}
  labels:
    {{- merge (include "loopguard.labels" (list . "dns") | fromYaml) (include "loopguard.serviceSelector" . | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- $addresses := include "loopguard.clusterIPs" . | fromJsonArray }}
  clusterIP: {{ first $addresses | quote }}
  {{- /* Alone, the first would take the place of a second that Kubernetes has chosen. */}}
  {{- if rest $addresses }}
  clusterIPs: {{ toJson $addresses }}
  {{- end }}
  ipFamilyPolicy: PreferDualStack
  {{- if .Values.everyNode }}
  trafficDistribution: PreferSameNode
  {{- end }}
  selector:
    {{- include "loopguard.serviceSelector" . | fromYaml | default (include "loopguard.selector" (list . "dns") | fromYaml) | toYaml | nindent 4 }}
  ports:
    {{- include "loopguard.servicePorts" . | trim | nindent 4 }}
    - {name: metrics, port: 9153, protocol: TCP}
{{- end }}
