package doctor

import (
	"net/netip"
	"slices"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/internal/doctor/survey"
)

// slowReply is a bound of forward's histogram, in seconds. A client waits for it again with each of its search domains.
const slowReply = 0.256

// route is a forward with one zone whose queries it gets.
type route struct {
	corefile.Forward
	zone    string
	guarded bool
}

func routes(r *survey.Replica) (all []route) {
	for _, block := range r.Config().Blocks {
		for _, forward := range block.Forwards {
			for _, zone := range block.Zones {
				if dnsname.Under(forward.Zone, zone) {
					zone = forward.Zone
				}
				if forward.Matches(zone) {
					all = append(all, route{forward, zone, block.Guard != nil})
				}
			}
		}
	}
	return all
}

// outsideZone is where the names lie that test the route.
func (to route) outsideZone(outsideName string) string {
	if to.zone == "." || dnsname.Under(outsideName, to.zone) {
		return outsideName
	}
	return to.zone
}

// takes reports whether the route sends queries to an upstream. One that no forward names came from a file or a host name.
func (to route) takes(r *survey.Replica, upstream netip.AddrPort) bool {
	_, written := writtenIn(r.Config(), upstream)
	return slices.ContainsFunc(to.To, func(t corefile.Target) bool { return t.Addr == upstream || !written && t.Kind != corefile.Address })
}

// counters are a replica's figures for one upstream.
type counters struct{ good, bad, slow, failedChecks float64 }

func countersOf(metrics survey.Metrics) map[netip.AddrPort]counters {
	all := map[netip.AddrPort]counters{}
	update := func(metric string, change func(*counters, survey.Sample)) {
		for _, sample := range metrics[metric] {
			if upstream, err := netip.ParseAddrPort(sample.Labels["to"]); err == nil {
				c := all[upstream]
				change(&c, sample)
				all[upstream] = c
			}
		}
	}
	update(survey.HealthCheckFailures, func(c *counters, s survey.Sample) { c.failedChecks += s.Value })
	update("coredns_proxy_request_duration_seconds", func(c *counters, s survey.Sample) {
		switch s.Labels["rcode"] {
		case "SERVFAIL", "REFUSED":
			c.bad += s.Value
		case "NOERROR", "NXDOMAIN":
			c.good += s.Value
			if quick, counted := s.UpTo[slowReply]; counted {
				c.slow += s.Value - quick
			}
		}
	})
	return all
}

// duringTrial returns by how much the counters rose. It is empty if there was no trial, or it has no metrics.
func duringTrial(r *survey.Replica) map[netip.AddrPort]counters {
	if r.Trial.Value == nil {
		return nil
	}
	before, rise := countersOf(r.Metrics.Value), countersOf(r.Trial.Value.Metrics)
	for upstream, after := range rise {
		c := before[upstream]
		if rise[upstream] = (counters{after.good - c.good, after.bad - c.bad, after.slow - c.slow, after.failedChecks - c.failedChecks}); after == c {
			delete(rise, upstream)
		}
	}
	return rise
}

func (to route) hasAnswered(r *survey.Replica) bool {
	for upstream, c := range countersOf(r.Metrics.Value) {
		if c.good > 0 && to.takes(r, upstream) {
			return true
		}
	}
	return false
}

// showsTrouble goes by all that the replica remembers, since a trial then tells whether it lasts.
func (to route) showsTrouble(r *survey.Replica) bool {
	counted := countersOf(r.Metrics.Value)
	for upstream, c := range counted {
		if c.bad+c.slow+c.failedChecks > 0 && to.takes(r, upstream) {
			return true
		}
	}
	return slices.ContainsFunc(observedUpstreams(r), func(upstream netip.AddrPort) bool {
		return to.takes(r, upstream) && len(loggedFailures(r, upstream)) > 0
	})
}
