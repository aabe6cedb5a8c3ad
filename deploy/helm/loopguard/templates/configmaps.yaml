{{- $corefile := include "loopguard.corefile" . }}
{{- with include "loopguard.largeCorefileName" (list . $corefile) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ . }}
  namespace: {{ include "loopguard.namespace" $ }}
  labels:
    {{- include "loopguard.labels" (list $ "dns") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep # the pods of an earlier revision may still need theirs
immutable: true
data:
  Corefile: {{ quote $corefile }}
{{- end }}

{{- /* Chart 0.1.0 kept the Corefiles in ConfigMaps. Each stays as it is while pods may still mount it. */}}
{{- $namespace := include "loopguard.namespace" . }}
{{- range $component, $kind := dict "dns" "Deployment" "node" "DaemonSet" }}
  {{- $name := printf "%s-%s" (include "loopguard.name" $) $component | trimSuffix "-dns" }}
  {{- $old := lookup "v1" "ConfigMap" $namespace $name }}
  {{- $workload := lookup "apps/v1" $kind $namespace $name }}
  {{- $status := $workload.status | default dict }}
  {{- $rolling := ne (int (coalesce $status.replicas $status.currentNumberScheduled)) (int (coalesce $status.updatedReplicas $status.updatedNumberScheduled)) }}
  {{- $mounted := hasKey (dig "spec" "template" "metadata" "annotations" dict $workload) "checksum/corefile" }}
  {{- if and (include "loopguard.owns" (list $ $old)) (or $mounted $rolling) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "loopguard.metadata" (list $ $component) | nindent 2 }}
data:
  {{- toYaml $old.data | nindent 2 }}
  {{- end }}
{{- end }}
