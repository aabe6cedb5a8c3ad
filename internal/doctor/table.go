package doctor

import (
	"cmp"
	"slices"
	"strings"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

const unknown = "?"

func (e exam) table() [][]string {
	rows := [][]string{{"REPLICA", "NODE", "READY", "API", "UPSTREAMS", "FALLBACK"}}
	for _, r := range e.Replicas {
		ready := "no"
		if r.Ready() {
			ready = "yes"
		}
		upstreams, fallback := unknown, unknown
		if r.Container != nil {
			upstreams, fallback = upstreamCells(r)
		}
		rows = append(rows, []string{r.Pod.Name, cmp.Or(r.Pod.Spec.NodeName, "-"), ready, cmp.Or(string(e.apiStatus(r).state), unknown), upstreams, fallback})
	}
	return rows
}

func upstreamCells(r *survey.Replica) (upstreamCell, fallbackCell string) {
	var written, fallbacks []string
	for _, block := range r.Config().Blocks {
		for _, forward := range block.Forwards {
			for _, target := range forward.To {
				written = appendNew(written, targetName(target))
			}
			for _, fallback := range forward.Fallbacks {
				for _, target := range fallback.To {
					fallbacks = appendNew(fallbacks, targetName(target))
				}
			}
		}
	}
	upstreams := probedUpstreams(r, slices.DeleteFunc(slices.Clone(fallbacks), func(name string) bool { return slices.Contains(written, name) }))
	if len(upstreams) == 0 {
		upstreams = written
		// Stock CoreDNS names the servers of its resolv.conf only once it has used them.
		if observed := observedUpstreams(r); len(observed) > 0 && slices.Contains(written, "/etc/resolv.conf") {
			upstreams = slices.DeleteFunc(written, func(name string) bool { return name == "/etc/resolv.conf" })
			for _, upstream := range observed {
				upstreams = appendNew(upstreams, upstream.String())
			}
		}
	}
	for _, l := range provenLoops(r) {
		for _, names := range [][]string{upstreams, fallbacks} {
			if i := slices.Index(names, l.upstream.String()); i >= 0 {
				names[i] += " (loops)"
			}
		}
	}
	none := "none"
	if len(r.Config().Blocks) == 0 {
		none = unknown
	}
	switch {
	case len(r.Metrics.Value.Raised(metricPrefix+"fallback_active")) > 0:
		fallbackCell = strings.TrimSpace("active " + finding.List(fallbacks))
	case hasLoopguard(r):
		fallbackCell = cmp.Or(finding.List(fallbacks), none)
	case coreDNSVersion(r) == "" && r.Log.Err != nil:
		fallbackCell = unknown
	default:
		fallbackCell = "-"
	}
	return cmp.Or(finding.List(upstreams), none), fallbackCell
}

// probedUpstreams tells upstreams from fallbacks, which share one metric. A zone that has only
// fallbacks in it, and does not use them as such, has the same servers in its resolv.conf.
func probedUpstreams(r *survey.Replica, fallbacks []string) []string {
	probed, active := r.Metrics.Value[metricPrefix+"upstream_looping"], r.Metrics.Value.Raised(metricPrefix+"fallback_active")
	var upstreams []string
	for _, sample := range probed {
		inZone := func(s survey.Sample) bool { return s.Labels["zone"] == sample.Labels["zone"] }
		hasOthers := slices.ContainsFunc(probed, func(s survey.Sample) bool { return inZone(s) && !slices.Contains(fallbacks, s.Labels["to"]) })
		if to := sample.Labels["to"]; !slices.Contains(fallbacks, to) || !hasOthers && !slices.ContainsFunc(active, inZone) {
			upstreams = appendNew(upstreams, to)
		}
	}
	slices.Sort(upstreams)
	return upstreams
}

func targetName(target corefile.Target) string {
	if target.Kind == corefile.Address {
		return target.Addr.String()
	}
	return target.Text
}
