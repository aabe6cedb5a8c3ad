package route

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

type generator struct{ *rand.Rand }

func (g generator) name(depth int) (name string) {
	for range g.IntN(depth + 1) {
		name += string(rune('a'+g.IntN(2))) + "."
	}
	return dns.Fqdn(name)
}

func (g generator) targets() (targets []corefile.Target) {
	for _, n := range g.Perm(5)[:g.IntN(3)] {
		targets = append(targets, corefile.ParseTarget(fmt.Sprintf("192.0.2.%d", n), corefile.Position{}))
	}
	return targets
}

// The plan is checked against the contract, applied afresh to each query.
func TestPlanProperties(t *testing.T) {
	types := []uint16{verdict.AllTypes, dns.TypeA, dns.TypeMX, dns.TypePTR}
	sources := map[Source]int{}
	for seed := range uint64(2000) {
		g := generator{rand.New(rand.NewPCG(seed, 2))}
		forward := Forward{ID: "f", Zone: ".", Scopes: []string{"."}, Upstreams: g.targets()}
		for _, zone := range []string{"b.a.", "", "a.", "b.b."} {
			if g.IntN(2) == 0 {
				forward.Fallbacks = append(forward.Fallbacks, corefile.Fallback{Zone: zone, To: g.targets()})
			}
		}
		var verdicts []verdict.Key
		for range g.IntN(10) {
			verdicts = append(verdicts, verdict.Key{Forward: []string{"f", "f", "other"}[g.IntN(3)],
				Upstream: fmt.Sprintf("192.0.2.%d:53", g.IntN(5)), Zone: g.name(3), Type: types[g.IntN(3)]})
		}
		plan := Compile(forward, verdicts)

		for range 30 {
			name, qtype := g.name(4), types[1+g.IntN(3)]
			innocent := func(targets []corefile.Target) []corefile.Target {
				return slices.DeleteFunc(slices.Clone(targets), func(target corefile.Target) bool {
					return slices.ContainsFunc(verdicts, func(v verdict.Key) bool {
						return v.Forward == "f" && v.Upstream == target.Spec() && dns.IsSubDomain(v.Zone, name) && (v.Type == 0 || v.Type == qtype)
					})
				})
			}
			want := innocent(forward.Upstreams)
			if len(want) == 0 {
				longest := -1
				for _, fallback := range forward.Fallbacks {
					if len(fallback.Zone) > longest && (fallback.Zone == "" || dns.IsSubDomain(fallback.Zone, name)) {
						longest, want = len(fallback.Zone), innocent(fallback.To)
					}
				}
			}
			rule := plan.Rule(name, qtype)
			require.Equal(t, len(want) == 0 && len(forward.Upstreams) > 0, rule.Source == LastResort)
			if len(want) == 0 {
				want = forward.Upstreams
			}
			require.ElementsMatch(t, want, rule.To, "seed %d: %s %d", seed, name, qtype)
			require.Equal(t, len(want) == 0, rule.Source == Nobody)
			require.Equal(t, len(innocent(forward.Upstreams)) > 0, rule.Source == Own)
			sources[rule.Source]++
		}
	}
	require.Len(t, sources, 5, "the generator reaches every case")
}

func TestSparesAreTheNamesOwnFallbacks(t *testing.T) {
	spares := 0
	for seed := range uint64(2000) {
		g := generator{rand.New(rand.NewPCG(seed, 3))}
		forward := Forward{ID: "f", Zone: ".", Scopes: []string{"."}, Upstreams: g.targets(), Fallbacks: []corefile.Fallback{{To: g.targets()}, {Zone: "a.", To: g.targets()}}}
		loop := verdict.Key{Forward: "f", Upstream: fmt.Sprintf("192.0.2.%d:53", g.IntN(8)), Zone: g.name(2)}
		usual := Compile(forward, []verdict.Key{loop})
		forward.Options.FallbackWhenDown = true
		plan := Compile(forward, []verdict.Key{loop})

		for range 10 {
			name := g.name(3)
			rule := plan.Rule(name, dns.TypeA)
			require.Equal(t, usual.Rule(name, dns.TypeA).To, rule.To)
			require.Empty(t, usual.Rule(name, dns.TypeA).Spare, "without the option")
			want := slices.DeleteFunc(slices.Clone(forward.FallbackFor(name).To), func(target corefile.Target) bool {
				return rule.Source != Own || slices.Contains(forward.Upstreams, target) || loop.Upstream == target.Spec() && loop.Holds(name, dns.TypeA)
			})
			require.ElementsMatch(t, want, rule.Spare, "seed %d: %s", seed, name)
			spares += len(want)
		}
	}
	require.Positive(t, spares)
}

func TestLastResortIsUsableWhileItAnswersMostQueries(t *testing.T) {
	upstream := corefile.ParseTarget("::1", corefile.Position{})
	compile := func() Plans {
		forward := Forward{ID: "f", Zone: ".", Scopes: []string{"."}, Upstreams: []corefile.Target{upstream}}
		return Plans{Compile(forward, []verdict.Key{{Forward: "f", Upstream: upstream.Spec(), Zone: "."}})}
	}
	before, after := compile(), compile()
	rule := before[0].Rule("a.", dns.TypeA)
	require.False(t, rule.Recent.MostlyAnswered(), "it has answered nothing yet")
	for i := range 100 {
		rule.Recent.Add(i%4 != 3)
		require.True(t, rule.Recent.MostlyAnswered())
	}

	after.KeepRecent(before)
	rule = after[0].Rule("a.", dns.TypeA)
	require.True(t, rule.Recent.MostlyAnswered())
	for range 16 {
		rule.Recent.Add(false)
	}
	require.False(t, rule.Recent.MostlyAnswered())
}

func TestEveryUpstreamAndFallbackIsProbedInItsZone(t *testing.T) {
	to := func(text string) []corefile.Target {
		return []corefile.Target{corefile.ParseTarget(text, corefile.Position{})}
	}
	forward := Forward{ID: "f", Zone: ".", Scopes: []string{"a.", "b."}, Upstreams: to("::1"),
		Fallbacks: []corefile.Fallback{{To: to("::2")}, {Zone: "b.", To: to("::3")}, {Zone: "x.a.", To: to("::4")}}}
	var got []string
	for _, key := range forward.RoutineProbes() {
		got = append(got, key.Zone+key.Upstream)
	}
	require.ElementsMatch(t, []string{"a.[::1]:53", "a.[::2]:53", "x.a.[::4]:53", "b.[::1]:53", "b.[::3]:53"}, got)
}
