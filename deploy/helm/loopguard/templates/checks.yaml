{{- /* Renders nothing: it stops an install that would look good and serve wrongly, and names every reason at once. */ -}}
{{- include "loopguard.look" . }}
{{- $values := include "loopguard.valueProblems" . | trim }}
{{- $cluster := print (include "loopguard.serviceProblems" .) (include "loopguard.stockProblems" .) (include "loopguard.upgradeProblems" .) | trim }}
{{- if $values }}
  {{- fail (printf "\n\n%s" $values) }}
{{- else if and $cluster .Release.IsInstall }}
  {{- fail (printf "\n\n%s\n\n`kubectl loopguard values` prints values that fit this cluster." $cluster) }}
{{- else if $cluster }}
  {{- fail (printf "\n\n%s" $cluster) }}
{{- end }}
