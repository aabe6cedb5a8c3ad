package test

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

func TestReloadKeepsVerdictsAndQueries(t *testing.T) {
	t.Parallel()
	s := h.NewServer(t)
	relay := h.NewMock(t, h.RelayTo(s.Addr))
	corefile := s.Block(".", "loopguard {\nfallback %s\n}\nforward . %s", upstream(t, h.Fallback), relay.Addr)
	s.Start(corefile).AwaitMetric(1, "upstream_looping", "type=")
	relay.Set(h.Drop) // so the verdict cannot be earned again
	taken, err := net.Listen("tcp", h.FreeAddr(t))
	require.NoError(t, err)
	defer taken.Close()

	stop := h.Stream(2*time.Millisecond, func() h.Who { return h.Ask(s.Addr, "example.org") })
	for range 3 {
		require.True(t, s.Reload(corefile))
		require.False(t, s.Reload(s.Block(".", "loopguard {\ninterval 1ms\n}")), "fails in setup")
		require.False(t, s.Reload(s.Block(".", "loopguard {\nfallback 127.0.0.1:1\n}\nforward . /no/such/file")), "fails over a typing error")
	}
	got := stop()
	require.Equal(t, tally{h.Fallback: got[h.Fallback]}, got)
	require.Empty(t, relay.Seen(h.FromClient))
	require.Len(t, s.Lines("forwarding loop"), 1)
	require.EqualValues(t, 1, s.Metric("loops_detected_total"))

	_, port, _ := net.SplitHostPort(taken.Addr().String())
	require.False(t, s.Reload(fmt.Sprintf(".:%s {\nbind 127.0.0.1\nloopguard\nforward . 127.0.0.1:1\n}\n", port)), "fails after OnStartup")
	require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"))
	require.Empty(t, s.Series("coredns_loopguard_", "to=127.0.0.1:1"))

	require.True(t, s.Reload(s.Block(".", "loopguard\nforward . %s", upstream(t, h.Primary))))
	require.Equal(t, h.Primary, h.Ask(s.Addr, "example.org"))
	require.Empty(t, s.Series("coredns_loopguard_", "to="+relay.Addr), "series of an upstream that is gone are gone")
	s.AwaitLine("loop gone")

	require.True(t, s.Reload(s.Block(".", "whoami")))
	require.Len(t, s.Series("coredns_loopguard_"), 1, "only build_info is left")
}

func TestHundredReloadsLeakNothing(t *testing.T) {
	t.Parallel()
	s, pprof, fallback := h.NewServer(t), h.FreeAddr(t), upstream(t, h.Fallback)
	empty := h.WriteFile(t, s.Dir, "resolv.conf", "")
	corefile := func() string {
		return s.Block(".", "pprof %s\nloopguard {\nfallback %s\n}\nforward corp.example %s\nforward . %s %s", pprof, fallback, h.FreeAddr(t), s.Addr, empty)
	}
	s.Start(corefile()).AwaitMetric(1, "fallback_active")
	require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"))
	before := s.Footprint(pprof)

	for i := range 100 {
		if i%10 == 0 {
			require.False(t, s.Reload(s.Block(".", "loopguard\nforward . %s\nview", s.Addr)))
		}
		require.True(t, s.Reload(corefile()))
		require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"))
	}

	var after h.Footprint
	defer func() { t.Logf("before %+v, after %+v", before, after) }()
	h.Eventually(t, "the old instances to go", func() bool {
		after = s.Footprint(pprof)
		return after.Goroutines <= before.Goroutines+2 && after.Files <= before.Files+2
	})
	require.Equal(t, before.Series, after.Series)
}
