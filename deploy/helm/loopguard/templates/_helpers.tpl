{{/* By default never plain "coredns": those objects are kubeadm's. */}}
{{- define "loopguard.name" -}}
{{- $chart := .Values.nameOverride | default "loopguard" }}
{{- .Values.fullnameOverride | default (ternary .Release.Name (printf "%s-%s" .Release.Name $chart) (contains $chart .Release.Name)) | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{/* A null takes the default key out, but --reuse-values leaves the null in. */}}
{{- define "loopguard.serviceSelector" -}}
{{- range $key, $value := .Values.service.selector }}
{{- if kindIs "string" $value }}
{{ quote $key }}: {{ quote $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "loopguard.identity" -}}
app.kubernetes.io/name: loopguard
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/*
Takes (list $ COMPONENT). A Deployment's selector cannot change, so it is the identity wherever that
is possible. The exception is a DNS Service that selects on the same keys, with other values.
*/}}
{{- define "loopguard.selector" -}}
{{- $taken := false }}
{{- range $key, $value := include "loopguard.identity" . | fromYaml }}
  {{- $taken = or $taken (ne (dig $key $value (include "loopguard.serviceSelector" (first $) | fromYaml)) $value) }}
{{- end }}
{{- if and $taken (has (last .) (list "dns" "local")) -}}
loopguard/{{ eq (last .) "dns" | ternary "instance" "local" }}: {{ (first .).Release.Name | quote }}
{{- else }}
{{- include "loopguard.identity" . }}
{{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "loopguard.podLabels" -}}
{{- merge (include "loopguard.selector" . | fromYaml) (include "loopguard.serviceSelector" (first .) | fromYaml)
  (include "loopguard.identity" . | fromYaml) ((first .).Values.podLabels | default dict) | toYaml }}
{{- end }}

{{/* Takes (list LABEL_SELECTOR LABELS). */}}
{{- define "loopguard.selects" -}}
{{- $labels := last . | default dict }}
{{- $all := true }}
{{- range $key, $value := (first .).matchLabels }}
  {{- $all = and $all (hasKey $labels $key) (eq (get $labels $key) $value) }}
{{- end }}
{{- range (first .).matchExpressions }}
  {{- $present := and (hasKey $labels .key) (or (not .values) (has (get $labels .key) .values)) }}
  {{- $all = and $all (eq $present (has .operator (list "In" "Exists"))) }}
{{- end }}
{{- if $all }}true{{ end }}
{{- end }}

