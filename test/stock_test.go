package test

import (
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

// Each test here is a setup that works on stock CoreDNS, and runs on it too, with the same Corefile.

func askName(s *h.Server, name string, timeout time.Duration) func() h.Who {
	return func() h.Who { return h.Identify(h.Exchange(s.Addr, h.Query(name, dns.TypeA), timeout)) }
}

// forClients leaves stock loop's own query, and forward's health checks, with a healthy upstream.
func forClients(policy h.Policy) h.Policy { return h.If(h.FromClient, policy, h.AnswerAs(h.Primary)) }

func TestRouterThatKnowsItsOwnHosts(t *testing.T) {
	h.BesideStock(t, func(t *testing.T, s *h.Server) {
		known := func(q dns.Question) bool { return q.Name == "nas.home.example." }
		router := h.NewMock(t, h.If(known, h.AnswerAs(h.Private), h.RelayTo(s.Addr)))
		s.Serve("loop\nforward home.example %s\nforward . %s", router.Addr, upstream(t, h.Primary))
		if !s.IsStock() {
			s.AwaitLine("code=forwarding-loop .*serving=looping")
		}
		for range 20 {
			require.Equal(t, h.Private, askName(s, "nas.home.example", h.ClientTimeout)())
		}
		require.Equal(t, h.Primary, h.Ask(s.Addr, "example.org"))
		if !s.IsStock() {
			require.Equal(t, h.ServFail, h.Ask(s.Addr, "home.example"))
			require.EqualValues(t, 1, s.Metric("usable_upstreams", "zone=home.example."), "so no critical alert")
			s.AwaitLine("code=forwarding-loop .*clients=answered")
		}
	})
}

func TestApplianceThatLooksUpEachName(t *testing.T) {
	for name, probes := range map[string]h.Policy{"healthy": h.AnswerAs(h.Primary), "no SOA": h.Rcode(dns.RcodeNameError), "probes dropped": h.Drop} {
		t.Run(name, func(t *testing.T) {
			h.BesideStock(t, func(t *testing.T, s *h.Server) {
				var known sync.Map
				up := h.NewMock(t, func(r *dns.Msg, network string) *dns.Msg {
					if _, seen := known.LoadOrStore(r.Question[0], true); !seen {
						go h.Exchange(s.Addr, r.Copy(), h.ClientTimeout) // sooner than the answer
					}
					return h.After(30*time.Millisecond, h.If(isProbe, probes, h.AnswerAs(h.Primary)))(r, network)
				})
				s.Env = []string{"LOOPGUARD_FALLBACK=" + upstream(t, h.Fallback)}
				s.Serve("cache 30\nloop\nforward . %s", up.Addr)
				require.Equal(t, tally{h.Primary: 50}, h.Tally(50, 100*time.Millisecond, func() h.Who { return h.Ask(s.Addr, "example.org") }))
				require.Empty(t, s.Lines("plugin/loop"))
			})
		})
	}
}

func TestBusyNameCountsAgainstMaxConcurrent(t *testing.T) {
	h.BesideStock(t, func(t *testing.T, s *h.Server) {
		up := h.NewMock(t, h.Drop)
		s.Serve("errors\nloop\nforward example.org %s {\nmax_concurrent 20\nread_timeout 8s\n}", up.Addr)
		require.Equal(t, tally{h.ServFail: 20, "REFUSED": 80}, h.Tally(100, 5*time.Millisecond, askName(s, h.Unique("example.org"), h.Patience)))
		require.EqualValues(t, 80, s.Metric("coredns_forward_max_concurrent_rejects_total"))
		require.Len(t, s.Lines("concurrent queries exceeded maximum 20$|maximum 20\n"), 80)
		require.Len(t, s.Lines(`host.*->`+up.Addr+`: i/o timeout`), 20)
	})
}

func TestOneNameWithManySubnets(t *testing.T) {
	h.BesideStock(t, func(t *testing.T, s *h.Server) {
		const count = 400
		var arrived atomic.Int32
		all := make(chan struct{})
		up := h.NewMock(t, forClients(func(r *dns.Msg, network string) *dns.Msg {
			if arrived.Add(1) == count {
				close(all)
			}
			<-all // so none is answered unless none waits for another
			return h.AnswerAs(h.Primary)(r, network)
		}))
		s.Serve("loop\nforward . %s {\nread_timeout 20s\n}", up.Addr)
		hot, next := h.Unique("example.org"), atomic.Int32{}
		require.Equal(t, tally{h.Primary: count}, h.Tally(count, 5*time.Millisecond, func() h.Who {
			n, query := next.Add(1), h.Query(hot, dns.TypeA).SetEdns0(1232, false)
			query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 24, Address: net.IPv4(10, byte(n>>8), byte(n), 0)}}
			return h.Identify(h.Exchange(s.Addr, query, 15*time.Second))
		}))
	})
}

func TestBusyNameFailsWhenForwardDoes(t *testing.T) {
	for name, c := range map[string]struct {
		policy h.Policy
		option string
	}{
		"SERVFAIL after 1 s": {h.After(time.Second, h.Rcode(dns.RcodeServerFailure)), ""},
		"read_timeout":       {h.Drop, "read_timeout 500ms"},
	} {
		t.Run(name, func(t *testing.T) {
			h.BesideStock(t, func(t *testing.T, s *h.Server) {
				s.Serve("loop\nforward . %s {\n%s\n}", h.NewMock(t, forClients(c.policy)).Addr, c.option)
				require.Equal(t, tally{h.ServFail: 100}, h.Tally(100, 50*time.Millisecond, askName(s, h.Unique("example.org"), 3500*time.Millisecond)))
			})
		})
	}
}

func TestStandbySeesNoName(t *testing.T) {
	for name, forwards := range map[string]string{
		"policy sequential": "forward . %s %s {\npolicy sequential\n}",
		"next":              "forward . %s {\nnext NXDOMAIN\n}\nforward . %s",
		"next, private":     "forward corp.example %s {\nnext NXDOMAIN\n}\nforward . %s",
	} {
		t.Run(name, func(t *testing.T) {
			h.BesideStock(t, func(t *testing.T, s *h.Server) {
				first, standby := h.NewMock(t, forClients(h.After(time.Second, h.AnswerAs(h.Primary)))), h.NewMock(t, h.AnswerAs(h.Second))
				s.Serve("loop\n"+forwards, first.Addr, standby.Addr)
				require.Equal(t, tally{h.Primary: 10}, h.AskMany(s.Addr, "payroll.corp.example", 10))
				require.Equal(t, !s.IsStock(), len(first.Seen(func(q dns.Question) bool { return isProbe(q) && strings.Contains(q.Name, "payroll") })) > 0)
				require.Empty(t, standby.Seen(h.Under("example.")))
			})
		})
	}
}

// This is why the chart has no shed. Once CoreDNS has changed it, measure shed again: see docs/floods.md.
func TestShedAnswersNothingDuringLameduck(t *testing.T) {
	h.BesideStock(t, func(t *testing.T, s *h.Server) {
		s.Serve("shed\nhealth %s {\nlameduck 1m\n}\nloop\nforward . %s", h.FreeAddr(t), upstream(t, h.Primary))
		require.Equal(t, h.Primary, h.Ask(s.Addr, "example.org"))
		s.EnterLameduck()
		require.Nil(t, h.Exchange(s.Addr, h.Query("example.org", dns.TypeA), time.Second))
	})
}
