package guard

import (
	"context"

	"github.com/coredns/coredns/plugin/metrics"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/probe"
	"github.com/loopguard/loopguard/plugin/internal/reply"
	"github.com/loopguard/loopguard/plugin/internal/report"
	"github.com/loopguard/loopguard/plugin/internal/route"
)

// ServeDNS does the work of the block's forward directives.
func (g *Guard) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if name, isProbe := probe.Parse(r.Question[0].Name); isProbe && g.takeProbe(name, w, r.Question[0]) {
		return probe.Answer(w, r)
	}
	return g.forward(ctx, w, r)
}

func (g *Guard) forward(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	leg := g.router.Chain().Pick(r.Question[0].Name, r.Question[0].Qtype)
	switch {
	case leg == nil:
		return g.router.ServeTail(ctx, w, r)
	case leg.Fails(r.Question[0]):
		g.countRouted(ctx, route.Nobody)
		return leg.ServeDNS(ctx, w, r)
	case leg.Source.IsFallback():
		g.countRouted(ctx, leg.Source)
	}
	return g.table.Serve(ctx, w, r, leg)
}

func (g *Guard) countRouted(ctx context.Context, source route.Source) {
	if source == route.Nobody {
		g.metrics.CountQuery(metrics.WithServer(ctx), report.Failed)
	} else if source.IsFallback() {
		g.metrics.CountQuery(metrics.WithServer(ctx), report.Fallback)
	}
}

// Explaining returns a writer that puts the Extended DNS Error back on a SERVFAIL of ours.
// It goes in front of the cache plugin, which strips EDNS from every response.
func (g *Guard) Explaining(w dns.ResponseWriter, r *dns.Msg) dns.ResponseWriter {
	chain := g.router.Chain()
	if !chain.Failing() {
		return w
	}
	if leg := chain.Pick(r.Question[0].Name, r.Question[0].Qtype); leg != nil && leg.Fails(r.Question[0]) {
		return &explainingWriter{w, r, leg.Reason()}
	}
	return w
}

type explainingWriter struct {
	dns.ResponseWriter
	request *dns.Msg
	reason  string
}

func (w *explainingWriter) WriteMsg(m *dns.Msg) error {
	// The kubernetes plugin's SERVFAIL before its first sync is authoritative, and is not ours to explain.
	if m.Rcode == dns.RcodeServerFailure && m.RecursionAvailable {
		reply.Explain(m, w.request, w.reason)
	}
	return w.ResponseWriter.WriteMsg(m)
}
