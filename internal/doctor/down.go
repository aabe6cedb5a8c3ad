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
	down       advice.Down
	isFallback bool
	ownWayOut  bool
}

func outages(r *survey.Replica) (found []outage) {
	lines := guardLines(r.Log.Value, logline.UpstreamDown)
	for _, sample := range r.Metrics.Value.Raised(metricPrefix + "upstream_down") {
		o := outage{zone: sample.Labels["zone"], down: advice.Down{Reason: advice.DownReason(sample.Labels["reason"])}}
		o.upstream, _ = netip.ParseAddrPort(sample.Labels["to"])
		for _, line := range lines {
			if line.Get("to") == sample.Labels["to"] && line.Get("zone") == o.zone {
				o.isFallback, o.ownWayOut = line.Get("role") == "fallback", line.Get("cause") == logline.OwnWayOut
				if o.down.Cause = ""; line.Get("reason") == sample.Labels["reason"] {
					o.down.Cause = advice.DownCause(line.Get("cause"))
				}
			}
		}
		found = append(found, o)
	}
	return found
}

func (e exam) downFault(r *survey.Replica, o outage) fault {
	severity, outcome, advised := finding.Warning, "", o.down.Fix(o.upstream, advice.InKubernetes)
	if o.ownWayOut {
		advised = advice.OwnWayOut(advice.InKubernetes)
	}
	if slices.ContainsFunc(r.Metrics.Value[metricPrefix+"usable_upstreams"], func(s survey.Sample) bool { return s.Labels["zone"] == o.zone && s.Value == 0 }) {
		severity, outcome = finding.Error, fmt.Sprintf(" Queries for zone %q fail.", o.zone)
	}
	return func(g group) finding.Finding {
		f := finding.Finding{
			Code: finding.NoUpstream, Severity: severity,
			Message:  fmt.Sprintf("As seen from %s, the %s %s is down: %s.%s", g.where(), logline.Role(o.isFallback), o.upstream, o.down.Symptom(), outcome),
			Evidence: []string{fmt.Sprintf("%supstream_down{zone=%q,to=%q,reason=%q} is 1", metricPrefix, o.zone, o.upstream, o.down.Reason)},
		}
		if severity == finding.Error && !o.ownWayOut {
			f.Fix = e.otherUpstream(g, r, o.zone, o.upstream, !o.isFallback)
		}
		f.Fix = append(f.Fix, askUpstream(g, advised, o.upstream, o.zone, "SOA")...)
		return f
	}
}
