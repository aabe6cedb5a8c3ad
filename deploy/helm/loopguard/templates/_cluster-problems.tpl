{{/* Each gives one line for each way in which the values do not fit the cluster, with the value to set. They need .found. */}}

{{- define "loopguard.serviceProblems" -}}
{{- $service := .found.dnsService }}
{{- if and $service (not (include "loopguard.ownsService" .)) }}
  {{- $name := $service.metadata.name }}
  {{- if ne $service.metadata.namespace .found.namespace }}
- the Service {{ $name }} is in kube-system, and reaches no pod in {{ .found.namespace }}: install with --namespace kube-system, or --set namespaceOverride=kube-system
  {{- end }}
  {{- if ne $name .Values.service.name }}
- there is no Service {{ .Values.service.name }}, and {{ $name }} serves DNS: --set service.name={{ $name }} (or service.create=true for a second Service)
  {{- end }}
  {{- $selector := $service.spec.selector | default dict }}
  {{- if not $selector }}
- the Service {{ $name }} has no selector, so no pod can join it: name another in service.name
  {{- else if not (include "loopguard.selects" (list (dict "matchLabels" $selector) (include "loopguard.podLabels" (list . "dns") | fromYaml))) }}
- the Service {{ $name }} selects {{ include "loopguard.labelQuery" $selector }}, which the pods would lack: add it to service.selector, with --set-json 'service.selector={{ toJson $selector }}'
  {{- end }}
  {{- range $service.spec.ports }}
    {{- $protocol := lower .protocol }}
    {{- $own := include "loopguard.portName" (list $ $protocol) }}
    {{- if ne (int .port) 53 }}
    {{- else if and (kindIs "string" .targetPort) (ne .targetPort $own) }}
- the Service {{ $name }} sends {{ .protocol }} to a port named {{ .targetPort }}: --set service.targetPorts.{{ $protocol }}={{ .targetPort }}
    {{- else if or (kindIs "string" .targetPort) (eq (toString .targetPort) (include "loopguard.port" $)) }}
    {{- else if or (eq (int .targetPort) 53) (not (regexMatch (printf `:%d\b` (int .targetPort)) (include "loopguard.directives" $))) }}
- the Service {{ $name }} sends {{ .protocol }} to port {{ .targetPort }}, where the pods would not listen: set corefile to one that does
    {{- end }}
  {{- end }}
{{- end }}

{{- /* Not kubeVersion in Chart.yaml, which `helm template` compares with a version of its own. */}}
{{- $least := .Values.everyNode | default false | ternary "1.34" "1.30" }}
{{- if and .found.seesCluster (semverCompare (printf "<%s.0-0" $least) .Capabilities.KubeVersion.Version) }}
- {{ if .Values.everyNode }}everyNode{{ else }}this chart{{ end }} needs Kubernetes {{ $least }}, and the cluster has {{ .Capabilities.KubeVersion.Version }}
{{- end }}

{{- $stock := .found.stock }}
{{- $room := and (not .Values.everyNode) (ge (len .found.nodes) (add .Values.replicas (dig "spec" "replicas" 0 $stock))) }}
{{- range dig "spec" "template" "spec" "affinity" "podAntiAffinity" "requiredDuringSchedulingIgnoredDuringExecution" list $stock }}
  {{- if and $.Release.IsInstall $stock.spec.replicas (not $room) .labelSelector (include "loopguard.selects" (list .labelSelector (include "loopguard.podLabels" (list $ "dns") | fromYaml))) }}
- the pods of deployment/{{ $stock.metadata.name }} keep other DNS pods off their nodes, which leaves too few: first take that podAntiAffinity out, with the commands that `kubectl loopguard steps in` prints
  {{- end }}
{{- end }}

{{- if and .Values.node.enabled .found.seesCluster }}
  {{- $selector := .Values.node.nodeSelector | default dict }}
  {{- $selected := "" }}
  {{- range .found.nodes }}{{ $selected = or $selected (include "loopguard.selects" (list (dict "matchLabels" $selector) .metadata.labels)) }}{{ end }}
  {{- if not $selected }}
- node.nodeSelector ({{ include "loopguard.labelQuery" $selector }}) matches no node, so the node resolver would get no pod: change it, or label a node
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes a Corefile, and gives its lines as a JSON list, without comments, closing braces or extra spaces. */}}
{{- define "loopguard.lines" -}}
{{- $lines := list }}
{{- range regexReplaceAll "#.*" . "" | splitList "\n" }}
  {{- $lines = append $lines (regexReplaceAll `\s+` . " " | trim | trimSuffix "{" | trim) }}
{{- end }}
{{- without $lines "" "}" | uniq | toJson }}
{{- end }}

{{/* Takes a Corefile, and gives the domain of its kubernetes plugin, if that is written out. */}}
{{- define "loopguard.domainOf" -}}
{{- $zones := list }}
{{- range regexReplaceAll "#.*" . "" | regexFind `(?m)^\s*kubernetes[ \t].*` | replace "\t" " " | trim | splitList " " | rest }}
  {{- if and (regexMatch `^[\w-][\w.-]*$` .) (not (regexMatch `(in-addr|ip6)\.arpa\.?$` .)) }}{{ $zones = append $zones (include "loopguard.zone" .) }}{{ end }}
{{- end }}
{{- first $zones | default "" }}
{{- end }}

