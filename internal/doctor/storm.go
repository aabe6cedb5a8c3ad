package doctor

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"time"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

const (
	stormWindow = 15 * time.Minute
	// No client retries one question this often in this time.
	stormCopies = 50
	stormSpan   = 5 * time.Second
)

var (
	errorLine     = regexp.MustCompile(`^\[ERROR\] plugin/errors: \d+ (\S+ \w+): (.*)`)
	queryLine     = regexp.MustCompile(`^\[INFO\] (\S+) - \d+ "(\w+) IN (\S+) [^"]*" (\S+)`)
	overflowLine  = regexp.MustCompile(`^\[ERROR\] plugin/errors: .*concurrent queries exceeded maximum`)
	failedAddress = regexp.MustCompile(`(?:->|dial \w+ )(\S+): `)
)

// ownAddressLoop finds the loop that stock loop misses: its probe is lost while the pod is not yet behind the Service.
func (e exam) ownAddressLoop(r *survey.Replica) []fault {
	if _, forward := forwardFor(r.Config(), "."); forward == nil || !readsResolvConf(forward) {
		return nil
	}
	for _, upstream := range e.resolvConfServers(r) {
		if e.leadsBack(r, upstream, ".") {
			evidence := e.stormEvidence(r)
			if len(evidence) > 0 {
				evidence = append([]string{"its log shows the query storm of a suspected loop"}, evidence...)
			}
			if slices.Contains(observedUpstreams(r), upstream) {
				evidence = append(evidence, fmt.Sprintf("its log or metrics show queries forwarded to %s", upstream))
			}
			return []fault{e.loopFault(r, loop{upstream: upstream, zone: ".", evidence: evidence}, finding.Error, "Forwarding loop",
				fmt.Sprintf("the replica's resolv.conf names %s, which leads back to cluster DNS, so outside names fail.", upstream.Addr()))}
		}
	}
	return nil
}

func (e exam) storm(r *survey.Replica) []fault {
	evidence := e.stormEvidence(r)
	if len(evidence) == 0 {
		return nil
	}
	return []fault{e.loopFault(r, loop{upstream: e.likeliestUpstream(r, "."), zone: ".", evidence: append(evidence, unguarded(r, "forward")...)}, finding.Warning,
		"Suspected forwarding loop", "the log shows a storm of forwarded queries. A dead upstream under heavy load looks much the same.")}
}

func (e exam) stormEvidence(r *survey.Replica) []string {
	log, reloaded := sinceReload(r)
	if !reloaded {
		log = slices.Concat(r.Previous.Value, log)
	}
	log = log.Since(e.Now.Add(-stormWindow))
	var evidence []string
	if line, found := log.Last(overflowLine); found != nil {
		evidence = append(evidence, e.quoteLog(line))
	}
	if line, copies := mostRepeated(log, observedUpstreams(r)); copies >= stormCopies {
		evidence = append(evidence, fmt.Sprintf("%d lines for one question within %s, such as this %s", copies, stormSpan, e.quoteLog(line)))
	}
	if len(evidence) > 0 && r.OutOfMemory() != nil {
		evidence = append(evidence, "the previous container ran out of memory")
	}
	return evidence
}

// mostRepeated finds the densest run of one failing question. A popular name that is answered does not count.
func mostRepeated(log survey.Log, upstreams []netip.AddrPort) (example survey.Line, copies int) {
	recent := map[string][]time.Time{}
	for _, line := range log {
		question := ""
		if failure := errorLine.FindStringSubmatch(line.Text); failure != nil {
			question = failure[1]
		} else if query := queryLine.FindStringSubmatch(line.Text); query != nil && query[4] != "NOERROR" && query[4] != "NXDOMAIN" {
			client, _ := netip.ParseAddrPort(query[1])
			if client.Addr().IsLoopback() || slices.Contains(upstreams, netip.AddrPortFrom(client.Addr(), 53)) || query[2] == "HINFO" {
				question = query[2] + " " + query[3]
			}
		}
		if question == "" {
			continue
		}
		times := recent[question]
		times = append(times, line.Time)
		for line.Time.Sub(times[0]) > stormSpan {
			times = times[1:]
		}
		if recent[question] = times; len(times) > copies {
			example, copies = line, len(times)
		}
	}
	return example, copies
}
