package test

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

// loopguard carries out some of forward's options itself. Each test here wants the same of it as of stock CoreDNS.

var transports = []string{"udp", "tcp", "tls", "https", "quic"}

// farm is upstreams that are reached over one transport.
type farm struct {
	mocks   []*h.Mock
	to      []string
	options string // that the transport needs
}

// newFarm has a closed port for a nil policy.
func newFarm(t *testing.T, transport string, policies ...h.Policy) (f farm) {
	cert, front, blocks := h.NewCert(t, h.Tomorrow(), "127.0.0.1"), h.NewServer(t), ""
	scheme := map[string]string{"udp": "dns", "tcp": "dns", "tls": "tls", "https": "https", "quic": "quic"}[transport]
	f.options = map[string]string{"tcp": "force_tcp"}[transport]
	if scheme != "dns" {
		f.options = "tls " + cert.File
	}
	for _, policy := range policies {
		mock := h.NewMock(t, policy)
		switch front.Addr = h.FreeAddr(t); {
		case policy == nil:
		case scheme == "dns":
			front.Addr = mock.Addr
		default:
			blocks += front.Block(scheme+"://.", "tls %s %s\nforward . %s {\nmax_fails 0\nread_timeout 30s\n}", cert.File, cert.KeyFile, mock.Addr)
		}
		f.mocks, f.to = append(f.mocks, mock), append(f.to, scheme+"://"+front.Addr)
	}
	if front.Binary = h.Stock(t); blocks != "" {
		front.Start(blocks)
	}
	return f
}

func (f farm) serve(s *h.Server, options, after string) {
	s.Serve("loop\nforward example.org %s {\n%s\n%s\n}\n%s", strings.Join(f.to, " "), f.options, options, after)
}

// tries returns how many clients' queries each upstream has had.
func (f farm) tries() (counts []int) {
	for _, mock := range f.mocks {
		counts = append(counts, len(mock.Seen(h.FromClient)))
	}
	return counts
}

// withoutResends leaves the upstreams only the tries that forward makes.
func withoutResends(s *h.Server) *h.Server {
	s.Env = append(s.Env, "LOOPGUARD_RESEND=off")
	return s
}

func overEach(t *testing.T, transports []string, test func(t *testing.T, s *h.Server, transport string)) {
	t.Parallel()
	for _, transport := range transports {
		t.Run(transport, func(t *testing.T) {
			h.BesideStock(t, func(t *testing.T, s *h.Server) { test(t, s, transport) })
		})
	}
}

func askPatiently(s *h.Server) h.Who { return askName(s, h.Unique("example.org"), h.Patience)() }

