package doctor

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/internal/logline"
)

// outage is an upstream or fallback that loopguard reports as down.
type outage struct {
	upstream   netip.AddrPort
	zone       string
	reason     advice.DownReason
	isFallback bool
	ownWayOut  bool
}

func outages(r *survey.Replica) (found []outage) {
	lines := guardLines(r.Log.Value, logline.UpstreamDown)
	for _, sample := range r.Metrics.Value.Raised(metricPrefix + "upstream_down") {
		o := outage{zone: sample.Labels["zone"], reason: advice.DownReason(sample.Labels["reason"])}
		o.upstream, _ = netip.ParseAddrPort(sample.Labels["to"])
		for _, line := range lines {
			if line.Get("to") == sample.Labels["to"] && line.Get("zone") == o.zone {
				o.isFallback, o.ownWayOut = line.Get("role") == "fallback", line.Get("cause") == logline.OwnWayOut
			}
		}
		found = append(found, o)
	}
	return found
}

func (e exam) downFinding(r *survey.Replica, o outage) finding.Finding {
	role, severity, fix := logline.Role(o.isFallback), finding.Warning, o.reason.Fix(o.upstream, advice.InKubernetes)
	if o.ownWayOut {
		fix = advice.OwnWayOut(advice.InKubernetes)
	}
	message := fmt.Sprintf("The %s %s of the replica on node %s is down: %s.", role, o.upstream, r.Pod.Spec.NodeName, o.reason.Symptom())
	if slices.ContainsFunc(r.Metrics.Value[metricPrefix+"usable_upstreams"], func(s survey.Sample) bool { return s.Labels["zone"] == o.zone && s.Value == 0 }) {
		severity, message = finding.Error, message+fmt.Sprintf(" Queries for zone %q fail.", o.zone)
	}
	return finding.Finding{
		Code: finding.NoUpstream, Severity: severity, Object: podObject(r.Pod), Message: message,
		Evidence: []string{fmt.Sprintf("%supstream_down{zone=%q,to=%q,reason=%q} is 1", metricPrefix, o.zone, o.upstream, o.reason)},
		Fix: []string{
			finding.Note("%s To ask it from node %s:", fix, r.Pod.Spec.NodeName),
			dig(o.upstream, o.zone, "SOA"),
		},
	}
}
