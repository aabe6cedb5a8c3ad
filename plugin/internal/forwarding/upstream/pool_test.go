package upstream

import (
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

func TestUnusableFallbackIsKnownBeforeItIsNeeded(t *testing.T) {
	upstream, fallback := corefile.ParseTarget("127.0.0.1:1", corefile.Position{}), corefile.ParseTarget("grpc://127.0.0.1:2", corefile.Position{})
	forward := route.Forward{
		ID: "f", Zone: ".", Scopes: []string{"."}, Upstreams: []corefile.Target{upstream}, Fallbacks: []corefile.Fallback{{To: []corefile.Target{fallback}}},
	}
	pool := NewPool(t.Context(), func(config host.ForwardConfig) (Wire, error) { return host.StartForward(config) }, func() {})
	defer pool.Stop()
	require.NoError(t, pool.Apply(route.Plans{route.Compile(forward, nil)}))
	routing := pool.Routing()
	require.Len(t, routing.Unusable, 1)
	require.Error(t, routing.Unusable[fallback])

	require.Error(t, pool.Apply(route.Plans{route.Compile(forward, []verdict.Key{{Forward: "f", Upstream: upstream.Spec(), Zone: "."}})}))
	require.Same(t, routing, pool.Routing(), "the last routing stays")
}

func TestMadeUpNamesFitAndAreKnownOnlyHere(t *testing.T) {
	here, elsewhere := NewPool(t.Context(), nil, nil), NewPool(t.Context(), nil, nil)
	for _, zone := range []string{".", "example.org.", strings.Repeat("a.", 126)} {
		name := strings.ToUpper(here.madeUp(zone))
		_, valid := dns.IsDomainName(name)
		require.True(t, valid && here.IsOwnCheck(name) && !elsewhere.IsOwnCheck(name), name)
	}
}
