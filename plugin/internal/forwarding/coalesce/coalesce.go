// Package coalesce keeps track of one forward's queries in flight: it holds them to max_concurrent, and lets copies share an answer.
//
// In a loop, a query comes back as a copy of itself. So does a popular name behind a slow upstream, and nothing in
// the packet tells the two apart. So both are treated alike: some copies go upstream, and each of the rest rides on
// one of those, and has its fate. That ends a loop without any proof. A query that meets no copy is always sent.
package coalesce

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/overload"
)

// maxCallsPerQuestion ends a loop that changes the EDNS options on every round, where max_concurrent
// is not set. Stock CoreDNS needs about a pod's whole memory to hold this many queries.
const maxCallsPerQuestion = 2000

// The reasons why a query is not admitted.
var (
	ErrLimit        = errors.New("max_concurrent")
	ErrTooManyCalls = errors.New("too many queries for one name differ in their EDNS options: set max_concurrent to allow more")
)

type questionKey struct {
	name  string
	qtype uint16
}

// question is all that is in flight for a name and type, whether or not it can share a response.
type question struct {
	key      questionKey
	repeated atomic.Bool
	calls    int
	queries  []*Query
	open     []*Try // oldest first

	// These spare the usual query some allocations.
	oneQuery  [1]*Query
	oneTry    [1]*Try
	firstCall call
}

// Group is the queries of one forward. It holds nothing for a query whose tries have ended.
// It is safe for concurrent use: its lock guards all that this package has, and is not held over I/O.
//
// A query has one of max_concurrent's slots, which its first try uses. Each further try that is open at the
// same time needs another, and a try that outlives its query keeps one. So the slots also bound the sockets in use.
type Group struct {
	share bool

	// Without these, a cache miss takes more CPU than in stock CoreDNS.
	spareQueries, spareQuestions sync.Pool

	mu        sync.Mutex
	slots     *overload.Slots
	queries   int
	starved   []*Query // wait for a slot
	questions map[questionKey]*question
}

// NewGroup returns an empty Group. limit is max_concurrent, or 0. Without share, every query has a call of its own.
func NewGroup(limit int, share bool) *Group {
	g := &Group{slots: overload.NewSlots(limit), share: share, questions: map[questionKey]*question{}}
	g.spareQuestions.New = func() any { return new(question) }
	g.spareQueries.New = func() any { return &Query{group: g} }
	return g
}

// Admit gives a query its slot, whether it will be sent or not. hopeless is as for overload.Slots.Take.
func (g *Group) Admit(r *dns.Msg, client netip.Addr, tcp bool, hopeless func() bool) (*Query, error) {
	key, kind := questionKey{strings.ToLower(r.Question[0].Name), r.Question[0].Qtype}, variantOf(r, tcp)
	g.mu.Lock()
	defer g.mu.Unlock()
	slot, taken := g.slots.Take(client, key.name, hopeless)
	if !taken {
		return nil, ErrLimit
	}
	asked := g.questions[key]
	if asked == nil {
		asked = g.spareQuestions.Get().(*question)
		asked.key, asked.queries, asked.open, g.questions[key] = key, asked.oneQuery[:0], asked.oneTry[:0], asked
	} else {
		asked.repeated.Store(true)
	}
	c := g.callFor(asked, kind)
	if c == nil {
		g.slots.Free(slot)
		return nil, ErrTooManyCalls
	}
	q := g.spareQueries.Get().(*Query)
	q.call, q.request, q.order, q.place, q.Crowd, q.CopyAt = c, r, c.joined, len(asked.queries), g.queries, ""
	q.Slot, q.Leads = slot, len(asked.queries) == 0 && kind.only == nil
	if len(asked.open) > 0 {
		q.CopyAt = asked.open[len(asked.open)-1].to
	}
	asked.queries = append(asked.queries, q)
	c.joined++
	c.members++
	g.queries++
	return q, nil
}

func (g *Group) callFor(asked *question, kind variant) *call {
	if g.share {
		if i := slices.IndexFunc(asked.queries, func(q *Query) bool { return !q.call.closed && q.call.variant == kind }); i >= 0 {
			return asked.queries[i].call
		}
		if g.slots.Limit() == 0 && asked.calls >= maxCallsPerQuestion {
			return nil
		}
	}
	c := &asked.firstCall
	if c.question != nil {
		c = new(call)
	}
	c.question, c.variant, c.latest = asked, kind, c.oneTry[:0]
	asked.calls++
	return c
}

// Roomy reports whether half of the slots are free, so that a query may take more than it would on stock CoreDNS.
func (g *Group) Roomy() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.slots.Roomy()
}

// Shortage returns the refusals since the last call.
func (g *Group) Shortage() overload.Shortage {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.slots.Shortage()
}

func (g *Group) freeSlot(slot overload.Slot) {
	if g.slots.Free(slot); len(g.starved) > 0 && !slot.Reserved {
		g.starved[0].wake.send()
		g.starved[0].starved, g.starved = false, g.starved[1:]
	}
}

func (g *Group) forget(asked *question) {
	if len(asked.queries) == 0 && len(asked.open) == 0 {
		delete(g.questions, asked.key)
	}
}

// Interrupt ends the present or next Wait of every query.
func (g *Group) Interrupt() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, asked := range g.questions {
		for _, q := range asked.queries {
			q.wake.send()
		}
	}
}

// variant is everything in a query, besides its name and type, that can change the response.
type variant struct {
	class uint16
	flags [8]bool  // of the header, and whether it came over TCP
	edns  string   // the packed OPT record: size, DO and every option
	only  *dns.Msg // set if the query can share with no other
}

func variantOf(r *dns.Msg, tcp bool) variant {
	v := variant{class: r.Question[0].Qclass, flags: [...]bool{
		r.Authoritative, r.Truncated, r.RecursionDesired, r.RecursionAvailable, r.Zero, r.AuthenticatedData, r.CheckingDisabled, tcp,
	}}
	records := len(r.Question) + len(r.Answer) + len(r.Ns) + len(r.Extra)
	if opt := r.IsEdns0(); opt != nil {
		own := *opt // packing writes to the header
		wire := make([]byte, dns.Len(&own))
		if _, err := dns.PackRR(&own, wire, 0, nil, false); err == nil {
			v.edns, records = string(wire), records-1
		}
	}
	if records > 1 || r.Opcode != dns.OpcodeQuery || r.Rcode != dns.RcodeSuccess {
		v.only = r
	}
	return v
}

// signal wakes a query to look at its state. It may be stale, or nil before its first wait. One channel for all causes is cheaper than a select.
type signal chan struct{}

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
