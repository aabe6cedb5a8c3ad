package stale

import (
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

// ttl has clients and the cache plugin ask again soon. It is that plugin's least.
const ttl = 5

// Shelf is one forward's part of a Store. A nil one keeps nothing.
type Shelf struct {
	store  *Store
	seed   maphash.Seed // which keeps it apart from the other shelves
	keep   time.Duration
	except []string
}

// Shelf returns one that gives responses up to keep past their TTL, but none under the zones in except.
// It has those of before, unless that is nil.
func (s *Store) Shelf(before *Shelf, keep time.Duration, except []string) *Shelf {
	shelf := &Shelf{s, maphash.MakeSeed(), keep, except}
	if before != nil {
		shelf.seed = before.seed
	}
	return shelf
}

// key is not ok for a query whose response may be meant for its sender alone, as with a client subnet.
func (s *Shelf) key(r *dns.Msg) (key uint64, ok bool) {
	if s == nil || r.Opcode != dns.OpcodeQuery || len(r.Question)+len(r.Answer)+len(r.Ns) > 1 {
		return 0, false
	}
	q, opt, extra := r.Question[0], r.IsEdns0(), len(r.Extra)
	if opt != nil && !slices.ContainsFunc(opt.Option, mayShapeAnswer) {
		extra--
	}
	if extra > 0 || q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR || dnsname.UnderAny(q.Name, s.except) {
		return 0, false
	}
	type question struct {
		dns.Question
		rd, cd, do bool
	}
	q.Name = strings.ToLower(q.Name)
	return maphash.Comparable(s.seed, question{q, r.RecursionDesired, r.CheckingDisabled, opt != nil && opt.Do()}), true
}

func mayShapeAnswer(option dns.EDNS0) bool {
	code := option.Option()
	return code != dns.EDNS0COOKIE && code != dns.EDNS0PADDING && code != dns.EDNS0TCPKEEPALIVE && code != dns.EDNS0NSID
}

// Put takes an answer or a denial to r, which was sent at that time. One that is not final, or not whole, only displaces the last.
func (s *Shelf) Put(r, response *dns.Msg, asked time.Time, final bool) {
	key, ok := s.key(r)
	if !ok {
		return
	}
	e := entry{asked: asked.Sub(s.store.began)}
	if final && !response.Truncated {
		kept := dns.Msg{MsgHdr: response.MsgHdr, Question: r.Question, Answer: response.Answer, Ns: response.Ns}
		e.wire, _ = kept.Pack()
		e.expiry = e.asked + time.Duration(lowestTTL(response))*time.Second
	}
	s.store.put(key, e, len(response.Answer) > 0)
}

func lowestTTL(m *dns.Msg) (lowest uint32) {
	first := true
	for _, section := range [...][]dns.RR{m.Answer, m.Ns} {
		for _, record := range section {
			seconds := record.Header().Ttl
			if soa, ok := record.(*dns.SOA); ok {
				seconds = min(seconds, soa.Minttl)
			}
			if first || seconds < lowest {
				lowest, first = seconds, false
			}
		}
	}
	return lowest
}

// Get returns the last response to r's question, made out to r, or nil.
func (s *Shelf) Get(r *dns.Msg, now time.Time) *dns.Msg {
	key, ok := s.key(r)
	if !ok {
		return nil
	}
	e, m := s.store.get(key), new(dns.Msg)
	if e.wire == nil || now.Sub(s.store.began)-e.expiry > s.keep || m.Unpack(e.wire) != nil {
		return nil
	}
	for _, record := range slices.Concat(m.Answer, m.Ns) {
		record.Header().Ttl = ttl
	}
	opt := r.IsEdns0()
	m.Authoritative, m.AuthenticatedData = false, m.AuthenticatedData && (r.AuthenticatedData || opt != nil && opt.Do())
	if opt != nil {
		code := dns.ExtendedErrorCodeStaleAnswer
		if m.Rcode == dns.RcodeNameError {
			code = dns.ExtendedErrorCodeStaleNXDOMAINAnswer
		}
		m.SetEdns0(opt.UDPSize(), opt.Do()).IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_EDE{InfoCode: code}}
	}
	return (&reply.Result{Msg: m}).For(r).Msg
}
