package coalesce

import (
	"context"
	"slices"
	"time"

	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

// variant is everything in a query, besides its name and type, that can change the response.
type variant struct {
	header dns.MsgHdr // without the ID
	class  uint16
	tcp    bool
	edns   string   // the packed OPT record: size, DO and every option
	only   *dns.Msg // set if the query can share with no other
}

func variantOf(w dns.ResponseWriter, r *dns.Msg) variant {
	v := variant{header: r.MsgHdr, class: r.Question[0].Qclass, tcp: (&request.Request{W: w}).Proto() == "tcp"}
	v.header.Id = 0
	records := len(r.Question) + len(r.Answer) + len(r.Ns) + len(r.Extra)
	if opt := r.IsEdns0(); opt != nil {
		own := *opt // packing writes to the header
		wire := make([]byte, dns.Len(&own))
		if _, err := dns.PackRR(&own, wire, 0, nil, false); err == nil {
			v.edns, records = string(wire), records-1
		}
	}
	if records > 1 || r.Opcode != dns.OpcodeQuery {
		v.only = r
	}
	return v
}

// signal wakes a query to look at its state. It may be stale. One channel for all causes is cheaper than a select.
type signal chan struct{}

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Query is one client's query, from Admit to Close. Only its request's goroutine may use it.
type Query struct {
	IsCopy bool // its question was with an upstream when it came
	Shared bool // its result is that of another's attempt

	group       *Group
	ctx         context.Context
	w           dns.ResponseWriter
	r           *dns.Msg
	variant     variant
	question    *question
	timer       *time.Timer
	wake        signal
	place       int // in Group.queries
	interrupted bool

	call           *call
	attempt        *attempt // its own, or else the latest before it joined
	sent, returned bool
	since          time.Time
}

// Join puts the query on a route, in place of any earlier one. If returned is
// set, the query is never sent, and ends with ErrReturned unless an answer is just arriving.
func (q *Query) Join(route Route, returned bool) {
	g, now := q.group, time.Now()
	g.mu.Lock()
	q.leave()
	if c := g.callFor(q, route, now); c != nil {
		c.waiters++
		c.joined++
		if q.sent = !returned && c.wantsAttempt(now); q.sent {
			c.start(now)
		}
		q.call, q.attempt, q.since, q.returned = c, c.latest, now, returned
	}
	g.mu.Unlock()
	if q.sent {
		route.Start(q.ctx, q.w, q.r, q.attempt)
	}
}

func (q *Query) leave() {
	c := q.call
	if q.call, q.sent = nil, false; c == nil {
		return
	}
	if c.waiters--; c.waiters == 0 {
		if q.group.close(c); c.ended == c.started {
			q.group.spareCalls.Put(c)
		}
	}
}

// Wait returns the query's result, which is the caller's to change.
// It returns with done false if there is none at limit after Join, or at an Interrupt.
func (q *Query) Wait(limit time.Duration) (result reply.Result, done bool) {
	c := q.call
	if c == nil {
		return reply.Result{Rcode: dns.RcodeRefused, Err: errTooManyCalls}, true
	}
	if q.ctx.Done() != nil {
		defer context.AfterFunc(q.ctx, q.wake.send)()
	}
	for end := q.since.Add(limit); q.ctx.Err() == nil; <-q.wake {
		q.group.mu.Lock()
		source, deadline := q.outcome()
		if done = source != nil && (deadline.IsZero() || time.Until(deadline) <= 0); done {
			result = *source
		} else {
			c.sleeping = append(c.sleeping, q.wake)
		}
		alone, interrupted := c.joined == 1, q.interrupted
		q.Shared, q.interrupted = done && result.Msg != nil && (!q.sent || source != &q.attempt.result), false
		q.group.mu.Unlock()

		switch {
		case done && alone:
			return result, true
		case done:
			return result.For(q.r), true
		case source == nil || end.Before(deadline):
			deadline = end
		}
		left := time.Until(deadline)
		if interrupted || left <= 0 && deadline.Equal(end) {
			return result, false
		}
		q.timer.Reset(left)
	}
	return reply.Result{Rcode: dns.RcodeServerFailure, Err: q.ctx.Err()}, true
}

// outcome needs mu. It returns the result that the query gets at the deadline, unless a better one comes; or nil for none yet.
func (q *Query) outcome() (_ *reply.Result, deadline time.Time) {
	switch c, a := q.call, q.attempt; {
	case c.answered != nil:
		return &c.answered.result, deadline
	case q.returned:
		return &reply.Result{Rcode: dns.RcodeRefused, Err: ErrReturned}, q.since.Add(returnGrace)
	case !a.ended:
		return nil, deadline
	case q.sent && !a.cut, c.closed && c.ended == c.started: // as in stock CoreDNS; or no answer can come any more
		return &a.result, deadline
	default:
		return &a.result, q.since.Add(a.patience)
	}
}

// TCP reports whether the query came over TCP.
func (q *Query) TCP() bool { return q.variant.tcp }

// SentTo returns the upstreams, as host:port, that have been sent the query's question. The caller must not change it.
func (q *Query) SentTo() []string {
	q.group.mu.Lock()
	defer q.group.mu.Unlock()
	return q.question.sentTo
}

// Close ends the query.
func (q *Query) Close() {
	g := q.group
	g.mu.Lock()
	defer g.mu.Unlock()
	q.leave()
	last := len(g.queries) - 1
	g.queries[q.place], g.queries[last].place = g.queries[last], q.place
	g.queries = slices.Delete(g.queries, last, last+1)
	if q.question.queries--; q.question.queries == 0 {
		delete(g.questions, q.question.key)
	}
	q.recycle()
}

func (q *Query) recycle() {
	q.timer.Stop()
	*q = Query{group: q.group, timer: q.timer, wake: q.wake}
	q.group.spareQueries.Put(q)
}
