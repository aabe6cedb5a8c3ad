package doctor

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func init() {
	register(analyzer{
		name: "failing upstreams", replica: exam.failingUpstreams,
		uses: []*input{logInput, metricsInput, trialInput, corefileInput, nodesInput, kubeletsInput},
	})
}

// A few failures in a row, with no answer between them, are more than bad luck.
const fewFailures = 3

// trouble is what is wrong with one upstream.
type trouble struct {
	evidence []string
	total    bool // it answers nothing now
	replies  bool // with errors, as opposed to silence
}

// failingUpstreams reports those that keep failing, or have never answered. A loop through a
// dnsmasq looks like this on stock CoreDNS: dnsmasq ends the storm with refusals, which CoreDNS does not log.
func (e exam) failingUpstreams(r *survey.Replica) (faults []fault) {
	if !r.Running() {
		return nil
	}
	proven, down := provenLoops(r), outages(r)
	for _, o := range down {
		faults = append(faults, e.downFault(r, o))
	}
	for _, upstream := range knownUpstreams(r) {
		t := e.troubleWith(r, upstream)
		if len(t.evidence) == 0 || e.leadsBack(r, upstream, ".") ||
			slices.ContainsFunc(down, func(o outage) bool { return o.upstream == upstream }) ||
			slices.ContainsFunc(proven, func(l loop) bool { return l.upstream == upstream }) {
			continue
		}
		faults = append(faults, e.failingFault(r, upstream, t))
	}
	return faults
}

func (e exam) failingFault(r *survey.Replica, upstream netip.AddrPort, t trouble) fault {
	severity, outcome := finding.Warning, ""
	zone, proof := e.deadZone(r, upstream)
	if zone != "" {
		severity, outcome, t.evidence = finding.Error, fmt.Sprintf(" No other upstream answers for zone %q, so its names fail.", zone), append(t.evidence, proof...)
	}
	if !hasLoopguard(r) && e.isNodeAddress(upstream.Addr()) {
		return e.loopFault(r, loop{upstream: upstream, zone: ".", evidence: t.evidence}, severity, "Suspected forwarding loop",
			fmt.Sprintf("the upstream %s is a resolver on a node, and queries to it fail.%s", upstream, outcome))
	}
	advised := advice.DownTimeout.Fix(upstream, advice.InKubernetes)
	if t.replies {
		advised = advice.ErrorReplies
	}
	return func(g group) finding.Finding {
		f := finding.Finding{
			Code: finding.NoUpstream, Severity: severity, Evidence: slices.Concat(t.evidence, unguarded(r, "forward")),
			Message: fmt.Sprintf("Queries from %s to the upstream %s fail.%s", g.where(), upstream, outcome),
		}
		if zone != "" {
			f.Fix = e.otherUpstream(g, r, zone, upstream, true)
		}
		f.Fix = append(f.Fix, askUpstream(g, advised, upstream, ".", "NS")...)
		return f
	}
}

// knownUpstreams are those that forward has used under the present Corefile, or that loopguard probes.
func knownUpstreams(r *survey.Replica) []netip.AddrPort {
	upstreams := observedUpstreams(r)
	for _, sample := range r.Metrics.Value[metricPrefix+"probes_total"] {
		if upstream, err := netip.ParseAddrPort(sample.Labels["to"]); err == nil {
			upstreams = appendNew(upstreams, upstream)
		}
	}
	for upstream := range maps.Keys(duringTrial(r)) {
		upstreams = appendNew(upstreams, upstream)
	}
	slices.SortFunc(upstreams, netip.AddrPort.Compare)
	return upstreams
}

// deadZone returns a zone that is forwarded to the upstream and gets no answers now, if there is one.
func (e exam) deadZone(r *survey.Replica, upstream netip.AddrPort) (zone string, proof []string) {
	for _, to := range routes(r) {
		if !to.takes(r, upstream) {
			continue
		}
		if tally := e.trialOf(r, to); tally.Dead() {
			return to.zone, []string{e.quoteOutside(tally, to.outsideZone(e.OutsideName))}
		} else if tally.Asked == 0 && !slices.ContainsFunc(knownUpstreams(r), func(other netip.AddrPort) bool { return to.takes(r, other) && !e.troubleWith(r, other).total }) {
			return to.zone, nil
		}
	}
	return "", nil
}

