package guard

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/coredns/coredns/plugin/metrics"
	"github.com/miekg/dns"
	"golang.org/x/time/rate"

	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/plugin/internal/forwarder"
	"github.com/loopguard/loopguard/plugin/internal/inflight"
	"github.com/loopguard/loopguard/plugin/internal/probe"
	"github.com/loopguard/loopguard/plugin/internal/report"
	"github.com/loopguard/loopguard/plugin/internal/verdict"
)

// limits ration the probes that live traffic causes for one forward. Each sign has
// its own allowance, so that the common ones cannot use up that of the telling one.
type limits struct {
	signs [inflight.SignCount]*rate.Limiter
	hints *rate.Limiter
	// recent keeps one popular name from using up an allowance. The Stuck sign ignores it.
	recent [16]struct {
		question dns.Question
		at       time.Time
	}
	next int
}

const rememberQuestion = 10 * time.Second

// limitsOf needs mu.
func (g *Guard) limitsOf(index int) *limits {
	if g.limits[index] == nil {
		g.limits[index] = &limits{
			signs: [...]*rate.Limiter{
				inflight.Repeated: rate.NewLimiter(1, 8),
				inflight.Slow:     rate.NewLimiter(rate.Every(10*time.Second), 4),
				inflight.Stuck:    rate.NewLimiter(2, 8),
			},
			hints: rate.NewLimiter(1, 2),
		}
	}
	return g.limits[index]
}

func (l *limits) allow(sign inflight.Sign, q dns.Question, now time.Time) bool {
	q.Name = strings.ToLower(q.Name)
	for _, seen := range l.recent {
		if sign != inflight.Stuck && seen.question == q && now.Sub(seen.at) < rememberQuestion {
			return false
		}
	}
	if !l.signs[sign].AllowN(now, 1) {
		return false
	}
	l.recent[l.next].question, l.recent[l.next].at = q, now
	l.next = (l.next + 1) % len(l.recent)
	return true
}

// takeHint follows up another server's probe that points to a loop here. Anyone can forge that, so it only earns a probe of our own.
// Narrower loops are left to our own traffic: following every step of every replica's search would swamp them all. It needs mu.
func (g *Guard) takeHint(index int, key verdict.Key, tcp bool) {
	key.Type = probeType(key.Type)
	if slices.Contains(g.forwards[index].Scopes, key.Zone) && !g.ledger.Covers(key) && g.limitsOf(index).hints.Allow() {
		g.sendIfNew(key, tcp, searching)
		if a := g.schedule[key]; a != nil {
			a.bringForward(quickRetest) // in case that probe gets lost
		}
	}
}

// probeType returns the type to probe with. Some types cannot be asked like that, or would start a transfer.
func probeType(qtype uint16) uint16 {
	switch qtype {
	case dns.TypeNone, dns.TypeAXFR, dns.TypeIXFR, dns.TypeOPT, dns.TypeTSIG, dns.TypeTKEY:
		return verdict.RoutineType
	}
	return qtype
}

// suspicion is a loop that live traffic points to and no probe has proved.
type suspicion struct {
	fault report.Fault[string]
	zone  string
	last  time.Time
}

// tableHost is the Guard as the table of queries in flight sees it. Its routes are all *forwarder.Leg.
type tableHost struct{ *Guard }

func (h tableHost) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	return h.forward(ctx, w, r)
}

// Suspect sends one probe to each upstream in use, just under the name: any loop that holds the name holds that too.
func (h tableHost) Suspect(s inflight.Suspicion) (sent bool) {
	first := s.Route.(*forwarder.Leg)
	h.locked(func() {
		if first.Outdated(s.Question) || !h.limitsOf(h.indexOf[first.Plan.ID]).allow(s.Sign, s.Question, time.Now()) {
			return
		}
		sent = true
		deepest, privateZone := probe.DeepestZone(s.Question.Name), ""
		for _, leg := range first.Path(s.Question) {
			scope, _ := leg.Plan.ScopeOf(deepest)
			zone := deepest
			// A private forward may yet answer the query itself, so those after it learn only its zone.
			if privateZone != "" {
				zone = privateZone
				if len(scope) > len(zone) {
					zone = scope
				}
			} else if leg.Private() {
				privateZone = scope
			}
			for _, target := range leg.To {
				h.send(verdict.Key{Forward: leg.Plan.ID, Upstream: target.Spec(), Zone: zone, Type: probeType(s.Question.Qtype)}, s.TCP, searching)
			}
		}
	})
	return sent
}

func (h tableHost) Unproved(route inflight.Route, zone string) {
	leg := route.(*forwarder.Leg)
	h.locked(func() {
		// The zone only ever widens, which bounds the lines that one suspicion can log.
		s, known := h.suspected[leg.Plan.ID]
		if known {
			zone = dnsname.Common(s.zone, zone)
		}
		h.suspected[leg.Plan.ID] = suspicion{report.Suspected(leg.Plan.ID, zone, leg.To), zone, time.Now()}
		if !known {
			h.reportSoon()
		}
	})
}

func (h tableHost) Shared(ctx context.Context) {
	h.metrics.CountQuery(metrics.WithServer(ctx), report.Shared)
}

func (h tableHost) Refused(ctx context.Context) {
	h.metrics.CountQuery(metrics.WithServer(ctx), report.Refused)
}
