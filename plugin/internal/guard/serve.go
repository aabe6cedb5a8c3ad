package guard

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/coalesce"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/upstream"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/loops/detect"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/report"
)

// slowAfter is longer than most answers take, and leaves a client that waits 2 s time for a proof and a new route.
const slowAfter = 200 * time.Millisecond

// ServeDNS does the work of the block's forward directives.
func (g *Guard) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if name, isProbe := probe.Parse(r.Question[0].Name); isProbe && r.Question[0].Qclass == dns.ClassINET {
		if answer, taken := g.takeProbe(name, w, r); taken {
			return reply.Write(w, probe.Answer(r, answer))
		}
	}
	return g.serveFrom(ctx, w, r, 0)
}

// serveFrom gives the query to the first forward, from start on, that takes it. Only `next` leads to a later one.
func (g *Guard) serveFrom(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, start int) (int, error) {
	index := g.Router.Chain().Taker(start, r.Question[0].Name)
	if index < 0 {
		name := "forward" // as in stock CoreDNS's "no next plugin found"
		if len(g.groups) == 0 {
			name = "loopguard"
		}
		return plugin.NextOrFailure(name, g.Tail, ctx, w, r)
	}
	query := g.groups[index].Admit(ctx, w, r)
	if query == nil {
		return host.Deliver(ctx, w, host.Reject(g.groups[index].Limit()))
	}
	defer query.Close()
	result := g.forward(ctx, w, r, index, query)
	if rcode, err := host.Deliver(ctx, w, result); !result.PassOn {
		return rcode, err
	}
	return g.serveFrom(ctx, w, r, index+1)
}

// progress is how far a query has got with the forward at index.
type progress struct {
	index    int
	request  *dns.Msg
	query    *coalesce.Query
	joined   *host.Forward   // its present route
	source   route.Source    // of that route
	patience time.Duration   // after which it counts as slow there
	spent    []*host.Forward // routes that have had their turn
}

// forward waits for the query's result, and moves the query whenever its route changes.
func (g *Guard) forward(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, index int, query *coalesce.Query) reply.Result {
	q, p := r.Question[0], progress{index: index, request: r, query: query}
	for {
		chain := g.Router.Chain()
		rule, instance := chain.RouteAfter(p.spent, index, q)
		switch {
		case instance == nil || chain.Withholds(index, rule, q.Name):
			return g.fail(ctx, r, chain, index, rule)
		case instance != p.joined || rule.Source != p.source:
			g.join(ctx, w, &p, instance, rule.Source)
		case rule.Down == len(rule.To) && host.HasStaleAnswer(w): // else that answer would wait for forward to time out
			g.Reporter.CountQuery(ctx, report.Failed)
			return reply.Failure(r, dns.RcodeServerFailure, "every upstream is down")
		}
		if result, done := query.Wait(p.patience); done {
			if result, final := g.finish(ctx, &p, chain, rule, result); final {
				return result
			}
		} else if g.Router.Chain() == chain {
			g.slow(&p)
		}
	}
}

// join puts the query on a route.
func (g *Guard) join(ctx context.Context, w dns.ResponseWriter, p *progress, instance *host.Forward, source route.Source) {
	p.joined, p.source, p.patience = instance, source, slowAfter
	p.query.Join(instance, source == route.LastResort && p.query.IsCopy && g.isReturner(w))
	if source.IsFallback() {
		g.Reporter.CountQuery(ctx, report.Fallback)
	}
	if p.query.IsCopy {
		g.suspect(detect.Repeated, p.index, p.query.SentTo(), p.request.Question[0], p.query)
	}
}

// slow tells the detector of a query that has outlasted its patience.
func (g *Guard) slow(p *progress) {
	g.suspect(detect.Slow, p.index, p.query.SentTo(), p.request.Question[0], p.query)
	if p.patience >= route.FirstTurn {
		p.spent = append(p.spent, p.joined)
	}
	p.patience *= 2 // and again then, in case a probe gets lost
}

// finish turns a route's result into the client's. It is not final if another route is left to try.
func (g *Guard) finish(ctx context.Context, p *progress, chain *upstream.Chain, rule *route.Rule, result reply.Result) (_ reply.Result, final bool) {
	switch {
	case errors.Is(result.Err, coalesce.ErrReturned):
		g.Reporter.CountQuery(ctx, report.Refused)
		// dnsmasq takes SERVFAIL for the answer, but after REFUSED it asks its other servers.
		return reply.Failure(p.request, dns.RcodeRefused, result.Err.Error()), true
	case p.source == route.LastResort:
		if rule.Recent.Add(result.Answered()); !result.Answered() {
			return g.fail(ctx, p.request, chain, p.index, rule), true
		}
	case result.Answered():
		g.observe(&chain.Plans[p.index], p.index, p.request, p.query, result)
	default:
		q := p.request.Question[0]
		g.suspect(detect.Failed, p.index, p.query.SentTo(), q, p.query)
		if rule.Replaceable {
			g.awaitCheck(ctx, server{p.index, result.Upstream})
		}
		p.spent = append(p.spent, p.joined)
		if _, next := g.Router.Chain().RouteAfter(p.spent, p.index, q); chain.Plans[p.index].LeaveOutDown && !slices.Contains(p.spent, next) {
			return result, false
		}
	}
	if p.query.Shared {
		g.Reporter.CountQuery(ctx, report.Shared)
	}
	return result, true
}

// observe tells the detector what a query that has not failed shows about the upstreams.
func (g *Guard) observe(plan *route.Plan, index int, r *dns.Msg, query *coalesce.Query, result reply.Result) {
	doubted := result.PassedOver
	if result.PassOn && plan.Directive.PassesOnErrors() { // forward does not say which response it passed on
		doubted = append(slices.Clip(doubted), result.Upstream)
	} else {
		g.answered(server{index, result.Upstream}, r, query.TCP())
	}
	if len(doubted) > 0 {
		g.suspect(detect.PassedOver, index, doubted, r.Question[0], query)
	}
}

// fail ends a query that no upstream can answer, unless `next SERVFAIL` leads on.
func (g *Guard) fail(ctx context.Context, r *dns.Msg, chain *upstream.Chain, index int, rule *route.Rule) reply.Result {
	if chain.Plans[index].Directive.PassesOnFailure() && chain.Taker(index+1, r.Question[0].Name) >= 0 {
		return reply.Result{PassOn: true}
	}
	g.Reporter.CountQuery(ctx, report.Failed)
	return reply.Failure(r, dns.RcodeServerFailure, reason(rule))
}

func reason(rule *route.Rule) string {
	switch {
	case rule.Source == route.GeneralFallback:
		return "a private name is not sent to the general fallback"
	case len(rule.Looping) > 0:
		return "every upstream is in a forwarding loop"
	}
	return "there is no upstream"
}

func (g *Guard) suspect(sign detect.Sign, index int, sentTo []string, q dns.Question, query *coalesce.Query) {
	suspect := detect.Suspect{Sign: sign, Forward: index, SentTo: sentTo, Question: q, TCP: query.TCP()}
	g.post(func(now time.Time) { g.detector.Suspect(now, suspect) })
}

func (g *Guard) isReturner(w dns.ResponseWriter) bool {
	_, found := (*g.returners.Load())[clientOf(w)]
	return found
}

func clientOf(w dns.ResponseWriter) netip.Addr {
	addr, _ := netip.ParseAddr((&request.Request{W: w}).IP())
	return addr
}
