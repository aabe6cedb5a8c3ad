//go:build linux && system && bench

package system

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	h "github.com/loopguard/loopguard/test/harness"
)

// TestBenchLoss asks each server 2,000 new names, side by side and each with upstreams of its own.
func TestBenchLoss(t *testing.T) {
	const queries, gap = 2000, 10 * time.Millisecond
	steady := h.After(5*time.Millisecond, h.AnswerAs(h.Primary))
	mix := h.If(func(dns.Question) bool { return rand.IntN(5) > 0 }, steady, func(r *dns.Msg, network string) *dns.Msg {
		return h.After(time.Duration(20+rand.IntN(280))*time.Millisecond, h.AnswerAs(h.Primary))(r, network)
	})
	losing := func(percent int, policy h.Policy) h.Policy {
		return h.If(func(dns.Question) bool { return rand.IntN(100) < percent }, h.Drop, policy)
	}
	for _, c := range []struct {
		name          string
		before, after h.Policy
		upstreams     int
	}{
		{"1% loss", steady, losing(1, steady), 1}, {"5% loss", steady, losing(5, steady), 1}, {"20% loss", steady, losing(20, steady), 1},
		{"one of two silent", steady, h.Drop, 2}, {"a resolver's mix", mix, mix, 1}, {"the mix, 5% loss", mix, losing(5, mix), 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			h.Isolated(t, func(t *testing.T) {
				var all sync.WaitGroup
				defer all.Wait()
				for i, kind := range []string{"stock", "dnsmasq", "unbound", "loopguard"} {
					var mocks []*h.Mock
					var to []string
					for j := range c.upstreams {
						to = append(to, fmt.Sprintf("127.0.%d.%d", 4+i, 1+j))
						mocks = append(mocks, h.MockAt(t, to[j]+":53", c.before))
					}
					addr := startForwarder(t, kind, fmt.Sprintf("127.0.0.%d", 10+i), to)
					packets := func(m *h.Mock) int { return len(m.Seen(h.Under("."))) }
					all.Go(func() {
						h.AskMany(addr, "example.org", 225) // halfway between two of the times that dnsmasq asks every server
						// The busier one fails: a server that has settled on the other would show nothing.
						slices.MaxFunc(mocks, func(a, b *h.Mock) int { return packets(a) - packets(b) }).Set(c.after)
						sent := 0
						for _, m := range mocks {
							sent -= packets(m)
						}
						waits := waitsFor(addr, queries, gap)
						for _, m := range mocks {
							sent += packets(m)
						}
						inTime, _ := slices.BinarySearch(waits, time.Second)
						t.Logf("%-18s %-10s %6.2f%% within 1 s, 99th percentile %-8v %.2f packets for each query",
							c.name, kind, 100*float64(inTime)/queries, waits[queries*99/100-1].Round(time.Millisecond), float64(sent)/queries)
					})
				}
			})
		})
	}
}

// startForwarder starts a caching forwarder with its default behaviour, and returns its address.
func startForwarder(t *testing.T, kind, ip string, to []string) string {
	switch s := serverAt(t, ip); kind {
	case "dnsmasq":
		args := []string{"--dns-forward-max=1000"}
		for _, server := range to {
			args = append(args, "--server="+server)
		}
		startDnsmasq(t, ip, args...)
	case "unbound":
		startUnboundAt(t, ip, "module-config: \"iterator\"\nuse-caps-for-id: no", to...)
	case "stock":
		s.Binary = h.Stock(t)
		fallthrough
	default:
		s.Serve(usual, strings.Join(to, " "))
	}
	return ip + ":53"
}

// waitsFor returns how long each of so many new names took, shortest first. One with no answer counts as 5 s.
func waitsFor(addr string, count int, gap time.Duration) (waits []time.Duration) {
	const patience = 5 * time.Second
	var mu sync.Mutex
	h.Tally(count, gap, func() h.Who {
		began := time.Now()
		who := h.Identify(h.Exchange(addr, h.Query(h.Unique("example.org"), dns.TypeA), patience))
		mu.Lock()
		defer mu.Unlock()
		waits = append(waits, map[bool]time.Duration{true: time.Since(began), false: patience}[who == h.Primary])
		return who
	})
	slices.Sort(waits)
	return waits
}
