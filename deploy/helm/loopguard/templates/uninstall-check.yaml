{{- /* Not under `helm template`, whose output would run it at once. */}}
{{- if include "loopguard.seesCluster" . }}
{{- $command := include "loopguard.ownsService" . | empty | ternary "others-serve" "none-serve" }}
{{- $labels := printf "%s\nloopguard/revision: \"%d\"" (include "loopguard.identity" (list . "uninstall-check")) .Release.Revision }}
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
  manualSelector: true
  selector:
    matchLabels:
      {{- $labels | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $labels | nindent 8 }}
        job-name: {{ include "loopguard.name" . }}-is-it-the-last-dns # by which Helm finds the log
    spec:
      {{- include "loopguard.checkPod" (list . $command (include "loopguard.namespace" .) .Values.service.name (include "loopguard.name" .)) | nindent 6 }}

{{- /*
An install that fails on a wrong image must be removable, and the Job above could not run then. So an install begins with a pod
of stock's image that only succeeds. The Job would adopt it, and pass. The same hook, run again when the install has worked, deletes it.
*/}}
{{- $stock := dig "spec" "template" "spec" dict .found.stock }}
{{- if and .Release.IsInstall .found.stockCorefile (dig "status" "readyReplicas" 0 .found.stock) (not (first $stock.containers).command) }}
{{- range $event, $policy := dict "pre-install" "before-hook-creation" "post-install" "before-hook-creation,hook-succeeded" }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "loopguard.name" $ }}-installing
  namespace: {{ include "loopguard.namespace" $ }}
  labels:
    {{- $labels | nindent 4 }}
  annotations:
    helm.sh/hook: {{ $event }}
    helm.sh/hook-delete-policy: {{ $policy }}
spec:
  {{- $container := merge (dict "args" (list "-version")) (pick (first $stock.containers) "name" "image" "imagePullPolicy" "securityContext") }}
  {{- merge (dict "restartPolicy" "Never" "automountServiceAccountToken" false "containers" (list $container))
    (pick $stock "serviceAccountName" "imagePullSecrets" "nodeSelector" "tolerations" "securityContext" "priorityClassName") | toYaml | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
