package forwarder

import (
	"context"
	"slices"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/forward"
	"github.com/miekg/dns"
	"github.com/opentracing/opentracing-go"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/reply"
	"github.com/loopguard/loopguard/plugin/internal/route"
)

// stage is one forward directive, with what its options mean for the chain.
type stage struct {
	corefile.Forward
	private       bool // narrower than the block
	passesOn      bool
	passesFailure bool // next SERVFAIL
	readTimeout   time.Duration
}

// Chain is an immutable snapshot of the routing of one block. It is safe for concurrent use.
type Chain struct {
	router  *Router
	Plans   []route.Plan
	legs    [][]Leg // by stage and rule
	failing bool    // some rule has no upstream
}

// Leg is one rule of one forward, ready to serve.
type Leg struct {
	*route.Rule
	Plan    *route.Plan
	chain   *Chain
	stage   int
	handler *forward.Forward // nil if Source is route.Nobody
}

// Pick returns the leg of the first forward that takes the query, or nil. It does not allocate.
func (c *Chain) Pick(name string, qtype uint16) *Leg { return c.pickFrom(0, name, qtype) }

func (c *Chain) pickFrom(first int, name string, qtype uint16) *Leg {
	for i := first; i < len(c.legs); i++ {
		if c.router.stages[i].Matches(name) {
			return &c.legs[i][c.Plans[i].RuleIndex(name, qtype)]
		}
	}
	return nil
}

// Failing reports whether some names have no upstream at all.
func (c *Chain) Failing() bool { return c.failing }

// Path returns this leg and those that `next` may pass the query on to.
func (l *Leg) Path(q dns.Question) []*Leg {
	var path []*Leg
	for leg := l; leg != nil && !leg.withholds(q.Name); leg = l.chain.pickFrom(leg.stage+1, q.Name, q.Qtype) {
		path = append(path, leg)
		if !l.chain.router.stages[leg.stage].passesOn {
			break
		}
	}
	return path
}

// withholds reports whether the leg is the general fallback, and name has come to it through a private forward.
func (l *Leg) withholds(name string) bool {
	return l.Source == route.GeneralFallback &&
		slices.ContainsFunc(l.chain.router.stages[:l.stage], func(s stage) bool { return s.private && s.Matches(name) })
}

// Private reports whether the leg's forward is narrower than its block.
func (l *Leg) Private() bool { return l.chain.router.stages[l.stage].private }

// Outdated reports whether the query would take another path now.
func (l *Leg) Outdated(q dns.Question) bool {
	current := l.chain.router.Chain()
	return current != l.chain &&
		!slices.EqualFunc(l.Path(q), current.Pick(q.Name, q.Qtype).Path(q), func(a, b *Leg) bool { return a.handler == b.handler })
}

// ReadTimeout is how long forward waits before it tries again.
func (l *Leg) ReadTimeout() time.Duration { return l.chain.router.stages[l.stage].readTimeout }

// Shareable reports whether only upstreams can answer. A later plugin might answer each client differently.
func (l *Leg) Shareable() bool {
	return !l.chain.router.stages[l.stage].passesOn || l.chain.router.tail == nil
}

// Sequential reports whether the upstreams are tried in order.
func (l *Leg) Sequential() bool {
	return slices.Contains(l.chain.router.stages[l.stage].Values("policy"), "sequential")
}

// Fails reports whether the query gets an immediate SERVFAIL: the leg has no upstream, and no `next SERVFAIL` leads on.
func (l *Leg) Fails(q dns.Question) bool {
	return l.handler == nil && (!l.chain.router.stages[l.stage].passesFailure || l.chain.pickFrom(l.stage+1, q.Name, q.Qtype) == nil)
}

// Reason says why the leg has no upstream.
func (l *Leg) Reason() string {
	if len(l.Looping) > 0 {
		return "every upstream is in a forwarding loop"
	}
	return "there is no upstream"
}

// ServeDNS forwards the query, or fails it if the leg has no upstream.
func (l *Leg) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	switch {
	case l.Fails(r.Question[0]):
		return reply.Fail(w, r, l.Reason())
	case l.handler == nil:
		return l.chain.router.resume(ctx, w, r, l.stage+1)
	case opentracing.SpanFromContext(ctx) != nil:
		return plugin.NextOrFailure(pluginName, l.handler, ctx, w, r)
	default:
		return l.handler.ServeDNS(ctx, w, r) // NextOrFailure would allocate
	}
}
