package upstream

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

func TestUnusableFallbackIsKnownBeforeItIsNeeded(t *testing.T) {
	upstream, fallback := corefile.ParseTarget("127.0.0.1:1", corefile.Position{}), corefile.ParseTarget("grpc://127.0.0.1:2", corefile.Position{})
	forward := route.Forward{
		ID: "f", Zone: ".", Scopes: []string{"."}, Upstreams: []corefile.Target{upstream}, Fallbacks: []corefile.Fallback{{To: []corefile.Target{fallback}}},
	}
	var router Router
	defer router.Stop()
	require.NoError(t, router.Apply(route.Plans{route.Compile(forward, nil)}))
	chain := router.Chain()
	require.Len(t, chain.ProberErrors, 1)
	require.Error(t, chain.ProberErrors[fallback])

	require.Error(t, router.Apply(route.Plans{route.Compile(forward, []verdict.Key{{Forward: "f", Upstream: upstream.Spec(), Zone: "."}})}))
	require.Same(t, chain, router.Chain(), "the last routing stays")
}
