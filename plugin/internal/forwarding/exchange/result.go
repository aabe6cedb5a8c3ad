package exchange

import (
	"cmp"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/upstream"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/loops/detect"
	"github.com/loopguard/loopguard/plugin/internal/report"
)

// staleAfter is RFC 8767's, just inside the 2 s that common clients wait.
const staleAfter = 1800 * time.Millisecond

// win ends a query with its best try.
func (e *exchange) win(t *try) *reply.Result {
	if !t.isTurn() {
		t.to.Refund()
		e.Count(e.ctx, report.Resent)
	}
	return e.end(t.result, t.rides())
}

// giveUp ends a query that has no try left, with its last failure: the spare servers', if they have responded.
func (e *exchange) giveUp() *reply.Result {
	last := e.spare.last
	if last == nil || last.result.Msg == nil && e.own.last != nil {
		last = e.own.last
	}
	if last == nil || last.failsOver {
		return host.NoHealthy()
	}
	if e.route.Source == route.LastResort {
		e.route.Recent.Add(false)
		return e.fail()
	}
	if !last.result.Unsendable() {
		e.suspect(detect.Failed, last.to.Key.Upstream)
	}
	return e.end(last.result, last.rides())
}

func (e *exchange) end(result *reply.Result, shared bool) *reply.Result {
	if e.route.Source == route.LastResort {
		e.route.Recent.Add(true)
	}
	if result.Fallback {
		e.Count(e.ctx, report.Fallback)
	}
	if shared && result.Msg != nil {
		e.Count(e.ctx, report.Shared)
	}
	return e.query.Settle(result)
}

// fail ends a query that no upstream can answer.
func (e *exchange) fail() *reply.Result {
	result := reply.Failure(e.r, dns.RcodeServerFailure, Reason(e.route.Rule))
	if !e.passesOn(result.Msg) {
		e.Count(e.ctx, report.Failed)
	}
	return result
}

// orStale puts the name's last response in the place of a failure, unless that is the query's own fault or `next` takes it.
func (e *exchange) orStale(failure *reply.Result) *reply.Result {
	rcode := failure.Rcode
	if failure.Msg != nil {
		rcode = failure.Msg.Rcode
	}
	if (rcode == dns.RcodeServerFailure || rcode == dns.RcodeRefused) && !e.passesOn(failure.Msg) {
		return cmp.Or(e.expired(), failure)
	}
	return failure
}

// staleIfDue returns the name's last response to a query that still waits, once no server that it may go to is worth that.
func (e *exchange) staleIfDue() *reply.Result {
	if e.stale == nil || e.due != nil || e.own.hopes(e.awaits) || e.needsSpares() && e.spare.hopes(e.awaits) {
		return nil
	}
	return e.expired()
}

// awaits reports whether a server has the query, and if so whether its answer is still to be waited for.
func (e *exchange) awaits(u *upstream.Upstream) (has, worthIt bool) {
	i := slices.IndexFunc(e.open, func(t *try) bool { return t.to == u })
	if i < 0 {
		return false, false
	}
	wait := max(staleAfter, u.Late())
	if u.Down() && !slices.Contains(e.options.Next, u.Outage().Rcode) {
		wait = u.HeadStart()
	}
	return true, !e.reached(e.open[i].began.Add(wait))
}

func (e *exchange) expired() *reply.Result {
	m := e.stale.Get(e.r, e.now)
	if m == nil {
		return nil
	}
	e.Count(e.ctx, report.Stale)
	return &reply.Result{Msg: m}
}
