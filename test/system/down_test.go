//go:build linux && system

package system

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

const beyondIP = "127.0.2.2"

func leavingOut(t *testing.T) *h.Server {
	s := serverAt(t, "127.0.0.10")
	s.Env = []string{"LOOPGUARD_FALLBACK_WHEN_DOWN=true"}
	return s
}

func TestResolverWhoseUplinkIsDead(t *testing.T) {
	for name, start := range middleBoxes {
		t.Run(name, func(t *testing.T) {
			isolated(t, func(t *testing.T) {
				upstreams(t)
				uplink := h.MockAt(t, beyondIP+":53", h.AnswerAs(h.Primary))
				start(t, beyondIP)
				s := leavingOut(t).Serve("loopguard {\nfallback %s\n}\nforward . %s", fallbackIP, middle)
				require.Equal(t, h.Primary, askName(s.Addr, "cached.example.org."))
				s.AwaitMetric(1, "probes_total", "to="+middle+":53", "result=answered")

				uplink.Set(h.Drop)
				require.Equal(t, map[h.Who]int{h.Fallback: 60}, h.AskFor(3*time.Second, s.Addr, "udp", "example.org"))
				require.Contains(t, s.AwaitLine("code=upstream-down to="+middle), "still asked first")
				require.Equal(t, h.Primary, askName(s.Addr, "cached.example.org."))
			})
		})
	}
}

func TestValidatorThatFailsEveryName(t *testing.T) {
	isolated(t, func(t *testing.T) {
		upstreams(t)
		root, _ := signedRoot(t)
		_, wrongAnchor := signedRoot(t)
		h.MockAt(t, beyondIP+":53", root)
		startUnbound(t, beyondIP, fmt.Sprintf("module-config: \"validator iterator\"\ntrust-anchor: %q", wrongAnchor))
		s := leavingOut(t).Serve("%s", guardedForward(middle))
		require.Equal(t, map[h.Who]int{h.Fallback: 60}, h.AskFor(3*time.Second, s.Addr, "udp", "example.org"))
		s.AwaitMetric(1, "upstream_down", "reason=servfail")
	})
}

func TestHiddenLoopThroughDnsmasqStaysLeftOut(t *testing.T) {
	isolated(t, func(t *testing.T) {
		upstreams(t)
		s := leavingOut(t)
		h.MockAt(t, beyondIP+":53", h.If(h.FromClient, h.RelayTo(s.Addr), h.Drop))
		middleBoxes["dnsmasq"](t, beyondIP)
		s.Serve("%s", guardedForward(middle))
		require.Equal(t, map[h.Who]int{h.Fallback: 160}, h.AskFor(8*time.Second, s.Addr, "udp", "example.org"))
		require.Len(t, s.Lines("plugin/loopguard"), 1, "what it has cached from us does not bring it back")
	})
}
