package test

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

type tally = map[h.Who]int

func upstream(t *testing.T, who h.Who) string { return h.NewMock(t, h.AnswerAs(who)).Addr }

func loopTo(t *testing.T, s *h.Server) string { return h.NewMock(t, h.RelayTo(s.Addr)).Addr }

func TestLoopAtStart(t *testing.T) {
	t.Parallel()
	s, fallback := h.NewServer(t), upstream(t, h.Fallback)
	s.Serve("loopguard {\nfallback %s\n}\nforward . %s", fallback, s.Addr)

	require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"), "the very first query")
	line := s.AwaitLine(`forwarding loop`)
	require.Contains(t, line, fmt.Sprintf(`upstream %s (Corefile line 7) leads back to this server for zone ".". Using fallback %s.`, s.Addr, fallback))
	require.Contains(t, line, "own address")
	require.Equal(t, tally{h.Fallback: 50}, h.AskMany(s.Addr, "example.org", 50))
	require.Len(t, s.Lines("plugin/loopguard"), 1, "one line for one change")

	site := `{server="dns://` + s.Addr + `",`
	require.Equal(t, map[string]float64{
		`coredns_loopguard_upstream_looping` + site + `to="` + s.Addr + `",type="",view="",zone="."}`:   1,
		`coredns_loopguard_upstream_looping` + site + `to="` + fallback + `",type="",view="",zone="."}`: 0,
	}, s.Series("upstream_looping"))
	require.EqualValues(t, 1, s.Metric("fallback_active", "zone=."))
	require.EqualValues(t, 1, s.Metric("usable_upstreams", "zone=."))
	require.EqualValues(t, 1, s.Metric("loops_detected_total", "to="+s.Addr))
	require.Positive(t, s.Metric("probes_total", "to="+s.Addr, "result=looped"))
	require.GreaterOrEqual(t, s.Metric("queries_total", "action=fallback"), 51.0)
	require.EqualValues(t, 1, s.Metric("build_info"))
	s.AwaitMetric(1, "probes_total", "to="+fallback, "result=answered")
}

func TestEveryTransportIsProbed(t *testing.T) {
	t.Parallel()
	cert := h.NewCert(t, h.Tomorrow(), "127.0.0.1")
	for _, scheme := range []string{"dns", "tls", "https", "quic"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			s, relay := h.NewServer(t), h.NewServer(t)
			relay.Binary = h.Stock(t)
			secure, option := fmt.Sprintf("tls %s %s", cert.File, cert.KeyFile), "tls "+cert.File
			if scheme == "dns" {
				secure, option = "", "force_tcp"
			}
			relay.Start(relay.Block(scheme+"://.", "%s\nforward . %s", secure, s.Addr))
			s.Serve("loopguard {\nfallback %s\nallow_plaintext\n}\nforward . %s://%s {\n%s\n}", upstream(t, h.Fallback), scheme, relay.Addr, option)

			s.AwaitMetric(1, "upstream_looping", "to="+relay.Addr, "type=")
			require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"))
		})
	}
}

func TestRemainingUpstreamsComeBeforeFallbacks(t *testing.T) {
	t.Parallel()
	s := h.NewServer(t)
	s.Serve("loopguard {\nfallback %s\n}\nforward . %s %s %s", upstream(t, h.Fallback), s.Addr, upstream(t, h.Primary), upstream(t, h.Second))
	s.AwaitLine("forwarding loop.*Using upstream")

	got := h.AskMany(s.Addr, "example.org", 60)
	require.Equal(t, 60, got[h.Primary]+got[h.Second])
	require.Len(t, got, 2)
	require.EqualValues(t, 0, s.Metric("fallback_active"))
	require.EqualValues(t, 2, s.Metric("usable_upstreams"))
}

func TestLoopingFallbackIsLeftOut(t *testing.T) {
	t.Parallel()
	s := h.NewServer(t)
	bad := loopTo(t, s)
	s.Serve("loopguard {\nfallback %s %s\n}\nforward . %s", bad, upstream(t, h.Fallback), s.Addr)
	require.Equal(t, tally{h.Fallback: 30}, h.AskMany(s.Addr, "example.org", 30))
	s.AwaitLine("forwarding loop: fallback " + bad)
}

