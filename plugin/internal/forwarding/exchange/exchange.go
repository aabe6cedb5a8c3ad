package exchange

import (
	"context"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/coalesce"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/health"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/upstream"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/loops/detect"
	"github.com/loopguard/loopguard/plugin/internal/report"
)

// returnGrace lets a looping upstream answer from its own table, before a copy is taken for a query that it has sent back.
const returnGrace = 10 * time.Millisecond

// exchange is one query's way through a forward. Only its request's goroutine uses it.
type exchange struct {
	*Forward
	ctx    context.Context
	w      dns.ResponseWriter
	r      *dns.Msg
	tcp    bool
	query  *coalesce.Query
	number uint64 // among the forward's queries

	routing    *upstream.Routing
	route      *upstream.Route
	own, spare walk
	due        *try   // is next, and may be waiting for a slot
	open       []*try // oldest first
	best       *try   // has an answer, or a response that `next` passes on

	resends int // that have been due

	now, alarm time.Time // of this pass of the loop, and when the next one is due
}

// run is the retry loop. Each pass takes in what has happened, and then ends the query, sends it or waits.
func (e *exchange) run() *reply.Result {
	e.now = time.Now()
	began := e.now
	if e.query.CopyAt != "" {
		e.suspect(detect.Repeated, e.query.CopyAt)
	}
	for ; e.ctx.Err() == nil; e.now = time.Now() {
		if e.alarm = (time.Time{}); !e.follow() {
			return e.orStale(e.fail())
		}
		e.collect()
		switch shared := e.query.Answer(); {
		case e.best != nil && !e.mayBeBettered():
			return e.win(e.best)
		case shared != nil:
			return e.end(shared, true)
		case e.best != nil:
		case e.hasReturned():
			if e.reached(began.Add(returnGrace)) {
				e.Count(e.ctx, report.Refused) // dnsmasq takes SERVFAIL for the answer, but after REFUSED it asks its other servers
				return reply.Failure(e.r, dns.RcodeRefused, "the query has come back through a forwarding loop")
			}
		default:
			waits := slices.ContainsFunc(e.open, (*try).isTurn) || e.awaitsCheck() // before next, since the check may end in between
			if e.due == nil {
				e.due = e.next()
			}
			if e.due == nil && !waits {
				return e.orStale(e.giveUp())
			}
			if t := e.due; t != nil && e.start(t) {
				if t.inline {
					t.Run()
				}
				continue
			}
			if expired := e.staleIfDue(); expired != nil {
				return expired
			}
		}
		e.query.Wait(e.now, e.alarm)
	}
	return &reply.Result{Rcode: dns.RcodeServerFailure, Err: e.ctx.Err()}
}

// next decides where the query goes next. It returns nil for nowhere, or nowhere yet.
//
// The rule's own servers are tried as forward would try them, and a try that is late may be sent again meanwhile.
// With fallback_when_down, a server that is down holds the query only for its head start, and its failure is not
// the client's. If all are down, the spare servers follow once each has had that.
func (e *exchange) next() *try {
	for _, t := range e.open {
		switch {
		case !t.isTurn():
		case !e.isOut(t.to):
			return e.resend(t)
		case !e.reached(t.began.Add(t.to.HeadStart())):
			return nil
		}
	}
	walks := []*walk{&e.own}
	if e.needsSpares() {
		if walks = []*walk{&e.spare, &e.own}; e.own.inFirstPass() {
			walks = []*walk{&e.own, &e.spare}
		}
	}
	for _, w := range walks {
		switch last := w.last; {
		case last == nil:
			w.deadline = e.now.Add(lastTryBefore)
		case last.result != nil && last.result.Unsendable():
			return nil
		case !e.now.Before(w.deadline):
			continue
		case last.failsOver, e.isOut(last.to) && w.inFirstPass():
		case last.result != nil && last.result.Msg != nil, w.allUnhealthy, w.errors >= w.maxErrors:
			continue
		}
		if to := w.pick(e.options.Failfast, e.passesOver); to != nil {
			t := spareTries.Get().(*try)
			t.to, t.spare = to, w == &e.spare
			return t
		}
	}
	return nil
}

func (e *exchange) needsSpares() bool {
	return len(e.spare.servers) > 0 && slices.ContainsFunc(e.own.servers, e.isOut) && !slices.ContainsFunc(e.own.servers, works)
}

// isOut reports whether a server is down, and queries are to be moved for that.
func (e *exchange) isOut(u *upstream.Upstream) bool { return e.options.FallbackWhenDown && u.Down() }

func works(u *upstream.Upstream) bool { return !u.Down() && !u.Unhealthy() }

