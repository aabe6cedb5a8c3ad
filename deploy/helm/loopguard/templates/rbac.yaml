{{- $name := include "loopguard.name" . }}
{{- /* If a rollout stalls, the old pods still need what their own Corefile asks for. */}}
{{- $directives := print (include "loopguard.directives" .) (include "loopguard.runningDirectives" .) -}}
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
    namespace: {{ include "loopguard.namespace" . }}
{{- if or .Values.events (regexMatch `(?m)(^|\{)\s*events\s*(\}|$)` $directives) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "loopguard.metadata" (list . "events") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "loopguard.metadata" (list . "events") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-events
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ include "loopguard.namespace" . }}
{{- end }}
