package detect

import (
	"cmp"
	"slices"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/time/rate"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

const (
	// steadyFor is how long an upstream must answer to count as up again: three rounds, give or take.
	steadyFor = 2*quickRetest - roundGap
	// steadyGap without an answer starts that time afresh. It forgives one lost round.
	steadyGap = 2*quickRetest + quickRetest/2
	// partialFor keeps the route steady while an upstream's cache has only some of the names that it is asked.
	partialFor = 30 * time.Second
	// AnsweredEvery is how often Answered needs to hear of a busy upstream.
	AnsweredEvery = roundGap / 2
)

// Query is a query as a client sent it. Nobody changes Msg.
type Query struct {
	Msg *dns.Msg
	TCP bool
}

// health is what is known of one upstream or fallback of one forward. It is judged by
// the absence of any answer (NOERROR or NXDOMAIN), never by latency or by a share of failures.
type health struct {
	key        verdict.Key // with no zone or type
	addr       string
	zones      []string // where it may be asked made-up names
	isFallback bool

	latency time.Duration
	// mayCache: its answer to a repeated question proves little, since it has resolved made-up names or asked us.
	mayCache    bool
	lastAnswer  time.Time
	steadySince time.Time
	answered    Query // the last client's query that it answered
	wanted      Query // the last that it failed, or that went elsewhere in its place

	check     *check // nil unless it is in doubt or down
	allowance *rate.Limiter
	outage    *verdict.Outage
	hold      time.Duration
	offences  verdict.Offences
}

// trackHealth gives each of the present upstreams and fallbacks a record, in the order in which they serve.
func (d *Detector) trackHealth() {
	before := d.healths
	d.healths = nil
	for i := range d.forwards {
		forward, first := &d.forwards[i], len(d.healths)
		for _, routine := range forward.RoutineProbes() {
			key := routine.With("", 0)
			h := findHealth(d.healths[first:], key)
			if h == nil {
				h = new(*cmp.Or(findHealth(before, key), &health{key: key, latency: unknownLatency}))
				target, isFallback, _ := forward.Find(key.Upstream)
				h.addr, h.isFallback, h.zones = target.Addr.String(), isFallback, nil
				if h.allowance = rate.NewLimiter(1, checkBurst); forward.LeaveOutDown {
					h.allowance = rate.NewLimiter(rate.Every(roundGap), checkBurst)
				}
				d.healths = append(d.healths, h)
			}
			h.zones = append(h.zones, routine.Zone)
		}
	}
}

// adoptHealth keeps an outage through a reload. Questions under way are answered to the old Detector.
func (d *Detector) adoptHealth(old *Detector) {
	for _, h := range old.healths {
		own := *h
		if own.check = nil; h.outage != nil {
			own.outage, own.check = new(*h.outage), new(*h.check)
			own.check.next = time.Time{} // the reload may have fixed it, or may leave it out
		}
		d.healths = append(d.healths, &own)
	}
}

func findHealth(healths []*health, key verdict.Key) *health {
	if i := slices.IndexFunc(healths, func(h *health) bool { return h.key == key }); i >= 0 {
		return healths[i]
	}
	return nil
}

// healthsOf returns the records of one forward.
func (d *Detector) healthsOf(forward string) []*health {
	return slices.DeleteFunc(slices.Clone(d.healths), func(h *health) bool { return h.key.Forward != forward })
}

// Answered is an answer from an upstream, named as host:port, to a client's query.
func (d *Detector) Answered(now time.Time, forward int, upstream string, query Query) {
	if q := query.Msg.Question[0]; query.Msg.Opcode != dns.OpcodeQuery || q.Qclass != dns.ClassINET || askable(q.Qtype) != q.Qtype {
		return
	}
	healths := d.healthsOf(d.forwards[forward].ID)
	at := slices.IndexFunc(healths, func(h *health) bool { return h.addr == upstream })
	if at < 0 {
		return
	}
	// An upstream that is left out may drop made-up names, so it needs real ones to show that it is back.
	for _, earlier := range healths[:at] {
		if earlier.outage != nil && !earlier.isFallback {
			earlier.wanted = query
		}
	}
	d.heard(now, healths[at], query)
	d.syncOutages(now)
}

// heard takes in an answer to query, which is zero for a made-up name.
func (d *Detector) heard(now time.Time, h *health, query Query) {
	if now.Sub(h.lastAnswer) > steadyGap {
		h.steadySince = now
	}
	isFirst := h.answered.Msg == nil && query.Msg != nil
	h.lastAnswer, h.answered = now, cmp.Or(query, h.answered)
	switch {
	case h.outage == nil:
		h.check = nil
	case h.outage.Partial && isFirst:
		h.check, h.outage = nil, nil
	case now.Sub(h.steadySince) >= max(steadyFor, h.hold):
		h.check, h.outage, h.offences = nil, nil, h.offences.Lifted(now)
	default:
		h.outage.Recovering = true
		d.recheckBy(h, h.check.lastRound.Add(quickRetest))
	}
}

func (h *health) convict(now time.Time) {
	h.outage = &verdict.Outage{Forward: h.key.Forward, Upstream: h.key.Upstream}
	h.hold, h.lastAnswer, h.check.stalled = h.offences.Hold(now), time.Time{}, false
	h.describeOutage(now)
}

func (h *health) describeOutage(now time.Time) {
	failure := cmp.Or(h.check.failure, probe.Failure{Reason: advice.DownTimeout})
	if h.outage.Reason != failure.Reason { // the detail can have the time in it
		h.outage.Reason, h.outage.Detail = failure.Reason, failure.Detail
	}
	mayKnowInsideNames := h.answered.Msg == nil && failure.Reason.IsResponse() && h.check.failureTook < route.FirstTurn
	h.outage.Partial = mayKnowInsideNames || now.Sub(h.check.lastRemembered) < partialFor
}

// loops reports whether a verdict already says why the upstream answers nothing.
func (d *Detector) loops(h *health) bool {
	return !slices.ContainsFunc(h.zones, func(zone string) bool { return !d.ledger.Covers(h.key.With(zone, verdict.RoutineType)) })
}

func (d *Detector) currentOutages() (outages []verdict.Outage) {
	for _, h := range d.healths {
		if h.check != nil && d.loops(h) {
			h.check, h.outage = nil, nil
		}
		if h.outage != nil {
			outages = append(outages, *h.outage)
		}
	}
	return outages
}

func (d *Detector) syncOutages(now time.Time) {
	if !slices.Equal(d.outages, d.currentOutages()) {
		d.replan(now)
	}
}
