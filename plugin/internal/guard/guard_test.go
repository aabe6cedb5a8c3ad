package guard

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/coredns/caddy/caddyfile"
	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarder"
	"github.com/loopguard/loopguard/plugin/internal/inflight"
	"github.com/loopguard/loopguard/plugin/internal/probe"
	"github.com/loopguard/loopguard/plugin/internal/reply"
	"github.com/loopguard/loopguard/plugin/internal/report"
	"github.com/loopguard/loopguard/plugin/internal/upstreams"
)

type quiet struct{}

func (quiet) Info(...any)    {}
func (quiet) Warning(...any) {}

func startGuard(t testing.TB, forwards string) *Guard {
	blocks, err := caddyfile.Parse("Corefile", strings.NewReader(". {\nloopguard\n"+forwards+"\n}"), nil)
	require.NoError(t, err)
	block, err := corefile.ParseBlock("Corefile", blocks[0], "")
	require.NoError(t, err)
	set, err := upstreams.Load(block, nil)
	require.NoError(t, err)
	g, err := Start(Config{Forwarding: forwarder.Config{Block: block}, Upstreams: set, Log: quiet{}, Metrics: report.NewCollector()})
	require.NoError(t, err)
	t.Cleanup(g.Stop)
	return g
}

// instant is a leg whose forward answers at no cost, which leaves only what loopguard adds.
type instant struct {
	*forwarder.Leg
	answer *dns.Msg
}

func (i *instant) ServeDNS(_ context.Context, w dns.ResponseWriter, _ *dns.Msg) (int, error) {
	return reply.Write(w, i.answer)
}

type idleHost struct{ inflight.Host }

func (idleHost) Suspect(inflight.Suspicion) bool { return false }

// addedWork returns functions that take the steps of Guard.ServeDNS for a query. They share one table.
func addedWork(g *Guard) func(name string) func() {
	table := inflight.NewTable(idleHost{})
	return func(name string) func() {
		r := new(dns.Msg).SetQuestion(name, dns.TypeA).SetEdns0(1232, false)
		capture, leg := &reply.Capture{Remote: &net.UDPAddr{}}, &instant{g.router.Chain().Pick(name, dns.TypeA), new(dns.Msg)}
		return func() {
			w := g.Explaining(capture, r)
			if _, isProbe := probe.Parse(name); !isProbe && !g.router.Chain().Pick(name, dns.TypeA).Fails(r.Question[0]) {
				_, _ = table.Serve(context.Background(), w, r, leg)
			}
		}
	}
}

func TestHealthyPathDoesNotAllocate(t *testing.T) {
	g := startGuard(t, "forward corp.example 127.0.0.1:1\nforward . 127.0.0.1:1 {\nexcept lan\n}")
	require.Zero(t, testing.AllocsPerRun(10000, addedWork(g)("WWW.Example.ORG.")))
}
