package guard

import (
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/exchange"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
)

// Front does what must happen before the block's cache, and returns the writer for the plugins to use.
// The cache would answer a probe that comes back, and it strips EDNS from responses.
func (g *Guard) Front(w dns.ResponseWriter, r *dns.Msg) dns.ResponseWriter {
	q := r.Question[0]
	if name, isProbe := probe.Parse(q.Name); isProbe {
		g.post(func(now time.Time) { g.detector.Seen(now, name, q.Qtype) })
		return w
	}
	if routing := g.pool.Routing(); routing.MayFail {
		if index := routing.Taker(0, q.Name); index >= 0 {
			if rule := routing.Route(index, q.Name, q.Qtype).Rule; rule.Source.MayFail() {
				return &explainingWriter{w, r, exchange.Reason(rule)}
			}
		}
	}
	return w
}

// explainingWriter puts the Extended DNS Error back on a SERVFAIL of ours.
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
