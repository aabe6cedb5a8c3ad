// Package reply has the small pieces for writing, faking and failing DNS responses.
package reply

import (
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// Write sends m and returns what tells CoreDNS that the client has its answer.
// Like forward, it does not report a client that has gone away.
func Write(w dns.ResponseWriter, m *dns.Msg) (int, error) {
	_ = w.WriteMsg(m)
	return dns.RcodeSuccess, nil
}

// Failure returns a response with the reason as an Extended DNS Error.
func Failure(r *dns.Msg, rcode int, reason string) Result {
	m := new(dns.Msg).SetRcode(r, rcode)
	m.RecursionAvailable = true
	Explain(m, r, reason)
	return Result{Msg: m}
}

// Result is how a forward dealt with a query.
type Result struct {
	Msg      *dns.Msg // nil after an error, or if PassOn is set
	Rcode    int      // what goes with Err
	Err      error
	PassOn   bool   // the option `next` gives the query to the following forward
	Upstream string // the last one tried, as host:port
	// PassedOver are those that failed before it. Nobody changes it.
	PassedOver []string
}

// Attempt is told how one run of a forward goes.
type Attempt interface {
	// MaySend is called before each try, with the upstream's host:port. If it returns false, forward gives up.
	MaySend(upstream string) bool
	Finish(Result)
}

// Answered reports whether asking again could bring nothing better.
func (r Result) Answered() bool {
	return r.PassOn || r.Msg != nil && (r.Msg.Rcode == dns.RcodeSuccess || r.Msg.Rcode == dns.RcodeNameError)
}

// For returns a copy for another query with the same question, with that query's ID and letter case.
func (r Result) For(query *dns.Msg) Result {
	if r.Msg == nil {
		return r
	}
	r.Msg = r.Msg.Copy()
	r.Msg.Id = query.Id
	if name := query.Question[0].Name; len(r.Msg.Question) > 0 && r.Msg.Question[0].Name != name {
		r.Msg.Question[0].Name = name
		for _, record := range slices.Concat(r.Msg.Answer, r.Msg.Ns, r.Msg.Extra) {
			if header := record.Header(); strings.EqualFold(header.Name, name) {
				header.Name = name
			}
		}
	}
	return r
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
