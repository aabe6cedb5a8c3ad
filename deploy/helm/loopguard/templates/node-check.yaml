{{- if .Values.node.enabled }}
# A DaemonSet that wants no pod counts as ready, so the install waits for a real answer instead.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "loopguard.metadata" (list . "node-check") | nindent 2 }}
  annotations:
    {{- /* As a test, --skip-tests leaves it out of the output of `helm template`, where it would be a plain Job. */}}
    helm.sh/hook: post-install,post-upgrade{{ if not (include "loopguard.seesCluster" .) }},test{{ end }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 180
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        app.kubernetes.io/name: loopguard-node-check
        app.kubernetes.io/component: node-check
    spec:
      hostNetwork: true
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "loopguard.podSecurity" . | nindent 6 }}
      nodeSelector:
        {{- toYaml .Values.node.nodeSelector | nindent 8 }}
      {{- /* Not every taint: the check must not be scheduled on a node that is down. */}}
      tolerations:
        - {operator: Exists, effect: NoSchedule}
        {{- range include "loopguard.evictingTaints" . | fromJsonArray }}
        - {operator: Exists, key: {{ quote . }}}
        {{- end }}
      containers:
        - name: check
          {{- include "loopguard.helperContainer" . | nindent 10 }}
          args: [await-answer, $(NODE_IP), kubernetes.default.svc.{{ .Values.clusterDomain }}]
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
{{- end }}
