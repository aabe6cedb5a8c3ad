// Package health judges one upstream: how long it takes, whether it loses queries, and whether it is down. For that, the clients' own
// queries raise the doubt, and a check settles it: a few made-up names, which no cache has.
// It is pure: the caller brings the time, does the locking and asks those names.
package health

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

const (
	// DoubtAfter is the least time that a query waits before that counts against its upstream.
	DoubtAfter = 400 * time.Millisecond
	// forgiveAfter, with answers and no failure, ends the outage of an upstream that now drops only our made-up names.
	forgiveAfter = time.Minute
	// realOutage is longer than a rate limit's window. The check that found one is not held against the next.
	realOutage = 2 * time.Second
	// The pace of checks eases with time, and with this many answers in a row. Rechecks have one name, and may come sooner.
	easeChecks, easeRechecks = 30 * time.Second, 10 * time.Second
	easeAnswers              = 50
	// questions make a wrong verdict rare: at 20% loss, one check in 15,000.
	questions = 6
)

// Query is a client's, as far as health cares.
type Query struct {
	Name string
	TCP  bool
	Sent time.Time
}

// Try is how a Query has ended.
type Try struct {
	Query
	*reply.Result
	Resend bool
	// RetryOf, unless zero, is when the try was sent that has timed out here before this one.
	RetryOf  time.Time
	Echoed   bool // it has had a copy
	Rescued  bool // its resend to this upstream has been answered
	MadeGood bool // it is the answer to a resend or retry, of a query that was lost here
}

// Check is an order to ask made-up names. Its end belongs in Passed or Failed.
type Check struct {
	Query            // that raised the doubt, if any did
	Questions int    // to ask, until one is answered
	Under     string // a name to make them up under, beside the upstream's zones; may be empty
	// Lenient: any response will do. The upstream may know only inside names, or no client has asked it.
	Lenient bool
}

// Health is what is known of one upstream. A copy is as good as the original, once it has been told Forget.
type Health struct {
	Delays
	Budget
	Losses

	resolves bool   // it has answered a made-up name in its zones
	unsure   bool   // it has failed a routine probe, which some do although they resolve other made-up names
	learned  bool   // that has been tried
	lastName string // that it answered for a client

	check            *Check
	doubts, rechecks pace
	run              int       // of answers to clients
	cleared          time.Time // when a doubt or an outage last ended well

	outage            Failure // zero while it is up
	since, lastFailed time.Time
}

// New takes a guess at the first routine probe's delay.
func New(cold time.Duration) Health {
	return Health{Delays: Delays{cold: cold}, Budget: Budget{firstTenths}}
}

// Outage returns why the upstream is down, or zero.
func (h *Health) Outage() Failure { return h.outage }

// Down reports whether there is an Outage.
func (h *Health) Down() bool { return h.outage != Failure{} }

// InDoubt reports whether a check may be about to find the upstream down.
func (h *Health) InDoubt() bool { return h.check != nil && h.check.Questions == questions && !h.Down() }

// Runs reports whether the check is still wanted.
func (h *Health) Runs(c *Check) bool { return h.check == c }

// Forget drops the check under way and, unless it is to be kept, the outage.
func (h *Health) Forget(keepOutage bool) {
	if h.check = nil; !keepOutage {
		h.outage = Failure{}
	}
}

// Tried takes the end of a try at that address. Like the other events, it returns a Check to start, or nil.
func (h *Health) Tried(now time.Time, t Try, to netip.Addr) *Check {
	if h.count(now, t); !t.Resend {
		h.earn()
	}
	switch {
	case t.Unsendable(), !t.Answered() && (t.Resend || t.Rescued):
		return nil
	case !t.Answered():
		return h.Doubt(now, t.Query, FailureOf(t.Result, to))
	case t.Echoed && h.Down(): // in a hidden loop, the answer is the one that we gave the copy
		return h.recheck(now, t.Query)
	}
	return h.answered(now, t)
}

