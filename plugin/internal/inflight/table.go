// Package inflight tracks the queries that are with an upstream.
//
// In a loop, a query comes back as a copy of itself. So does a popular name behind a slow
// upstream, and nothing in the packet tells the two apart. This package treats both alike:
// a few copies go upstream, and the rest wait and share the first answer. That ends a loop
// without a verdict and answers the popular name sooner. What it sees is only ever
// suspicion, which it hands to the Host to be proved by probes.
package inflight

import (
	"context"
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

const (
	bucketCount = 256
	// maxPerBucket caps the table at 32,768 questions. Past it, queries are forwarded untracked.
	maxPerBucket = 128
)

// Route is one way upstream. Its dynamic type must be comparable: copies meet only on the same Route.
type Route interface {
	ServeDNS(context.Context, dns.ResponseWriter, *dns.Msg) (int, error)
	// Outdated reports whether the question would take another way now.
	Outdated(dns.Question) bool
	ReadTimeout() time.Duration
	Shareable() bool
}

// Sign is what made a query suspect.
type Sign int

// The signs. Healthy traffic shows all of them at times.
const (
	Repeated Sign = iota // a copy arrived
	Slow                 // no answer after 25 to 50 ms, or an error
	Stuck                // no answer after 400 ms
	SignCount
)

// Suspicion asks for probes.
type Suspicion struct {
	Sign     Sign
	Route    Route
	Question dns.Question
	TCP      bool
}

// Host is the Table's owner. The Table holds no lock while it calls these.
type Host interface {
	// ServeDNS routes a query afresh.
	ServeDNS(context.Context, dns.ResponseWriter, *dns.Msg) (int, error)
	// Suspect reports whether it sent probes.
	Suspect(Suspicion) bool
	// Unproved says that queries under zone behave as in a loop that no probe confirms.
	Unproved(route Route, zone string)
	Shared(context.Context)
	Refused(context.Context)
}

type bucket struct {
	mu   sync.Mutex // guards the list, and every flight and crowd in it
	head *flight
}

// Table is safe for concurrent use. A query that meets no copy locks one bucket twice and allocates nothing.
type Table struct {
	host     Host
	seed     maphash.Seed
	buckets  [bucketCount]bucket
	ticks    atomic.Uint32 // a clock that is cheaper than time.Now; it runs while the table is in use
	sweeping atomic.Bool
	extras   extras
	evidence evidence
}

// NewTable returns an empty Table. It needs no stopping.
func NewTable(host Host) *Table { return &Table{host: host, seed: maphash.MakeSeed()} }

// Serve forwards a query over route.
func (t *Table) Serve(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, route Route) (int, error) {
	q := r.Question[0]
	hash := t.hash(q)
	b := &t.buckets[hash%bucketCount]

	b.mu.Lock()
	length := 0
	for f := b.head; f != nil; f = f.next {
		if f.hash == hash && f.route == route && f.question.Qtype == q.Qtype && strings.EqualFold(f.question.Name, q.Name) {
			return t.follow(ctx, w, r, b, f)
		}
		length++
	}
	if length >= maxPerBucket {
		b.mu.Unlock()
		return route.ServeDNS(ctx, w, r)
	}
	f := flights.Get().(*flight)
	f.ResponseWriter, f.ctx, f.request, f.question, f.route = w, ctx, r, q, route
	f.hash, f.startTick, f.next, b.head = hash, t.ticks.Load(), b.head, f
	b.mu.Unlock()

	t.keepSweeping()
	return t.lead(b, f)
}

func (t *Table) hash(q dns.Question) uint64 {
	// Setting one bit lowers every letter. It also merges a few other bytes, which a hash may do.
	var folded [255]byte
	name := folded[:copy(folded[:], q.Name)]
	for i := range name {
		name[i] |= 0x20
	}
	return maphash.Bytes(t.seed, name) + uint64(q.Qtype)
}

func (b *bucket) unlink(f *flight) {
	for at := &b.head; *at != nil; at = &(*at).next {
		if *at == f {
			*at = f.next
			return
		}
	}
}

// each visits every flight with its bucket locked.
func (t *Table) each(visit func(*bucket, *flight)) {
	for i := range t.buckets {
		b := &t.buckets[i]
		b.mu.Lock()
		for f := b.head; f != nil; f = f.next {
			visit(b, f)
		}
		b.mu.Unlock()
	}
}
