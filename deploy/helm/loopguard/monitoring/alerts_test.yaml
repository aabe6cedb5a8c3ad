# Cases for `promtool test rules`.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a loop fires once for all listeners, and ends with the loop
    interval: 1m
    input_series:
      - series: 'coredns_loopguard_upstream_looping{instance="a", server="dns://:53", zone=".", to="127.0.0.53:53"}'
        values: 0 1x4 0x4
      - series: 'coredns_loopguard_upstream_looping{instance="a", server="tls://:853", zone=".", to="127.0.0.53:53"}'
        values: 0 1x4 0x4
      - series: 'coredns_loopguard_upstream_looping{instance="a", server="dns://:53", zone=".", to="192.0.2.53:53"}'
        values: 0x10
    alert_rule_test:
      - {alertname: LoopguardForwardingLoop, eval_time: 1m, exp_alerts: []}
      - alertname: LoopguardForwardingLoop
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, zone: ., to: "127.0.0.53:53"}
            exp_annotations:
              summary: 'Upstream 127.0.0.53:53 of a loops for zone .'
              description: The pod's log names the file and line of that upstream, and the likely fix.
              runbook: docs/monitoring.md#loopguardforwardingloop
      - {alertname: LoopguardForwardingLoop, eval_time: 6m, exp_alerts: []}

  - name: an outage fires once though its reason changes, and a short one is quiet
    interval: 1m
    input_series:
      - series: 'coredns_loopguard_upstream_down{instance="a", zone=".", to="192.0.2.1:53", reason="timeout"}'
        values: 0 1 0x8
      - series: 'coredns_loopguard_upstream_down{instance="a", zone=".", to="192.0.2.1:53", reason="servfail"}'
        values: 0 0 1x2 0x4
      - series: 'coredns_loopguard_upstream_down{instance="a", zone=".", to="192.0.2.53:53", reason="timeout"}'
        values: 0 1 0x8
    alert_rule_test:
      - {alertname: LoopguardUpstreamDown, eval_time: 1m, exp_alerts: []}
      - alertname: LoopguardUpstreamDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, zone: ., to: "192.0.2.1:53"}
            exp_annotations:
              summary: 'Upstream or fallback 192.0.2.1:53 of a is down for zone .'
              description: The pod's log says how it fails. Query it with dig from the pod's node.
              runbook: docs/monitoring.md#loopguardupstreamdown
      - {alertname: LoopguardUpstreamDown, eval_time: 5m, exp_alerts: []}

  - name: lasting loss fires, and a short spell is quiet
    interval: 1m
    input_series:
      - series: 'coredns_loopguard_upstream_lossy{instance="a", zone=".", to="192.0.2.1:53"}'
        values: 0 1x7 0x4
      - series: 'coredns_loopguard_upstream_lossy{instance="a", zone=".", to="192.0.2.2:53"}'
        values: 0 1x2 0x9
    alert_rule_test:
      - {alertname: LoopguardUpstreamLossy, eval_time: 3m, exp_alerts: []}
      - alertname: LoopguardUpstreamLossy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, zone: ., to: "192.0.2.1:53"}
            exp_annotations:
              summary: 'Upstream or fallback 192.0.2.1:53 of a loses queries for zone .'
              description: Lost queries are sent again. The pod's log says how many are lost, and whether a rate limit is likely.
              runbook: docs/monitoring.md#loopguardupstreamlossy
      - {alertname: LoopguardUpstreamLossy, eval_time: 10m, exp_alerts: []}

  - name: a flood in waves fires, and one burst is quiet
    interval: 15s
    input_series:
      - series: 'coredns_loopguard_overloaded{instance="a", reason="socket"}'
        values: 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0x20
      - series: 'coredns_loopguard_overloaded{instance="a", reason="max_concurrent"}'
        values: 0 1x2 0x35
    alert_rule_test:
      - alertname: LoopguardOverloaded
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, reason: socket}
            exp_annotations:
              summary: 'a turns queries away, since its socket is full'
              description: The pod's log names the clients and domains that take the most.
              runbook: docs/monitoring.md#loopguardoverloaded
      - {alertname: LoopguardOverloaded, eval_time: 7m, exp_alerts: []}

  - name: a lasting second way to the API fires, and one during a restart of the API server does not
    interval: 1m
    input_series:
      - series: 'coredns_loopguard_api_fallback_active{instance="a", server="dns://:53", zone="."}'
        values: 0 1x7 0x4
      - series: 'coredns_loopguard_api_fallback_active{instance="b", server="dns://:53", zone="."}'
        values: 0 1x1 0x10
    alert_rule_test:
      - {alertname: LoopguardAPIFallbackActive, eval_time: 2m, exp_alerts: []}
      - alertname: LoopguardAPIFallbackActive
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, zone: .}
            exp_annotations:
              summary: 'a cannot reach the Kubernetes API at its usual address, and uses another'
              description: Check kube-proxy, the network plugin and the firewall on the pod's node. Leave the pod running.
              runbook: docs/monitoring.md#loopguardapifallbackactive
      - {alertname: LoopguardAPIFallbackActive, eval_time: 10m, exp_alerts: []}

  - name: answers from saved data fire, unless a slow first sync is all that is wrong
    interval: 30s
    input_series:
      - series: 'coredns_loopguard_api_snapshot_active{instance="a", server="dns://:53", zone="."}'
        values: 0 1x5 0x4
      - series: 'coredns_loopguard_api_snapshot_active{instance="b", server="dns://:53", zone="."}'
        values: 0 0 0 0 1 0x6
    alert_rule_test:
      - alertname: LoopguardAPISnapshotActive
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, zone: .}
            exp_annotations:
              summary: 'a has restarted or reloaded without the Kubernetes API, and answers from saved data'
              description: Its log says how old the data is, and why it cannot sync. Keep the pod, since a new one would not have that data.
              runbook: docs/monitoring.md#loopguardapisnapshotactive
      - {alertname: LoopguardAPISnapshotActive, eval_time: 5m, exp_alerts: []}

  - name: only a lasting fallback fires
    interval: 1m
    input_series:
      - series: 'coredns_loopguard_fallback_active{instance="a", zone="."}'
        values: 1x10
      - series: 'coredns_loopguard_fallback_active{instance="b", zone="."}'
        values: 1x2 0x7
    alert_rule_test:
      - {alertname: LoopguardFallbackActive, eval_time: 4m, exp_alerts: []}
      - alertname: LoopguardFallbackActive
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, zone: .}
            exp_annotations:
              summary: 'a serves zone . from its fallback'
              description: Every upstream loops or is down, or there is none. The pod's log says which.
              runbook: docs/monitoring.md#loopguardfallbackactive

  - name: a zone with no upstream fires while another zone is fine
    interval: 1m
    input_series:
      - series: 'coredns_loopguard_usable_upstreams{instance="a", zone="."}'
        values: 2x10
      - series: 'coredns_loopguard_usable_upstreams{instance="a", zone="corp.example."}'
        values: 1 0x4 1x4
    alert_rule_test:
      - {alertname: LoopguardNoUsableUpstream, eval_time: 0m, exp_alerts: []}
      - alertname: LoopguardNoUsableUpstream
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, zone: corp.example.}
            exp_annotations:
              summary: 'a has no usable upstream for zone corp.example.'
              description: Forwarded names in that zone fail. The pod's log says why, and how to fix it.
              runbook: docs/monitoring.md#loopguardnousableupstream
      - {alertname: LoopguardNoUsableUpstream, eval_time: 6m, exp_alerts: []}

  - name: a normal start is quiet, and one that never syncs fires
    interval: 1m
    input_series:
      - series: 'coredns_loopguard_api_state{instance="a", state="syncing"}'
        values: 1x10
      - series: 'coredns_loopguard_api_state{instance="b", state="syncing"}'
        values: 1 0x9
      - series: 'coredns_loopguard_api_state{instance="b", state="synced"}'
        values: 0 1x9
    alert_rule_test:
      - {alertname: LoopguardAPIUnsynced, eval_time: 1m, exp_alerts: []}
      - alertname: LoopguardAPIUnsynced
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, state: syncing}
            exp_annotations:
              summary: 'a has never synced with the Kubernetes API'
              description: The pod answers cluster names from saved data or not at all, and its log says why. Do not delete replicas that still work.
              runbook: docs/monitoring.md#loopguardapiunsynced
      - {alertname: LoopguardAPIStale, eval_time: 5m, exp_alerts: []}

  - name: a short outage of the API is quiet, and a long one fires
    interval: 1m
    input_series:
      - series: 'coredns_loopguard_api_state{instance="a", state="stale"}'
        values: 0 1 0 1x4 0x3
    alert_rule_test:
      - {alertname: LoopguardAPIStale, eval_time: 2m, exp_alerts: []}
      - alertname: LoopguardAPIStale
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, state: stale}
            exp_annotations:
              summary: 'a has lost the Kubernetes API and answers from old data'
              description: New and changed Services get wrong answers. The pod's log says why. If all replicas are stale, do not delete them.
              runbook: docs/monitoring.md#loopguardapistale
      - {alertname: LoopguardAPIUnsynced, eval_time: 5m, exp_alerts: []}
      - {alertname: LoopguardAPIStale, eval_time: 8m, exp_alerts: []}

  - name: a failed reload fires until the restart, and not for stock CoreDNS
    interval: 1m
    input_series:
      - series: 'coredns_reload_failed_total{instance="a"}'
        values: 0 1x60 0x5
      - series: 'coredns_loopguard_build_info{instance="a"}'
        values: 1x70
      - series: 'coredns_reload_failed_total{instance="stock"}'
        values: 1x70
    alert_rule_test:
      - {alertname: LoopguardReloadFailed, eval_time: 0m, exp_alerts: []}
      - alertname: LoopguardReloadFailed
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: 'a could not load a changed Corefile'
              description: The old Corefile still serves. Correct the new one before you restart a pod; the log has the error.
              runbook: docs/monitoring.md#loopguardreloadfailed
      - {alertname: LoopguardReloadFailed, eval_time: 63m, exp_alerts: []}

  - name: replicas on one node fire until one moves, whatever runs on the other nodes
    interval: 1m
    input_series:
      - series: 'coredns_loopguard_build_info{instance="a", node="n1"}'
        values: 1x30
      - series: 'coredns_loopguard_build_info{instance="b", node="n1"}'
        values: 1x20 stale
      - series: 'coredns_loopguard_build_info{instance="c", node="n2"}'
        values: _x21 1x9
      - series: 'coredns_loopguard_build_info{instance="resolver", node="n2"}'
        values: 1x30
      - series: 'coredns_loopguard_usable_upstreams{instance="resolver", node="n2", view="loopguard-node"}'
        values: 1x30
      - series: 'kube_node_info{node="n1"}'
        values: 1x30
      - series: 'kube_node_info{node="n2"}'
        values: 1x30
    alert_rule_test:
      - {alertname: LoopguardReplicasOnOneNode, eval_time: 14m, exp_alerts: []}
      - alertname: LoopguardReplicasOnOneNode
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations:
              summary: 'Every replica of cluster DNS is on node n1'
              description: DNS goes down if that node fails. Check that another node is Ready and can take a replica.
              runbook: docs/monitoring.md#loopguardreplicasononenode
      - {alertname: LoopguardReplicasOnOneNode, eval_time: 22m, exp_alerts: []}

  - name: a cluster of one node is quiet
    interval: 1m
    input_series:
      - series: 'coredns_loopguard_build_info{instance="a", node="n1"}'
        values: 1x30
      - series: 'coredns_loopguard_build_info{instance="b", node="n1"}'
        values: 1x30
      - series: 'kube_node_info{node="n1"}'
        values: 1x30
    alert_rule_test:
      - {alertname: LoopguardReplicasOnOneNode, eval_time: 20m, exp_alerts: []}

  - name: targets with no node label are quiet
    interval: 1m
    input_series:
      - series: 'coredns_loopguard_build_info{instance="a"}'
        values: 1x30
      - series: 'coredns_loopguard_build_info{instance="b"}'
        values: 1x30
    alert_rule_test:
      - {alertname: LoopguardReplicasOnOneNode, eval_time: 20m, exp_alerts: []}
      - {alertname: LoopguardNoReplica, eval_time: 20m, exp_alerts: []}

  - name: no replica fires when the last one goes, though a node resolver runs
    interval: 1m
    input_series:
      - series: 'coredns_loopguard_build_info{instance="a", node="n1"}'
        values: 1x2 stale
      - series: 'coredns_loopguard_build_info{instance="b", node="n2"}'
        values: 1x6 stale
      - series: 'coredns_loopguard_build_info{instance="resolver", node="n2"}'
        values: 1x30
      - series: 'coredns_loopguard_usable_upstreams{instance="resolver", node="n2", view="loopguard-node"}'
        values: 1x30
    alert_rule_test:
      - {alertname: LoopguardNoReplica, eval_time: 6m, exp_alerts: []}
      - {alertname: LoopguardNoReplica, eval_time: 8m, exp_alerts: []}
      - alertname: LoopguardNoReplica
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 'Prometheus reaches no replica of cluster DNS'
              description: Either cluster DNS is down, or the scrape fails. Run kubectl loopguard doctor.
              runbook: docs/monitoring.md#loopguardnoreplica

  - name: a large share of SERVFAIL fires, unlike a small one, a trickle or another server's
    interval: 1m
    input_series:
      - {series: 'coredns_loopguard_build_info{instance="failing"}', values: 1x12}
      - {series: 'coredns_dns_responses_total{instance="failing", rcode="SERVFAIL"}', values: 0+600x12}
      - {series: 'coredns_dns_responses_total{instance="failing", rcode="NOERROR"}', values: 0+600x12}
      - {series: 'coredns_loopguard_build_info{instance="usual"}', values: 1x12}
      - {series: 'coredns_dns_responses_total{instance="usual", rcode="SERVFAIL"}', values: 0+600x12}
      - {series: 'coredns_dns_responses_total{instance="usual", rcode="NXDOMAIN"}', values: 0+12000x12}
      - {series: 'coredns_loopguard_build_info{instance="idle"}', values: 1x12}
      - {series: 'coredns_dns_responses_total{instance="idle", rcode="SERVFAIL"}', values: 0+2x12}
      - {series: 'coredns_dns_responses_total{instance="stock", rcode="SERVFAIL"}', values: 0+600x12}
    alert_rule_test:
      - {alertname: LoopguardServfailShare, eval_time: 4m, exp_alerts: []}
      - alertname: LoopguardServfailShare
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: failing}
            exp_annotations:
              summary: failing answers 50% of its queries with SERVFAIL
              description: If no other alert says why, look at the last change to its Corefile, and run kubectl loopguard doctor --probe.
              runbook: docs/monitoring.md#loopguardservfailshare
