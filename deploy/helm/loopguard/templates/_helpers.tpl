{{/* Never plain "coredns": those objects are kubeadm's. */}}
{{- define "loopguard.name" -}}
{{- ternary .Release.Name (printf "%s-loopguard" .Release.Name) (contains "loopguard" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "loopguard.selector" -}}
app.kubernetes.io/name: loopguard
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/*
Takes (list $ COMPONENT). No object but a pod or the Service may have k8s-app=kube-dns:
kubeadm upgrade refuses a second Deployment with that label.
*/}}
{{- define "loopguard.labels" -}}
{{ include "loopguard.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
helm.sh/chart: loopguard-{{ (first .).Chart.Version }}
{{- end }}

{{/* Takes (list $ COMPONENT), and names the object after the component, unless that is "dns". */}}
{{- define "loopguard.metadata" -}}
name: {{ include "loopguard.name" (first .) }}{{ if ne (last .) "dns" }}-{{ last . }}{{ end }}
namespace: {{ (first .).Release.Namespace }}
labels:
  {{- include "loopguard.labels" . | nindent 2 }}
{{- end }}

{{- define "loopguard.image" -}}
{{- /* A tag of digits alone, as a commit's may be, arrives from a values file as a float. */ -}}
{{- $tag := ternary (int64 .Values.image.tag) .Values.image.tag (kindIs "float64" .Values.image.tag) -}}
image: {{ printf "%s:%v" .Values.image.repository $tag | quote }}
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

{{/* Takes (list $ FALLBACKS). */}}
{{- define "loopguard.fallbackEnv" -}}
- name: LOOPGUARD_FALLBACK
  value: {{ join " " (last .) | quote }}
{{- if (first .).Values.fallbackWhenDown }}
- name: LOOPGUARD_FALLBACK_WHEN_DOWN
  value: "true"
{{- end }}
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
