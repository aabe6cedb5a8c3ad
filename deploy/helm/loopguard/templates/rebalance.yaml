{{- if and .Values.rebalance.enabled (or (gt (int .Values.replicas) 1) (.Values.autoscaling).enabled) }}
{{- $name := printf "%s-rebalance" (include "loopguard.name" .) }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "loopguard.metadata" (list . "rebalance") | nindent 2 }}
spec:
  schedule: {{ .Values.rebalance.schedule | quote }}
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 60
  successfulJobsHistoryLimit: 0
  failedJobsHistoryLimit: 1
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 110
      ttlSecondsAfterFinished: 600
      template:
        metadata:
          labels:
            app.kubernetes.io/name: loopguard-rebalance
            app.kubernetes.io/component: rebalance
        spec:
          serviceAccountName: {{ $name }}
          restartPolicy: Never
          {{- include "loopguard.podSecurity" . | nindent 10 }}
          nodeSelector:
            {{- toYaml .Values.nodeSelector | nindent 12 }}
          tolerations:
            {{- toYaml .Values.tolerations | nindent 12 }}
          containers:
            - name: rebalance
              {{- include "loopguard.helperContainer" . | nindent 14 }}
              args:
                - rebalance
                - {{ include "loopguard.namespace" . | quote }}
                - {{ include "loopguard.labelQuery" (include "loopguard.selector" (list . "dns") | fromYaml) }}
              resources:
                requests: {cpu: 10m, memory: 32Mi}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "loopguard.metadata" (list . "rebalance") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "loopguard.metadata" (list . "rebalance") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "loopguard.metadata" (list . "rebalance") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ include "loopguard.namespace" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "loopguard.labels" (list . "rebalance") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "loopguard.labels" (list . "rebalance") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ include "loopguard.namespace" . }}
{{- end }}
