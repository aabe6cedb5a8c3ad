package guard

import (
	"fmt"
	"testing"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/forward"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/coredns/coredns/plugin/pkg/proxy"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/upstream"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/report"
	h "github.com/loopguard/loopguard/test/harness"
)

func startGuard(t testing.TB, forwards string) *Guard {
	config := configOf(t, "loopguard\n"+forwards)
	config.Reporter = report.NewCollector().AddBlock(report.Site{}, advice.Surroundings{}, report.Output{Log: clog.NewWithPlugin("loopguard")})
	config.Connect = func(c host.ForwardConfig) (upstream.Wire, error) { return host.StartForward(c) }
	g, err := Start(config)
	require.NoError(t, err)
	t.Cleanup(g.Stop)
	return g
}

// BenchmarkServeDNS is a whole query over loopback, beside stock forward. Time and allocations include the upstream's.
func BenchmarkServeDNS(b *testing.B) {
	upstream := h.NewMock(b, h.AnswerAs(h.Primary)).Addr
	run := func(name string, serve plugin.HandlerFunc) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			r, w := new(dns.Msg).SetQuestion("www.example.org.", dns.TypeA), &test.ResponseWriter{}
			for b.Loop() {
				if _, err := serve(b.Context(), w, r); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	stock := forward.New()
	stock.SetProxy(proxy.NewProxy("forward", upstream, "dns"))
	run("stock", stock.ServeDNS)
	for _, count := range []int{1, 100} {
		forwards := ""
		for i := range count - 1 {
			forwards += fmt.Sprintf("forward zone%d.example %s\n", i, upstream)
		}
		run(fmt.Sprintf("loopguard/forwards=%d", count), startGuard(b, forwards+"forward . "+upstream).ServeDNS)
	}
}
