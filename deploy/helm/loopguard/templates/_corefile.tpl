{{/* The Corefile of cluster DNS. */}}
{{- define "loopguard.corefile" -}}
{{- $domain := include "loopguard.zone" .Values.clusterDomain }}
{{- if .Values.corefile }}
{{- .Values.corefile | trimPrefix "\ufeff" | replace "\r\n" "\n" | trim }}
{{- else -}}
.:53 {
    {{- include "loopguard.errors" $ | nindent 4 }}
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
    {{- include "loopguard.hosts" $ }}
    {{- range .Values.extraDirectives }}
    {{- . | replace "\r\n" "\n" | trim | nindent 4 }}
    {{- end }}
    {{- if .Values.customConfigMap }}
    import /etc/coredns/custom/*.override
    {{- end }}
    forward . {{ .Values.upstreams | default (list "/etc/resolv.conf") | join " " }} {
        max_concurrent 1000
        {{- if .Values.node.enabled }}
        # The node resolver refuses a pod network that it was not told about.
        failover REFUSED
        {{- end }}
    }
    cache 30 {
        disable success {{ $domain }}
        disable denial {{ $domain }}
    }
    loadbalance
}
{{- if .Values.customConfigMap }}
import /etc/coredns/custom/*.server
{{- end }}
{{- end }}
{{- range $zone, $servers := .Values.stubDomains }}
{{ include "loopguard.zone" $zone }}:{{ include "loopguard.port" $ }} {
    {{- include "loopguard.errors" $ | nindent 4 }}
    prometheus :9153
    loopguard
    {{- include "loopguard.hosts" $ }}
    forward . {{ join " " $servers }} {
        max_concurrent 1000
    }
    cache 30
}
{{- end }}
{{- end }}

{{/* 53, unless a corefile of one's own serves the root zone only on another port. */}}
{{- define "loopguard.port" -}}
{{- $own := regexReplaceAll "#.*" .Values.corefile "" | trimPrefix "\ufeff" }}
{{- $other := regexFind `(?m)^\s*(dns://)?\.:[0-9]+` $own | splitList ":" | last }}
{{- if or (not $other) (regexMatch `(?m)^\s*(dns://)?\.(:53)?[\s,{]` $own) }}53{{ else }}{{ $other }}{{ end }}
{{- end }}

{{/* With no file, it would also serve the pod's own /etc/hosts. */}}
{{- define "loopguard.hosts" -}}
{{- with .Values.hosts }}
    hosts /dev/null {
        {{- range $address, $names := . }}
        {{- with $names }}
        {{ $address }} {{ join " " . }}
        {{- end }}
        {{- end }}
        ttl 30
        fallthrough
    }
{{- end }}
{{- end }}

{{/* A line for each refusal would rotate a flood's cause out of the log. doctor reads the first one, and the other errors. */}}
{{- define "loopguard.errors" -}}
errors {
    consolidate 10s "concurrent queries exceeded maximum" error show_first
}
{{- end }}

{{/* The Corefile without comments, for looking up directives. */}}
{{- define "loopguard.directives" -}}
{{- regexReplaceAll "#.*" (include "loopguard.corefile" .) "" }}
{{- end }}

{{/*
A pod has its Corefile in an annotation, which lives and dies with its revision. In a shared ConfigMap, the
old pods would get a bad one too. Only one that is too large for an annotation has a ConfigMap, named by its content.
Each of these takes (list $ COREFILE).
*/}}
{{- define "loopguard.largeCorefileName" -}}
{{- if gt (len (last .)) 200000 }}{{ include "loopguard.name" (first .) }}-{{ sha256sum (last .) | trunc 10 }}{{ end }}
{{- end }}

{{- define "loopguard.corefileAnnotation" -}}
{{- if not (include "loopguard.largeCorefileName" .) }}
{{- dict "loopguard/corefile" (printf "%s\n" (last .)) | toYaml }}
{{- end }}
{{- end }}

{{- define "loopguard.corefileSource" -}}
{{- with include "loopguard.largeCorefileName" . -}}
- configMap: {name: {{ . }}}
{{- else -}}
- downwardAPI:
    items:
      - path: Corefile
        fieldRef: {fieldPath: "metadata.annotations['loopguard/corefile']"}
{{- end }}
{{- end }}

{{/* A Service's name must start with a letter. */}}
{{- define "loopguard.upstreamService" -}}
{{- regexReplaceAll "^([0-9])" (include "loopguard.name" . | replace "." "-") "dns-${1}" }}-upstream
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
    {{- include "loopguard.errors" $ | nindent 4 }}
    prometheus [{$NODE_IP}]:{{ .Values.node.ports.metrics }}
    loopguard
    # The kubelet sets this variable to the address of the resolvers' own Service.
    forward . {{ printf "{$%s_SERVICE_HOST}" (include "loopguard.upstreamService" . | upper | replace "-" "_") }} {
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
    {{- include "loopguard.errors" $ | nindent 4 }}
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
