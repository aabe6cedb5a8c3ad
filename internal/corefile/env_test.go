package corefile

import (
	"strings"
	"testing"

	"github.com/coredns/caddy/caddyfile"
	"github.com/stretchr/testify/require"
)

func TestAPIFallback(t *testing.T) {
	parse := parserWith(t, APIFallbackEnv)
	for input, want := range map[[2]string]string{
		{"loop", ""}: "", {"loop", "off"}: "off", {"loop", "False\r\n"}: "off", {"loopguard { api_fallback off }", "192.0.2.1:6443"}: "off",
		{"loop", "192.0.2.1:6443, [2001:db8::1]:443 api.example:6443 192.0.2.1:6443"}: "192.0.2.1:6443 [2001:db8::1]:443 api.example:6443",
		{"loopguard {\napi_fallback 192.0.2.1:1\napi_fallback 192.0.2.2:2\n}", "off"}: "192.0.2.1:1 192.0.2.2:2",
	} {
		block, err := parse("kubernetes\n"+input[0], input[1])
		require.NoError(t, err)
		require.Empty(t, block.Warnings)
		got := strings.Join(block.Guard.APIFallback.Addresses, " ")
		if block.Guard.APIFallback.Off {
			got += "off"
		}
		require.Equal(t, want, got, input)
	}
	for _, bad := range []string{"192.0.2.1", "https://192.0.2.1:6443", "192.0.2.256:1", "192.0.2.1:0", "192.0.2.1:65536", ":6443", "2001:db8::1", "on", "a/b:1"} {
		_, err := parse("loop", bad)
		require.ErrorContains(t, err, `LOOPGUARD_API_FALLBACK: bad API address "`+bad+`": write HOST:PORT`)
	}
	for option, want := range map[string]string{
		"api_fallback": "api_fallback needs off, or", "api_fallback off 192.0.2.1:1": "the second way to the API is both",
		"api_fallback a:1 b:1 c:1 d:1 e:1 f:1 g:1 h:1 i:1 j:1 k:1 l:1 m:1 n:1 o:1 p:1": "more than 15",
		"events true": "events takes no value", "host_resolvers /a": "host_resolvers takes no value",
	} {
		_, err := parse("loopguard {\n"+option+"\n}", "")
		require.ErrorContains(t, err, "Corefile:3 - "+want)
	}
	block, err := parse("kubernetes\nloopguard {\napi_sync off\napi_fallback 192.0.2.1:1\n}", "")
	require.NoError(t, err)
	require.Len(t, block.Warnings, 1)
	require.ErrorContains(t, &block.Warnings[0], "Corefile:5 - api_fallback is never used")
}

func TestHostResolversComeFirst(t *testing.T) {
	parse := parserWith(t, HostResolversEnv)
	const files = "/run/systemd/resolve/resolv.conf /run/NetworkManager/no-stub-resolv.conf"
	for input, want := range map[[2]string]string{
		{"loop\nforward . 192.0.2.1", "true"}:                                            files,
		{"loop\nforward . 192.0.2.1", "false"}:                                           "",
		{"loop\nforward corp.example 192.0.2.1", "true"}:                                 "",
		{"loop\nforward . tls://192.0.2.1", "true"}:                                      "",
		{"loopguard { fallback 192.0.2.53 }\nforward . 192.0.2.1", "true"}:               files + " 192.0.2.53",
		{"loopguard {\nfallback 192.0.2.53\nhost_resolvers\n}\nforward . 192.0.2.1", ""}: files + " 192.0.2.53",
	} {
		block, err := parse(input[0], input[1])
		require.NoError(t, err)
		var got []string
		for _, fallback := range block.Forwards[0].Fallbacks {
			for _, target := range fallback.To {
				got = append(got, target.Text)
			}
		}
		require.Equal(t, want, strings.Join(got, " "), input)
	}
}

