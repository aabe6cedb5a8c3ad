# Prometheus rules. Each runbook is a path in loopguard's source.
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
          description: The pod's log names the file and line of that upstream, and the likely fix.
          runbook: docs/monitoring.md#loopguardforwardingloop

      # Without the reason, whose change would restart the minute.
      - alert: LoopguardUpstreamDown
        expr: max without (server, reason) (coredns_loopguard_upstream_down) == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: 'Upstream or fallback {{ $labels.to }} of {{ $labels.instance }} is down for zone {{ $labels.zone }}'
          description: The pod's log says how it fails. Query it with dig from the pod's node.
          runbook: docs/monitoring.md#loopguardupstreamdown

      - alert: LoopguardUpstreamLossy
        expr: max without (server) (coredns_loopguard_upstream_lossy) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Upstream or fallback {{ $labels.to }} of {{ $labels.instance }} loses queries for zone {{ $labels.zone }}'
          description: Lost queries are sent again. The pod's log says how many are lost, and whether a rate limit is likely.
          runbook: docs/monitoring.md#loopguardupstreamlossy

      # The window joins floods that come in waves.
      - alert: LoopguardOverloaded
        expr: max without (server) (max_over_time(coredns_loopguard_overloaded[1m])) == 1
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} turns queries away, since its {{ $labels.reason }} is full'
          description: The pod's log names the clients and domains that take the most.
          runbook: docs/monitoring.md#loopguardoverloaded

      # A few broken outside domains are normal, so it takes a large share, and more than a trickle.
      - alert: LoopguardServfailShare
        expr: |-
          (sum by (instance) (rate(coredns_dns_responses_total{rcode="SERVFAIL"}[5m])) > 0.1)
          / sum by (instance) (rate(coredns_dns_responses_total[5m])) > 0.1
          and on (instance) coredns_loopguard_build_info
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} answers {{ $value | humanizePercentage }} of its queries with SERVFAIL'
          description: If no other alert says why, look at the last change to its Corefile, and run kubectl loopguard doctor --probe.
          runbook: docs/monitoring.md#loopguardservfailshare

      - alert: LoopguardFallbackActive
        expr: max without (server) (coredns_loopguard_fallback_active) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} serves zone {{ $labels.zone }} from its fallback'
          description: Every upstream loops or is down, or there is none. The pod's log says which.
          runbook: docs/monitoring.md#loopguardfallbackactive

      - alert: LoopguardNoUsableUpstream
        expr: min without (server) (coredns_loopguard_usable_upstreams) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} has no usable upstream for zone {{ $labels.zone }}'
          description: Forwarded names in that zone fail. The pod's log says why, and how to fix it.
          runbook: docs/monitoring.md#loopguardnousableupstream

      - alert: LoopguardAPIUnsynced
        expr: max without (server) (coredns_loopguard_api_state{state="syncing"}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} has never synced with the Kubernetes API'
          description: The pod answers cluster names from saved data or not at all, and its log says why. Do not delete replicas that still work.
          runbook: docs/monitoring.md#loopguardapiunsynced

      - alert: LoopguardAPIStale
        expr: max without (server) (coredns_loopguard_api_state{state="stale"}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} has lost the Kubernetes API and answers from old data'
          description: New and changed Services get wrong answers. The pod's log says why. If all replicas are stale, do not delete them.
          runbook: docs/monitoring.md#loopguardapistale

      - alert: LoopguardAPISnapshotActive
        expr: max without (server) (coredns_loopguard_api_snapshot_active) == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} has restarted or reloaded without the Kubernetes API, and answers from saved data'
          description: Its log says how old the data is, and why it cannot sync. Keep the pod, since a new one would not have that data.
          runbook: docs/monitoring.md#loopguardapisnapshotactive

      - alert: LoopguardAPIFallbackActive
        expr: max without (server) (coredns_loopguard_api_fallback_active) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} cannot reach the Kubernetes API at its usual address, and uses another'
          description: Check kube-proxy, the network plugin and the firewall on the pod's node. Leave the pod running.
          runbook: docs/monitoring.md#loopguardapifallbackactive

      # Not increase(): the bad Corefile stays a danger long after the attempt to load it.
      - alert: LoopguardReloadFailed
        expr: coredns_reload_failed_total > 0 and on (instance) coredns_loopguard_build_info
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} could not load a changed Corefile'
          description: The old Corefile still serves. Correct the new one before you restart a pod; the log has the error.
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
          description: DNS goes down if that node fails. Check that another node is Ready and can take a replica.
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
          description: Either cluster DNS is down, or the scrape fails. Run kubectl loopguard doctor.
          runbook: docs/monitoring.md#loopguardnoreplica
