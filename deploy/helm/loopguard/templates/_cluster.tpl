{{/* What Helm can see of the cluster. Under `helm template` it sees nothing. */}}

{{/* Sets .found, once. */}}
{{- define "loopguard.look" -}}
{{- if not (hasKey . "found") }}
  {{- $sees := not (empty (lookup "v1" "Service" "default" "kubernetes")) }}
  {{- /* "default" is what `helm template` says without -n, and no DNS Service is there unless the chart makes it. */}}
  {{- $unnamed := and (eq .Release.Namespace "default") (not $sees) (not .Values.service.create) }}
  {{- $namespace := .Values.namespaceOverride | default (ternary "kube-system" .Release.Namespace $unnamed) }}
  {{- $_ := set . "found" (dict
    "seesCluster" $sees
    "namespace" $namespace
    "service" (lookup "v1" "Service" $namespace .Values.service.name)
    "deployment" (lookup "apps/v1" "Deployment" $namespace (include "loopguard.name" .))
    "nodes" ((lookup "v1" "Node" "" "").items | default list)
    "kubelet" (dig "data" "kubelet" "" (lookup "v1" "ConfigMap" "kube-system" "kubelet-config") | fromYaml)) }}
  {{- include "loopguard.lookForStock" . }}
{{- end }}
{{- end }}

{{/* Sets .found.dnsService, whatever its name, and what else serves behind it: .found.stock, and the data of its ConfigMaps. */}}
{{- define "loopguard.lookForStock" -}}
{{- $found := .found }}
{{- $service := $found.service }}
{{- if and (not $service) (not .Values.service.create) }}
  {{- range (lookup "v1" "Service" "kube-system" "").items }}
    {{- $candidate := . }}
    {{- range .spec.ports }}
      {{- if and (eq (int .port) 53) (ne $candidate.spec.clusterIP "None") (not (hasSuffix "-upstream" $candidate.metadata.name)) }}
        {{- if or (not $service) (eq $candidate.metadata.name $.Values.service.name) }}{{ $service = $candidate }}{{ end }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $_ := merge $found (dict "dnsService" $service "stock" dict "stockCorefile" "" "stockData" dict) }}
{{- with dig "spec" "selector" dict $service }}
  {{- $selector := dict "matchLabels" . }}
  {{- range $kind := list "DaemonSet" "Deployment" }}
    {{- range (lookup "apps/v1" $kind $service.metadata.namespace "").items }}
      {{- $isOurs := eq (dig "metadata" "labels" "app.kubernetes.io/name" "" .) "loopguard" }}
      {{- if and (not $isOurs) (include "loopguard.selects" (list $selector .spec.template.metadata.labels)) }}
        {{- $_ := set $found "stock" (set . "kind" $kind) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range dig "spec" "template" "spec" "volumes" list $found.stock }}
  {{- with .configMap }}
    {{- $files := (lookup "v1" "ConfigMap" $service.metadata.namespace .name).data | default dict }}
    {{- $_ := merge $found.stockData $files }}
    {{- with $files.Corefile }}{{ $_ := mergeOverwrite $found (dict "stockCorefile" . "stockFiles" (len $files)) }}{{ end }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "loopguard.namespace" -}}
{{- include "loopguard.look" . }}{{ .found.namespace }}
{{- end }}

{{- define "loopguard.seesCluster" -}}
{{- include "loopguard.look" . }}{{ if .found.seesCluster }}true{{ end }}
{{- end }}

{{- define "loopguard.singleNode" -}}
{{- include "loopguard.look" . }}{{ if eq (len .found.nodes) 1 }}true{{ end }}
{{- end }}

