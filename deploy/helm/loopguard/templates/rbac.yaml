{{- $name := include "loopguard.name" . }}
{{- $directives := include "loopguard.directives" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "loopguard.metadata" (list . "dns") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "loopguard.labels" (list . "dns") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces, services{{ if regexMatch `\bpods\s+"?verified\b` $directives }}, pods{{ end }}]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  {{- if regexMatch `(?m)^\s*multicluster\s` $directives }}
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceimports]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "loopguard.labels" (list . "dns") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace }}
