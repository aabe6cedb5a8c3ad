package plugin

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	coreplugin "github.com/coredns/coredns/plugin"
	_ "github.com/coredns/coredns/plugin/bind"
	_ "github.com/coredns/coredns/plugin/cache"
	_ "github.com/coredns/coredns/plugin/metadata"
	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

func init() {
	coreplugin.Register(name, Setup)
	caddy.Quiet, dnsserver.Quiet = true, true
}

func input(t *testing.T, addr, body string, args ...any) caddy.Input {
	_, port, err := net.SplitHostPort(addr)
	require.NoError(t, err)
	text := fmt.Sprintf(".:%s {\nbind 127.0.0.1\n%s\n}", port, fmt.Sprintf(body, args...))
	return caddy.CaddyfileInput{Filepath: "Corefile", ServerTypeName: "dns", Contents: []byte(text)}
}

func TestOrderAfterForwardIsRefused(t *testing.T) {
	require.NoError(t, dnsserver.SetDirectives([]string{"bind", "forward", name}))
	err := caddy.ValidateAndExecuteDirectives(input(t, ":53", "loopguard"), nil, true)
	require.ErrorContains(t, err, "Corefile:3 - this binary does not run loopguard before forward")
}

func TestValidationNeedsNoServer(t *testing.T) {
	require.NoError(t, dnsserver.SetDirectives([]string{name, "forward"}))
	require.NoError(t, Setup(caddy.NewTestController("dns", "loopguard {\ninterval 5s\n}")))
	require.ErrorContains(t, Setup(caddy.NewTestController("dns", "loopguard {\ninterval 5\n}")), "Testfile:2 - bad interval")
}

// The whole plugin in this process, so that the race detector sees it.
func TestLoopAppearsUnderLoadAndReloads(t *testing.T) {
	require.NoError(t, dnsserver.SetDirectives([]string{"metadata", "bind", "cache", name, "forward"}))
	addr, relay := h.FreeAddr(t), h.NewMock(t, h.After(20*time.Millisecond, h.AnswerAs(h.Primary)))
	corefile := input(t, addr, "metadata\ncache\nloopguard {\nfallback %s\n}\nforward . %s", h.NewMock(t, h.AnswerAs(h.Fallback)).Addr, relay.Addr)
	running, err := caddy.Start(corefile)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.Empty(t, running.ShutdownCallbacks())
		require.NoError(t, running.Stop())
	})

	stop := h.Stream(2*time.Millisecond, func() h.Who {
		name := fmt.Sprintf("host%d.example.org", time.Now().UnixMilli()/10) // asked several times each
		return h.Identify(h.Exchange(addr, h.Query(name, dns.TypeA).SetEdns0(1232, false), 5*time.Second))
	})
	time.Sleep(300 * time.Millisecond)
	relay.Set(h.RelayTo(addr))
	for range 3 {
		time.Sleep(700 * time.Millisecond)
		running, err = running.Restart(corefile)
		require.NoError(t, err)
	}
	got := stop()
	require.Positive(t, got[h.Fallback])
	require.Equal(t, map[h.Who]int{h.Primary: got[h.Primary], h.Fallback: got[h.Fallback]}, got)
}
