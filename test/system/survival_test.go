//go:build linux && system && bench

package system

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	h "github.com/loopguard/loopguard/test/harness"
)

// startPeer starts one kind of server with one upstream. Those that can take a fallback get it.
func startPeer(t *testing.T, kind string, s *h.Server) {
	ip := strings.TrimSuffix(s.Addr, ":53")
	switch kind {
	case "dnsmasq":
		s.Process = h.Spawn(t, exec.Command("dnsmasq", dnsmasqArgs(ip, "--dns-loop-detect", "--strict-order", "--server="+middle, "--server="+fallbackIP)...))
		return
	case "loop":
		s.Binary = h.Stock(t)
	}
	s.Env = []string{"LOOPGUARD_FALLBACK=" + fallbackIP}
	s.Launch(s.Block(".", usual, middle))
}

// TestBenchSurvival prints which loops stock loop, dnsmasq and loopguard get through.
func TestBenchSurvival(t *testing.T) {
	back, healthy := h.RelayTo(vip+":53"), h.AnswerAs(h.Primary)
	onlyMX := h.If(func(q dns.Question) bool { return q.Qtype == dns.TypeMX }, back, healthy)
	onlySuffix := h.If(h.Under("example.org."), back, healthy)
	for _, c := range []struct {
		name           string
		replicas       int
		atStart, later h.Policy
	}{
		{"at start", 1, back, back},
		{"appears later", 1, healthy, back},
		{"replicas join a VIP later", 3, healthy, back},
		{"one suffix", 1, onlySuffix, onlySuffix},
		{"one type", 1, onlyMX, onlyMX},
		{"probes filtered", 1, healthy, h.If(h.FromClient, back, healthy)},
	} {
		for _, kind := range []string{"loop", "dnsmasq", "loopguard"} {
			t.Run(c.name+" "+kind, func(t *testing.T) {
				h.Isolated(t, func(t *testing.T) {
					upstreams(t)
					servers, relay := replicas(t, c.replicas), h.MockAt(t, middle+":53", c.atStart)
					openVIP(t, servers)
					for _, s := range servers {
						startPeer(t, kind, s)
					}
					time.Sleep(4 * time.Second)
					relay.Set(c.later)
					got := h.Tally(40, 50*time.Millisecond, func() h.Who { return h.AskType(vip+":53", "example.org", dns.TypeMX) })
					result := fmt.Sprintf("%d of 40 answered, %.1f returning queries for each", got[h.Fallback], float64(len(relay.Seen(h.FromClient)))/40)
					if servers[0].Exited() {
						result = "exits"
					}
					t.Logf("%-26s %-10s %s", c.name, kind, result)
				})
			})
		}
	}
}
