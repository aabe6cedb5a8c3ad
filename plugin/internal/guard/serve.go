package guard

import (
	"context"

	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

// ServeDNS does the work of the block's forward directives.
func (g *Guard) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if g.pool.IsOwnCheck(r.Question[0].Name) {
		return dns.RcodeSuccess, nil // with no response, which would pass for the upstream's own
	}
	if answer := g.answerProbe(w, r); answer != nil {
		return reply.Write(w, answer)
	}
	return g.serveFrom(ctx, w, r, 0)
}

// serveFrom gives the query to the first forward, from start on, that takes it. Only `next` leads to a later one.
func (g *Guard) serveFrom(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, start int) (int, error) {
	if index := g.pool.Routing().Taker(start, r.Question[0].Name); index >= 0 {
		return g.forwards[index].ServeDNS(ctx, w, r)
	}
	name := "forward" // as in stock CoreDNS's "no next plugin found"
	if len(g.forwards) == 0 {
		name = "loopguard"
	}
	return plugin.NextOrFailure(name, g.Tail, ctx, w, r)
}