func TestOptionsActAsOnStock(t *testing.T) {
	t.Parallel()
	type (
		policies = []h.Policy
		answers  = []h.Who
	)
	a, b, c := h.AnswerAs(h.Primary), h.AnswerAs(h.Second), h.AnswerAs(h.Fallback)
	fails, refuses, denies, empty := h.Rcode(dns.RcodeServerFailure), h.Rcode(dns.RcodeRefused), h.Rcode(dns.RcodeNameError), h.Rcode(dns.RcodeSuccess)
	later := "forward . " + upstream(t, h.Private)
	const quick = "read_timeout 1s\n" // which DoH ignores
	for name, c := range map[string]struct {
		upstreams      policies
		options, after string
		want           answers
		tries          []int
	}{
		"policy sequential":           {policies{a, b}, "", "", answers{h.Primary, h.Primary, h.Primary}, []int{3, 0}},
		"policy round_robin":          {policies{a, b, c}, "policy round_robin", "", answers{h.Second, h.Fallback, h.Primary, h.Second}, []int{1, 2, 1}},
		"round_robin after a failure": {policies{a, b, fails}, "policy round_robin\nfailover SERVFAIL", "", answers{h.Second, h.Primary, h.Primary}, []int{2, 1, 1}},
		"a closed port":               {policies{nil, b}, quick, "", answers{h.Second}, []int{0, 1}},
		"a timeout":                   {policies{h.Drop, b}, quick, "", answers{h.Second}, []int{1, 1}},
		"two attempts by default":     {policies{h.Drop}, quick, "", answers{h.ServFail}, []int{2}},
		"max_connect_attempts 1":      {policies{h.Drop, b}, quick + "max_connect_attempts 1", "", answers{h.ServFail}, []int{1, 0}},
		"max_connect_attempts 3":      {policies{h.Drop, h.Drop}, quick + "max_connect_attempts 3", "", answers{h.ServFail}, []int{2, 1}},
		"no try starts after 5 s":     {policies{h.Drop}, "max_connect_attempts 0", "", answers{h.ServFail}, []int{3}},
		"no failover":                 {policies{fails, b}, "", "", answers{h.ServFail}, []int{1, 0}},
		"failover":                    {policies{fails, denies, c}, "failover SERVFAIL NXDOMAIN", "", answers{h.Fallback}, []int{1, 1, 1}},
		"failover to the last":        {policies{fails, refuses}, "failover SERVFAIL REFUSED", "", answers{"REFUSED"}, []int{1, 1}},
		"failover before next":        {policies{fails, fails}, "failover SERVFAIL\nnext SERVFAIL", later, answers{h.Private}, []int{1, 1}},
		"next":                        {policies{denies, b}, "next REFUSED nxdomain", later, answers{h.Private}, []int{1, 0}},
		"next for another rcode":      {policies{fails}, "next NXDOMAIN", later, answers{h.ServFail}, []int{1}},
		"next is not for an error":    {policies{nil}, quick + "next SERVFAIL", later, answers{h.ServFail}, []int{0}},
		"next with no later forward":  {policies{denies}, "next NXDOMAIN", "whoami", answers{h.NXDomain}, []int{1}},
		"next past the last forward":  {policies{denies}, "next NXDOMAIN", "forward other.example 127.0.0.1:1\nwhoami", answers{"NOERROR"}, []int{1}},
		"next_on_nodata":              {policies{empty, a}, "policy round_robin\nnext_on_nodata", later, answers{h.Primary, h.Private}, []int{1, 1}},
		"except":                      {policies{a}, "except org", later, answers{h.Private}, []int{0}},
	} {
		t.Run(name, func(t *testing.T) {
			overEach(t, transports, func(t *testing.T, s *h.Server, transport string) {
				c := c
				if transport == "quic" && c.upstreams[0] == nil { // QUIC takes all of the 5 s to give up on a closed port
					c.want, c.tries = answers{h.ServFail}, make([]int, len(c.upstreams))
				}
				f := newFarm(t, transport, c.upstreams...)
				f.serve(withoutResends(s), "policy sequential\nmax_fails 0\n"+c.options, c.after)
				var got answers
				for range c.want {
					got = append(got, askPatiently(s))
				}
				require.Equal(t, c.want, got)
				require.Equal(t, c.tries, f.tries())
			})
		})
	}
}

func TestRandomPolicyUsesEachUpstream(t *testing.T) {
	h.BesideStock(t, func(t *testing.T, s *h.Server) {
		f := newFarm(t, "udp", h.AnswerAs(h.Primary), h.AnswerAs(h.Second), h.AnswerAs(h.Fallback))
		f.serve(s, "", "")
		require.Len(t, h.AskMany(s.Addr, "example.org", 150), 3)
		require.Greater(t, slices.Min(f.tries()), 20)
	})
}

// In CoreDNS 1.15.0, the health check for https:// has a data race of its own.
var healthChecked = []string{"udp", "tcp", "tls", "quic"}

func TestMaxFailsLeavesAnUpstreamOutAndLetsItBack(t *testing.T) {
	overEach(t, healthChecked, func(t *testing.T, s *h.Server, transport string) {
		f := newFarm(t, transport, h.Drop, h.AnswerAs(h.Second))
		f.serve(withoutResends(s), "policy sequential\nmax_fails 1\nhealth_check 10ms\nread_timeout 1s", "")
		require.Equal(t, h.Second, askPatiently(s))
		h.Eventually(t, "three failed health checks", func() bool { return s.MetricOrZero("coredns_proxy_healthcheck_failures_total") > 2 })
		require.Equal(t, h.Second, askPatiently(s))
		require.Equal(t, []int{1, 2}, f.tries())
		require.Zero(t, s.Metric("coredns_forward_healthcheck_broken_total"))

		f.mocks[0].Set(h.AnswerAs(h.Primary))
		h.Eventually(t, "its return", func() bool { return askPatiently(s) == h.Primary })
	})
}

func TestEveryUpstreamFailsTheHealthCheck(t *testing.T) {
	t.Parallel()
	for option, want := range map[string]h.Who{"max_fails 1": h.Primary, "max_fails 1\nfailfast_all_unhealthy_upstreams": h.ServFail} {
		t.Run(option, func(t *testing.T) {
			overEach(t, healthChecked, func(t *testing.T, s *h.Server, transport string) {
				f := newFarm(t, transport, h.Drop)
				f.serve(withoutResends(s), "health_check 10ms\nread_timeout 1s\n"+option, "")
				require.Equal(t, h.ServFail, askPatiently(s))
				h.Eventually(t, "three failed health checks", func() bool { return s.MetricOrZero("coredns_proxy_healthcheck_failures_total") > 2 })
				tries, broken := f.tries()[0], s.Metric("coredns_forward_healthcheck_broken_total")

				require.Equal(t, h.ServFail, askPatiently(s))
				f.mocks[0].Set(h.If(h.FromClient, h.AnswerAs(h.Primary), h.Drop))
				require.Equal(t, want, askPatiently(s))
				require.Equal(t, map[h.Who]int{h.Primary: 2}[want], f.tries()[0]-tries, "one try for each query, or none")
				require.Equal(t, broken+2, s.Metric("coredns_forward_healthcheck_broken_total"))
			})
		})
	}
}