func TestUnused(t *testing.T) {
	const (
		stub      = "corp.example {\nloop\nforward . 192.0.2.54\n}\n"
		unguarded = ". {\nkubernetes\n#loop\nforward . 192.0.2.1\n}\n"
		guarded   = ". {\nkubernetes\nloop\nforward . 192.0.2.1\n}\n"
	)
	for _, c := range []struct{ corefile, environ, want string }{
		{guarded + stub, "LOOPGUARD_FALLBACK=192.0.2.53 LOOPGUARD_HOST_RESOLVERS=true LOOPGUARD_API_FALLBACK=off LOOPGUARD_EVENTS=true LOOPGUARD_COALESCE=off", ""},
		{stub, "LOOPGUARD_FALLBACK= LOOPGUARD_PORT=tcp://10.96.0.9:53 LOOPGUARD_DNS_SERVICE_HOST=10.96.0.9 LOOPGUARD_SERVICE_PORT_DNS=53 HOME=/", ""},
		{unguarded, "", "^Corefile: this server guards nothing, .*: add the line loop above Corefile line 4,"},
		{unguarded, "LOOPGUARD_FALLBACK=192.0.2.53", "^Corefile: this server guards nothing, and ignores LOOPGUARD_FALLBACK: add the line loop above Corefile line 4,"},
		{"a.example {\nloop\nwhoami\n}\nb.example {\nforward . 192.0.2.54\n}\n" + unguarded, "", "guards nothing.* above Corefile line 11,"},
		{". {\nloop\nwhoami\n}", "", ""},
		{". {\nwhoami\n}", "", "guards nothing.* needs a block with a forward or kubernetes line"},
		{stub + unguarded, "LOOPGUARD_FALLBACK=192.0.2.53", "^LOOPGUARD_FALLBACK: this variable applies to no block: add the line loop above Corefile line 8,"},
		{stub + unguarded, "LOOPGUARD_API_FALLBACK=192.0.2.1:1", "^LOOPGUARD_API_FALLBACK: .* above Corefile line 6,"},
		{stub, "LOOPGUARD_HOST_RESOLVERS=true", `^LOOPGUARD_HOST_RESOLVERS: .* needs a block with a forward for the zone "."`},
		{". {\nloop\nkubernetes\n}", "LOOPGUARD_COALESCE=off", "^LOOPGUARD_COALESCE: .* needs a block with a forward line"},
		{". {\nloopguard {\nfallback 192.0.2.9\n}\nforward . 192.0.2.1\n}", "LOOPGUARD_FALLBACK=192.0.2.53", "Corefile line 3 sets the same option"},
		{guarded, "LOOPGUARD_FALBACK=192.0.2.53", "^LOOPGUARD_FALBACK: there is no such variable: use one of LOOPGUARD_FALLBACK,"},
	} {
		sources, err := caddyfile.Parse("Corefile", strings.NewReader(c.corefile), nil)
		require.NoError(t, err)
		environ := strings.Fields(c.environ)
		var blocks []Block
		for _, source := range sources {
			block, err := ParseBlock("Corefile", source, func(name string) string {
				_, value, _ := strings.Cut(c.environ+" ", name+"=")
				value, _, _ = strings.Cut(value, " ")
				return value
			})
			require.NoError(t, err)
			blocks = append(blocks, block)
		}
		warnings := Unused("Corefile", blocks, environ)
		if c.want == "" {
			require.Empty(t, warnings, c)
			continue
		}
		require.Len(t, warnings, 1, c)
		require.Regexp(t, c.want, warnings[0].Error())
	}
}

func TestEveryVariableHasANeed(t *testing.T) {
	for _, name := range Variables {
		require.Contains(t, needs, name)
	}
}

func TestSnapshot(t *testing.T) {
	parse := parserWith(t, SnapshotEnv)
	for input, want := range map[[2]string]string{
		{"loop", ""}: "", {"loop", "Off"}: "", {"loop", "/var/My Data\r\n"}: "/var/My Data",
		{"loopguard { snapshot /a }", "/b"}: "/a", {"loopguard { snapshot off }", "/b"}: "",
	} {
		block, err := parse("kubernetes\n"+input[0], input[1])
		require.NoError(t, err)
		require.Empty(t, block.Warnings)
		require.Equal(t, want, block.Guard.Snapshot.Dir, input)
	}
	for _, option := range []string{"snapshot", "snapshot /a /b", "snapshot on", `snapshot ""`} {
		_, err := parse("loopguard {\n"+option+"\n}", "")
		require.ErrorContains(t, err, "Corefile:3 - bad snapshot")
	}
	_, err := parse("loop", "true")
	require.ErrorContains(t, err, `LOOPGUARD_SNAPSHOT: bad snapshot "true": write one folder`)
	block, err := parse("loopguard { snapshot /a }", "")
	require.NoError(t, err)
	require.ErrorContains(t, &block.Warnings[0], "Corefile:2 - snapshot is never used")
}

func TestSelfTestPort(t *testing.T) {
	parse := parserWith(t, SelfTestEnv)
	for value, want := range map[string]uint16{"": 0, "Off": 0, "false": 0, "53": 53, "5353\r\n": 5353} {
		block, err := parse("loop", value)
		require.NoError(t, err)
		require.Equal(t, want, block.Guard.SelfTestPort, value)
	}
	for _, value := range []string{"true", "0", "65536", ":53"} {
		_, err := parse("loop", value)
		require.ErrorContains(t, err, "such as 53", value)
	}
}
