package test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

const downLine = `\[WARNING\].* code=upstream-down `

// slack keeps a loaded machine from failing a test. TestBenchDeadUpstream measures the wait.
const slack = 2 * h.ClientTimeout

func whenDown(fallbacks string) string {
	return "loopguard {\nfallback_when_down\n" + fallbacks + "\n}\n"
}

func TestDownUpstreamIsLeftOutAndReturns(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{"udp", "tcp", "tls"} {
		for reason, policy := range map[string]h.Policy{
			"timeout": h.Drop, "unreachable": nil, "servfail": h.Rcode(dns.RcodeServerFailure), "refused": h.Rcode(dns.RcodeRefused),
		} {
			t.Run(transport+" "+reason, func(t *testing.T) {
				t.Parallel()
				s, network, scheme, newMock := h.NewServer(t), transport, "", h.NewMock
				if transport == "tls" {
					cert := h.NewCert(t, h.Tomorrow(), "127.0.0.1")
					s.Env, network, scheme = []string{cert.TrustEnv(t)}, "udp", "tls://"
					newMock = func(t testing.TB, policy h.Policy) *h.Mock { return h.NewTLSMock(t, cert, policy) }
				}
				primary, fallback := newMock(t, h.AnswerAs(h.Primary)), newMock(t, h.AnswerAs(h.Fallback))
				s.Serve(whenDown("fallback %s")+"forward . %s", scheme+fallback.Addr, scheme+primary.Addr)
				require.Equal(t, tally{h.Primary: 4}, h.AskFor(200*time.Millisecond, s.Addr, network, "example.org"))
				require.Len(t, s.Series("upstream_down"), 10, "each reason of both servers")

				if policy == nil {
					primary.Close()
				} else {
					primary.Set(policy)
				}
				require.Equal(t, tally{h.Fallback: 40}, h.AskFor(2*time.Second, s.Addr, network, "example.org"), "from the very first query")
				s.AwaitMetric(1, "upstream_down", "zone=.", "to="+primary.Addr, "reason="+reason)
				require.EqualValues(t, 1, s.Metric("upstream_down"))
				require.EqualValues(t, 1, s.Metric("fallback_active"))
				line := s.AwaitLine(downLine)
				require.Contains(t, line, fmt.Sprintf("to=%s role=upstream file=Corefile line=8 zone=. reason=%s serving=fallback", primary.Addr, reason))
				require.NotRegexp(t, `\bloop(s|ed|ing)?\b`, line)

				if primary.Set(h.AnswerAs(h.Primary)); policy == nil {
					primary.Open(t)
				}
				h.Eventually(t, "its return", func() bool { return h.Ask(s.Addr, "example.org") == h.Primary && s.Metric("upstream_down") == 0 })
				s.AwaitLine("is up again.* state=ended serving=upstream")
				require.Equal(t, tally{h.Primary: 4}, h.AskFor(200*time.Millisecond, s.Addr, network, "example.org"))
				require.Zero(t, s.Metric("upstream_down"))
				require.Len(t, s.Lines("plugin/loopguard"), 2)
			})
		}
	}
}

func TestBadCertificateIsNamed(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"tls", "https", "quic"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			cert, s, server := h.NewCert(t, time.Now().Add(-time.Hour), "127.0.0.1"), h.NewServer(t), h.NewServer(t)
			server.Start(server.Block(scheme+"://.", "tls %s %s\nforward . %s", cert.File, cert.KeyFile, upstream(t, h.Primary)))
			plain := h.NewMock(t, h.AnswerAs(h.Fallback))
			s.Env = []string{cert.TrustEnv(t), "LOOPGUARD_FALLBACK=" + plain.Addr, "LOOPGUARD_FALLBACK_WHEN_DOWN=true"}
			// No health checks: in CoreDNS 1.15.0, the one for https:// has a data race of its own.
			s.Serve("loop\nforward . %s://%s {\nmax_fails 0\n}", scheme, server.Addr)
			require.Equal(t, h.ServFail, h.Ask(s.Addr, "example.org"))
			require.Regexp(t, "certificate has expired.* reason=tls ", s.AwaitLine(downLine))
			require.Equal(t, h.ServFail, h.Ask(s.Addr, "example.org"))
			require.Empty(t, plain.Seen(h.Under(".")), "encryption is not downgraded")
		})
	}
}

