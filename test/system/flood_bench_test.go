//go:build linux && system && bench

package system

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	h "github.com/loopguard/loopguard/test/harness"
)

const floodSeconds = 8

// contender starts a server, and returns its process.
type contender struct {
	name  string
	start func(t *testing.T) *h.Process
}

func coreDNS(name string, binary func(testing.TB) string, body string, env ...string) contender {
	return contender{name, func(t *testing.T) *h.Process {
		s := serverAt(t, "127.0.0.10")
		s.Binary, s.Env = binary(t), append([]string{"GOMEMLIMIT=153MiB"}, env...) // as in the chart
		return s.Serve(body, primaryIP).Process
	}}
}

var unbound = contender{"unbound", func(t *testing.T) *h.Process {
	return startUnboundAt(t, "127.0.0.10", "module-config: \"iterator\"\nuse-caps-for-id: no", primaryIP)
}}

// underFlood measures each contender three times, in turn, from two seconds after the flood's start.
func underFlood(t *testing.T, flooders int, contenders []contender, flood func(from []string) (stop func() int), quietName func() string) {
	const server = "127.0.0.10:53"
	nft(t, "table inet count {\ncounter answers {}\nchain out {\ntype filter hook output priority 0\nip saddr 127.0.0.10 udp sport 53 counter name answers\n}\n}")
	defer h.Run(t, "nft", "delete", "table", "inet", "count")
	answers := func() float64 {
		return number(t, h.Run(t, "nft", "list", "counter", "inet", "count", "answers"), `packets (\d+)`)
	}
	var from []string
	for i := range flooders {
		from = append(from, fmt.Sprintf("127.0.10.%d", 1+i))
	}
	type figures struct{ share, p99, total, peak, log []float64 }
	all := make([]figures, len(contenders))
	for turn := range 3 * len(contenders) {
		f, process := &all[turn%len(all)], contenders[turn%len(all)].start(t)
		h.AskFrom(quietIP, server, hotName)
		stop := flood(from)
		time.Sleep(2 * time.Second)
		var mu sync.Mutex
		var waits []time.Duration
		before, began, total := answers(), time.Now(), make(chan float64)
		time.AfterFunc(floodSeconds*time.Second, func() { total <- (answers() - before) / time.Since(began).Seconds() })
		h.Tally(floodSeconds*50, 20*time.Millisecond, func() h.Who {
			asked := time.Now()
			who := h.AskFrom(quietIP, server, quietName())
			mu.Lock()
			defer mu.Unlock()
			if who == h.Primary {
				waits = append(waits, time.Since(asked))
			}
			return who
		})
		f.total, f.share = append(f.total, <-total), append(f.share, 100*float64(len(waits))/(floodSeconds*50))
		waits = append(waits, 0)
		slices.Sort(waits)
		f.p99 = append(f.p99, waits[len(waits)*99/100].Seconds()*1000)
		f.peak = append(f.peak, memoryMiB(t, &h.Server{Process: process}, "VmHWM"))
		stop()
		process.Stop()
		f.log = append(f.log, float64(len(process.Lines("."))))
	}
	for i, f := range all {
		t.Logf("%3d addresses, %-22s quiet %5.1f%% (least %5.1f), p99 %4.0f ms, %6.0f responses/s (%.2f of the first), peak %3.0f MiB (most %3.0f), %5.0f log lines", flooders, contenders[i].name,
			median(f.share), slices.Min(f.share), median(f.p99), median(f.total), median(f.total)/median(all[0].total), median(f.peak), slices.Max(f.peak), median(f.log))
	}
}

func TestBenchFloodOfSlots(t *testing.T) {
	h.Isolated(t, func(t *testing.T) {
		lameZoneUpstream(t)
		for _, flooders := range []int{1, 10, 100} {
			contenders := []contender{coreDNS("stock", h.Stock, usual), coreDNS("ours", h.Ours, usual), unbound}
			if flooders == 1 {
				const consolidate = "errors {\nconsolidate 10s \"concurrent queries exceeded maximum\" error show_first\n}"
				contenders = append(contenders, coreDNS("consolidate", h.Ours, strings.Replace(usual, "errors", consolidate, 1)))
			}
			underFlood(t, flooders, contenders, func(from []string) func() int {
				return h.Flood(t, h.Senders(t, "127.0.0.10:53", from...), "lame.example", 800)
			}, func() string { return h.Unique("example.org") })
		}
	})
}

func TestBenchFloodOfTheSocket(t *testing.T) {
	h.Isolated(t, func(t *testing.T) {
		lameZoneUpstream(t)
		const fair = "LOOPGUARD_FAIR_SHARE=true"
		for _, flooders := range []int{1, 10, 100} {
			contenders := []contender{coreDNS("ours", h.Ours, usual), coreDNS("stock", h.Stock, usual), coreDNS("fair_share", h.Ours, usual, fair), unbound}
			if flooders == 1 {
				contenders = append(contenders, coreDNS("shed", h.Ours, "shed\n"+usual), coreDNS("shed and fair_share", h.Ours, "shed\n"+usual, fair))
			}
			underFlood(t, flooders, contenders, func(from []string) func() int {
				return h.Blast(t, h.Senders(t, "127.0.0.10:53", from...), hotName)
			}, func() string { return hotName })
		}
	})
}