func TestNoUpstreamLeftFailsWithReason(t *testing.T) {
	t.Parallel()
	for name, cache := range map[string]string{"alone": "", "behind a cache": "cache 30"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := h.NewServer(t)
			s.Serve("errors\n%s\nhosts /dev/null {\n192.0.2.4 printer.lan\nfallthrough\n}\nloop\nforward . %s", cache, s.Addr)
			s.AwaitLine("forwarding loop.*Answering SERVFAIL")

			for range 2 { // the second comes from the cache
				response := h.Exchange(s.Addr, h.Query("example.org", dns.TypeA).SetEdns0(1232, false), h.ClientTimeout)
				require.Equal(t, h.ServFail, h.Identify(response))
				require.Len(t, response.IsEdns0().Option, 1)
				require.Contains(t, response.IsEdns0().Option[0].(*dns.EDNS0_EDE).ExtraText, "forwarding loop")
			}
			require.Nil(t, h.Exchange(s.Addr, h.Query("example.org", dns.TypeA), h.ClientTimeout).IsEdns0(), "no EDNS for a client without it")
			require.Equal(t, h.Private, h.Identify(h.Exchange(s.Addr, h.Query("printer.lan", dns.TypeA), h.ClientTimeout)))
			require.EqualValues(t, 0, s.Metric("usable_upstreams"))
			require.Positive(t, s.Metric("queries_total", "action=failed"))
			require.Empty(t, s.Lines("plugin/errors"), "no line for each query")
		})
	}
}

func TestQueryGoesOnceRoundALoopThatIsKept(t *testing.T) {
	t.Parallel()
	s := h.NewServer(t)
	relay := h.NewMock(t, h.RelayTo(s.Addr))
	s.Serve("loop\nforward . %s", relay.Addr)
	require.NotContains(t, s.AwaitLine("code=forwarding-loop .*serving=looping .*clients=failing"), "fallback")
	require.Equal(t, tally{h.ServFail: 20}, h.AskMany(s.Addr, "example.org", 20))
	require.Len(t, relay.Seen(h.FromClient), 20)
	require.EqualValues(t, 20, s.Metric("queries_total", "action=refused"))
}

func TestPrivateZonesNeverReachTheGeneralFallback(t *testing.T) {
	t.Parallel()
	s, general := h.NewServer(t), h.NewMock(t, h.AnswerAs(h.Fallback))
	s.Serve(`loopguard {
		fallback %[2]s
		fallback_for lab.corp.example %[3]s
		fallback_for deep.lab.corp.example %[4]s
		fallback_for home.example %[1]s
	}
	forward corp.example %[1]s
	forward passed.example %[5]s {
		next NXDOMAIN
	}
	forward . %[1]s`, s.Addr, general.Addr, upstream(t, h.Private), upstream(t, h.Second), h.NewMock(t, h.Rcode(dns.RcodeNameError)).Addr)

	for zone, want := range map[string]h.Who{
		"corp.example": h.ServFail, "lab.corp.example": h.Private, "x.deep.lab.corp.example": h.Second,
		"home.example": h.ServFail, "passed.example": h.ServFail, "example.org": h.Fallback,
	} {
		require.Equal(t, want, h.Ask(s.Addr, zone), zone)
	}
	require.Empty(t, general.Seen(h.Under("example.")), "not even a probe")
}

func TestProbesKeepPrivateNamesFromTheNextForward(t *testing.T) {
	t.Parallel()
	for name, looping := range map[string]bool{"its upstream": false, "its fallback": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, general := h.NewServer(t), h.NewMock(t, h.AnswerAs(h.Second))
			private := h.NewMock(t, h.If(h.FromClient, h.After(600*time.Millisecond, h.AnswerAs(h.Private)), h.AnswerAs(h.Private)))
			to, fallback, hidden := general.Addr, upstream(t, h.Fallback), "secret.corp.example."
			if looping {
				to, fallback, hidden = s.Addr, general.Addr, "corp.example."
			}
			s.Serve("loopguard {\nfallback %s\n}\nforward corp.example %s {\nnext NXDOMAIN\n}\nforward . %s", fallback, private.Addr, to)
			require.Equal(t, h.Second, h.Ask(s.Addr, "example.org"))

			require.Equal(t, h.Private, h.Ask(s.Addr, "secret.corp.example"))
			require.Greater(t, len(private.Seen(h.Under("secret.corp.example."))), 1, "the slow query caused probes")
			require.Empty(t, general.Seen(h.Under(hidden)))
		})
	}
}

func TestLoopBehindNextIsFound(t *testing.T) {
	t.Parallel()
	s := h.NewServer(t)
	relay := h.NewMock(t, h.If(h.Under("corp.example."), h.RelayTo(s.Addr), h.AnswerAs(h.Primary)))
	s.Serve("loopguard\nforward corp.example %s {\nnext NXDOMAIN\n}\nforward . %s", h.NewMock(t, h.Rcode(dns.RcodeNameError)).Addr, relay.Addr)
	require.Equal(t, h.ServFail, h.Ask(s.Addr, "lab.corp.example"))
	s.AwaitMetric(1, "upstream_looping", "zone=corp.example.", "type=", "to="+relay.Addr)
	require.Equal(t, h.Primary, h.Ask(s.Addr, "example.org"))
}

