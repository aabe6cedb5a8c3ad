package probe

import (
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
)

// Other releases read this layout.
func TestNameLayout(t *testing.T) {
	name := Name{Nonce: Nonce{0xab, 15: 1}, Hops: 26, Upstream: 0xbeef, HasAlternative: true, Zone: "."}
	require.Equal(t, "lgab000000000000000000000000000001-01abeef1.lgab000000.", name.String())
	require.EqualValues(t, 0x3926, TagOf("123456789"))
}

func TestNamesSurviveAChangeOfCase(t *testing.T) {
	for _, zone := range []string{".", "example.org.", DeepestZone(strings.Repeat("A.", 127))} {
		name := NewName(zone, 7, false)
		_, valid := dns.IsDomainName(name.String())
		require.True(t, valid)
		parsed, ok := Parse(strings.ToUpper(name.String()))
		require.True(t, ok)
		require.Equal(t, name, parsed)
	}
	require.Equal(t, strings.Repeat("a.", 105), DeepestZone(strings.Repeat("A.", 127)))
}

func FuzzParse(f *testing.F) {
	f.Add(NewName(".", 1, true).String())
	f.Add(NewName("example.org.", 1, false).String())
	f.Fuzz(func(t *testing.T, qname string) {
		if name, ok := Parse(qname); ok {
			again, ok := Parse(name.String())
			require.True(t, ok)
			require.Equal(t, name, again)
		}
	})
}

func TestRelayLimits(t *testing.T) {
	var relays Relays
	now, name := time.Now(), NewName(".", 0, false)
	require.Equal(t, Relay, relays.Decide(name, now))
	require.Equal(t, AnswerOnly, relays.Decide(name, now), "a duplicate")
	var walk []Decision
	for range 8 {
		name.Hops += 3
		walk = append(walk, relays.Decide(name, now))
	}
	require.Equal(t, []Decision{RelayAndTest, Relay, Relay, Relay, Relay, Relay, Relay, AnswerOnly}, walk)

	relayed := 0
	for i := range 60_000 { // a flood, for a minute
		if relays.Decide(NewName(".", 0, false), now.Add(time.Duration(i)*time.Millisecond)) == Relay {
			relayed++
		}
		require.LessOrEqual(t, len(relays.recent), maxForeignNonces)
	}
	require.InDelta(t, relayBurst+60*relaysPerSecond, relayed, 50)
}
