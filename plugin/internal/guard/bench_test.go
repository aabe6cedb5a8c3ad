package guard

import (
	"fmt"
	"net"
	"sync/atomic"
	"testing"

	coreplugin "github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/forward"
	"github.com/coredns/coredns/plugin/pkg/proxy"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/reply"
	h "github.com/loopguard/loopguard/test/harness"
)

// BenchmarkAdded measures all that loopguard does for a forwarded query, without forward's own work.
func BenchmarkAdded(b *testing.B) {
	for _, count := range []int{1, 10, 100} {
		forwards := ""
		for i := range count - 1 {
			forwards += fmt.Sprintf("forward zone%d.example 127.0.0.1:1\n", i)
		}
		work := addedWork(startGuard(b, forwards+"forward . 127.0.0.1:1"))
		b.Run(fmt.Sprintf("forwards=%d", count), func(b *testing.B) {
			b.ReportAllocs()
			for query := work("www.example.org."); b.Loop(); {
				query()
			}
		})
	}
	work := addedWork(startGuard(b, "forward . 127.0.0.1:1"))
	b.Run("parallel", func(b *testing.B) {
		b.ReportAllocs()
		var clients atomic.Int32
		b.RunParallel(func(pb *testing.PB) {
			client := clients.Add(1)
			queries := make([]func(), 512)
			for i := range queries {
				queries[i] = work(fmt.Sprintf("w%d-%d.example.org.", client, i))
			}
			for i := 0; pb.Next(); i++ {
				queries[i%len(queries)]()
			}
		})
	})
}

// BenchmarkForwarded is a whole query over loopback, beside stock forward. Allocations include the upstream's.
func BenchmarkForwarded(b *testing.B) {
	upstream := h.NewMock(b, h.AnswerAs(h.Primary)).Addr
	stock := forward.New()
	stock.SetProxy(proxy.NewProxy("forward", upstream, "dns"))
	for name, serve := range map[string]coreplugin.HandlerFunc{"stock": stock.ServeDNS, "loopguard": startGuard(b, "forward . "+upstream).ServeDNS} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			r, w := new(dns.Msg).SetQuestion("www.example.org.", dns.TypeA), &reply.Capture{Remote: &net.UDPAddr{}}
			for b.Loop() {
				if _, err := serve(b.Context(), w, r); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
