package report

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/coredns/coredns/plugin/metrics"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// Action is what loopguard did to a query.
type Action string

// The actions.
const (
	Fallback Action = "fallback"
	Failed   Action = "failed"
	Shared   Action = "shared"
	Refused  Action = "refused"
	Reserve  Action = "reserve"
	Resent   Action = "resent"
	Stale    Action = "stale"
)

// How a probe ended.
const (
	looped     = "looped"
	answered   = "answered"
	unanswered = "unanswered"
)

var (
	actions      = []Action{Fallback, Failed, Shared, Refused, Reserve, Resent, Stale}
	probeResults = []string{looped, answered, unanswered}
)

type queryKey struct {
	server string
	action Action
}

// loopMetrics is the loop metrics of one block. It is safe for concurrent use.
type loopMetrics struct {
	collector *Collector
	site      Site
	state     atomic.Pointer[State]
	queries   map[queryKey]*atomic.Uint64 // read-only, so counting a query takes no lock
}

func (c *Collector) addLoops(site Site) *loopMetrics {
	m := &loopMetrics{collector: c, site: site, queries: map[queryKey]*atomic.Uint64{}}
	m.state.Store(new(State))
	c.add(m)
	for _, action := range actions {
		for i, s := range site.series(queriesTotal, string(action)) {
			m.queries[queryKey{site.Servers[i], action}] = c.counter(s)
		}
	}
	return m
}

// Close removes the block's series, unless another block has them too.
func (m *loopMetrics) Close() { m.collector.remove(m) }

// CountQuery counts a query.
func (m *loopMetrics) CountQuery(ctx context.Context, action Action) {
	if counter := m.queries[queryKey{metrics.WithServer(ctx), action}]; counter != nil {
		counter.Add(1)
	}
}

// CountProbe counts a probe that has ended, unless its upstream is gone.
func (m *loopMetrics) CountProbe(plans route.Plans, key verdict.Key, proved, replied bool) {
	result := unanswered
	if proved {
		result = looped
	} else if replied {
		result = answered
	}
	if target, _, found := plans[plans.Index(key.Forward)].Find(key.Upstream); found {
		m.count(probesTotal, target.Addr.String(), result)
	}
}

func (m *loopMetrics) count(f *family, values ...string) {
	for _, s := range m.site.series(f, values...) {
		m.collector.counter(s).Add(1)
	}
}

func (m *loopMetrics) sample() samples {
	all := samples{}
	raise := func(value float64, f *family, values ...string) {
		for _, s := range m.site.series(f, values...) {
			all[s] = max(all[s], value)
		}
	}
	for _, action := range actions {
		raise(0, queriesTotal, string(action))
	}
	state, usable := m.state.Load(), map[string][]string{}
	for i, plan := range state.Plans {
		address := func(key verdict.Key) string {
			target, _, _ := plan.Find(key.Upstream)
			return target.Addr.String()
		}
		for _, key := range plan.RoutineProbes() {
			to := address(key)
			raise(oneIf(plan.Loops(key.With(key.Zone, verdict.AllTypes))), upstreamLooping, key.Zone, "", to)
			for _, reason := range advice.DownReasons {
				raise(oneIf(state.Outages[key.With("", 0)].Reason == reason), upstreamDown, key.Zone, to, string(reason))
			}
			raise(oneIf(state.Losses[key.With("", 0)].Share > 0), upstreamLossy, key.Zone, to)
			raise(0, loopsDetected, to)
			for _, result := range probeResults {
				raise(0, probesTotal, to, result)
			}
		}
		for _, key := range plan.Verdicts {
			raise(1, upstreamLooping, key.Zone, typeLabel(key.Type), address(key))
		}
		for _, rule := range plan.Rules {
			if plan.Shadowed || !dnsname.UnderAny(rule.Zone, plan.Scopes) {
				continue
			}
			outlook := state.outlook(i, &rule)
			raise(oneIf(outlook.Source.IsFallback()), fallbackActive, rule.Zone)
			// A later forward for the zone is of no use to the queries that an earlier one fails.
			if earlier, found := usable[rule.Zone]; rule.Type == verdict.AllTypes && (!found || len(earlier) > 0) {
				usable[rule.Zone] = append(earlier, corefile.Specs(outlook.Usable)...)
			}
		}
	}
	for zone, specs := range usable {
		slices.Sort(specs)
		raise(float64(len(slices.Compact(specs))), usableUpstreams, zone)
	}
	return all
}

func typeLabel(qtype uint16) string {
	if qtype == verdict.AllTypes {
		return ""
	}
	return dns.Type(qtype).String()
}
