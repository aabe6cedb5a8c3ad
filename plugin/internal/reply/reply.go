// Package reply has the small pieces for writing, faking and failing DNS responses.
package reply

import (
	"net"
	"slices"

	"github.com/miekg/dns"
)

// Write sends m and returns what tells CoreDNS that the client has its answer.
// Like forward, it does not report a client that has gone away.
func Write(w dns.ResponseWriter, m *dns.Msg) (int, error) {
	_ = w.WriteMsg(m)
	return dns.RcodeSuccess, nil
}

// Fail answers SERVFAIL, with the reason as an Extended DNS Error.
func Fail(w dns.ResponseWriter, r *dns.Msg, reason string) (int, error) {
	m := new(dns.Msg).SetRcode(r, dns.RcodeServerFailure)
	m.RecursionAvailable = true
	Explain(m, r, reason)
	return Write(w, m)
}

// Explain adds an Extended DNS Error to m, if the request r has EDNS and m has no such error yet.
func Explain(m, r *dns.Msg, reason string) {
	asked := r.IsEdns0()
	if asked == nil {
		return
	}
	if m.IsEdns0() == nil {
		m.SetEdns0(asked.UDPSize(), asked.Do())
	}
	opt := m.IsEdns0()
	if !slices.ContainsFunc(opt.Option, func(o dns.EDNS0) bool { return o.Option() == dns.EDNS0EDE }) {
		opt.Option = append(opt.Option, &dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeNoReachableAuthority, ExtraText: "loopguard: " + reason})
	}
}

// Capture is a dns.ResponseWriter that keeps the response. It has no connection, so it may outlive its client.
type Capture struct {
	Local, Remote net.Addr
	Msg           *dns.Msg
}

// CaptureFor returns a Capture that looks like w's client.
func CaptureFor(w dns.ResponseWriter) *Capture {
	return &Capture{Local: w.LocalAddr(), Remote: w.RemoteAddr()}
}

// WriteMsg keeps m.
func (c *Capture) WriteMsg(m *dns.Msg) error {
	c.Msg = m
	return nil
}

// Write keeps a packed response.
func (c *Capture) Write(wire []byte) (int, error) {
	c.Msg = new(dns.Msg)
	return len(wire), c.Msg.Unpack(wire)
}

// LocalAddr implements dns.ResponseWriter.
func (c *Capture) LocalAddr() net.Addr { return c.Local }

// RemoteAddr implements dns.ResponseWriter.
func (c *Capture) RemoteAddr() net.Addr { return c.Remote }

// Close implements dns.ResponseWriter.
func (*Capture) Close() error { return nil }

// TsigStatus implements dns.ResponseWriter.
func (*Capture) TsigStatus() error { return nil }

// TsigTimersOnly implements dns.ResponseWriter.
func (*Capture) TsigTimersOnly(bool) {}

// Hijack implements dns.ResponseWriter.
func (*Capture) Hijack() {}
