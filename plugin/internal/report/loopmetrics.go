package report

import (
	"slices"
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/plugin/internal/route"
	"github.com/loopguard/loopguard/plugin/internal/verdict"
)

// Action is what loopguard did to a query.
type Action string

// The actions.
const (
	Fallback Action = "fallback"
	Failed   Action = "failed"
	Shared   Action = "shared"
	Refused  Action = "refused"
)

// ProbeResult is how a probe ended.
type ProbeResult string

// The results.
const (
	Looped     ProbeResult = "looped"
	Answered   ProbeResult = "answered"
	Unanswered ProbeResult = "unanswered"
)

var (
	actions      = []Action{Fallback, Failed, Shared, Refused}
	probeResults = []ProbeResult{Looped, Answered, Unanswered}
)

type queryKey struct {
	server string
	action Action
}

// LoopMetrics is the loop metrics of one block. It is safe for concurrent use.
type LoopMetrics struct {
	collector *Collector
	site      Site
	plans     atomic.Pointer[[]route.Plan]
	queries   map[queryKey]*atomic.Uint64 // read-only, so counting a query takes no lock
}

// AddLoops starts exporting a block, until Close.
func (c *Collector) AddLoops(site Site) *LoopMetrics {
	m := &LoopMetrics{collector: c, site: site, queries: map[queryKey]*atomic.Uint64{}}
	m.Publish(nil)
	c.add(m)
	for _, action := range actions {
		for i, s := range site.series(queriesTotal, string(action)) {
			m.queries[queryKey{site.Servers[i], action}] = c.counter(s)
		}
	}
	return m
}

// Close removes the block's series, unless another block has them too.
func (m *LoopMetrics) Close() { m.collector.remove(m) }

// Publish sets the plans that the gauges describe.
func (m *LoopMetrics) Publish(plans []route.Plan) { m.plans.Store(&plans) }

// CountQuery counts a query that came in on server.
func (m *LoopMetrics) CountQuery(server string, action Action) {
	if counter := m.queries[queryKey{server, action}]; counter != nil {
		counter.Add(1)
	}
}

// CountProbe counts a probe to the upstream at host:port.
func (m *LoopMetrics) CountProbe(to string, result ProbeResult) {
	m.count(probesTotal, to, string(result))
}

// CountLoop counts a loop through the upstream at host:port.
func (m *LoopMetrics) CountLoop(to string) { m.count(loopsDetected, to) }

func (m *LoopMetrics) count(f *family, values ...string) {
	for _, s := range m.site.series(f, values...) {
		m.collector.counter(s).Add(1)
	}
}

func (m *LoopMetrics) sample() samples {
	all := samples{}
	raise := func(value float64, f *family, values ...string) {
		for _, s := range m.site.series(f, values...) {
			all[s] = max(all[s], value)
		}
	}
	for _, action := range actions {
		raise(0, queriesTotal, string(action))
	}
	for _, plan := range *m.plans.Load() {
		address := func(key verdict.Key) string {
			target, _, _ := plan.Find(key.Upstream)
			return target.Addr.String()
		}
		for _, key := range plan.RoutineProbes() {
			to := address(key)
			raise(oneIf(slices.ContainsFunc(plan.Verdicts, func(v verdict.Key) bool { return v.Covers(key.With(key.Zone, verdict.AllTypes)) })), upstreamLooping, key.Zone, "", to)
			raise(0, loopsDetected, to)
			for _, result := range probeResults {
				raise(0, probesTotal, to, string(result))
			}
		}
		for _, key := range plan.Verdicts {
			raise(1, upstreamLooping, key.Zone, typeLabel(key.Type), address(key))
		}
		for _, rule := range plan.Rules {
			if plan.Shadowed || !dnsname.UnderAny(rule.Zone, plan.Scopes) {
				continue
			}
			raise(oneIf(rule.Source.IsFallback()), fallbackActive, rule.Zone)
			if rule.Type == verdict.AllTypes {
				for _, s := range m.site.series(usableUpstreams, rule.Zone) {
					all[s] += float64(len(rule.To))
				}
			}
		}
	}
	return all
}

func typeLabel(qtype uint16) string {
	if qtype == verdict.AllTypes {
		return ""
	}
	return dns.Type(qtype).String()
}
