package probe

import (
	"context"
	"net"

	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/reply"
	"github.com/loopguard/loopguard/plugin/internal/verdict"
)

// Send asks one upstream, through a forward that has only that one, and waits for the reply.
func Send(ctx context.Context, upstream plugin.Handler, name Name, qtype uint16, tcp bool) verdict.Reply {
	ctx, cancel := context.WithTimeout(ctx, Window)
	defer cancel()

	// forward picks UDP or TCP by the kind of its client's address.
	var client net.Addr = &net.UDPAddr{IP: net.IPv6loopback}
	if tcp {
		client = &net.TCPAddr{IP: net.IPv6loopback}
	}
	w := &reply.Capture{Local: client, Remote: client}
	_, err := upstream.ServeDNS(ctx, w, new(dns.Msg).SetQuestion(name.String(), qtype))
	switch {
	case err != nil || w.Msg == nil:
		return verdict.Silence
	case w.Msg.Rcode == dns.RcodeSuccess || w.Msg.Rcode == dns.RcodeNameError:
		return verdict.Clean
	default:
		return verdict.Failure
	}
}

// Answer replies to a probe that arrived. A middle box that gets no reply retries, or gives up on this server.
func Answer(w dns.ResponseWriter, r *dns.Msg) (int, error) {
	m := new(dns.Msg).SetRcode(r, dns.RcodeNameError)
	m.RecursionAvailable = true
	return reply.Write(w, m)
}