{{/* Takes (list $ OBJECT). */}}
{{- define "loopguard.owns" -}}
{{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" (last .)) (first .).Release.Name }}true{{ end }}
{{- end }}

{{- define "loopguard.ownsService" -}}
{{- include "loopguard.look" . }}
{{- if or .Values.service.create (include "loopguard.owns" (list . .found.service)) (and (not .found.dnsService) .found.seesCluster) }}true{{ end }}
{{- end }}

{{/* The names of other disruption budgets that cover the replicas. A pod under two cannot be evicted. */}}
{{- define "loopguard.otherBudgets" -}}
{{- $labels := include "loopguard.podLabels" (list . "dns") | fromYaml }}
{{- $names := list }}
{{- range (lookup "policy/v1" "PodDisruptionBudget" (include "loopguard.namespace" .) "").items }}
  {{- if and (ne .metadata.name (include "loopguard.name" $)) (hasKey .spec "selector") (include "loopguard.selects" (list .spec.selector $labels)) }}
    {{- $names = append $names .metadata.name }}
  {{- end }}
{{- end }}
{{- join ", " $names }}
{{- end }}

{{/* The Corefiles of the revisions that have pods now, without comments. */}}
{{- define "loopguard.runningDirectives" -}}
{{- $namespace := include "loopguard.namespace" . }}
{{- $uid := dig "metadata" "uid" "none" .found.deployment }}
{{- range (lookup "apps/v1" "ReplicaSet" $namespace "").items }}
  {{- if and .spec.replicas (eq $uid (dig "metadata" "ownerReferences" (list dict) . | first).uid) }}
    {{- $text := dig "metadata" "annotations" "loopguard/corefile" "" .spec.template }}
    {{- range .spec.template.spec.volumes }}
      {{- $name := dig "configMap" "name" "" . | default (dig "configMap" "name" "" (dig "projected" "sources" (list dict) . | first)) }}
      {{- if and (eq .name "config") $name }}{{ $text = dig "data" "Corefile" "" (lookup "v1" "ConfigMap" $namespace $name) }}{{ end }}
    {{- end }}
    {{- regexReplaceAll "#.*" $text "" | nindent 0 }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The first address of each family, as a JSON list. */}}
{{- define "loopguard.clusterIPs" -}}
{{- include "loopguard.look" . }}
{{- $known := concat (list .Values.service.clusterIP) (.Values.service.clusterIPs | default list) (dig "spec" "clusterIPs" list .found.service) | compact }}
{{- $kubelet := .found.kubelet.clusterDNS | default list }}
{{- /* A Service at another address is not the kubelets'. */}}
{{- if or (not $known) (has (first $known) $kubelet) }}{{ $known = concat $known $kubelet }}{{ end }}
{{- $chosen := list }}
{{- range $known }}
  {{- if or (not $chosen) (and (eq (len $chosen) 1) (ne (contains ":" .) (contains ":" (first $chosen)))) }}{{ $chosen = append $chosen . }}{{ end }}
{{- end }}
{{- $_ := first $chosen | required (printf "the chart must make the Service %s, but cannot tell its address: set service.clusterIP to the kubelets' clusterDNS" .Values.service.name) }}
{{- toJson $chosen }}
{{- end }}

{{/* The value of LOOPGUARD_API_FALLBACK. It has no default where the Corefile sets it, or may name another cluster. */}}
{{- define "loopguard.apiFallback" -}}
{{- $value := .Values.apiFallback }}
{{- if has (toString $value) (list "off" "false") }}off
{{- else if $value }}{{ join " " $value }}
{{- else if not (regexMatch `\b(api_fallback|api_sync|kubeconfig|endpoint)\s` (include "loopguard.directives" .)) }}
  {{- $slice := lookup "discovery.k8s.io/v1" "EndpointSlice" "default" "kubernetes" }}
  {{- $host := ternary "[%s]" "%s" (eq ($slice.addressType | default "") "IPv6") }}
  {{- $found := list }}
  {{- range $port := $slice.ports }}
    {{- range $slice.endpoints }}
      {{- if and (eq $port.name "https") (lt (len $found) 15) }}
        {{- $found = append $found (printf "%s:%d" (printf $host (first .addresses)) (int $port.port)) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- $found | sortAlpha | join " " }}
{{- end }}
{{- end }}

{{/* The pod networks, separated by spaces. */}}
{{- define "loopguard.podCIDRs" -}}
{{- include "loopguard.look" . }}
{{- $cidrs := .Values.node.podCIDRs }}
{{- if not $cidrs }}
  {{- $kubeadm := dig "data" "ClusterConfiguration" "" (lookup "v1" "ConfigMap" "kube-system" "kubeadm-config") | fromYaml }}
  {{- $cidrs = dig "networking" "podSubnet" "" $kubeadm | nospace | splitList "," | compact }}
{{- end }}
{{- if not $cidrs }}
  {{- range .found.nodes }}{{ $cidrs = concat $cidrs (dig "spec" "podCIDRs" list .) }}{{ end }}
{{- end }}
{{- if and (not $cidrs) (include "loopguard.seesCluster" .) }}
  {{- fail "the node resolver must answer cluster DNS, but neither kubeadm nor the nodes name the pod network: set node.podCIDRs" }}
{{- end }}
{{- join " " $cidrs }}
{{- end }}

{{/* The keys of the NoExecute taints that an operator set, as a JSON list. */}}
{{- define "loopguard.evictingTaints" -}}
{{- include "loopguard.look" . }}
{{- $keys := list }}
{{- range .found.nodes }}
  {{- range dig "spec" "taints" list . }}
    {{- if and (eq .effect "NoExecute") (not (hasPrefix "node.kubernetes.io/" .key)) }}{{ $keys = append $keys .key }}{{ end }}
  {{- end }}
{{- end }}
{{- $keys | uniq | toJson }}
{{- end }}
