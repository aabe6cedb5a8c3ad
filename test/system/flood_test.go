//go:build linux && system

package system

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

const noisyIP, quietIP, hotName = "127.0.9.66", "127.0.9.1", "host.hot.example."

func lameZoneUpstream(t *testing.T) {
	h.MockAt(t, primaryIP+":53", h.If(h.Under("lame.example."), h.Drop, h.AnswerAs(h.Primary)))
}

func TestFloodOfADeadZone(t *testing.T) {
	isolated(t, func(t *testing.T) {
		lameZoneUpstream(t)
		for i, binary := range []string{h.Stock(t), h.Ours(t)} {
			s := serverAt(t, fmt.Sprintf("127.0.0.%d", 10+i))
			s.Binary = binary
			// Each block has a forward for ".", and slots of its own.
			const body = "loop\nforward . %s {\nmax_concurrent 40\n}"
			s.Start(s.Block(".", body, primaryIP) + s.Block("corp.example", body, primaryIP))
			stop := h.Flood(t, h.Senders(t, s.Addr, noisyIP), "lame.example", 300)
			h.Eventually(t, "a refusal", func() bool { return s.MetricOrZero("coredns_forward_max_concurrent_rejects_total") > 0 })
			got := h.Tally(40, 50*time.Millisecond, func() h.Who { return h.AskFrom(quietIP, s.Addr, h.Unique("example.org")) })
			if stop(); s.IsStock() {
				require.Greater(t, got["REFUSED"], 20)
				continue
			}
			require.Equal(t, tally{h.Primary: 40}, got)
			require.Positive(t, s.Metric("queries_total", "action=reserve"))
			s.AwaitMetric(1, "overloaded", "reason=max_concurrent")
			s.AwaitLine(`WARNING.*max_concurrent 40 .* code=overload reason=max_concurrent file=Corefile line=5 zone=\. from=127.0.9.66 zones=lame.example.\n`)
			s.AwaitLine(`INFO.* code=overload .*state=ended`)
			require.Zero(t, s.Metric("overloaded"))
			require.Len(t, s.Lines("code=overload"), 2)
		}
	})
}

// The tests below take both cores for a few seconds, so they run alone.

func TestFullSocketIsNamed(t *testing.T) {
	h.Isolated(t, func(t *testing.T) {
		lameZoneUpstream(t)
		s := serverAt(t, "127.0.0.10")
		s.Env = []string{"GOMAXPROCS=1"}
		// The flood is for a block that is not guarded.
		s.Start(s.Block(".", "loop\nforward . %s", primaryIP) + s.Block("hot.example", "cache 30\nforward . %s", primaryIP))
		s.AwaitMetric(0, "overloaded", "reason=socket")
		require.Equal(t, h.Primary, h.AskFrom(quietIP, s.Addr, hotName))
		stop := h.Blast(t, h.Senders(t, s.Addr, noisyIP), hotName)
		s.AwaitLine(`every client loses queries.* code=overload reason=socket server=dns://127.0.0.10:53 from=127.0.9.66 zones=hot.example.\n`)
		stop()
		require.EqualValues(t, 1, s.Metric("overloaded", "reason=socket"))
		s.AwaitLine("code=overload .*state=ended")
		require.Zero(t, s.Metric("overloaded"))
	})
}

func TestFairShare(t *testing.T) {
	for name, c := range map[string]struct{ noisy, quiet, server, more string }{
		"IPv4":             {noisyIP, quietIP, "127.0.0.1:53", ""},
		"IPv6 multisocket": {"2001:db8::66", "2001:db8::1", "[::1]:53", "multisocket 3"},
	} {
		t.Run(name, func(t *testing.T) {
			h.Isolated(t, func(t *testing.T) {
				h.AddAddresses(t, "2001:db8::66", "2001:db8::1")
				h.MockAt(t, primaryIP+":5353", h.AnswerAs(h.Primary))
				s := h.NewServer(t)
				s.Env = []string{"GOMAXPROCS=1"}
				corefile := func(guard string) string {
					return fmt.Sprintf(".:53 {\n%s\nprometheus %s\ncache 300\n%s\nforward . %s:5353\n}", c.more, s.Metrics, guard, primaryIP)
				}
				const fair = "loopguard {\nfair_share\n}"
				answered := func(from string) int {
					return h.Tally(100, 10*time.Millisecond, func() h.Who { return h.AskFrom(from, c.server, hotName) })[h.Primary]
				}
				s.Start(corefile(fair))
				require.Equal(t, 100, answered(c.noisy))
				stop := h.Blast(t, h.Senders(t, c.server, c.noisy), hotName)
				favoursTheQuiet := func() {
					t.Helper()
					h.Eventually(t, "the quiet client to be served first", func() bool { return answered(c.quiet) >= 90 && answered(c.noisy) < 70 })
				}
				favoursTheQuiet()
				s.AwaitLine(`code=overload reason=socket server=dns://:53 from=` + c.noisy + " ")
				require.True(t, s.Reload(corefile("log . {\nclass error\n}\n"+fair)))
				favoursTheQuiet()
				require.Len(t, s.Lines("code=overload .*from="), 1, "a reload does not repeat it")

				// A Corefile without loopguard gets the same sockets.
				require.True(t, s.Reload(corefile("")))
				stop()
				h.Eventually(t, "the filter to be gone", func() bool { return answered(c.noisy) == 100 })

				require.True(t, s.Reload(corefile(fair)))
				stop = h.Blast(t, h.Senders(t, c.server, c.noisy), hotName)
				favoursTheQuiet()
				stop()
				s.AwaitLine("code=overload .*state=ended")
				require.Equal(t, 100, answered(c.noisy))
				require.Empty(t, s.Lines("code=(panic|configuration)"))
			})
		})
	}
}

func TestFairShareThatCannotBeSet(t *testing.T) {
	h.Isolated(t, func(t *testing.T) {
		lameZoneUpstream(t)
		require.NoError(t, syscall.Mount("tmpfs", "/proc", "tmpfs", 0, "")) // in the test's own mount namespace
		s := serverAt(t, "127.0.0.10")
		s.Env = []string{"LOOPGUARD_FAIR_SHARE=true"}
		s.Serve("loop\nforward . %s", primaryIP)
		s.AwaitLine(`WARNING.*fair_share has no effect on dns://127.0.0.10:53, which serves as usual: .*/proc/self.* code=configuration`)
		require.Equal(t, tally{h.Primary: 100}, h.AskMany(s.Addr, "example.org", 100))
		require.Len(t, s.Lines("fair_share"), 1)
	})
}
