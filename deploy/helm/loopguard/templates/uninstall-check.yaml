{{- /* Not under `helm template`, whose output would run it at once. */}}
{{- if include "loopguard.seesCluster" . }}
{{- $command := include "loopguard.ownsService" . | empty | ternary "others-serve" "none-serve" }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* Where Helm shows no log, this name is all that it says. */}}
  {{- include "loopguard.metadata" (list . "is-it-the-last-dns") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 60
  ttlSecondsAfterFinished: 600
  template:
    spec:
      {{- include "loopguard.checkPod" (list . $command (include "loopguard.namespace" .) .Values.service.name (include "loopguard.name" .)) | nindent 6 }}
{{- end }}
