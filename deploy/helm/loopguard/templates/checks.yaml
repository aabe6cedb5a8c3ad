{{- /* Renders nothing: it stops an install that would look good and serve no one. */ -}}

{{- $directives := include "loopguard.directives" . }}
{{- range $name, $port := dict "health" 8080 "ready" 8181 }}
  {{- if not (regexMatch (printf `(?m)^\s*%s([ \t]+(0\.0\.0\.0|\[::\])?:%d)?[ \t]*(\{.*)?$` $name $port) $directives) }}
    {{- fail (printf "corefile has no `%s` on port %d, so its pods would fail their probes: add the line `%s` to a server block" $name $port $name) }}
  {{- end }}
{{- end }}

{{- $zones := list (include "loopguard.zone" .Values.clusterDomain) }}
{{- range $zone, $_ := .Values.stubDomains }}
  {{- if has (include "loopguard.zone" $zone) $zones }}
    {{- fail (printf "stubDomains: %s is the cluster domain, or is listed twice: remove it" $zone) }}
  {{- end }}
  {{- $zones = append $zones (include "loopguard.zone" $zone) }}
{{- end }}

{{- $name := .Values.service.name }}
{{- $service := lookup "v1" "Service" .Release.Namespace $name }}
{{- if and (not $service) (lookup "v1" "Service" "kube-system" $name) }}
  {{- fail (printf "the Service %s is in kube-system, and reaches no pod in %s: install with --namespace kube-system" $name .Release.Namespace) }}
{{- end }}
{{- if not (include "loopguard.ownsService" .) }}
  {{- $podLabels := merge (include "loopguard.selector" (list . "dns") | fromYaml) .Values.service.selector }}
  {{- range $key, $value := dig "spec" "selector" dict $service }}
    {{- if ne (get $podLabels $key) $value }}
      {{- fail (printf "the Service %s selects %s=%s, which the pods would lack: add it to service.selector, or take it out of the Service" $name $key $value) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- if .Values.node.enabled }}
  {{- if eq (int .Values.node.ports.metrics) (int .Values.node.ports.health) }}
    {{- fail "node.ports.metrics and node.ports.health are the same: change one" }}
  {{- end }}
  {{- $selector := .Values.node.nodeSelector | default dict }}
  {{- $selected := not (include "loopguard.seesCluster" .) }}
  {{- range (lookup "v1" "Node" "" "").items }}
    {{- $labels := dig "metadata" "labels" dict . }}
    {{- $matches := true }}
    {{- range $key, $value := $selector }}
      {{- $matches = and $matches (hasKey $labels $key) (eq (get $labels $key) $value) }}
    {{- end }}
    {{- $selected = or $selected $matches }}
  {{- end }}
  {{- if not $selected }}
    {{- fail (printf "node.nodeSelector (%s) matches no node, so the node resolver would get no pod: change it, or label a node" (include "loopguard.labelQuery" $selector)) }}
  {{- end }}
{{- end }}
