package guard

import (
	"net/netip"
	"time"

	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/loops/detect"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// answerProbe returns the response to a probe, or nil for a query that is to be forwarded like any other.
func (g *Guard) answerProbe(w dns.ResponseWriter, r *dns.Msg) *dns.Msg {
	name, isProbe := probe.Parse(r.Question[0].Name)
	if !isProbe || r.Question[0].Qclass != dns.ClassINET {
		return nil
	}
	arrival := detect.Arrival{Name: name, Type: r.Question[0].Qtype, TCP: (&request.Request{W: w}).Proto() == "tcp", From: host.AddressOf(w)}
	var handling detect.Handling
	var relayed detect.Probe
	g.withDetector(func(now time.Time) { handling, relayed = g.detector.Arrived(now, arrival) })
	g.post(func(time.Time) {}) // to have what follows from it carried out
	switch handling {
	case detect.Forward:
		return nil
	case detect.Relay:
		select {
		case g.relaying <- struct{}{}:
			defer func() { <-g.relaying }()
			return probe.Answer(r, g.send(relayed))
		default:
			return nil
		}
	}
	return probe.Answer(r, probe.Reply{Kind: verdict.Clean, Marked: handling == detect.Mark})
}

func (g *Guard) send(p detect.Probe) probe.Reply {
	if to := g.pool.Routing().Upstream(p.Key); to != nil {
		return to.SendProbe(p.Name.Query(p.Type), p.TCP, p.Routine)
	}
	return probe.Read(nil)
}

func (g *Guard) suspect(s detect.Suspect) {
	g.post(func(now time.Time) { g.detector.Suspect(now, s) })
}

func (g *Guard) isReturner(client netip.Addr) bool {
	_, found := (*g.returners.Load())[client]
	return found
}
