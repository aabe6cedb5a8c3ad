//go:build linux && system && bench

package system

import (
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	h "github.com/loopguard/loopguard/test/harness"
)

// TestBenchDeadUpstream prints the queries lost, and the 99th-percentile wait, in the 10 s after an upstream fails.
func TestBenchDeadUpstream(t *testing.T) {
	const queries, gap, secondIP = 1000, 10 * time.Millisecond, "127.0.1.77"
	const sequential = "errors\ncache 30\nloop\nforward . %s {\nmax_concurrent 1000\npolicy sequential\n%s\n}"
	for _, c := range []struct {
		name      string
		upstreams []string
		policy    h.Policy
	}{
		{"the only one is silent", []string{middle}, h.Drop},
		{"one of two is silent", []string{middle, secondIP}, h.Drop},
		{"the only one answers SERVFAIL", []string{middle}, h.Rcode(dns.RcodeServerFailure)},
	} {
		for _, kind := range []string{"stock", "dnsmasq", "loopguard"} {
			t.Run(c.name+" "+kind, func(t *testing.T) {
				h.Isolated(t, func(t *testing.T) {
					upstreams(t)
					h.MockAt(t, secondIP+":53", h.After(time.Millisecond, h.AnswerAs(h.Second))) // so that dnsmasq prefers the first
					failing, s := h.MockAt(t, middle+":53", h.AnswerAs(h.Primary)), serverAt(t, "127.0.0.10")
					// The peers get the fallback in the nearest way that they have: as the last of servers that are tried in order.
					inOrder := append(slices.Clone(c.upstreams), fallbackIP)
					switch kind {
					case "stock":
						s.Binary = h.Stock(t)
						s.Serve(sequential, strings.Join(inOrder, " "), "failover SERVFAIL REFUSED")
					case "dnsmasq":
						args := []string{"--strict-order", "--dns-forward-max=1000"}
						if len(c.upstreams) > 1 { // among equals, its default of following the fastest does better
							args, inOrder = args[1:], c.upstreams
						}
						for _, server := range inOrder {
							args = append(args, "--server="+server)
						}
						s.Process = h.Spawn(t, exec.Command("dnsmasq", dnsmasqArgs("127.0.0.10", args...)...))
					default:
						s.Env = []string{"LOOPGUARD_FALLBACK=" + fallbackIP, "LOOPGUARD_FALLBACK_WHEN_DOWN=true"}
						s.Serve(sequential, strings.Join(c.upstreams, " "), "")
					}
					h.Eventually(t, "an answer from the first upstream", func() bool { return h.Ask(s.Addr, "example.org") == h.Primary })
					h.AskMany(s.Addr, "example.org", 125) // halfway between two of the times that dnsmasq asks every server

					failing.Set(c.policy)
					var mu sync.Mutex
					var waits []time.Duration
					got := h.Tally(queries, gap, func() h.Who {
						began := time.Now()
						who := h.Ask(s.Addr, "example.org")
						mu.Lock()
						defer mu.Unlock()
						waits = append(waits, time.Since(began))
						return who
					})
					slices.Sort(waits)
					t.Logf("%-30s %-10s %4d of %d lost, 99th percentile %v", c.name, kind,
						queries-got[h.Second]-got[h.Fallback], queries, waits[queries*99/100-1].Round(100*time.Microsecond))
				})
			})
		}
	}
}