func TestDownIsOnlyReportedWithoutTheOption(t *testing.T) {
	t.Parallel()
	s, primary, fallback := h.NewServer(t), h.NewMock(t, h.Rcode(dns.RcodeServerFailure)), h.NewMock(t, h.AnswerAs(h.Fallback))
	s.Serve("loopguard {\nfallback %s\n}\nforward . %s", fallback.Addr, primary.Addr)
	require.Equal(t, tally{h.ServFail: 20}, h.AskFor(time.Second, s.Addr, "udp", "example.org"))
	require.Regexp(t, "fallback_when_down is off.* reason=servfail serving=upstream .* clients=failing", s.AwaitLine(downLine))
	require.Equal(t, tally{h.ServFail: 20}, h.AskFor(time.Second, s.Addr, "udp", "example.org"))
	require.Empty(t, fallback.Seen(h.FromClient))
	require.Zero(t, s.Metric("usable_upstreams"))

	require.True(t, s.Reload(s.Block(".", whenDown("fallback %s")+"forward . %s", fallback.Addr, primary.Addr)))
	require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"), "the verdict outlives the reload")
}

func TestUpstreamThatForwardPassesOverIsReported(t *testing.T) {
	t.Parallel()
	good, failing, closed := upstream(t, h.Second), h.NewMock(t, h.Rcode(dns.RcodeServerFailure)).Addr, h.FreeAddr(t)
	for forwards, bad := range map[string]string{
		"forward . %s %s": closed,
		"forward . %s %s {\npolicy sequential\nfailover SERVFAIL\n}": failing,
		"forward . %s {\nnext SERVFAIL\n}\nforward . %s":             failing,
	} {
		s := h.NewServer(t).Serve("loopguard\n"+forwards, bad, good)
		require.Equal(t, tally{h.Second: 30}, h.AskMany(s.Addr, "example.org", 30))
		s.AwaitMetric(1, "upstream_down", "to="+bad)
		require.EqualValues(t, 1, s.Metric("upstream_down"))
	}
}

func TestOtherUpstreamServesBeforeTheFallback(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]h.Policy{"silent": h.Drop, "refusing": h.Rcode(dns.RcodeRefused)} {
		s, fallback := h.NewServer(t), h.NewMock(t, h.AnswerAs(h.Fallback))
		s.Serve(whenDown("fallback %s")+"forward . %s %s", fallback.Addr, h.NewMock(t, policy).Addr, upstream(t, h.Second))
		require.Equal(t, tally{h.Second: 60}, h.AskFor(3*time.Second, s.Addr, "udp", "example.org"), name)
		require.Contains(t, s.AwaitLine(downLine), "serving=upstream")
		require.Empty(t, fallback.Seen(h.FromClient))
	}
}

func TestDeadFallbackIsKnownAndAllSilentPointsHere(t *testing.T) {
	t.Parallel()
	s, primary, fallback := h.NewServer(t), h.NewMock(t, h.AnswerAs(h.Primary)), h.NewMock(t, h.Drop)
	s.Serve(whenDown("fallback %s")+"forward . %s", fallback.Addr, primary.Addr)
	require.Regexp(t, "role=fallback .* clients=answered$", strings.TrimSpace(s.AwaitLine(downLine)), "before any query")

	primary.Set(h.Drop)
	h.Ask(s.Addr, "example.org")
	require.Regexp(t, "own way out.* clients=failing cause=own-way-out", s.AwaitLine(downLine+"to="+primary.Addr))
	primary.Set(h.AnswerAs(h.Primary))
	require.Equal(t, h.Primary, h.Ask(s.Addr, "example.org"), "it has stayed in use")
}

func TestTroubleIsNotAnOutage(t *testing.T) {
	t.Parallel()
	good, refuse := h.AnswerAs(h.Primary), h.Rcode(dns.RcodeRefused)
	for name, policy := range map[string]h.Policy{
		"slow":        h.After(time.Second, good),
		"lossy":       h.If(func(dns.Question) bool { return rand.IntN(5) == 0 }, h.Drop, good),
		"silent zone": h.If(h.Under("example.org."), h.Drop, good),
		"lame zone":   h.If(h.Under("example.org."), h.Rcode(dns.RcodeServerFailure), good),
		"inside only": h.If(h.Under("corp.example."), good, refuse),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, fallback := h.NewServer(t), h.NewMock(t, h.AnswerAs(h.Fallback))
			s.Serve(whenDown("fallback %s")+"forward . %s", fallback.Addr, h.NewMock(t, policy).Addr)
			h.AskFor(200*time.Millisecond, s.Addr, "udp", "corp.example")
			h.AskFor(3*time.Second, s.Addr, "udp", "example.org")
			require.Empty(t, fallback.Seen(h.FromClient))
			require.Equal(t, s.Lines("code=upstream-lossy"), s.Lines("plugin/loopguard"))
		})
	}
}

