package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

// failingUpstreams reports those that keep failing, or have never answered. A loop through a
// dnsmasq looks like this on stock CoreDNS: dnsmasq ends the storm with refusals, which CoreDNS does not log.
func (e exam) failingUpstreams(r *survey.Replica) []finding.Finding {
	if !r.Running() {
		return nil
	}
	upstreams, proven, down := observedUpstreams(r), provenLoops(r), outages(r)
	for _, sample := range r.Metrics.Value[metricPrefix+"probes_total"] {
		if upstream, err := netip.ParseAddrPort(sample.Labels["to"]); err == nil {
			upstreams = appendNew(upstreams, upstream)
		}
	}
	var findings []finding.Finding
	for _, upstream := range upstreams {
		if i := slices.IndexFunc(down, func(o outage) bool { return o.upstream == upstream }); i >= 0 {
			findings = append(findings, e.downFinding(r, down[i]))
			continue
		}
		evidence, node := e.failures(r, upstream), r.Pod.Spec.NodeName
		if len(evidence) == 0 || e.leadsBack(r, upstream, ".") ||
			slices.ContainsFunc(proven, func(l loop) bool { return l.upstream == upstream }) {
			continue
		}
		if !hasLoopguard(r) && e.isNodeAddress(upstream.Addr()) {
			findings = append(findings, e.loopFinding(r, loop{upstream: upstream, zone: ".", evidence: evidence}, finding.Warning,
				fmt.Sprintf("Suspected forwarding loop on node %s: the upstream %s is a resolver on a node, and queries to it fail.", node, upstream)))
			continue
		}
		findings = append(findings, finding.Finding{
			Code: finding.NoUpstream, Severity: finding.Warning, Object: podObject(r.Pod), Evidence: evidence,
			Message: fmt.Sprintf("Queries from node %s to the upstream %s fail.", node, upstream),
			Fix: []string{
				finding.Note("On node %s, see whether it answers. If not, it is down or forwards to cluster DNS. If so, check the pod network's way out.", node),
				dig(upstream, ".", "NS"),
			},
		})
	}
	return findings
}

func dig(server netip.AddrPort, name, qtype string) string {
	return finding.Command("dig", "@"+server.Addr().String(), "-p", strconv.Itoa(int(server.Port())), name, qtype)
}

// failures is empty for an upstream with only the odd lost query.
func (e exam) failures(r *survey.Replica, upstream netip.AddrPort) []string {
	const window, many = 2 * time.Minute, 10
	log, _ := sinceReload(r)
	var failed survey.Log
	for _, line := range log {
		// Stock loop's own probe often goes out before the network is up.
		if failure := errorLine.FindStringSubmatch(line.Text); failure != nil && !strings.HasSuffix(failure[1], " HINFO") {
			if address := failedAddress.FindStringSubmatch(failure[2]); address != nil && address[1] == upstream.String() {
				failed = append(failed, line)
			}
		}
	}
	total := func(metric, label string, values ...string) (sum float64) {
		for _, sample := range r.Metrics.Value[metric] {
			if sample.Labels["to"] == upstream.String() && slices.Contains(values, sample.Labels[label]) {
				sum += sample.Value
			}
		}
		return sum
	}
	const replies, probes = "coredns_proxy_request_duration_seconds", metricPrefix + "probes_total"
	counted := len(r.Metrics.Value["coredns_proxy_conn_cache_misses_total"]) > 0
	good, bad := total(replies, "rcode", "NOERROR", "NXDOMAIN"), total(replies, "rcode", "SERVFAIL", "REFUSED")
	neverAnswered := counted && good+total(probes, "result", "answered", "looped") == 0
	var evidence []string
	switch recent := len(failed.Since(e.Now.Add(-window))); {
	case recent >= many:
		evidence = []string{fmt.Sprintf("%d queries have failed in the last two minutes", recent)}
	case bad >= stormCopies && bad > 4*good && len(failed.Since(e.Now.Add(-stormWindow))) > 0:
		evidence = []string{fmt.Sprintf("%g of its %g replies were SERVFAIL or REFUSED", bad, good+bad)}
	case neverAnswered && (len(failed) > 0 || bad > 1 && !hasLoopguard(r) || total(probes, "result", "unanswered") >= many):
		evidence = []string{"the metrics show no NOERROR or NXDOMAIN from it since the replica started"}
	default:
		return nil
	}
	if len(failed) > 0 {
		evidence = append(evidence, e.quoteLog(failed[len(failed)-1]))
	}
	return evidence
}

func (e exam) isNodeAddress(addr netip.Addr) bool {
	return slices.ContainsFunc(e.Nodes.Value, func(node corev1.Node) bool {
		return slices.ContainsFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Address == addr.String() })
	})
}
