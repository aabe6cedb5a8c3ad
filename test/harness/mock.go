package harness

import (
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
)

// Who is the source of an answer, or else the name of its rcode, or Timeout.
type Who string

// The sources that a Mock can answer as, and the ways to get no answer.
const (
	Primary  Who = "primary"
	Second   Who = "second"
	Fallback Who = "fallback"
	Private  Who = "private"
	ServFail Who = "SERVFAIL"
	NXDomain Who = "NXDOMAIN"
	Timeout  Who = "timeout"
)

// Sources answer A queries with 192.0.2.N, where N is their place here, from 1.
var Sources = []Who{Primary, Second, Fallback, Private}

// Policy returns a Mock's response to a query, or nil for none.
type Policy func(r *dns.Msg, network string) *dns.Msg

// AnswerAs answers A queries with who's address, and others with an SOA that names who.
func AnswerAs(who Who) Policy {
	return func(r *dns.Msg, _ string) *dns.Msg {
		m := new(dns.Msg).SetReply(r)
		m.RecursionAvailable, m.Compress = true, true
		if q := r.Question[0]; q.Qtype == dns.TypeA {
			header := dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 30}
			m.Answer = []dns.RR{&dns.A{Hdr: header, A: net.IPv4(192, 0, 2, byte(slices.Index(Sources, who)+1))}}
		} else {
			header := dns.RR_Header{Name: ".", Rrtype: dns.TypeSOA, Class: dns.ClassINET, Ttl: 30}
			m.Ns = []dns.RR{&dns.SOA{Hdr: header, Ns: string(who) + ".", Mbox: ".", Minttl: 30}}
		}
		return m
	}
}

// Rcode answers with nothing but rcode.
func Rcode(rcode int) Policy {
	return func(r *dns.Msg, _ string) *dns.Msg { return new(dns.Msg).SetRcode(r, rcode) }
}

// Drop answers nothing.
func Drop(*dns.Msg, string) *dns.Msg { return nil }

// RelayTo passes queries on, with a new ID.
func RelayTo(addr string) Policy {
	return func(r *dns.Msg, network string) *dns.Msg {
		out := r.Copy()
		out.Id = dns.Id()
		m, _, err := (&dns.Client{Net: network, Timeout: 6 * time.Second}).Exchange(out, addr)
		if err != nil {
			return nil
		}
		m.Id, m.Compress = r.Id, true // unpacked, it may no longer fit the asker's buffer
		return m
	}
}

// After delays a policy.
func After(delay time.Duration, then Policy) Policy {
	return func(r *dns.Msg, network string) *dns.Msg {
		time.Sleep(delay)
		return then(r, network)
	}
}

// If chooses a policy by the question.
func If(test func(dns.Question) bool, then, otherwise Policy) Policy {
	return func(r *dns.Msg, network string) *dns.Msg {
		if test(r.Question[0]) {
			return then(r, network)
		}
		return otherwise(r, network)
	}
}

// Under is a test for If.
func Under(zone string) func(dns.Question) bool {
	return func(q dns.Question) bool { return dns.IsSubDomain(zone, q.Name) }
}

// FromClient tells the names that Unique makes from probes and health checks.
func FromClient(q dns.Question) bool { return strings.HasPrefix(strings.ToLower(q.Name), "host") }

const (
	maxMockBusy     = 2000 // so that a storm cannot take the machine with it
	maxMockRecorded = 100_000
)

// Mock is an upstream or a middle box, on UDP and TCP, or on TLS.
type Mock struct {
	Addr    string
	tls     *tls.Config
	servers []*dns.Server

	mu     sync.Mutex
	policy Policy
	seen   []dns.Question
	peers  map[string]bool
	busy   int
}

// NewMock starts a Mock on a free loopback port.
func NewMock(t testing.TB, policy Policy) *Mock { return MockAt(t, FreeAddr(t), policy) }

// MockAt starts a Mock on addr. It can share its port with a server on the wildcard address.
func MockAt(t testing.TB, addr string, policy Policy) *Mock {
	t.Helper()
	m := &Mock{Addr: addr, policy: policy}
	m.Open(t)
	return m
}

// NewTLSMock starts a Mock for DNS over TLS on a free loopback port.
func NewTLSMock(t testing.TB, cert Cert, policy Policy) *Mock {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(cert.File, cert.KeyFile)
	require.NoError(t, err)
	m := &Mock{Addr: FreeAddr(t), policy: policy, tls: &tls.Config{Certificates: []tls.Certificate{pair}}}
	m.Open(t)
	return m
}

// Open makes the Mock listen, which a new one does already.
func (m *Mock) Open(t testing.TB) {
	t.Helper()
	networks := []string{"udp", "tcp"}
	if m.tls != nil {
		networks = []string{"tcp-tls"}
	}
	for _, network := range networks {
		up := make(chan error, 2)
		server := &dns.Server{Addr: m.Addr, Net: network, TLSConfig: m.tls, ReusePort: true, UDPSize: 4096, Handler: m, NotifyStartedFunc: func() { up <- nil }}
		go func() { up <- server.ListenAndServe() }()
		require.NoError(t, <-up)
		m.servers = append(m.servers, server)
		t.Cleanup(func() { go func() { _ = server.Shutdown() }() })
	}
}

// Close closes the Mock's port and connections.
func (m *Mock) Close() {
	for _, server := range m.servers {
		_ = server.Shutdown()
	}
	m.servers = nil
}

// ServeDNS implements dns.Handler.
func (m *Mock) ServeDNS(w dns.ResponseWriter, r *dns.Msg) {
	m.mu.Lock()
	policy := m.policy
	if m.busy++; m.busy > maxMockBusy {
		policy = Drop
	}
	if len(m.seen) < maxMockRecorded {
		if m.seen = append(m.seen, r.Question[0]); m.peers == nil {
			m.peers = map[string]bool{}
		}
		m.peers[w.RemoteAddr().String()] = true
	}
	m.mu.Unlock()

	if response := policy(r, w.RemoteAddr().Network()); response != nil {
		_ = w.WriteMsg(response)
	}
	m.mu.Lock()
	m.busy--
	m.mu.Unlock()
}

// Set changes the policy.
func (m *Mock) Set(policy Policy) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.policy = policy
}

// Seen returns the questions so far that pass the test.
func (m *Mock) Seen(test func(dns.Question) bool) []dns.Question {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.seen), func(q dns.Question) bool { return !test(q) })
}

// Peers returns the number of connections or sockets that those questions have come from.
func (m *Mock) Peers() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.peers)
}
