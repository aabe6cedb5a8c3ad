package probe

import (
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// Other releases read this layout.
func TestNameLayout(t *testing.T) {
	name := Name{Nonce: Nonce{0xab, 15: 1}, Hops: 26, Upstream: 0xbeef, HasAlternative: true, Zone: "."}
	require.Equal(t, "lgab000000000000000000000000000001-01abeef1.lgab000000.", name.String())
	require.EqualValues(t, 0x3926, TagOf("123456789"))
}

func TestNamesSurviveAChangeOfCase(t *testing.T) {
	for _, zone := range []string{".", "example.org.", DeepestZone(strings.Repeat("A.", 127))} {
		name := Name{Zone: zone, Upstream: 7}
		_, valid := dns.IsDomainName(name.String())
		require.True(t, valid)
		parsed, ok := Parse(strings.ToUpper(name.String()))
		require.True(t, ok)
		require.Equal(t, name, parsed)
	}
	require.Equal(t, strings.Repeat("a.", 105), DeepestZone(strings.Repeat("A.", 127)))
}

func FuzzParse(f *testing.F) {
	f.Add(Name{Zone: ".", Upstream: 1, HasAlternative: true}.String())
	f.Add(Name{Zone: "example.org."}.String())
	f.Fuzz(func(t *testing.T, qname string) {
		if name, ok := Parse(qname); ok {
			again, ok := Parse(name.String())
			require.True(t, ok)
			require.Equal(t, name, again)
		}
	})
}

func TestRepliesKeepTheirMeaningThroughARelay(t *testing.T) {
	r := Name{Zone: "."}.Query(dns.TypeMX)
	for _, reply := range []Reply{{Kind: verdict.Failure}, {Kind: verdict.Clean}, {Kind: verdict.Clean, Marked: true}, {Kind: verdict.Clean, Own: true}} {
		wire, err := Answer(r, reply).Pack()
		require.NoError(t, err)
		var m dns.Msg
		require.NoError(t, m.Unpack(wire))
		require.Equal(t, reply, Read(&m))
	}
	require.Equal(t, Reply{Kind: verdict.Failure}, Read(Answer(r, Read(nil))))
}