func TestMaxConcurrentRefusesTheRest(t *testing.T) {
	overEach(t, transports, func(t *testing.T, s *h.Server, transport string) {
		release := make(chan struct{})
		f := newFarm(t, transport, forClients(func(r *dns.Msg, network string) *dns.Msg {
			<-release
			return h.AnswerAs(h.Primary)(r, network)
		}))
		f.serve(withoutResends(s), "max_fails 0\nmax_concurrent 3", "")
		var refused atomic.Int32
		require.Equal(t, tally{h.Primary: 3, "REFUSED": 7}, h.Tally(10, time.Millisecond, func() h.Who {
			who := askPatiently(s)
			if who != h.Primary && refused.Add(1) == 7 {
				close(release)
			}
			return who
		}))
		require.EqualValues(t, 7, s.Metric("coredns_forward_max_concurrent_rejects_total"))
	})
}

func TestQueryThatCannotBeSentIsNotRetried(t *testing.T) {
	h.BesideStock(t, func(t *testing.T, s *h.Server) {
		f := newFarm(t, "quic", h.AnswerAs(h.Primary))
		s.Serve("loop\nforward example.org %s %s {\n%s\npolicy sequential\n}", f.to[0], upstream(t, h.Second), f.options)
		require.EqualValues(t, "NOTIMP", h.AskType(s.Addr, "example.org", dns.TypeAXFR))
	})
}

// proxying has relay carry each TCP connection on to addr, after a delay.
func proxying(t *testing.T, addr string, delay time.Duration, relay func(client, server net.Conn)) string {
	listener, err := net.Listen("tcp", h.FreeAddr(t))
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go func(client net.Conn) {
				defer client.Close()
				time.Sleep(delay)
				if server, err := net.Dial("tcp", addr); err == nil {
					defer server.Close()
					relay(client, server)
				}
			}(client)
		}
	}()
	return listener.Addr().String()
}

// delaying makes each connection to addr take longer to set up.
func delaying(t *testing.T, addr string, delay time.Duration) string {
	return proxying(t, addr, delay, func(client, server net.Conn) {
		go func() { _, _ = io.Copy(server, client) }()
		_, _ = io.Copy(client, server)
	})
}

func TestTimeForATLSHandshake(t *testing.T) {
	t.Parallel()
	for options, want := range map[string]h.Who{"max_connect_attempts 2": h.Second, "max_connect_attempts 1": h.Primary} {
		t.Run(options, func(t *testing.T) {
			h.BesideStock(t, func(t *testing.T, s *h.Server) {
				cert := h.NewCert(t, h.Tomorrow(), "127.0.0.1")
				slow := delaying(t, h.NewTLSMock(t, cert, h.AnswerAs(h.Primary)).Addr, 3200*time.Millisecond)
				s.Serve("loop\nforward example.org tls://%s %s {\ntls %s\npolicy sequential\n%s\n}", slow, upstream(t, h.Second), cert.File, options)
				require.Equal(t, want, askPatiently(s), "half of 5 s if there may be another attempt")
			})
		})
	}
}

func TestSlowTLSUpstreamKeepsItsConnection(t *testing.T) {
	t.Parallel()
	for _, guard := range []string{"", "true"} {
		t.Run(fmt.Sprint("fallback_when_down=", guard), func(t *testing.T) {
			h.BesideStock(t, func(t *testing.T, s *h.Server) {
				cert := h.NewCert(t, h.Tomorrow(), "127.0.0.1")
				far := h.NewTLSMock(t, cert, h.After(250*time.Millisecond, h.AnswerAs(h.Primary)))
				s.Env = []string{"LOOPGUARD_FALLBACK_WHEN_DOWN=" + guard}
				s.Serve("loop\nforward example.org tls://%s {\ntls %s\n}", delaying(t, far.Addr, 1800*time.Millisecond), cert.File)
				for range 15 {
					require.Equal(t, h.Primary, askPatiently(s))
				}
				require.LessOrEqual(t, far.Peers(), 3, "the clients', the routine probe's, and one for a hiccup of this machine")
				require.Empty(t, s.Lines("plugin/loop"))
			})
		})
	}
}