func TestVerdictBelongsToOneForward(t *testing.T) {
	t.Parallel()
	s := h.NewServer(t)
	router := h.NewMock(t, h.If(h.Under("lan."), h.AnswerAs(h.Private), h.RelayTo(s.Addr)))
	s.Serve("loopguard {\nfallback %s\n}\nforward lan %[2]s\nforward . %[2]s", upstream(t, h.Fallback), router.Addr)
	s.AwaitMetric(1, "upstream_looping", "zone=.")
	require.Equal(t, h.Private, h.Ask(s.Addr, "lan"))
	require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"))
}

func TestReturnsWhenTheLoopIsGone(t *testing.T) {
	t.Parallel()
	s := h.NewServer(t)
	relay := h.NewMock(t, h.RelayTo(s.Addr))
	s.Serve("loopguard {\nfallback %s\ninterval 1s\n}\nforward . %s", upstream(t, h.Fallback), relay.Addr)
	s.AwaitMetric(1, "fallback_active")

	relay.Set(h.Drop)
	h.Eventually(t, "four silent probes", func() bool { return s.MetricOrZero("probes_total", "to="+relay.Addr, "result=unanswered") >= 4 })
	require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"), "silence proves nothing")

	relay.Set(h.AnswerAs(h.Primary))
	require.Contains(t, s.AwaitLine("loop gone"), "Using upstream "+relay.Addr)
	require.Equal(t, h.Primary, h.Ask(s.Addr, "example.org"))
	require.EqualValues(t, 0, s.Metric("upstream_looping"))
	require.EqualValues(t, 0, s.Metric("fallback_active"))
}

func TestTroubleIsNotALoop(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy h.Policy
		want   h.Who
	}{
		"dead":       {nil, h.ServFail},
		"black hole": {h.Drop, h.ServFail},
		"refusing":   {h.Rcode(dns.RcodeRefused), "REFUSED"},
		"slow":       {h.After(time.Second, h.AnswerAs(h.Primary)), h.Primary},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, fallback, to := h.NewServer(t), h.NewMock(t, h.AnswerAs(h.Fallback)), h.FreeAddr(t)
			if c.policy != nil {
				h.MockAt(t, to, c.policy)
			}
			s.Serve("loopguard {\nfallback %s\ninterval 1s\n}\nforward . %s", fallback.Addr, to)
			hot := h.Unique("example.org")
			require.Equal(t, tally{c.want: 30}, h.Tally(30, 60*time.Millisecond, func() h.Who {
				return h.Identify(h.Exchange(s.Addr, h.Query(hot, dns.TypeA), 15*time.Second))
			}))
			time.Sleep(time.Second) // for any line that is on its way
			require.Empty(t, s.Lines(`plugin/loopguard.*\bloop`))
			require.EqualValues(t, 0, s.Metric("upstream_looping"))
			require.Empty(t, fallback.Seen(h.FromClient))
		})
	}
}

func TestForwardOptionsKeepWorking(t *testing.T) {
	t.Parallel()
	nx := h.NewMock(t, h.Rcode(dns.RcodeNameError)).Addr
	onlyTCP := h.NewMock(t, func(r *dns.Msg, network string) *dns.Msg {
		if network != "tcp" {
			return nil
		}
		return h.AnswerAs(h.Fallback)(r, network)
	}).Addr
	primary, second, fallback := upstream(t, h.Primary), upstream(t, h.Second), upstream(t, h.Fallback)

	for name, c := range map[string]struct {
		fallbacks, options string
		want               h.Who
	}{
		"except":         {fallback, "except example.org", h.Second},
		"next":           {nx, "next NXDOMAIN", h.Second},
		"next_on_nodata": {h.NewMock(t, h.Rcode(dns.RcodeSuccess)).Addr, "next_on_nodata", h.Second},
		"failover":       {nx + " " + fallback, "policy sequential\nfailover NXDOMAIN", h.Fallback},
		"policy":         {primary + " " + fallback, "policy sequential max_fails 3", h.Primary},
		"force_tcp":      {onlyTCP, "force_tcp", h.Fallback},
		"next SERVFAIL":  {"/dev/null", "next SERVFAIL", h.Second},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := h.NewServer(t)
			s.Serve("loopguard {\nfallback %s\n}\nforward . %s {\n%s\n}\nforward . %s", c.fallbacks, s.Addr, c.options, second)
			s.AwaitMetric(1, "upstream_looping", "type=", "to="+s.Addr)
			require.Equal(t, tally{c.want: 20}, h.AskMany(s.Addr, "example.org", 20))
		})
	}

	t.Run("max_concurrent", func(t *testing.T) {
		t.Parallel()
		s, slow := h.NewServer(t), h.NewMock(t, h.After(time.Second, h.AnswerAs(h.Fallback)))
		s.Serve("loopguard {\nfallback %s\n}\nforward . %s {\nmax_concurrent 2\n}", slow.Addr, s.Addr)
		s.AwaitMetric(1, "fallback_active")
		require.Equal(t, tally{h.Fallback: 2, "REFUSED": 3}, h.AskMany(s.Addr, "example.org", 5))
	})
}

