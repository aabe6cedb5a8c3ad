package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

func isProbe(q dns.Question) bool { return strings.HasPrefix(q.Name, "lg") }

// healthy starts a server at the default interval, and returns once its first probe has found nothing.
func healthy(t *testing.T, options string) (*h.Server, *h.Mock) {
	s, relay := h.NewServer(t), h.NewMock(t, h.AnswerAs(h.Primary))
	s.Serve("loopguard {\nfallback %s\n%s\n}\nforward . %s", upstream(t, h.Fallback), options, relay.Addr)
	h.Eventually(t, "the first probe", func() bool { return len(relay.Seen(isProbe)) > 0 })
	return s, relay
}

func TestLoopThatAppearsIsFoundByTraffic(t *testing.T) {
	t.Parallel()
	s, relay := healthy(t, "")
	relay.Set(h.RelayTo(s.Addr))
	require.Equal(t, tally{h.Fallback: 60}, h.Tally(60, 2*time.Millisecond, func() h.Who { return h.Ask(s.Addr, "example.org") }))
	s.AwaitMetric(1, "upstream_looping", "zone=.", "type=")
	require.EqualValues(t, 1, s.Metric("upstream_looping"))
	require.EqualValues(t, 1, s.Metric("loops_detected_total"))
}

func TestQuerySwallowedByTheLoopIsRescued(t *testing.T) {
	t.Parallel()
	s, relay := healthy(t, "")
	relay.Set(h.If(h.FromClient, h.Drop, h.RelayTo(s.Addr)))
	require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"))
}

func TestLoopForOneSuffix(t *testing.T) {
	t.Parallel()
	nibbles := func(n int) string { return strings.Repeat("a.", n) + "ip6.arpa." }
	for name, c := range map[string]struct {
		suffix, asked, sibling string
		qtype                  uint16
	}{
		"reverse":   {"168.192.in-addr.arpa.", "1.168.192.in-addr.arpa", "1.10.in-addr.arpa", dns.TypePTR},
		"deep":      {nibbles(12), nibbles(31), "b." + nibbles(11), dns.TypePTR},
		"long name": {"db.internal.", strings.Repeat(strings.Repeat("x", 55)+".", 4) + "db.internal", "web.internal", dns.TypeA},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, relay := healthy(t, "interval 1s")
			relay.Set(h.If(h.Under(c.suffix), h.RelayTo(s.Addr), h.AnswerAs(h.Primary)))

			require.Equal(t, h.Fallback, h.AskType(s.Addr, c.asked, c.qtype))
			s.AwaitMetric(1, "upstream_looping", "zone="+c.suffix, "type=")
			require.EqualValues(t, 1, s.Metric("upstream_looping"))
			require.EqualValues(t, 1, s.Metric("fallback_active", "zone="+c.suffix))
			require.EqualValues(t, 0, s.Metric("fallback_active", "zone=."))
			require.Equal(t, h.Fallback, h.AskType(s.Addr, c.suffix, dns.TypeMX))
			require.Equal(t, h.Primary, h.AskType(s.Addr, c.sibling, c.qtype))

			relay.Set(h.AnswerAs(h.Primary))
			s.AwaitLine("loop gone")
			require.Equal(t, h.Primary, h.AskType(s.Addr, c.asked, c.qtype))
			require.Empty(t, s.Series("coredns_loopguard_", "zone="+c.suffix))
		})
	}
}

func TestLoopForOneType(t *testing.T) {
	t.Parallel()
	for _, qtype := range []uint16{dns.TypeHTTPS, dns.TypeA, dns.TypeTXT} {
		name := dns.Type(qtype).String()
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, relay := healthy(t, "interval 1s")
			relay.Set(h.If(func(q dns.Question) bool { return q.Qtype == qtype }, h.RelayTo(s.Addr), h.AnswerAs(h.Primary)))

			require.Equal(t, h.Fallback, h.AskType(s.Addr, "example.org", qtype))
			s.AwaitLine(`forwarding loop.*zone "\." type ` + name)
			require.EqualValues(t, 1, s.Metric("upstream_looping", "zone=.", "type="+name))
			require.EqualValues(t, 0, s.Metric("upstream_looping", "type="))
			require.Equal(t, h.Fallback, h.AskType(s.Addr, "example.net", qtype))
			require.Equal(t, h.Primary, h.AskType(s.Addr, "example.org", dns.TypeAAAA))

			relay.Set(h.AnswerAs(h.Primary))
			s.AwaitLine("loop gone")
			require.Equal(t, h.Primary, h.AskType(s.Addr, "example.org", qtype))
		})
	}
}

