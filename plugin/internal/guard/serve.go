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

	"github.com/loopguard/loopguard/plugin/internal/coalesce"
	"github.com/loopguard/loopguard/plugin/internal/detect"
	"github.com/loopguard/loopguard/plugin/internal/forwarder"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/probe"
	"github.com/loopguard/loopguard/plugin/internal/reply"
	"github.com/loopguard/loopguard/plugin/internal/report"
	"github.com/loopguard/loopguard/plugin/internal/route"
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

// forward waits for the query's result, and moves the query whenever its route changes.
func (g *Guard) forward(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, index int, query *coalesce.Query) reply.Result {
	q, patience := r.Question[0], slowAfter
	var joined *host.Forward
	var source route.Source
	var spent []*host.Forward // routes that have had their turn
	for {
		chain := g.Router.Chain()
		rule, instance := chain.RouteAfter(spent, index, q)
		switch {
		case instance == nil || chain.Withholds(index, rule, q.Name):
			return g.fail(ctx, r, chain, index, rule)
		case instance != joined || rule.Source != source:
			joined, source, patience = instance, rule.Source, slowAfter
			query.Join(instance, source == route.LastResort && query.IsCopy && g.isReturner(w))
			if source.IsFallback() {
				g.Reporter.CountQuery(ctx, report.Fallback)
			}
			if query.IsCopy {
				g.suspect(detect.Repeated, index, query.SentTo(), q, query)
			}
		case rule.Down == len(rule.To) && host.HasStaleAnswer(w): // else that answer would wait for forward to time out
			g.Reporter.CountQuery(ctx, report.Failed)
			return reply.Failure(r, dns.RcodeServerFailure, "every upstream is down")
		}

		result, done := query.Wait(patience)
		if !done {
			if g.Router.Chain() == chain {
				g.suspect(detect.Slow, index, query.SentTo(), q, query)
				if patience >= route.FirstTurn {
					spent = append(spent, joined)
				}
				patience *= 2 // and again then, in case a probe gets lost
			}
			continue
		}
		switch {
		case errors.Is(result.Err, coalesce.ErrReturned):
			g.Reporter.CountQuery(ctx, report.Refused)
			// dnsmasq takes SERVFAIL for the answer, but after REFUSED it asks its other servers.
			return reply.Failure(r, dns.RcodeRefused, result.Err.Error())
		case source == route.LastResort:
			if rule.Recent.Add(result.Answered()); !result.Answered() {
				return g.fail(ctx, r, chain, index, rule)
			}
		case result.Answered():
			g.observe(&chain.Plans[index], index, r, query, result)
		default:
			g.suspect(detect.Failed, index, query.SentTo(), q, query)
			if rule.Replaceable {
				g.awaitCheck(ctx, server{index, result.Upstream})
			}
			spent = append(spent, joined)
			if _, next := g.Router.Chain().RouteAfter(spent, index, q); chain.Plans[index].LeaveOutDown && !slices.Contains(spent, next) {
				continue
			}
		}
		if query.Shared {
			g.Reporter.CountQuery(ctx, report.Shared)
		}
		return result
	}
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
func (g *Guard) fail(ctx context.Context, r *dns.Msg, chain *forwarder.Chain, index int, rule *route.Rule) reply.Result {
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
