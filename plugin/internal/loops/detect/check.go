package detect

import (
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

const (
	roundGap = 200 * time.Millisecond
	// A lame zone raises doubt without end. After a burst, checks start a second apart, or a round if clients wait for them.
	checkBurst = 5
	// After stalledAfter rounds with no answer, the forward's other servers are checked too.
	stalledAfter = 3
	// The last rounds ask each question several times, so that packet loss convicts nobody.
	lastRounds, lastCopies = 3, 2

	// clientTimeout is the shortest wait of common clients, and forward's default read_timeout.
	clientTimeout = 2 * time.Second
	// rescueTime is what a quick upstream's check leaves of that, for the suspicion before it and the new route after it.
	rescueTime = 900 * time.Millisecond
	// unknownLatency gives an upstream that has never answered the longest check that still rescues those clients.
	unknownLatency = 700 * time.Millisecond
)

// check asks an upstream in rounds, until it answers anything. It goes on, more slowly, while the upstream is down.
type check struct {
	next      time.Time
	rounds    int  // time is counted in these, so that a pause of this process convicts nobody
	byClient  bool // a client's query has failed or waited there
	stalled   bool // another's check has stalled, and the log waits for this one
	lastRound time.Time

	lastDecisive   time.Time // it answered a made-up name, or a question came back
	lastRemembered time.Time // it answered a repeated question, with nothing decisive of late

	// How the telling question, the one most like a client's, has most recently failed.
	failure     probe.Failure
	failureSent time.Time
	failureTook time.Duration
}

// doubt starts a check of each upstream that a suspect query was sent to.
func (d *Detector) doubt(now time.Time, s Suspect) {
	for _, h := range d.healthsOf(d.forwards[s.Forward].ID) {
		if !slices.Contains(s.SentTo, h.addr) || d.loops(h) {
			continue
		}
		if h.outage != nil {
			if !probe.MayBeChecking(s.Question.Name) { // else questions that loop would keep each other going
				d.recheckBy(h, h.check.lastRound.Add(quickRetest))
			}
			continue
		}
		if h.check == nil {
			if s.Sign == Slow && now.Sub(h.lastAnswer) < roundGap {
				continue
			}
			h.check = &check{next: now}
		}
		if !h.check.byClient {
			h.check.byClient, h.wanted = true, Query{new(dns.Msg).SetQuestion(s.Question.Name, askable(s.Question.Qtype)), s.TCP}
		}
		d.advance(now, h)
	}
}

// doubtFallback is called as a routine probe leaves. No client would show that a fallback is dead before it is needed.
func (d *Detector) doubtFallback(now time.Time, key verdict.Key) {
	if h := findHealth(d.healths, key.With("", 0)); h != nil && h.isFallback && h.check == nil && !d.loops(h) {
		h.check = &check{next: now.Add(roundGap)}
		d.wakeAt(h.check.next)
	}
}

// probeAnswered is a routine probe's answer. It ends only the doubt that the probe itself
// raised: a validating resolver can give it from its cache, while it fails every real name.
func (d *Detector) probeAnswered(key verdict.Key, took time.Duration) {
	if h := findHealth(d.healths, key.With("", 0)); h != nil {
		if h.latency, h.mayCache = took, true; h.check != nil && h.outage == nil && !h.check.byClient && !h.check.stalled {
			h.check = nil
		}
	}
}

// Checking reports whether it is still open if an upstream, named as host:port, is down.
func (d *Detector) Checking(forward int, upstream string) bool {
	return slices.ContainsFunc(d.healths, func(h *health) bool {
		return h.check != nil && h.outage == nil && h.addr == upstream && h.key.Forward == d.forwards[forward].ID
	})
}

// patience is how long a check lasts. Only where a verdict can rescue the waiting clients is it shorter than forward's own wait.
func (d *Detector) patience(h *health) time.Duration {
	forward := d.forwardOf(h.key)
	full := max(forward.Directive.ReadTimeout(), clientTimeout)
	if !forward.LeaveOutDown {
		return full
	}
	return min(max(2*h.latency, full-rescueTime), full)
}

// advance does what is due in a check.
func (d *Detector) advance(now time.Time, h *health) {
	c := h.check
	if c.rounds == 0 && !now.Before(c.next) && !h.allowance.AllowN(now, 1) {
		c.next = now.Add(roundGap / 2)
	}
	if now.Before(c.next) {
		d.wakeAt(c.next)
		return
	}
	left := d.patience(h) - time.Duration(c.rounds)*roundGap
	if h.outage == nil && left <= 0 {
		// An upstream that no client has asked may be refusing only our made-up names.
		if !c.byClient && !h.isFallback && c.failure.Reason.IsResponse() {
			h.check = nil
			return
		}
		h.convict(now)
	}
	if c.rounds, c.lastRound = c.rounds+1, now; h.outage == nil {
		d.askInDoubt(now, h, left)
	} else {
		d.askInOutage(now, h)
	}
	d.wakeAt(c.next)
}

// askInDoubt asks little at first, since the first question mostly ends the check.
func (d *Detector) askInDoubt(now time.Time, h *health, left time.Duration) {
	c := h.check
	if topics, telling := h.topics(); left <= lastRounds*roundGap {
		d.ask(now, h, slices.Repeat(with(topics, telling), lastCopies), telling)
	} else { // the client's own query is still out, or has only just failed
		d.ask(now, h, topics[:min(c.rounds, len(topics))], telling)
	}
	if c.next = c.next.Add(min(left, roundGap)); c.next.Sub(now) < roundGap/2 {
		c.next = now.Add(roundGap / 2)
	}
	if c.byClient && c.rounds == stalledAfter {
		d.doubtOthers(now, h)
	}
}

// askInOutage asks often, and for clients' names, only while something depends on the answer.
func (d *Detector) askInOutage(now time.Time, h *health) {
	c := h.check
	h.outage.Recovering = h.outage.Recovering && now.Sub(h.lastAnswer) <= steadyGap
	routeDepends := d.forwardOf(h.key).LeaveOutDown &&
		slices.ContainsFunc(d.healthsOf(h.key.Forward), func(other *health) bool { return !other.isFallback && other.check != nil })
	topics, telling := []topic{underZone}, underZone
	if c.next = d.nextInterval(now); routeDepends || h.outage.Recovering {
		topics, telling = h.topics()
		c.next = now.Add(quickRetest)
	}
	d.ask(now, h, with(topics, telling), telling)
}

// doubtOthers checks the forward's other upstreams and fallbacks, before any query is moved to one that is dead too.
func (d *Detector) doubtOthers(now time.Time, suspect *health) {
	for _, h := range d.healthsOf(suspect.key.Forward) {
		switch {
		case h.outage != nil:
			d.recheckBy(h, now)
		case h.check != nil:
			h.check.stalled = true
		case !d.loops(h):
			h.check = &check{next: now, stalled: true}
			d.advance(now, h)
		}
	}
}

func (d *Detector) recheckBy(h *health, at time.Time) {
	if at.Before(h.check.next) {
		h.check.next = at
		d.wakeAt(at)
	}
}
