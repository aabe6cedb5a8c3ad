// Package exchange takes each query through its forward's upstreams and fallbacks. It has the one retry loop.
//
// While no upstream loops, and none is down with fallback_when_down, a query that meets no copy of itself has the
// tries, the times and the result that it has in stock CoreDNS, unless a resend or an expired answer ends it
// sooner: TestLoneQueriesGoAsOnStock, TestResendsOnlyHelp. No try is ever abandoned,
// so a late result still counts for its upstream's health. A query waits only for upstreams, and for their checks.
package exchange

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/coalesce"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/stale"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/upstream"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/loops/detect"
	"github.com/loopguard/loopguard/plugin/internal/overload"
	"github.com/loopguard/loopguard/plugin/internal/report"
)

// Block is what the forwards of one server block share. None of its functions may block.
type Block struct {
	Pool       *upstream.Pool
	Suspect    func(detect.Suspect)
	IsReturner func(netip.Addr) bool // probes have come back from that address
	Count      func(context.Context, report.Action)
	// After serves a query from the forward at an index on.
	After func(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, index int) (int, error)

	workers host.Workers
}

// Forward serves the queries of one forward directive. It is safe for concurrent use.
type Forward struct {
	*Block
	index   int
	id      string
	options route.Options
	group   *coalesce.Group
	stale   *stale.Shelf  // nil without serve_stale
	queries atomic.Uint64 // admitted so far
}

// Forward returns the one at an index of the block.
func (b *Block) Forward(index int, forward route.Forward, shelf *stale.Shelf) *Forward {
	return &Forward{
		Block: b, index: index, id: forward.ID, options: forward.Options, stale: shelf,
		group: coalesce.NewGroup(forward.Options.MaxConcurrent, forward.Options.Coalesce),
	}
}

// Interrupt has each waiting query look at its route and its upstreams' health again.
func (f *Forward) Interrupt() { f.group.Interrupt() }

// ServeDNS does the directive's work, for a query that it takes.
func (f *Forward) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	tcp := (&request.Request{W: w}).Proto() == "tcp"
	query, err := f.group.Admit(r, host.AddressOf(w), tcp, func() bool { return f.allDown(&r.Question[0]) })
	if err != nil {
		return f.refuse(ctx, w, r, err)
	} else if query.Slot.Reserved {
		f.Count(ctx, report.Reserve)
	}
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, query.Waker())()
	}
	var e exchange // a literal would be built in a second copy, on every waiting query's stack
	e.Forward, e.ctx, e.w, e.r, e.tcp, e.query, e.number = f, ctx, w, r, tcp, query, f.queries.Add(1)
	defer e.close()
	return e.deliver(e.run())
}

// allDown reports whether every server that a query could go to is down.
func (f *Forward) allDown(q *dns.Question) bool {
	to, up := f.Pool.Routing().Route(f.index, q.Name, q.Qtype), func(u *upstream.Upstream) bool { return !u.Down() }
	return !slices.ContainsFunc(to.Servers, up) && !slices.ContainsFunc(to.Spares, up)
}

// Shortage returns the queries that max_concurrent has refused since the last call.
func (f *Forward) Shortage() overload.Shortage { return f.group.Shortage() }

func (f *Forward) refuse(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, err error) (int, error) {
	if errors.Is(err, coalesce.ErrLimit) {
		err = host.Reject(f.options.MaxConcurrent)
	}
	// In an outage, tries fill the slots. A denial that `next` would pass on is not the client's answer.
	if expired := f.stale.Get(r, time.Now()); expired != nil && !f.options.PassesOn(expired) {
		f.Count(ctx, report.Stale)
		return reply.Write(w, expired)
	}
	return dns.RcodeRefused, err
}

func (e *exchange) close() {
	if e.query.Close() && e.best != nil {
		*e.best = try{}
		spareTries.Put(e.best)
	}
}

func (e *exchange) deliver(result *reply.Result) (int, error) {
	host.NoteUpstream(e.ctx, result.Upstream)
	switch {
	case e.passesOn(result.Msg):
		return e.After(e.ctx, e.w, e.r, e.index+1)
	case result.Msg == nil:
		return result.Rcode, result.Err
	}
	return reply.Write(e.w, result.Msg)
}

// Reason says why loopguard itself fails a rule's query.
func Reason(rule *route.Rule) string {
	switch {
	case rule.Source == route.GeneralFallback:
		return "a private name is not sent to the general fallback"
	case len(rule.Looping) > 0:
		return "every upstream is in a forwarding loop"
	}
	return "there is no upstream"
}
