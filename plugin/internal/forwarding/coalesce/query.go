package coalesce

import (
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
	"github.com/loopguard/loopguard/plugin/internal/overload"
)

// Query is one client's query, from Admit to Close. Only its request's goroutine may use it.
type Query struct {
	CopyAt string // the upstream that its question was with when it came, if any
	Leads  bool   // it is a plain query, and no other had its question then
	Crowd  int    // the queries that were waiting then
	Slot   overload.Slot

	group   *Group
	timer   *time.Timer
	wake    signal
	call    *call
	request *dns.Msg
	order   int // in its call
	place   int // in its question's queries
	open    int // tries

	sent, rode, starved bool
}

// Send decides on a try to an upstream. It returns own if the caller is to send that and End it, or else
// another's try to ride on. It returns nil if there is no slot for it, and then Wait ends when there may be one.
func (q *Query) Send(own *Try, to string, now time.Time, resend bool) *Try {
	g, c := q.group, q.call
	g.mu.Lock()
	defer g.mu.Unlock()
	if q.open > 0 && g.slots.Full() {
		if !q.starved {
			q.starved, g.starved = true, append(g.starved, q)
		}
		return nil
	}
	if other := c.rideFor(q, to, now); other != nil {
		q.rode = true
		return other
	}
	if q.open > 0 {
		g.slots.TakeAnother(q.Slot)
	}
	q.open, q.sent = q.open+1, true
	own.sent, own.to, own.call, own.owner, own.slot = now, to, c, q, q.Slot.Another()
	c.question.open = append(c.question.open, own)
	c.count(own, resend)
	return own
}

// AskedBefore reports whether its question was sent to an upstream before a time, and is still open there.
func (q *Query) AskedBefore(to string, before time.Time) bool {
	q.group.mu.Lock()
	defer q.group.mu.Unlock()
	return slices.ContainsFunc(q.call.question.open, func(t *Try) bool { return t.to == to && !t.sent.After(before) })
}

// Wait returns when a try of its call has ended, or there may be other news. It also does at the alarm, unless that is zero.
func (q *Query) Wait(now, alarm time.Time) {
	if q.wake == nil {
		q.listen()
		return // since it may have missed some
	}
	switch limit := alarm.Sub(now); {
	case alarm.IsZero():
	case q.timer == nil:
		q.timer = time.AfterFunc(limit, q.wake.send)
	default:
		q.timer.Reset(limit)
	}
	<-q.wake
}

// Waker returns a function that ends the present or next Wait. Any goroutine may call it, at any time.
func (q *Query) Waker() func() {
	if q.wake == nil {
		q.listen()
	}
	return q.wake.send
}

// listen is put off because a crowd's queries mostly wait inside their tries.
func (q *Query) listen() {
	q.group.mu.Lock()
	defer q.group.mu.Unlock()
	q.wake = make(signal, 1)
}

// Answer returns the one that a copy has settled on, or nil. The caller must not change it.
func (q *Query) Answer() *reply.Result { return q.call.answer.Load() }

// Settle takes the query's result, and gives it to the copies if it is an answer. It returns one that is the caller's to change.
func (q *Query) Settle(result *reply.Result) *reply.Result {
	if result.Msg == nil {
		return result
	}
	c := q.call
	q.group.mu.Lock()
	alone := c.joined == 1
	if c.closed = true; !alone && result.Answered() && c.answer.CompareAndSwap(nil, result) {
		c.wake()
	}
	q.group.mu.Unlock()
	if alone {
		return result
	}
	return result.For(q.request)
}

// Close ends the query. Its open tries go on. It reports whether its tries are free for reuse: all have ended, and no copy has seen them.
func (q *Query) Close() (free bool) {
	g, c, asked := q.group, q.call, q.call.question
	if q.timer != nil {
		q.timer.Stop()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	last := len(asked.queries) - 1
	asked.queries[q.place], asked.queries[last].place = asked.queries[last], q.place
	asked.queries = slices.Delete(asked.queries, last, last+1)
	if c.members--; c.members == 0 {
		asked.calls--
	}
	if q.starved {
		g.starved = slices.DeleteFunc(g.starved, func(other *Query) bool { return other == q })
	}
	if g.queries--; q.open == 0 {
		g.freeSlot(q.Slot)
	}
	for _, t := range asked.open {
		if t.owner == q {
			t.owner, t.slot, q.Slot = nil, q.Slot, q.Slot.Another() // the first takes over the query's own slot
		}
	}
	g.forget(asked)
	if free = q.open == 0 && !asked.repeated.Load(); free {
		*asked = question{}
		g.spareQuestions.Put(asked)
	}
	*q = Query{group: g, timer: q.timer, wake: q.wake}
	g.spareQueries.Put(q)
	return free
}