func TestLoopOnlyOverTCPStaysConvicted(t *testing.T) {
	t.Parallel()
	s, relay := healthy(t, "interval 1s")
	relay.Set(func(r *dns.Msg, network string) *dns.Msg {
		if network == "tcp" {
			return h.RelayTo(s.Addr)(r, network)
		}
		return h.AnswerAs(h.Primary)(r, network)
	})
	response, _, err := (&dns.Client{Net: "tcp"}).Exchange(h.Query("example.org", dns.TypeA), s.Addr)
	require.NoError(t, err)
	require.Equal(t, h.Fallback, h.Identify(response))
	h.Eventually(t, "more probes than would acquit", func() bool { return s.MetricOrZero("probes_total", "result=looped") > 12 })
	require.Empty(t, s.Lines("loop gone"))
}

func TestTCPClientBehindAProxyIsProbedOverTCP(t *testing.T) {
	t.Parallel()
	s := h.NewServer(t)
	exchange := func(r *dns.Msg, _ string) *dns.Msg {
		conn, err := dns.Dial("tcp", s.Addr)
		if err != nil {
			return nil
		}
		defer conn.Close()
		_, _ = conn.Conn.Write([]byte("PROXY TCP4 192.0.2.7 192.0.2.8 1000 53\r\n"))
		response, _, _ := (&dns.Client{Net: "tcp"}).ExchangeWithConn(r, conn)
		return response
	}
	relay := h.NewMock(t, func(r *dns.Msg, network string) *dns.Msg {
		return map[string]h.Policy{"tcp": exchange, "udp": h.AnswerAs(h.Primary)}[network](r, network)
	})
	s.Serve("proxyproto {\nallow 127.0.0.1/32\n}\nmetadata\nloopguard {\nfallback %s\n}\nforward . %s", upstream(t, h.Fallback), relay.Addr)
	require.Equal(t, h.Fallback, h.Identify(exchange(h.Query("example.org", dns.TypeA), "")))
}

func TestLoopThatLosesTheMark(t *testing.T) {
	t.Parallel()
	for name, reply := range map[string]h.Policy{"stripped": h.Rcode(dns.RcodeNameError), "dropped": h.Drop} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := h.NewServer(t)
			relay := h.NewMock(t, func(r *dns.Msg, network string) *dns.Msg {
				h.RelayTo(s.Addr)(r, network)
				return reply(r, network)
			})
			s.Serve("cache\nloopguard {\nfallback %s\n}\nforward . %s", upstream(t, h.Fallback), relay.Addr)
			s.AwaitMetric(1, "upstream_looping", "zone=.", "type=")
		})
	}
}

func TestSlowLoopMakesOneLine(t *testing.T) {
	t.Parallel()
	s, relay := healthy(t, "")
	relay.Set(h.If(h.Under("corp.example."), h.After(1500*time.Millisecond, h.RelayTo(s.Addr)), h.AnswerAs(h.Primary)))
	stop := h.Stream(50*time.Millisecond, func() h.Who { return h.Ask(s.Addr, "corp.example") })
	s.AwaitLine("code=forwarding-loop .*zone=corp.example. serving=fallback")
	stop()
	require.Len(t, s.Lines("plugin/loopguard"), 1)
}

func TestLoopDuringLameduck(t *testing.T) {
	t.Parallel()
	s, relay := h.NewServer(t), h.NewMock(t, h.AnswerAs(h.Primary))
	s.Serve("health %s {\nlameduck 1m\n}\nloopguard {\nfallback %s\n}\nforward . %s", h.FreeAddr(t), upstream(t, h.Fallback), relay.Addr)
	s.EnterLameduck()
	relay.Set(h.RelayTo(s.Addr))
	require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"))
	s.AwaitMetric(1, "upstream_looping", "zone=.", "type=")
}

func TestTrackedSuffixesAreBounded(t *testing.T) {
	t.Parallel()
	s, relay := healthy(t, "")
	relay.Set(h.If(func(q dns.Question) bool { return strings.Contains(q.Name, ".bad") }, h.RelayTo(s.Addr), h.AnswerAs(h.Primary)))
	next := make(chan int, 100)
	for i := range cap(next) {
		next <- i
	}
	h.Tally(cap(next), 50*time.Millisecond, func() h.Who { return h.Ask(s.Addr, fmt.Sprintf("bad%d.example", <-next)) })
	s.AwaitLine("which is the limit")
	s.AwaitMetric(64, "upstream_looping")
	require.Equal(t, h.Primary, h.Ask(s.Addr, "good.example"))

	relay.Set(h.RelayTo(s.Addr))
	require.Equal(t, h.Fallback, h.Ask(s.Addr, "good.example"), "a loop of the whole zone still fits")
	s.AwaitMetric(1, "upstream_looping")
}