{{/* What the built-in Corefile has too, or does without at no cost. `kubectl loopguard values` has the same pattern. */}}
{{- define "loopguard.usualLine" -}}
^((dns://)?\.(:53)?|errors|health( :8080)?|lameduck \S+|ready( :8181)?|kubernetes \S+( in-addr\.arpa)?( ip6\.arpa)?|pods insecure|fallthrough in-addr\.arpa ip6\.arpa|ttl 30|prometheus (0\.0\.0\.0)?:9153|forward \. /etc/resolv\.conf|max_concurrent 1000|cache 30|disable (success|denial) \S+|loop|loopguard|reload|loadbalance)$
{{- end }}

{{- define "loopguard.stockProblems" -}}
{{- if not .Values.ignoreStockCorefile }}
  {{- $directives := include "loopguard.directives" . }}
  {{- $domain := include "loopguard.domainOf" .found.stockCorefile | default (include "loopguard.zone" (.found.kubelet.clusterDomain | default "")) }}
  {{- /* An upgrade may keep the domain that it serves now. */}}
  {{- $served := regexMatch `(?m)^\s*import\s|\{[$%]` .Values.corefile }}
  {{- range list $domain (include "loopguard.domainOf" (include "loopguard.runningDirectives" .)) | compact }}
    {{- $served = or $served (regexMatch (printf `(?i)(^|[\s/])%s\.?([\s:{]|$)` (regexQuoteMeta .)) $directives) }}
  {{- end }}
  {{- if and $domain (not $served) }}
- the cluster's domain is {{ $domain }}, which the pods would not serve: --set clusterDomain={{ $domain }}{{ if .Values.corefile }}, and give it to the kubernetes line in corefile{{ end }}
  {{- end }}

  {{- range $key, $value := dict "stubDomains" "stubDomains" "upstreamNameservers" "upstreams" }}
    {{- if and $.Release.IsInstall (contains `"` (get $.found.stockData $key)) (not (get $.Values $value)) (not $.Values.corefile) }}
- kube-dns has {{ $key }}, which would be lost: set {{ $value }}, or to do without them, --set ignoreStockCorefile=true
    {{- end }}
  {{- end }}

  {{- if and .Release.IsInstall .found.stockCorefile }}
    {{- $ours := include "loopguard.lines" $directives | fromJsonArray }}
    {{- $lost := list }}
    {{- range include "loopguard.lines" .found.stockCorefile | fromJsonArray }}
      {{- if not (has . $ours) }}
        {{- if not (or $.Values.corefile (regexMatch (include "loopguard.usualLine" $) .)) }}{{ $lost = append $lost (quote .) }}{{ end }}
      {{- else if include "loopguard.losesFileOf" (list $ .) }}
- the pods would lack the file in {{ quote . }}: mount it with configSources, customConfigMap or extraVolumes
      {{- end }}
    {{- end }}
    {{- with $lost }}
- the Corefile of {{ lower $.found.stock.kind }}/{{ $.found.stock.metadata.name }} has lines that would be lost: {{ slice . 0 (min (len .) 8) | join ", " }}{{ if gt (len .) 8 }} and more{{ end }}. Set corefile, or to do without them, --set ignoreStockCorefile=true
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes (list $ LINE). CoreDNS starts without the file of a hosts line, and without any match of an import's pattern. */}}
{{- define "loopguard.losesFileOf" -}}
{{- $v := (first .).Values }}
{{- $found := (first .).found }}
{{- with regexFind `^(hosts|import) \S*[/*]\S*` (last .) | splitList " " | last }}
  {{- $path := hasPrefix "/" . | ternary . (printf "/etc/coredns/%s" .) }}
  {{- $lost := and (eq (dir $path) "/etc/coredns") (gt $found.stockFiles 1) (not $v.configSources) }}
  {{- range $found.stock.spec.template.spec.containers }}
    {{- range .volumeMounts }}{{ $lost = or $lost (and (ne (clean .mountPath) "/etc/coredns") (hasPrefix .mountPath $path)) }}{{ end }}
  {{- end }}
  {{- $lost = and $lost (not (and $v.customConfigMap (hasPrefix "/etc/coredns/custom/" $path))) }}
  {{- range $v.extraVolumeMounts }}{{ $lost = and $lost (not (hasPrefix .mountPath $path)) }}{{ end }}
  {{- if $lost }}true{{ end }}
{{- end }}
{{- end }}

{{/* Changes that would remove the old pods, or cut them off, before new ones are ready. */}}
{{- define "loopguard.upgradeProblems" -}}
{{- $fix := "keep it, or install a second release and then uninstall this one" }}
{{- if and .Release.IsUpgrade (not .found.deployment) }}
  {{- range (lookup "apps/v1" "Deployment" "" "").items }}
    {{- $labels := .metadata.labels | default dict }}
    {{- $sameRelease := eq (dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" .) $.Release.Namespace }}
    {{- if and $sameRelease (include "loopguard.selects" (list (dict "matchLabels" (include "loopguard.identity" (list $ "dns") | fromYaml)) $labels)) }}
- the replicas are {{ .metadata.namespace }}/{{ .metadata.name }}, and a new name or namespace would replace them all at once: {{ $fix }}
    {{- end }}
  {{- end }}
{{- end }}
{{- with .found.deployment.spec }}
  {{- if not $.Release.IsUpgrade }}
  {{- else if not (deepEqual .selector.matchLabels (include "loopguard.selector" (list $ "dns") | fromYaml)) }}
- this change of service.selector needs another selector in the Deployment, which Kubernetes forbids: {{ $fix }}
  {{- else if and (include "loopguard.ownsService" $) (not (include "loopguard.selects" (list (dict "matchLabels" (include "loopguard.serviceSelector" $ | fromYaml)) .template.metadata.labels))) }}
- the running pods lack the labels in service.selector, so the Service would drop them: first upgrade with those labels in podLabels
  {{- end }}
{{- end }}
{{- end }}