func (h *Health) answered(now time.Time, t Try) *Check {
	q := t.Query
	if !t.Resend { // else a slow name would count several times
		h.measure(now.Sub(q.Sent))
	}
	if h.doubts.signs, h.lastName, h.run = 0, q.Name, h.run+1; h.run%easeAnswers == 0 {
		h.doubts.ease()
	}
	switch {
	case !h.Down():
		// Other answers may come from its cache or its own hosts, unless it has never had more than those.
		if h.InDoubt() && (t.MadeGood || !h.resolves || h.check.Name == q.Name) {
			h.check = nil
		}
		if h.unsure && !h.resolves && !h.learned && h.check == nil {
			h.learned = true
			return h.start(Check{Query: q, Questions: 1})
		}
	case !h.resolves || now.Sub(h.lastFailed) >= forgiveAfter:
		h.lift(now)
	default:
		return h.recheck(now, q)
	}
	return nil
}

// Doubt is a client's query that has failed, or that is late, in which case the failure is zero.
func (h *Health) Doubt(now time.Time, q Query, failure Failure) *Check {
	if q.Sent.Before(h.cleared) { // the upstream has been seen to work since
		return nil
	}
	if h.run = 0; !h.Down() {
		return h.doubt(now, Check{Query: q})
	}
	if h.lastFailed = now; failure.Reason != "" && failure.Reason != h.outage.Reason {
		return h.recheck(now, q)
	}
	return nil
}

// DoubtUnasked is a doubt that no query to this upstream has raised. If lenient, only silence confirms it.
func (h *Health) DoubtUnasked(now time.Time, lenient bool) *Check {
	if h.Down() {
		return nil
	}
	return h.doubt(now, Check{Lenient: lenient})
}

func (h *Health) doubt(now time.Time, c Check) *Check {
	if h.InDoubt() || !h.doubts.due(now, easeChecks) {
		return nil
	}
	if c.Questions = questions; !h.resolves && h.lastName != "" {
		c.Under, c.Lenient = h.lastName, true
	}
	return h.start(c)
}

// recheck asks whether the outage is still as it was.
func (h *Health) recheck(now time.Time, q Query) *Check {
	if h.check != nil || !h.rechecks.due(now, easeRechecks) {
		return nil
	}
	return h.start(Check{Query: q, Questions: 1})
}

func (h *Health) start(c Check) *Check {
	h.check = &c
	return h.check
}

// Probed is the end of a routine probe. Its answer ends no outage: a validating
// resolver can give it from its cache, while it fails every real name.
func (h *Health) Probed(now time.Time, answered bool, took time.Duration) *Check {
	if h.pass(now); !answered {
		h.cold, h.unsure = 0, true
		return nil
	}
	if h.cold, h.usual, h.resolves = took, cmp.Or(h.usual, took), true; h.Down() {
		return h.recheck(now, Query{})
	}
	return nil
}

// Passed is a good response to one of a check's names, however late. If resolved, it is an answer in the upstream's zones.
func (h *Health) Passed(now time.Time, resolved bool) {
	h.resolves, h.doubts.signs = h.resolves || resolved, 0
	h.lift(now)
}

func (h *Health) lift(now time.Time) {
	if h.Down() && now.Sub(h.since) >= realOutage {
		h.doubts.ease()
	}
	h.cleared = now
	h.Forget(false)
}

// Failed is a check whose names have all failed or run out of time. After the latter, it may be called again with a better account.
func (h *Health) Failed(now time.Time, c *Check, failure Failure) {
	failure.Reason = cmp.Or(failure.Reason, advice.DownTimeout)
	if h.Runs(c) {
		if h.InDoubt() {
			h.outage, h.since, h.lastFailed, h.rechecks = failure, now, now, pace{}
		}
		h.check = nil
	}
	// A recheck has one name, and sees less. The detail is no news, since it can have the time in it.
	if h.Down() && (failure.Reason != h.outage.Reason || c.Questions == questions && failure.Cause != h.outage.Cause) {
		h.outage = failure
	}
}
