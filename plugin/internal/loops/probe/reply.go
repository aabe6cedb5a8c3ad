package probe

import (
	"slices"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// markServer, in an SOA record, says that an answer is the one that the probe's own sender gave.
const markServer = "loopguard.invalid."

// Reply is what an upstream made of a probe.
type Reply struct {
	Kind   verdict.Reply
	Marked bool // it is the answer that we gave when the probe came back
	Own    bool // it has records that are not ours, so the upstream found an answer elsewhere
}

// Query returns the probe as a DNS query.
func (n Name) Query(qtype uint16) *dns.Msg {
	m := new(dns.Msg).SetQuestion(n.String(), qtype)
	m.CheckingDisabled = true // else a resolver that validates DNSSEC would hold back our unsigned answer
	return m
}

// Read classifies the response to a probe, which is nil if there was none.
func Read(m *dns.Msg) Reply {
	switch {
	case m == nil:
		return Reply{Kind: verdict.Silence}
	case m.Rcode != dns.RcodeSuccess && m.Rcode != dns.RcodeNameError:
		return Reply{Kind: verdict.Failure}
	}
	marked := slices.ContainsFunc(m.Ns, func(record dns.RR) bool {
		soa, ok := record.(*dns.SOA)
		return ok && dns.CanonicalName(soa.Ns) == markServer
	})
	return Reply{Kind: verdict.Clean, Marked: marked, Own: !marked && len(m.Answer)+len(m.Ns) > 0}
}

// Answer returns a response to the probe r that Read takes for as. So a reply keeps
// its meaning on the way back through the guards that relayed the probe under other names.
func Answer(r *dns.Msg, as Reply) *dns.Msg {
	m := new(dns.Msg).SetRcode(r, dns.RcodeNameError)
	m.RecursionAvailable = true
	// An SOA is the one record that forwarders pass on in a denial. Owned by the probe's name, it can replace no real one.
	soa := &dns.SOA{Hdr: dns.RR_Header{Name: r.Question[0].Name, Rrtype: dns.TypeSOA, Class: dns.ClassINET}, Ns: "upstream.invalid.", Mbox: "."}
	switch {
	case as.Kind != verdict.Clean:
		m.Rcode = dns.RcodeServerFailure
	case as.Marked:
		soa.Ns, m.Ns = markServer, []dns.RR{soa}
	case as.Own:
		m.Ns = []dns.RR{soa}
	}
	return m
}