func TestInsideOnlyUpstreamKeepsItsNamesFromAColdStart(t *testing.T) {
	t.Parallel()
	s, fallback := h.NewServer(t), h.NewMock(t, h.AnswerAs(h.Fallback))
	inside := h.NewMock(t, h.If(h.Under("corp.example."), h.AnswerAs(h.Primary), h.Rcode(dns.RcodeRefused)))
	s.Serve(whenDown("fallback %s")+"forward . %s", fallback.Addr, inside.Addr)
	require.Equal(t, tally{h.Fallback: 40}, h.AskFor(2*time.Second, s.Addr, "udp", "example.org"))
	require.Contains(t, s.AwaitLine(downLine), "still asked, with a short head start")
	require.Equal(t, tally{h.Primary: 20}, h.AskFor(time.Second, s.Addr, "udp", "corp.example"))
	s.AwaitMetric(0, "upstream_down")
	require.Empty(t, fallback.Seen(h.Under("corp.example.")))
}

func TestPrivateNamesStayPrivateInAnOutage(t *testing.T) {
	t.Parallel()
	dead := h.NewMock(t, h.Drop).Addr
	for name, c := range map[string]struct {
		options, forward string
		want             h.Who
	}{
		"a forward of their own": {"", "forward corp.example " + dead, h.ServFail},
		"and a fallback":         {"fallback_for corp.example " + upstream(t, h.Private), "forward corp.example " + dead, h.Private},
		"a dead fallback_for":    {"fallback_for corp.example " + h.FreeAddr(t), "", h.ServFail},
		"passed on with next":    {"", "forward corp.example " + h.NewMock(t, h.Rcode(dns.RcodeNameError)).Addr + " {\nnext NXDOMAIN\n}", h.ServFail},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, public := h.NewServer(t), h.NewMock(t, h.AnswerAs(h.Fallback))
			s.Serve(whenDown("fallback %s\n%s")+"%s\nforward . %s", public.Addr, c.options, c.forward, dead)
			require.Equal(t, tally{h.Fallback: 50}, h.AskFor(2500*time.Millisecond, s.Addr, "udp", "example.org"))
			require.Equal(t, c.want, askName(s, h.Unique("corp.example"), h.Patience)())
			require.Empty(t, public.Seen(h.Under("corp.example.")))
		})
	}
}

func TestLoopThatHidesItsProbesIsRescued(t *testing.T) {
	t.Parallel()
	for name, probes := range map[string]h.Policy{"dropped": h.Drop, "refused": h.Rcode(dns.RcodeRefused)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, relay := h.NewServer(t), h.NewMock(t, h.AnswerAs(h.Primary))
			s.Serve("cache\n"+whenDown("fallback %s")+"forward . %s", upstream(t, h.Fallback), relay.Addr)
			require.Equal(t, h.Primary, h.Ask(s.Addr, "example.org"), "its last answer, which is now in our cache too")
			relay.Set(h.If(h.FromClient, h.RelayTo(s.Addr), probes))
			require.Equal(t, tally{h.Fallback: 120}, h.AskFor(6*time.Second, s.Addr, "udp", "example.org"))
			require.Len(t, s.Lines("plugin/loopguard"), 1, "it gets no answer from us that would bring it back")

			relay.Set(h.If(h.FromClient, h.AnswerAs(h.Primary), probes))
			h.Eventually(t, "its return", func() bool { return h.AskFor(time.Second, s.Addr, "udp", "example.org")[h.Primary] == 20 })
		})
	}
}

func TestCachesServeStaleActsAsOnStock(t *testing.T) {
	h.BesideStock(t, func(t *testing.T, s *h.Server) {
		primary, name := h.NewMock(t, h.AnswerAs(h.Primary)), h.Unique("example.org")
		s.Serve("cache 1 {\nserve_stale 1h verify\n}\nloop\nforward . %s {\nread_timeout 3s\n}", primary.Addr)
		expire := func() { time.Sleep(1100 * time.Millisecond) }
		require.Equal(t, h.Primary, askName(s, name, slack)())
		primary.Set(h.After(300*time.Millisecond, h.AnswerAs(h.Second)))
		expire()
		require.Equal(t, tally{h.Second: 10}, h.Tally(10, 10*time.Millisecond, askName(s, name, slack)), "nothing expired while the upstream works")

		primary.Set(h.Drop)
		expire()
		require.Equal(t, h.Second, askName(s, name, h.Patience)())
		primary.Set(h.If(h.FromClient, h.After(300*time.Millisecond, h.AnswerAs(h.Private)), h.Drop))
		require.Equal(t, h.Private, askName(s, name, h.Patience)(), "a slow answer beats the expired one, though the upstream looks down")
	})
}
