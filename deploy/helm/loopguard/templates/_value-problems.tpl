{{/* One line for each value that is wrong in itself. The schema has only types: its errors would print these patterns. */}}
{{- define "loopguard.valueProblems" -}}
{{- $byte := `(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])` }}
{{- $v4 := printf `%s(\.%s){3}` $byte $byte }}
{{- $v6 := `[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*` }}
{{- $port := `:[1-9][0-9]{0,4}` }}
{{- $server := printf `((dns|tls|https|quic)://)?(%s|%s|\[%s(%%[\w.-]+)?\])(%%[\w.-]+)?(%s)?` $v4 $v6 $v6 $port }}
{{- $zone := `[\w-]{1,63}(\.[\w-]{1,63})*\.?` }}
{{- $name := `[a-z0-9]([-a-z0-9.]*[a-z0-9])?` }}
{{- $v := .Values }}
{{- $stubs := $v.stubDomains | default dict }}
{{- $stubServers := list }}
{{- range $stubs }}{{ $stubServers = concat $stubServers . }}{{ end }}
{{- $hosts := $v.hosts | default dict }}
{{- $hostNames := list }}
{{- range $hosts }}{{ $hostNames = concat $hostNames (. | default list) }}{{ end }}
{{- $tag := $v.image.tag }}
{{- range list
  (list "fallback" $v.fallback (printf `%s|/[^\s,$]+` $server) "an IP address, as in 192.0.2.53:53 or tls://192.0.2.53%dns.example, or an absolute path")
  (list "stubDomains" $stubServers $server "an IP address, as in 192.0.2.54 or 192.0.2.54:5353")
  (list "stubDomains" (keys $stubs | sortAlpha) $zone "a domain name, as in corp.example")
  (list "upstreams" $v.upstreams $server "an IP address, as in 192.0.2.53 or 192.0.2.53:5353")
  (list "hosts" (keys $hosts | sortAlpha) (printf "%s|%s" $v4 $v6) "an IP address, as in 192.0.2.99")
  (list "hosts" $hostNames $zone "a host's name, as in legacy.example.test")
  (list "clusterDomain" (list $v.clusterDomain) $zone "a domain name, as in cluster.local")
  (list "node.domains" $v.node.domains $zone "a domain name, as in corp.example")
  (list "test.outsideName" (list ($v.test).outsideName | compact) $zone "a domain name, as in www.example.com")
  (list "node.podCIDRs" $v.node.podCIDRs (printf `%s/([1-9]|[12][0-9]|3[0-2])|%s/([1-9][0-9]?|1[01][0-9]|12[0-8])` $v4 $v6) "a network, as in 10.244.0.0/16; /0 would make an open resolver")
  (list "apiFallback" (kindIs "slice" $v.apiFallback | ternary $v.apiFallback list) (printf `(%s|\[%s\]|([\w-]{1,63}\.)*[A-Za-z][\w-]{0,62}\.?)%s` $v4 $v6 $port) "HOST:PORT, as in 192.0.2.10:6443 or [2001:db8::10]:6443")
  (list "apiFallback" (kindIs "slice" $v.apiFallback | ternary list (list $v.apiFallback | compact)) "off" "off, or a list, as in [192.0.2.10:6443]")
  (list "image.repository" (list $v.image.repository) `[^\s@]+` "an image's name without a digest, as in registry.example/loopguard")
  (list "image.tag" (kindIs "string" $tag | ternary (list $tag) list) `\w[\w.-]*(@sha256:[0-9a-f]{64})?` "a tag, as in \"1.0\"")
  (list "image.digest" (list $v.image.digest | compact) `sha256:[0-9a-f]{64}` "sha256: and 64 hex digits")
  (list "service.name" (list $v.service.name) `[a-z]([-a-z0-9]{0,61}[a-z0-9])?` "a Service's name, as in kube-dns")
  (list "service.clusterIPs" $v.service.clusterIPs (printf "%s|%s" $v4 $v6) "an IP address, as in 10.96.0.10")
  (list "service.clusterIP" (list $v.service.clusterIP | compact) (printf "%s|%s" $v4 $v6) "an IP address, as in 10.96.0.10")
  (list "nameOverride" (list $v.nameOverride | compact) $name "lower-case letters, digits and hyphens")
  (list "fullnameOverride" (list $v.fullnameOverride | compact) $name "lower-case letters, digits and hyphens")
  (list "namespaceOverride" (list $v.namespaceOverride | compact) $name "a namespace's name") }}
  {{- $rule := . }}
  {{- range index $rule 1 }}
    {{- if not (regexMatch (printf "^(%s)$" (index $rule 2)) (toString .)) }}
- {{ first $rule }}: {{ quote . }} is not valid: write {{ last $rule }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* YAML has already turned 1.0 into 1. A larger whole number is a build's or a commit's. */}}
{{- if and (kindIs "float64" $tag) (or (lt $tag 100.0) (ne $tag (floor $tag))) }}
- image.tag: YAML read it as the number {{ $tag }}, which may lose digits: put it in quotes, as in tag: "1.0"
{{- end }}

{{- $directives := include "loopguard.directives" . }}
{{- if regexMatch `\r[^\n]` $v.corefile }}
- corefile has lines that end in CR alone, which CoreDNS misreads: save it with LF line ends
{{- end }}
{{- range $name, $port := dict "health" 8080 "ready" 8181 }}
  {{- if not (regexMatch (printf `(?m)^\s*%s([ \t]+(0\.0\.0\.0|\[::\])?:%d)?[ \t]*(\{.*)?$` $name $port) $directives) }}
- corefile has no `{{ $name }}` on port {{ $port }}, so its pods would fail their probes: add the line `{{ $name }}` to a server block
  {{- end }}
{{- end }}
{{- range list "extraDirectives" "hosts" "upstreams" }}
  {{- if and $v.corefile (get $v .) }}
- {{ . }} go into the built-in Corefile, which corefile replaces: write them in corefile
  {{- end }}
{{- end }}
{{- if and $hosts (regexMatch `(?m)^\s*hosts\b` (join "\n" $v.extraDirectives)) }}
- hosts and extraDirectives both add `hosts`, of which a block may have one: move those records to the value hosts
{{- end }}

{{- $zones := list (include "loopguard.zone" $v.clusterDomain) }}
{{- range $zone, $_ := $stubs }}
  {{- if has (include "loopguard.zone" $zone) $zones }}
- stubDomains: {{ $zone }} is the cluster domain, or is listed twice: remove it
  {{- end }}
  {{- $zones = append $zones (include "loopguard.zone" $zone) }}
{{- end }}

{{- if and $v.node.enabled (eq (int $v.node.ports.metrics) (int $v.node.ports.health)) }}
- node.ports.metrics and node.ports.health are the same: change one
{{- end }}
{{- end }}
