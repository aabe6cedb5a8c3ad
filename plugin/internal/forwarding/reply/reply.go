// Package reply has the small pieces for writing, faking and failing DNS responses.
package reply

import (
	"fmt"
	"net/http"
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
func Failure(r *dns.Msg, rcode int, reason string) *Result {
	m := new(dns.Msg).SetRcode(r, rcode)
	m.RecursionAvailable = true
	Explain(m, r, reason)
	return &Result{Msg: m}
}

// Result is how a try, or a whole query, has ended.
type Result struct {
	Msg      *dns.Msg // nil after an error
	Rcode    int      // what goes with Err
	Err      error
	Upstream string // as host:port
	Fallback bool   // that upstream is a fallback
}

// Answered reports whether the response is NOERROR or NXDOMAIN.
func (r *Result) Answered() bool {
	return r.Msg != nil && (r.Msg.Rcode == dns.RcodeSuccess || r.Msg.Rcode == dns.RcodeNameError)
}

// Unsendable reports whether the query itself is at fault, so that no upstream could be sent it.
func (r *Result) Unsendable() bool { return r.Err != nil && r.Rcode != dns.RcodeServerFailure }

// For returns a copy of a result with a response, for another query with the same question. It has that query's ID and letter case.
func (r *Result) For(query *dns.Msg) *Result {
	r = new(*r)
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

// HTTPError is the status with which a DNS-over-HTTPS server has turned a query down.
type HTTPError int

func (e HTTPError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("HTTP %d %s", int(e), http.StatusText(int(e))))
}