func (e exam) trialOf(r *survey.Replica, to route) survey.Tally {
	if trial := r.Trial.Value; trial != nil && trial.Zones[to.outsideZone(e.OutsideName)] != nil {
		return *trial.Zones[to.outsideZone(e.OutsideName)]
	}
	return survey.Tally{}
}

func (e exam) quoteOutside(tally survey.Tally, zone string) string {
	text := fmt.Sprintf("asked just now for %s below %s, it gave no answer (%s)", finding.Count(tally.Asked, "name"), strings.TrimSuffix(zone, "."), tally.Symptom)
	if zone == dns.Fqdn(e.OutsideName) {
		text += "; if this cluster is not meant to resolve those, pass --outside-name"
	}
	return text
}

// askUpstream ends a fix with a way to see the fault without CoreDNS.
func askUpstream(g group, advised string, server netip.AddrPort, name, qtype string) []string {
	dig := finding.Command("dig", "@"+server.Addr().String(), "-p", strconv.Itoa(int(server.Port())), name, qtype)
	return append([]string{finding.Note("%s", advised)}, g.onNodes(func(string) []string { return []string{dig} })...)
}

// loggedFailures are those of clients' queries. Stock loop's own probe often goes out before the network is up.
func loggedFailures(r *survey.Replica, upstream netip.AddrPort) (failed survey.Log) {
	log, _ := sinceReload(r)
	for _, line := range log {
		failure := errorLine.FindStringSubmatch(line.Text)
		if failure == nil || strings.HasSuffix(failure[1], " HINFO") || strings.HasPrefix(failure[1], survey.OwnLabel) {
			continue
		}
		if address := failedAddress.FindStringSubmatch(failure[2]); address != nil && address[1] == upstream.String() {
			failed = append(failed, line)
		}
	}
	return failed
}

// troubleWith has no evidence for an upstream with only the odd lost query. A trial's own losses are none either:
// it asks over TCP, which many an upstream does not offer.
func (e exam) troubleWith(r *survey.Replica, upstream netip.AddrPort) (t trouble) {
	const window, many = 2 * time.Minute, 10
	failed, ever, now := loggedFailures(r, upstream), countersOf(r.Metrics.Value)[upstream], duringTrial(r)[upstream]
	probes := func(results ...string) (sum float64) {
		for _, sample := range r.Metrics.Value[metricPrefix+"probes_total"] {
			if sample.Labels["to"] == upstream.String() && slices.Contains(results, sample.Labels["result"]) {
				sum += sample.Value
			}
		}
		return sum
	}
	neverAnswered := len(r.Metrics.Value["coredns_proxy_conn_cache_misses_total"]) > 0 && ever.good+now.good+probes("answered", "looped") == 0
	lostTrial := slices.ContainsFunc(routes(r), func(to route) bool { return to.takes(r, upstream) && e.trialOf(r, to).Dead() })
	because := func(format string, args ...any) []string { return []string{fmt.Sprintf(format, args...)} }
	switch recent := len(failed.Since(e.Now.Add(-window))); {
	case now.good == 0 && now.bad >= fewFailures:
		t = trouble{because("all of its last %g replies were SERVFAIL or REFUSED", now.bad), true, true}
	case now.good == 0 && now.failedChecks > 0:
		t = trouble{because("forward's health checks of it keep failing"), true, false}
	case neverAnswered && (len(failed) > 0 || ever.bad > 1 && !hasLoopguard(r) || probes("unanswered") >= many):
		t = trouble{because("the metrics show no NOERROR or NXDOMAIN from it since the replica started"), len(failed) > 0 || ever.bad > 1, ever.bad > 0}
	case recent >= many, recent > 0 && lostTrial:
		t.evidence = because("%d of the clients' queries have failed in the last two minutes", recent)
	case ever.bad >= stormCopies && ever.bad > 4*ever.good && len(failed.Since(e.Now.Add(-stormWindow))) > 0:
		t.evidence, t.replies = because("%g of its %g replies were SERVFAIL or REFUSED", ever.bad, ever.good+ever.bad), true
	default:
		return t
	}
	if len(failed) > 0 {
		t.evidence = append(t.evidence, e.quoteLog(failed[len(failed)-1]))
	}
	return t
}

func (e exam) isNodeAddress(addr netip.Addr) bool {
	return slices.ContainsFunc(e.Nodes.Value, func(node corev1.Node) bool {
		return slices.ContainsFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Address == addr.String() })
	})
}
