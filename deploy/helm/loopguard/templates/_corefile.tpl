{{/* The Corefile of cluster DNS. */}}
{{- define "loopguard.corefile" -}}
{{- $domain := include "loopguard.zone" .Values.clusterDomain }}
{{- /* An upgrade with --reuse-values has no serveStale. */}}
{{- $serveStale := dig "serveStale" true .Values.AsMap }}
{{- if .Values.corefile }}
{{- .Values.corefile | trimPrefix "\ufeff" | replace "\r\n" "\n" | trim }}
{{- else -}}
.:53 {
    errors
    health {
        lameduck 8s
    }
    ready
    kubernetes {{ $domain }} in-addr.arpa ip6.arpa {
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
        ttl 30
    }
    prometheus :9153
    loopguard
    forward . /etc/resolv.conf {
        max_concurrent 1000
        {{- if .Values.node.enabled }}
        # The node resolver refuses a pod network that it was not told about.
        failover REFUSED
        {{- end }}
    }
    cache 30 {
        disable success {{ $domain }}
        disable denial {{ $domain }}
        {{- if $serveStale }}
        {{ include "loopguard.serveStale" . }}
        {{- end }}
    }
    reload
    loadbalance
}
{{- end }}
{{- range $zone, $servers := .Values.stubDomains }}
{{ include "loopguard.zone" $zone }}:53 {
    errors
    prometheus :9153
    loopguard
    forward . {{ join " " $servers }}
    cache 30
    {{- if $serveStale }} {
        {{ include "loopguard.serveStale" $ }}
    }
    {{- end }}
}
{{- end }}
{{- end }}

{{/* No timeout after verify: with one, cache also gives out expired answers while a healthy upstream is being asked. */}}
{{- define "loopguard.serveStale" -}}
serve_stale 1h verify
{{- end }}

{{/* The same without comments, for looking up directives. */}}
{{- define "loopguard.directives" -}}
{{- regexReplaceAll "#.*" (include "loopguard.corefile" .) "" }}
{{- end }}

{{/* The Corefile of the node resolver. */}}
{{- define "loopguard.nodeCorefile" -}}
{{- $zones := list }}
{{- range concat (list .Values.clusterDomain) (keys (.Values.stubDomains | default dict)) .Values.node.domains }}
  {{- $zones = append $zones (printf "%s:53" (include "loopguard.zone" .)) }}
{{- end -}}
# Only the node's own queries go to cluster DNS, so what cluster DNS sends here never returns to it.
# The alerts tell node resolvers from replicas by the name of this view.
{{ $zones | uniq | sortAlpha | join " " }} {
    bind {$NODE_IP}
    view loopguard-node {
        expr client_ip() == server_ip()
    }
    errors
    prometheus [{$NODE_IP}]:{{ .Values.node.ports.metrics }}
    loopguard
    # The kubelet sets this variable to the address of the Service.
    forward . {{ printf "{$%s_SERVICE_HOST}" (.Values.service.name | upper | replace "-" "_") }} {
        max_concurrent 1000
        failfast_all_unhealthy_upstreams
    }
}
.:53 {
    bind {$NODE_IP}
    acl {
        allow net {{ printf "{$NODE_IP} %s" (include "loopguard.podCIDRs" .) | trim }}
        block
    }
    errors
    health 127.0.0.1:{{ .Values.node.ports.health }}
    prometheus [{$NODE_IP}]:{{ .Values.node.ports.metrics }}
    loopguard
    forward . /run/loopguard/resolv.conf {
        policy sequential
        failover SERVFAIL REFUSED
        max_concurrent 1000
    }
}
{{- end }}