{{/*
Takes (list $ COMPONENT). No object but a pod or the Service may have k8s-app=kube-dns:
kubeadm upgrade refuses a second Deployment with that label.
*/}}
{{- define "loopguard.labels" -}}
{{ include "loopguard.identity" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
helm.sh/chart: {{ regexReplaceAll `[-_.]+$` (print "loopguard-" (first .).Chart.Version | replace "+" "_" | trunc 63) "" }}
{{- end }}

{{/* Takes (list $ COMPONENT), and names the object after the component, unless that is "dns". */}}
{{- define "loopguard.metadata" -}}
name: {{ include "loopguard.name" (first .) }}{{ if ne (last .) "dns" }}-{{ last . }}{{ end }}
namespace: {{ include "loopguard.namespace" (first .) }}
labels:
  {{- include "loopguard.labels" . | nindent 2 }}
{{- end }}

{{- define "loopguard.image" -}}
{{- /* A tag of digits alone, as a commit's may be, arrives from a values file as a float. */ -}}
{{- $tag := ternary (int64 .Values.image.tag) .Values.image.tag (kindIs "float64" .Values.image.tag) -}}
{{- $image := printf "%s:%v" .Values.image.repository $tag -}}
image: {{ empty .Values.image.digest | ternary $image (printf "%s@%s" (splitList "@" $image | first) .Values.image.digest) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "loopguard.podSecurity" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What the two kinds of CoreDNS container share. */}}
{{- define "loopguard.serverContainer" -}}
{{ include "loopguard.image" . }}
args: [-conf, /etc/coredns/Corefile]
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    add: [NET_BIND_SERVICE]
    drop: [ALL]
{{- end }}

{{/* The folders of hostResolvers, by volume name. Not the files in them, which are replaced by rename. */}}
{{- define "loopguard.hostFolders" -}}
{{- if .Values.hostResolvers -}}
systemd-resolved: /run/systemd/resolve
network-manager: /run/NetworkManager
{{- end }}
{{- end }}

{{/* Empty if the snapshot is off. An upgrade with --reuse-values from an earlier release lacks the value. */}}
{{- define "loopguard.snapshotFolder" -}}
{{- if dig "snapshot" true .Values.AsMap }}/var/lib/loopguard{{ end }}
{{- end }}

{{/*
A node of the control plane would take its replica down with the API. Only the chart's own spread is sure to outweigh this
preference: with a softer one, the replicas could share a worker, and the rebalancer would evict them for ever.
*/}}
{{- define "loopguard.affinity" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- $nodes := $affinity.nodeAffinity | default dict }}
{{- if not (or .Values.topologySpreadConstraints $nodes.preferredDuringSchedulingIgnoredDuringExecution) }}
  {{- $worker := dict "matchExpressions" (list (dict "key" "node-role.kubernetes.io/control-plane" "operator" "DoesNotExist")) }}
  {{- $_ := set $affinity "nodeAffinity" (set $nodes "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "preference" $worker))) }}
{{- end }}
{{- toYaml $affinity }}
{{- end }}

{{/* Takes (list $ FALLBACKS). */}}
{{- define "loopguard.fallbackEnv" -}}
- name: LOOPGUARD_FALLBACK
  value: {{ join " " (last .) | quote }}
{{- if (first .).Values.fallbackWhenDown }}
- name: LOOPGUARD_FALLBACK_WHEN_DOWN
  value: "true"
{{- end }}
{{- end }}

{{/* Takes a container's resources. Go then collects garbage before the kernel ends the process; a tenth is left for what Go does not count. */}}
{{- define "loopguard.memoryEnv" -}}
{{- with dig "limits" "memory" "" (. | default dict) | toString }}
{{- $unit := regexFind "[kKMGT]i?$" . }}
{{- $bytes := mulf (trimSuffix $unit .) (dig $unit 1 (dict "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776)) }}
{{- with divf (mulf $bytes 0.9) 1048576 | int -}}
- name: GOMEMLIMIT
  value: {{ . }}MiB
{{- end }}
{{- end }}
{{- end }}

{{/* The replicas' variables. One in the value env takes the place of the chart's own. */}}
{{- define "loopguard.env" -}}
{{- $own := include "loopguard.fallbackEnv" (list . .Values.fallback) | fromYamlArray }}
{{- /* An upgrade with --reuse-values from the first release has no serveStale. */}}
{{- range $name, $value := dict "LOOPGUARD_SERVE_STALE" (and (dig "serveStale" true .Values.AsMap) "1h")
  "LOOPGUARD_HOST_RESOLVERS" .Values.hostResolvers "LOOPGUARD_API_FALLBACK" (include "loopguard.apiFallback" .) "LOOPGUARD_EVENTS" .Values.events
  "LOOPGUARD_FAIR_SHARE" .Values.fairShare "LOOPGUARD_SELF_TEST" (include "loopguard.port" .) "LOOPGUARD_SNAPSHOT" (include "loopguard.snapshotFolder" .) }}
  {{- if $value }}{{ $own = append $own (dict "name" $name "value" (toString $value)) }}{{ end }}
{{- end }}
{{- $all := .Values.env | default list }}
{{- $names := list }}
{{- range $all }}{{ $names = append $names .name }}{{ end }}
{{- range concat $own (include "loopguard.memoryEnv" .Values.resources | fromYamlArray) }}
  {{- if not (has .name $names) }}{{ $all = append $all . }}{{ end }}
{{- end }}
{{- toYaml $all }}
{{- end }}

{{/* The pod of a check that runs once. Takes (list $ ARGUMENT...). The replicas' account may read EndpointSlices. */}}
{{- define "loopguard.checkPod" -}}
{{- $ := first . -}}
restartPolicy: Never
serviceAccountName: {{ include "loopguard.name" $ }}
{{ include "loopguard.podSecurity" $ }}
nodeSelector:
  {{- toYaml $.Values.nodeSelector | nindent 2 }}
tolerations:
  {{- toYaml $.Values.tolerations | nindent 2 }}
containers:
  - name: check
    {{- include "loopguard.helperContainer" $ | nindent 4 }}
    args: {{ rest . | compact | toJson }}
{{- end }}

{{- define "loopguard.helperContainer" -}}
{{ include "loopguard.image" . }}
command: [/loopguard-helper]
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* The name of the replicas' port for "udp" or "tcp". Takes (list $ PROTOCOL). */}}
{{- define "loopguard.portName" -}}
{{- dig "targetPorts" (last .) "" (first .).Values.service | default (eq (last .) "udp" | ternary "dns" "dns-tcp") }}
{{- end }}

{{/* The DNS ports of a Service. By name, each pod of a rollout to another port is reached on its own. */}}
{{- define "loopguard.servicePorts" -}}
{{- range $name, $protocol := dict "dns" "udp" "dns-tcp" "tcp" }}
- {name: {{ $name }}, port: 53, protocol: {{ upper $protocol }}{{ if ne (include "loopguard.port" $) "53" }}, targetPort: {{ include "loopguard.portName" (list $ $protocol) | quote }}{{ end }}}
{{- end }}
{{- end }}

{{/* Takes (list $ PORT). */}}
{{- define "loopguard.scrapeAnnotations" -}}
{{- if (first .).Values.monitoring.annotations -}}
prometheus.io/scrape: "true"
prometheus.io/port: {{ last . | quote }}
{{- end }}
{{- end }}

{{/* Takes a zone, and gives it one spelling. */}}
{{- define "loopguard.zone" -}}
{{- . | lower | trimSuffix "." -}}
{{- end }}

{{/* Takes labels, and writes them as kubectl's -l does. */}}
{{- define "loopguard.labelQuery" -}}
{{- $pairs := list }}
{{- range $key, $value := . }}{{ $pairs = append $pairs (printf "%s=%s" $key $value) }}{{ end }}
{{- join "," $pairs }}
{{- end }}
