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
				require.Contains(t, s.AwaitLine("code=upstream-down to="+middle), "still asked")
				require.Equal(t, h.Primary, askName(s.Addr, "cached.example.org."))
			})
		})
	}
}

func TestDnsmasqWithALocalDomainLosesItsUplink(t *testing.T) {
	isolated(t, func(t *testing.T) {
		upstreams(t)
		uplink := h.MockAt(t, beyondIP+":53", h.AnswerAs(h.Primary))
		startDnsmasq(t, middle, "--server="+beyondIP, "--local=/corp.example/", "--host-record=db.corp.example,192.0.2.4", "--dns-forward-max=1000")
		s := leavingOut(t).Serve("loopguard {\nfallback %s\n}\nforward . %s", fallbackIP, middle)
		s.AwaitMetric(1, "probes_total", "to="+middle+":53", "result=answered")

		uplink.Set(h.Drop)
		inside := h.Stream(100*time.Millisecond, func() h.Who { return askName(s.Addr, "db.corp.example.") })
		denied := h.Stream(100*time.Millisecond, func() h.Who { return h.Ask(s.Addr, "corp.example") })
		require.Equal(t, tally{h.Fallback: 160}, h.AskFor(8*time.Second, s.Addr, "udp", "example.org"))
		require.Greater(t, inside()[h.Private], 70)
		require.Greater(t, denied()[h.NXDomain], 70)
		require.Len(t, s.Lines("plugin/loopguard"), 1)
	})
}

func TestLogNamesAFaultOfTheNetwork(t *testing.T) {
	for name, c := range map[string]struct{ forward, want string }{
		"no IPv6 route":  {"2001:db8::53", `no IPv6 route to it.*This pod has no way out over IPv6.* reason=unreachable .* cause=no-ipv6-route`},
		"no route":       {"192.0.2.53", `no route to it\..* reason=unreachable .* cause=no-route`},
		"TCP is dropped": {primaryIP + " {\nforce_tcp\n}", `answers over UDP but not over TCP.* reason=timeout .* cause=tcp-blocked`},
	} {
		t.Run(name, func(t *testing.T) {
			isolated(t, func(t *testing.T) {
				upstreams(t)
				nft(t, "table ip wall {\nchain input {\ntype filter hook input priority 0\ntcp dport 53 drop\n}\n}")
				s := serverAt(t, "127.0.0.10")
				s.Env = []string{"KUBERNETES_SERVICE_HOST=10.96.0.1"}
				s.Serve("loopguard\nforward . %s", c.forward)
				defer h.Stream(100*time.Millisecond, func() h.Who { return h.Ask(s.Addr, "example.org") })()
				require.Regexp(t, c.want, s.AwaitLine("code=upstream-down"))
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
