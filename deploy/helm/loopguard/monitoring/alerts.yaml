# Prometheus rules. Each alert has a runbook in docs/monitoring.md.
groups:
  - name: loopguard
    rules:
      - alert: LoopguardForwardingLoop
        expr: max without (server) (coredns_loopguard_upstream_looping) == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: 'Upstream {{ $labels.to }} of {{ $labels.instance }} loops for zone {{ $labels.zone }}'
          runbook: docs/monitoring.md#loopguardforwardingloop

      # Without the reason, whose change would start the minute afresh.
      - alert: LoopguardUpstreamDown
        expr: max without (server, reason) (coredns_loopguard_upstream_down) == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: 'Upstream or fallback {{ $labels.to }} of {{ $labels.instance }} is down for zone {{ $labels.zone }}'
          runbook: docs/monitoring.md#loopguardupstreamdown

      - alert: LoopguardFallbackActive
        expr: max without (server) (coredns_loopguard_fallback_active) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} serves zone {{ $labels.zone }} from its fallback'
          runbook: docs/monitoring.md#loopguardfallbackactive

      - alert: LoopguardNoUsableUpstream
        expr: min without (server) (coredns_loopguard_usable_upstreams) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} answers SERVFAIL for zone {{ $labels.zone }}'
          runbook: docs/monitoring.md#loopguardnousableupstream

      - alert: LoopguardAPIUnsynced
        expr: max without (server) (coredns_loopguard_api_state{state="syncing"}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} has never synced with the Kubernetes API'
          runbook: docs/monitoring.md#loopguardapiunsynced

      - alert: LoopguardAPIStale
        expr: max without (server) (coredns_loopguard_api_state{state="stale"}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} has lost the Kubernetes API and answers from old data'
          runbook: docs/monitoring.md#loopguardapistale

      - alert: LoopguardAPIFallbackActive
        expr: max without (server) (coredns_loopguard_api_fallback_active) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} cannot reach the Kubernetes API at its usual address, and uses another'
          runbook: docs/monitoring.md#loopguardapifallbackactive

      # Not increase(): the bad Corefile stays a danger long after the attempt to load it.
      - alert: LoopguardReloadFailed
        expr: coredns_reload_failed_total > 0 and on (instance) coredns_loopguard_build_info
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} could not load a changed Corefile'
          runbook: docs/monitoring.md#loopguardreloadfailed

      # Needs a node label on the targets. kube_node_info, if present, silences it on a one-node cluster.
      - alert: LoopguardReplicasOnOneNode
        expr: |-
          count by (node) (
            coredns_loopguard_build_info{node!=""}
            unless on (instance) coredns_loopguard_usable_upstreams{view="loopguard-node"}
          )
          and on () count(count by (node) (
            coredns_loopguard_build_info{node!=""}
            unless on (instance) coredns_loopguard_usable_upstreams{view="loopguard-node"}
          )) == 1
          unless on () count(count by (node) (kube_node_info)) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Every replica of cluster DNS is on node {{ $labels.node }}'
          runbook: docs/monitoring.md#loopguardreplicasononenode

      - alert: LoopguardNoReplica
        expr: |-
          absent(
            coredns_loopguard_build_info
            unless on (instance) coredns_loopguard_usable_upstreams{view="loopguard-node"}
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Prometheus reaches no replica of cluster DNS
          runbook: docs/monitoring.md#loopguardnoreplica
