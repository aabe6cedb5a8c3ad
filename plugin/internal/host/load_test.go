package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	_ "github.com/coredns/coredns/plugin/bind"
	_ "github.com/coredns/coredns/plugin/errors"
	"github.com/coredns/coredns/plugin/metrics"
	_ "github.com/coredns/coredns/plugin/whoami"
	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/corefile"
	h "github.com/loopguard/loopguard/test/harness"
)

// events is what the test's directives have been told, in order.
var events []string

type owner struct {
	name string
	wire func()
}

func (o *owner) Wire() error { o.wire(); return nil }
func (o *owner) Listening()  { events = append(events, o.name+" listens") }
func (o *owner) Stop()       { events = append(events, o.name+" stops") }

// `guarded NAME` uses this package as loopguard does. `lameduck` and `stuck` stand for other plugins.
func init() {
	caddy.Quiet, dnsserver.Quiet = true, true
	plugin.Register("lameduck", func(c *caddy.Controller) error {
		c.OnFinalShutdown(func() error { events = append(events, "lameduck"); return nil })
		return nil
	})
	plugin.Register("stuck", func(c *caddy.Controller) error {
		c.OnShutdown(func() error { return errors.New("cannot stop") })
		return nil
	})
	plugin.Register("guarded", func(c *caddy.Controller) error {
		o, block := &owner{name: c.RemainingArgs()[1]}, Block{*c}
		load, err := LoadOf(c, func(_ *Load, previous Owner) Owner {
			if previous != nil {
				events = append(events, o.name+" follows "+previous.(*owner).name)
			}
			return o
		})
		if err != nil {
			return err
		}
		parsed, err := corefile.ParseBlock(load.File, load.Blocks[c.ServerBlockIndex], func(string) string { return "" })
		load.StepInIfNeeded(c.ServerBlockIndex, parsed)
		o.wire = func() {
			block.ReplaceForwards(len(parsed.Forwards), noting("forwards", block))
			block.Prepend(noting("front", block))
		}
		return err
	})
}

// noting adds its name, the next plugin's, and whether Servers has the query's server, to each response.
func noting(name string, block Block) plugin.Plugin {
	return func(next plugin.Handler) plugin.Handler {
		return plugin.HandlerFunc(func(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
			inner := &Client{local: w.LocalAddr(), remote: w.RemoteAddr()}
			_, _ = next.ServeDNS(ctx, inner, r)
			note := fmt.Sprint(name, " before ", next.Name(), " ", strings.Contains(strings.Join(block.Servers(), " "), metrics.WithServer(ctx)))
			inner.result.Msg.Answer = append(inner.result.Msg.Answer, &dns.TXT{Hdr: dns.RR_Header{Name: ".", Rrtype: dns.TypeTXT}, Txt: []string{note}})
			return 0, w.WriteMsg(inner.result.Msg)
		})
	}
}

func input(addr, body string) caddy.Input {
	_, port, _ := net.SplitHostPort(addr)
	return caddy.CaddyfileInput{Filepath: "Corefile", ServerTypeName: serverType, Contents: fmt.Appendf(nil, ".:%s {\nbind 127.0.0.1\n%s\n}", port, body)}
}

func serve(t *testing.T, addr, body string) *caddy.Instance {
	require.NoError(t, dnsserver.SetDirectives([]string{"bind", "stuck", "guarded", "lameduck", "errors", "forward", "whoami"}))
	events = nil
	running, err := caddy.Start(input(addr, body))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, caddy.Stop()) })
	return running
}

func TestLifeCycle(t *testing.T) {
	addr := h.FreeAddr(t)
	running := serve(t, addr, "whoami\nguarded a")
	expect := func(why string, want ...string) {
		t.Helper()
		require.Equal(t, want, events, why)
		events = nil
	}
	restart := func(addr, body string, fails bool) {
		t.Helper()
		_, err := running.Restart(input(addr, body))
		require.Equal(t, fails, err != nil, err)
		require.Len(t, caddy.Instances(), 1)
		running = caddy.Instances()[0]
		require.NotNil(t, h.Exchange(running.Servers()[0].Addr().String(), h.Query("a", dns.TypeA), h.Patience))
	}
	expect("the first start", "a listens")

	restart(addr, "guarded b\nforward .", true)
	expect("a reload that fails in setup", "b follows a", "b stops")
	taken, err := net.Listen("tcp", h.FreeAddr(t))
	require.NoError(t, err)
	defer taken.Close()
	restart(taken.Addr().String(), "guarded c", true)
	expect("a reload that cannot listen", "c follows a", "c stops")
	restart(addr, "guarded d\nstuck", false)
	expect("a reload", "d follows a", "a stops", "d listens")
	restart(addr, "guarded e\nlameduck", true)
	expect("a reload that fails after the new servers have taken over", "e follows d", "d stops", "e listens")

	require.Empty(t, running.ShutdownCallbacks())
	expect("SIGTERM", "lameduck", "e stops")
}

func TestBlockChain(t *testing.T) {
	addr := h.FreeAddr(t)
	serve(t, addr, "guarded a\nerrors\nforward a 127.0.0.1:1\nforward . 127.0.0.1:1\nwhoami")
	var notes []string
	for _, record := range h.Exchange(addr, h.Query("a", dns.TypeA), h.Patience).Answer {
		notes = append(notes, record.(*dns.TXT).Txt[0])
	}
	require.Equal(t, []string{"forwards before whoami true", "front before errors true"}, notes)
}

func TestStepIn(t *testing.T) {
	addr, body := h.FreeAddr(t), "forward . "+h.WriteFile(t, t.TempDir(), "resolv.conf", "")+"\nwhoami"
	running := serve(t, addr, "guarded a\n"+body)
	require.Len(t, h.Exchange(addr, h.Query("a", dns.TypeA), h.Patience).Answer, 2)
	_, err := running.Restart(input(addr, body))
	require.ErrorContains(t, err, "no valid upstream", "the next load has forward's own setup again")
}
