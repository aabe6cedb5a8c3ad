//go:build linux && system && bench

package system

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

// TestSoak runs ten minutes of loops that come and go, reloads and load. `make soak` gives it a binary with the race detector.
func TestSoak(t *testing.T) {
	h.Isolated(t, func(t *testing.T) {
		upstreams(t)
		s, pprof := serverAt(t, "127.0.0.10"), h.FreeAddr(t)
		healthy, back := h.After(5*time.Millisecond, h.AnswerAs(h.Primary)), h.RelayTo(s.Addr)
		relays := []*h.Mock{h.MockAt(t, "127.0.2.1:53", healthy), h.MockAt(t, "127.0.2.2:53", healthy)}
		path := h.WriteFile(t, s.Dir, "resolv.conf", "nameserver 127.0.2.1")
		corefile := s.Block(".", "pprof %s\nmetadata\ncache 5\nloopguard {\nfallback %s\ninterval 1s\n}\nforward . %s", pprof, fallbackIP, path)
		s.Start(corefile)
		faults := []h.Policy{back, h.If(h.Under("z1.example.org."), back, healthy), h.If(func(q dns.Question) bool { return q.Qtype == dns.TypeMX }, back, healthy)}
		ask := func() h.Who {
			name := fmt.Sprintf("host%d.z%d.example.org", time.Now().UnixMilli()/20, rand.IntN(3)) // so that copies meet
			return h.Identify(h.Exchange(s.Addr, h.Query(name, []uint16{dns.TypeA, dns.TypeMX}[rand.IntN(2)]), h.ClientTimeout))
		}

		var footprints []h.Footprint
		total := tally{}
		for minute := range 10 {
			stop := h.Stream(2*time.Millisecond, ask)
			for step := range 3 {
				// Changing the upstream ends a verdict that is still held down.
				current := (minute*3 + step) % len(relays)
				h.WriteFile(t, s.Dir, "resolv.conf", fmt.Sprintf("nameserver 127.0.2.%d", current+1))
				time.Sleep(3 * time.Second)
				relays[current].Set(faults[step])
				time.Sleep(3 * time.Second)
				require.True(t, s.Reload(corefile))
				relays[current].Set(healthy)
				time.Sleep(9 * time.Second)
				require.True(t, s.Reload(corefile))
			}
			for who, count := range stop() {
				total[who] += count
			}
			time.Sleep(15 * time.Second) // for the retired forwards to go
			footprints = append(footprints, s.Footprint(pprof))
			t.Logf("minute %d: %+v", minute+1, footprints[minute])
		}
		t.Logf("answers %v, %d loops, %d healed", total, len(s.Lines("forwarding loop:")), len(s.Lines("loop gone")))
		require.Equal(t, tally{h.Primary: total[h.Primary], h.Fallback: total[h.Fallback]}, total)
		require.Positive(t, total[h.Fallback])
		early, late := footprints[1], footprints[len(footprints)-1]
		require.LessOrEqual(t, late.Goroutines, early.Goroutines+5)
		require.LessOrEqual(t, late.Files, early.Files+5)
		require.LessOrEqual(t, late.HeapMiB, early.HeapMiB+2)
	})
}
