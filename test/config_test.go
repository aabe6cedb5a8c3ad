package test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

func TestBadConfigurationStopsTheStart(t *testing.T) {
	t.Parallel()
	for body, want := range map[string]string{
		"loopguard {\nfalback 127.0.0.1\n}":                                 `Corefile:5 - unknown option "falback": use fallback`,
		"loopguard\nloopguard":                                              "Corefile:5 - a second loopguard",
		"loopguard {\nfallback 127.0.0.1:1\n}\nforward . tls://127.0.0.1:1": "Corefile:5 - the plaintext fallback",
		"loopguard\nforward . /no/such/resolv.conf":                         "Corefile:5 - forward: open /no/such/resolv.conf",
		"loopguard\nforward . /dev/null {\npolicy best\n}":                  "Corefile:6 - Error during parsing: unknown policy",
	} {
		s := h.NewServer(t)
		s.Launch(s.Block(".", "%s", body))
		h.Eventually(t, "the server to exit", s.Exited)
		require.Contains(t, s.Log(), want)
	}
}

func TestFallbackFromTheEnvironment(t *testing.T) {
	t.Parallel()
	s := h.NewServer(t)
	s.Env = []string{"LOOPGUARD_FALLBACK=" + s.Addr + ", " + upstream(t, h.Fallback)}
	s.Start(s.Block(".", "loop\nforward . %s", s.Addr) + s.Block("corp.example", "loop\nforward . %s", s.Addr))
	require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"))
	require.Equal(t, h.ServFail, h.Ask(s.Addr, "corp.example"), "only the root block takes it")
}

func TestStartWarnsOfWhatHasNoEffect(t *testing.T) {
	t.Parallel()
	to := upstream(t, h.Primary)
	for _, c := range []struct{ guard, variable, want string }{
		{"loop", "LOOPGUARD_FALLBACK=" + to, ""},
		{"#loop", "LOOPGUARD_FALLBACK=" + to, "guards nothing, and ignores LOOPGUARD_FALLBACK: add the line loop above Corefile line 5"},
		{"loop", "LOOPGUARD_API_FALLBACK=" + to, "LOOPGUARD_API_FALLBACK: this variable applies to no block"},
		{"loop", "LOOPGUARD_EVENTS=true", "cannot write Kubernetes Events: .* Run in a pod"},
	} {
		s := h.NewServer(t)
		s.Env = []string{c.variable}
		corefile := s.Block(".", "%s\nforward . %s", c.guard, to)
		require.True(t, s.Start(corefile).Reload(corefile))
		require.Equal(t, h.Primary, h.Ask(s.Addr, "example.org"))
		if warnings := s.Lines("WARNING.*loopguard"); c.want == "" {
			require.Empty(t, warnings)
		} else {
			require.Len(t, warnings, 1, c.want)
			require.Regexp(t, c.want, warnings[0])
		}
	}
}

func TestEncryptionIsNotDowngraded(t *testing.T) {
	t.Parallel()
	loopCert, goodCert := h.NewCert(t, h.Tomorrow(), "loop.example"), h.NewCert(t, h.Tomorrow(), "127.0.0.1")
	s, relay, good, plain := h.NewServer(t), h.NewServer(t), h.NewServer(t), h.NewMock(t, h.AnswerAs(h.Second))
	relay.Start(relay.Block("tls://.", "tls %s %s\nforward . %s", loopCert.File, loopCert.KeyFile, s.Addr))
	good.Start(good.Block("tls://.", "tls %s %s\nforward . %s", goodCert.File, goodCert.KeyFile, upstream(t, h.Fallback)))
	s.Env = []string{"LOOPGUARD_FALLBACK=" + plain.Addr + " tls://" + good.Addr, goodCert.TrustEnv(t)}
	s.Serve("loop\nforward . tls://%s {\ntls %s\ntls_servername loop.example\n}", relay.Addr, loopCert.File)

	s.AwaitLine("LOOPGUARD_FALLBACK: the plaintext fallback " + plain.Addr + " is not used")
	s.AwaitMetric(1, "fallback_active")
	require.Equal(t, tally{h.Fallback: 20}, h.AskMany(s.Addr, "example.org", 20))
	require.Empty(t, plain.Seen(h.Under(".")))
}

func TestFallbackIsVerifiedByItsName(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"tls", "https", "quic"} {
		for host, want := range map[string]h.Who{"backup.example": h.Fallback, "127.0.0.1": h.ServFail} {
			cert, s, backup := h.NewCert(t, h.Tomorrow(), host), h.NewServer(t), h.NewServer(t)
			backup.Start(backup.Block(scheme+"://.", "tls %s %s\nforward . %s", cert.File, cert.KeyFile, upstream(t, h.Fallback)))
			s.Env = []string{cert.TrustEnv(t)}
			// No health checks: in CoreDNS 1.15.0, the one for https:// has a data race of its own.
			s.Serve("loopguard {\nfallback %s://%s\n}\nforward . /dev/null {\nmax_fails 0\n}", scheme, strings.Replace(backup.Addr, ":", "%backup.example:", 1))
			require.Equal(t, want, askName(s, "example.org", h.Patience)(), "%s with a certificate for %s", scheme, host)
		}
	}
}

func TestEmptyResolvConf(t *testing.T) {
	t.Parallel()
	s := h.NewServer(t)
	empty := h.WriteFile(t, s.Dir, "resolv.conf", "")
	corefile := s.Block("unguarded.example", "forward . %s", upstream(t, h.Primary)) +
		s.Block("bare.example", "hosts /dev/null {\n192.0.2.4 here.bare.example\nfallthrough\n}\nloop\nforward . %s", empty) +
		s.Block(".", "loopguard {\nfallback %s\n}\nforward . %s {\nmax_concurrent 1000\n}", upstream(t, h.Fallback), empty)
	s.Start(corefile)

	for range 2 {
		require.Equal(t, h.Primary, h.Ask(s.Addr, "unguarded.example"))
		require.Equal(t, h.ServFail, h.Ask(s.Addr, "bare.example"))
		require.Equal(t, h.Private, h.Identify(h.Exchange(s.Addr, h.Query("here.bare.example", 1), h.ClientTimeout)))
		require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"))
		require.True(t, s.Reload(corefile))
	}
	require.Len(t, s.Lines(`no upstream for zone.*no nameserver in the file `+empty), 2)
	require.EqualValues(t, 1, s.Metric("coredns_plugin_enabled", "name=forward", "zone=."))
}