// passesOver reports whether a server has the query already, or is to go without its head start. A silent one does
// if slots are short. So does one that has had its head start for a copy, since that may be this query, in a hidden loop.
func (e *exchange) passesOver(u *upstream.Upstream) bool {
	if slices.ContainsFunc(e.open, func(t *try) bool { return t.to == u && t.isTurn() }) {
		return true
	}
	return e.isOut(u) && (slices.ContainsFunc(e.own.servers, works) || slices.ContainsFunc(e.spare.servers, works)) &&
		(u.Outage().Reason == advice.DownTimeout && !e.group.Roomy() || e.query.AskedBefore(u.Key.Upstream, e.now.Add(-u.HeadStart())))
}

// follow moves the query if its route has changed. It reports whether there is one.
func (e *exchange) follow() bool {
	routing, q := e.Pool.Routing(), &e.r.Question[0]
	if routing == e.routing {
		return true
	}
	before := e.route
	e.routing, e.route = routing, routing.Route(e.index, q.Name, q.Qtype)
	if before == nil || !slices.Equal(before.Servers, e.route.Servers) || !slices.Equal(before.Spares, e.route.Spares) {
		spares := e.route.Spares
		if routing.Withholds(e.index, e.route.SpareSource, q.Name) {
			spares = nil
		}
		e.own, e.spare = e.newWalk(e.route.Servers, e.route.To, e.number), e.newWalk(spares, e.route.Spare, e.number)
		e.due, e.open = nil, e.open[:0]
	}
	return e.route.Source != route.Nobody && !routing.Withholds(e.index, e.route.Source, q.Name)
}

// collect takes in the tries that have ended, and reports those that are late.
func (e *exchange) collect() {
	e.open = slices.DeleteFunc(e.open, func(t *try) bool {
		result, took := t.fate.Result()
		if result == nil {
			e.watch(t)
			return false
		}
		if t.rides() && !result.Answered() && !e.reached(t.began.Add(took)) { // a copy may yet be answered in its own time
			return false
		}
		if t.result = result; t.isTurn() {
			e.walkOf(t).count(t, e.options.Failover)
		} else if !result.Answered() || slices.Contains(e.options.Failover, result.Msg.Rcode) {
			return true // only a resend's answer counts
		}
		if !t.failsOver && (result.Answered() || e.passesOn(result.Msg)) && (e.best == nil || t.began.Before(e.best.began)) {
			e.best = t
		}
		return true
	})
}

// watch has a late try probed for a loop, and again at each doubling in case a probe gets lost.
func (e *exchange) watch(t *try) {
	patience := max(t.patience, t.to.Slow())
	if t.rides() || !t.isTurn() || !e.reached(t.began.Add(patience)) {
		return
	}
	e.suspect(detect.Slow, t.to.Key.Upstream)
	if t.patience = health.DoubtAfter; patience >= health.DoubtAfter {
		if t.patience = 2 * patience; !t.doubted && (e.options.ActsOnOutages() || patience >= e.options.ReadTimeout) { // a connection can take 30 s to fail
			t.doubted = true
			t.to.Doubt(t.query())
		}
	}
	e.reached(t.began.Add(t.patience))
}

// mayBeBettered reports whether the best result has no records, and a server that was asked before it may still have some.
func (e *exchange) mayBeBettered() bool {
	return len(e.best.result.Msg.Answer) == 0 && slices.ContainsFunc(e.open, func(t *try) bool {
		return t.to != e.best.to && t.began.Before(e.best.began) && !e.reached(t.began.Add(max(health.DoubtAfter, t.to.HeadStart())))
	})
}

// awaitsCheck reports whether a query that has failed is to wait for a verdict that would move it.
func (e *exchange) awaitsCheck() bool {
	if !e.options.FallbackWhenDown || e.own.last == nil && e.spare.last == nil {
		return false
	}
	all := slices.Concat(e.own.servers, e.spare.servers)
	return len(all) > 1 && slices.ContainsFunc(all, (*upstream.Upstream).InDoubt) && e.group.Roomy()
}

// hasReturned reports whether the query is one that a known loop has sent back. It is then never sent.
func (e *exchange) hasReturned() bool {
	return e.route.Source == route.LastResort && e.query.CopyAt != "" && e.IsReturner(host.AddressOf(e.w))
}

func (e *exchange) passesOn(response *dns.Msg) bool {
	return e.options.PassesOn(response) && e.index+1 < len(e.routing.Plans)
}

// reached reports whether that time has come. If not, the loop looks again then.
func (e *exchange) reached(at time.Time) bool {
	if !e.now.Before(at) {
		return true
	}
	if e.alarm.IsZero() || at.Before(e.alarm) {
		e.alarm = at
	}
	return false
}

func (e *exchange) suspect(sign detect.Sign, to string) {
	e.Suspect(detect.Suspect{Sign: sign, Forward: e.id, Upstream: to, Question: e.r.Question[0], TCP: e.tcp, Queries: e.queries.Load()})
}