func TestUnprovableLoopDiesOut(t *testing.T) {
	t.Parallel()
	twice := func(to string) h.Policy {
		return func(r *dns.Msg, network string) *dns.Msg {
			go h.After(20*time.Millisecond, h.RelayTo(to))(r.Copy(), network)
			return h.RelayTo(to)(r, network)
		}
	}
	for name, c := range map[string]struct {
		back   func(string) h.Policy
		copies int
		probes h.Policy
	}{
		"probes answered":    {h.RelayTo, 1, h.AnswerAs(h.Primary)},
		"probes dropped":     {h.RelayTo, 1, h.Drop},
		"queries duplicated": {twice, 2, h.Drop},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, relay := healthy(t, "")
			relay.Set(h.If(h.FromClient, c.back(s.Addr), c.probes))
			ask := func() h.Who {
				return h.Identify(h.Exchange(s.Addr, h.Query(h.Unique("example.org"), dns.TypeA), 10*time.Second))
			}
			require.Equal(t, tally{h.ServFail: 120}, h.Tally(120, 50*time.Millisecond, ask))

			sent := len(relay.Seen(h.FromClient))
			t.Logf("%.1f returning queries for each client query", float64(sent*c.copies)/120)
			require.Less(t, sent*c.copies, 10*120)
			time.Sleep(3 * time.Second)
			require.Len(t, relay.Seen(h.FromClient), sent, "it has died out")
			require.EqualValues(t, 0, s.Metric("upstream_looping"), "suspicion diverts nothing")

			relay.Set(h.AnswerAs(h.Primary))
			require.Equal(t, h.Primary, ask())
		})
	}
}

func TestServersThatPointAtEachOtherSettle(t *testing.T) {
	t.Parallel()
	primary, fallback := upstream(t, h.Primary), upstream(t, h.Fallback)
	for name, c := range map[string]struct {
		fallbackA, fallbackB, also string
		want                       h.Who
	}{
		"both have a fallback":       {fallback, fallback, "", h.Fallback},
		"one has a fallback":         {fallback, "/dev/null", "", h.Fallback},
		"both have another upstream": {fallback, fallback, primary, h.Primary},
		"neither has anything":       {"/dev/null", "/dev/null", "", h.ServFail},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b := h.NewServer(t), h.NewServer(t)
			const body = "loopguard {\nfallback %s\ninterval 1s\n}\nforward . %s %s"
			a.Serve(body, c.fallbackA, b.Addr, c.also)
			b.Serve(body, c.fallbackB, a.Addr, c.also)
			a.AwaitMetric(1, "upstream_looping", "type=")
			time.Sleep(9 * time.Second) // time for one acquittal
			changes := len(a.Lines("plugin/loopguard")) + len(b.Lines("plugin/loopguard"))

			for _, s := range []*h.Server{a, b} {
				require.Equal(t, tally{c.want: 40}, h.Tally(40, 100*time.Millisecond, func() h.Who { return h.Ask(s.Addr, "example.org") }))
			}
			require.Empty(t, a.Lines("loop gone"))
			require.Equal(t, changes, len(a.Lines("plugin/loopguard"))+len(b.Lines("plugin/loopguard")))
		})
	}
}

func TestCacheBeforeALoopingTierBlamesNothing(t *testing.T) {
	t.Parallel()
	tier, cache := h.NewServer(t), h.NewServer(t)
	tier.Serve("loopguard {\nfallback %s\n}\nforward . %s", upstream(t, h.Fallback), tier.Addr)
	cache.Serve("cache\nloopguard {\nfallback %s\ninterval 1s\n}\nforward . %s", upstream(t, h.Second), tier.Addr)
	require.Equal(t, tally{h.Fallback: 20}, h.AskMany(cache.Addr, "example.org", 20))
	h.Eventually(t, "two probes", func() bool { return cache.MetricOrZero("probes_total", "to="+tier.Addr, "result=answered") >= 2 })
	require.Empty(t, cache.Lines("plugin/loopguard"))
}
