{{/* What Helm can see of the cluster. Under `helm template` it sees nothing. */}}

{{- define "loopguard.seesCluster" -}}
{{- if lookup "v1" "Service" "default" "kubernetes" }}true{{ end }}
{{- end }}

{{- define "loopguard.singleNode" -}}
{{- if eq (len ((lookup "v1" "Node" "" "").items | default list)) 1 }}true{{ end }}
{{- end }}

{{- define "loopguard.ownsService" -}}
{{- $service := lookup "v1" "Service" .Release.Namespace .Values.service.name }}
{{- $owner := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $service }}
{{- if or .Values.service.create (eq $owner .Release.Name) (and (not $service) (include "loopguard.seesCluster" .)) }}true{{ end }}
{{- end }}

{{- define "loopguard.clusterIP" -}}
{{- $current := dig "spec" "clusterIP" "" (lookup "v1" "Service" .Release.Namespace .Values.service.name) }}
{{- $kubelet := dig "data" "kubelet" "" (lookup "v1" "ConfigMap" "kube-system" "kubelet-config") | fromYaml }}
{{- coalesce .Values.service.clusterIP $current (first ($kubelet.clusterDNS | default list))
  | required (printf "the chart must make the Service %s, but cannot tell its address: set service.clusterIP to the kubelets' clusterDNS" .Values.service.name) }}
{{- end }}

{{/* The value of LOOPGUARD_API_FALLBACK. It has no default where the Corefile has the say, or may name another cluster. */}}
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
{{- $cidrs := .Values.node.podCIDRs }}
{{- if not $cidrs }}
  {{- $kubeadm := dig "data" "ClusterConfiguration" "" (lookup "v1" "ConfigMap" "kube-system" "kubeadm-config") | fromYaml }}
  {{- $cidrs = dig "networking" "podSubnet" "" $kubeadm | nospace | splitList "," | compact }}
{{- end }}
{{- if not $cidrs }}
  {{- range (lookup "v1" "Node" "" "").items }}{{ $cidrs = concat $cidrs (dig "spec" "podCIDRs" list .) }}{{ end }}
{{- end }}
{{- if and (not $cidrs) (include "loopguard.seesCluster" .) }}
  {{- fail "the node resolver must answer cluster DNS, but neither kubeadm nor the nodes name the pod network: set node.podCIDRs" }}
{{- end }}
{{- join " " $cidrs }}
{{- end }}

{{/* The keys of the NoExecute taints that an operator set, as a JSON list. */}}
{{- define "loopguard.evictingTaints" -}}
{{- $keys := list }}
{{- range (lookup "v1" "Node" "" "").items }}
  {{- range dig "spec" "taints" list . }}
    {{- if and (eq .effect "NoExecute") (not (hasPrefix "node.kubernetes.io/" .key)) }}{{ $keys = append $keys .key }}{{ end }}
  {{- end }}
{{- end }}
{{- $keys | uniq | toJson }}
{{- end }}
