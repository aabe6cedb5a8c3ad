package guard

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/forward"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/coredns/coredns/plugin/pkg/proxy"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/targets"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/upstream"
	"github.com/loopguard/loopguard/plugin/internal/report"
	h "github.com/loopguard/loopguard/test/harness"
)

func startGuard(t testing.TB, forwards string) *Guard {
	blocks, err := caddyfile.Parse("Corefile", strings.NewReader(". {\nloopguard\n"+forwards+"\n}"), nil)
	require.NoError(t, err)
	block, err := corefile.ParseBlock("Corefile", blocks[0], func(string) string { return "" })
	require.NoError(t, err)
	set, err := targets.Load(block, nil)
	require.NoError(t, err)
	g, err := Start(Config{
		Block: block, Upstreams: set, Router: new(upstream.Router),
		Reporter: report.NewCollector().AddBlock(report.Site{}, advice.Surroundings{}, report.Output{Log: clog.NewWithPlugin("loopguard")}),
	})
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
