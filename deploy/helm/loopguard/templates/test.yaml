apiVersion: v1
kind: Pod
metadata:
  {{- include "loopguard.metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    helm.sh/hook-output-log-policy: hook-failed
spec:
  activeDeadlineSeconds: 120
  {{- include "loopguard.checkPod" (list . "verify" (include "loopguard.namespace" .) .Values.service.name (include "loopguard.name" .)
    .Values.clusterDomain (.Values.test).outsideName) | nindent 2 }}