func TestPluginsAroundForwardKeepWorking(t *testing.T) {
	t.Parallel()
	tapAddr := h.FreeAddr(t)
	tapped := listenForDnstap(t, tapAddr)
	s, fallback := h.NewServer(t), upstream(t, h.Fallback)
	s.Serve("metadata\nlog . \"{name} via {/forward/upstream}\"\ndnstap tcp://%s\nloopguard {\nfallback_for example.org %s\n}\nforward example.org %s\nwhoami",
		tapAddr, fallback, s.Addr)
	s.AwaitMetric(1, "fallback_active")

	require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"))
	s.AwaitLine(`host\d+.example.org. via ` + fallback)
	h.Eventually(t, "dnstap to see the forwarded query", func() bool { return tapped(fallback) })
	require.NotEmpty(t, h.Exchange(s.Addr, h.Query("example.net", dns.TypeA), h.ClientTimeout).Extra, "whoami comes after forward")
}

func TestBlocksViewsAndImports(t *testing.T) {
	t.Parallel()
	s, fallback := h.NewServer(t), upstream(t, h.Fallback)
	_, port, _ := net.SplitHostPort(s.Addr)
	s.Env = []string{"SELF=" + s.Addr}
	// The log has the real path, and on macOS the temporary folder is behind a link.
	imported, err := filepath.EvalSymlinks(h.WriteFile(t, s.Dir, "up.conf", "\nforward . {$SELF}\n"))
	require.NoError(t, err)
	s.Start(fmt.Sprintf("(guard) {\nloopguard { fallback %s }\n}\n", fallback) +
		s.Block("a.example:"+port+" b.example", "multisocket 2\nimport guard\nimport up.conf") +
		s.Block(".", "multisocket 2\nview inside {\nexpr name() endsWith 'inside.'\n}\nloop\nforward . %s", upstream(t, h.Private)) +
		s.Block(".", "multisocket 2\nloop\nimport guard\nforward . %s", upstream(t, h.Primary)) +
		s.Block("empty.example", "multisocket 2\nloopguard\nwhoami"))

	for zone, want := range map[string]h.Who{"a.example": h.Fallback, "b.example": h.Fallback, "inside": h.Private, "example.org": h.Primary, "empty.example": "NOERROR"} {
		require.Equal(t, want, h.Ask(s.Addr, zone), zone)
	}
	s.AwaitLine(`up.conf line 2\) leads back to this server for zone "b.example."`)
	require.Contains(t, s.Log(), imported)
	s.AwaitMetric(1, "upstream_looping", "zone=a.example.", "to="+s.Addr)
	require.EqualValues(t, 1, s.Metric("usable_upstreams", "view=inside"))
	require.Empty(t, s.Lines("stock loop"))
}

func TestHostNameUpstreamIsLookedUpOnce(t *testing.T) {
	t.Parallel()
	resolver := h.NewMock(t, func(r *dns.Msg, _ string) *dns.Msg {
		m := new(dns.Msg).SetReply(r)
		if r.Question[0].Qtype == dns.TypeA {
			record, _ := dns.NewRR(r.Question[0].Name + " A 127.0.0.1")
			m.Answer = []dns.RR{record}
		}
		return m
	})
	s, first := h.NewServer(t), h.NewMock(t, h.AnswerAs(h.Second))
	s.Serve("loopguard {\ninterval 1s\n}\nforward . %s %s {\nresolver %s\n}", first.Addr, strings.Replace(upstream(t, h.Primary), "127.0.0.1", "dns.example", 1), resolver.Addr)

	resolver.Set(h.Drop)
	first.Set(h.RelayTo(s.Addr))
	s.AwaitMetric(1, "upstream_looping", "type=")
	require.Equal(t, tally{h.Primary: 10}, h.AskMany(s.Addr, "example.org", 10))
}
