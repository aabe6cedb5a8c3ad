// Package coalesce lets copies of a query in flight share an answer.
//
// In a loop, a query comes back as a copy of itself. So does a popular name behind a slow upstream,
// and nothing in the packet tells the two apart. So both are treated alike: some copies go upstream, and
// the rest wait, though no longer than forward would have made them. That ends a loop without any proof.
package coalesce

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

const (
	// maxCallsPerQuestion ends a loop that changes the EDNS options on every round, where max_concurrent
	// is not set. Stock CoreDNS needs about a pod's whole memory to hold this many queries.
	maxCallsPerQuestion = 2000
	// rememberFor outlasts the retries of a loop among replicas, which would else start each other's calls afresh.
	rememberFor   = 30 * time.Second
	maxRemembered = 8192 // about 300 KiB
	// returnGrace lets an upstream answer from its own table before a copy is taken for one that it sent back.
	returnGrace = 10 * time.Millisecond
)

// ErrReturned is the result of a copy that came back through a known loop.
var ErrReturned = errors.New("the query has come back through a forwarding loop")

var errTooManyCalls = errors.New("too many queries for one name differ in their EDNS options: set max_concurrent to allow more")

// Route is a way upstream. Its dynamic type must be comparable, since only queries on one Route share a call.
type Route interface {
	// Start forwards a copy of a query on another goroutine, so that the query is free to take an earlier answer or a new route.
	Start(context.Context, dns.ResponseWriter, *dns.Msg, reply.Attempt)
	// Patience is how long forward takes to give up on upstreams that say nothing.
	Patience() time.Duration
}

type questionKey struct {
	name  string
	qtype uint16
}

// question is all the queries in flight for a name and type, whether or not they can share a response.
type question struct {
	key     questionKey
	queries int
	running int      // attempts
	calls   []*call  // those that a query can join
	sentTo  []string // only ever appended to

	// Room for those two, in the usual case.
	oneCall     [1]*call
	oneUpstream [1]string
}

type callKey struct {
	*question
	variant
	route Route
}

// hash identifies a call's kind after its question has gone.
func (g *Group) hash(key callKey) uint64 {
	return maphash.Comparable(g.seed, key.key) ^ maphash.Comparable(g.seed, callKey{nil, key.variant, key.route})
}

// Group is the queries of one forward. It holds nothing for a query that has ended, but what
// maxRemembered bounds. It is safe for concurrent use, and holds no lock over I/O.
type Group struct {
	limit int
	share bool
	seed  maphash.Seed

	// Without these, a cache miss takes more CPU than in stock CoreDNS.
	spareQueries, spareCalls sync.Pool

	mu        sync.Mutex
	queries   []*Query
	questions map[questionKey]*question
	failed    map[uint64]time.Time // by the hash of a callKey
}

// NewGroup returns an empty Group. limit is max_concurrent, or 0. Without share, every query has a call of its own.
func NewGroup(limit int, share bool) *Group {
	g := &Group{
		limit: limit, share: share, seed: maphash.MakeSeed(),
		questions: map[questionKey]*question{}, failed: map[uint64]time.Time{},
	}
	g.spareQueries.New = func() any {
		wake := make(signal, 1)
		return &Query{group: g, wake: wake, timer: time.AfterFunc(rememberFor, wake.send)}
	}
	g.spareCalls.New = func() any { return new(call) }
	return g
}

// Limit returns max_concurrent, or 0.
func (g *Group) Limit() int { return g.limit }

// Admit counts a query against the limit, whether it will wait or not. It returns nil past the limit.
func (g *Group) Admit(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) *Query {
	key := questionKey{strings.ToLower(r.Question[0].Name), r.Question[0].Qtype}
	q := g.spareQueries.Get().(*Query)
	q.ctx, q.w, q.r, q.variant = ctx, w, r, variantOf(w, r)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.limit > 0 && len(g.queries) >= g.limit {
		q.recycle()
		return nil
	}
	if q.question = g.questions[key]; q.question == nil {
		q.question = &question{key: key}
		q.question.calls, q.question.sentTo = q.question.oneCall[:0], q.question.oneUpstream[:0]
		g.questions[key] = q.question
	}
	q.place, g.queries = len(g.queries), append(g.queries, q)
	q.question.queries++
	q.IsCopy = q.question.running > 0
	return q
}

// Interrupt ends the present or next Wait of every query, so that it can check its route.
func (g *Group) Interrupt() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, q := range g.queries {
		q.interrupted = true
		q.wake.send()
	}
}

// callFor needs mu. It returns nil if the question has too many calls.
func (g *Group) callFor(q *Query, route Route, now time.Time) *call {
	key := callKey{q.question, q.variant, route}
	for _, c := range key.calls {
		if c.key == key {
			return c
		}
	}
	if g.limit == 0 && len(key.calls) >= maxCallsPerQuestion {
		return nil
	}
	c := g.spareCalls.Get().(*call)
	*c = call{group: g, key: key, sleeping: c.sleeping[:0], first: attempt{tried: c.first.tried}}
	if len(g.failed) > 0 && now.Sub(g.failed[g.hash(key)]) < rememberFor {
		c.remembered, c.sends = true, freeSends
	}
	if g.share {
		key.calls = append(key.calls, c)
	}
	return c
}

// close needs mu.
func (g *Group) close(c *call) {
	if c.closed {
		return
	}
	c.closed = true
	c.key.calls = slices.DeleteFunc(c.key.calls, func(other *call) bool { return other == c })
	switch answered := c.answered != nil; {
	case answered && c.remembered:
		delete(g.failed, g.hash(c.key))
	case !answered && c.joined > 1:
		if len(g.failed) >= maxRemembered {
			clear(g.failed)
		}
		g.failed[g.hash(c.key)] = time.Now()
	}
}
