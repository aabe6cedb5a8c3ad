package corefile

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/coredns/caddy/caddyfile"
	"github.com/stretchr/testify/require"
)

func parseText(t *testing.T, keys, body, env string) (Block, error) {
	blocks, err := caddyfile.Parse("Corefile", strings.NewReader(keys+" {\n"+body+"\n}"), nil)
	require.NoError(t, err)
	return ParseBlock("Corefile", blocks[0], variable(FallbackEnv, env))
}

func variable(name, value string) func(string) string {
	return func(asked string) string { return map[string]string{name: value}[asked] }
}

// parserWith returns a parser of one block's body, given the value of one variable.
func parserWith(t *testing.T, name string) func(body, value string) (Block, error) {
	return func(body, value string) (Block, error) {
		blocks, err := caddyfile.Parse("Corefile", strings.NewReader(". {\n"+body+"\n}"), nil)
		require.NoError(t, err)
		return ParseBlock("Corefile", blocks[0], variable(name, value))
	}
}

func TestResend(t *testing.T) {
	parse := parserWith(t, ResendEnv)
	for input, want := range map[[2]string]bool{{"loop", ""}: true, {"loop", "on"}: true, {"loop", " Off\r\n"}: false, {"loopguard { resend off }", "on"}: false} {
		block, err := parse(input[0], input[1])
		require.NoError(t, err)
		require.Equal(t, want, block.Guard.Resend, input)
	}
	_, err := parse("loopguard {\nresend 50ms\n}", "")
	require.ErrorContains(t, err, "Corefile:3 - write resend off")
}

func TestFairShare(t *testing.T) {
	parse := parserWith(t, FairShareEnv)
	for input, want := range map[[2]string]bool{{"loop", ""}: false, {"loop", " True\r\n"}: true, {"loopguard { fair_share }", "false"}: true} {
		block, err := parse(input[0], input[1])
		require.NoError(t, err)
		require.Equal(t, want, block.Guard.FairShare, input)
	}
	_, err := parse("loopguard {\nfair_share 100\n}", "")
	require.ErrorContains(t, err, "Corefile:3 - fair_share takes no value")
	_, err = parse("loop", "100")
	require.ErrorContains(t, err, FairShareEnv)
}

func TestServeStale(t *testing.T) {
	parse := parserWith(t, ServeStaleEnv)
	for input, want := range map[[2]string]time.Duration{
		{"loop", ""}: 0, {"loop", "false"}: 0, {"loop", "0"}: 0, {"loop", " 1H\r\n"}: time.Hour,
		{"loopguard { serve_stale 5m }", "1h"}: 5 * time.Minute, {"loopguard { serve_stale off }", "1h"}: 0,
	} {
		block, err := parse(input[0], input[1])
		require.NoError(t, err)
		require.Equal(t, want, block.Guard.ServeStale.For, input)
	}
	for _, bad := range []string{"", "3600", "-1h", "true", "1h verify"} {
		_, err := parse("loopguard {\nserve_stale "+bad+"\n}", "")
		require.ErrorContains(t, err, fmt.Sprintf("Corefile:3 - bad serve_stale %q: write only a duration", bad))
	}
	_, err := parse("loop", "1d")
	require.ErrorContains(t, err, ServeStaleEnv)
}

func TestFallbackWhenDown(t *testing.T) {
	parse := parserWith(t, FallbackWhenDownEnv)
	for input, want := range map[[2]string]bool{
		{"loop", ""}: false, {"loop", "false"}: false, {"loop", "true"}: true, {"loop", " True\r\n"}: true, {"loopguard { fallback_when_down }", "false"}: true,
	} {
		block, err := parse(input[0], input[1])
		require.NoError(t, err)
		require.Equal(t, want, block.Guard.FallbackWhenDown, input)
	}
	_, err := parse("loop", "192.0.2.53")
	require.ErrorContains(t, err, `LOOPGUARD_FALLBACK_WHEN_DOWN: bad value "192.0.2.53": set it to true`)
	_, err = parse("loopguard {\nfallback_when_down 192.0.2.53\n}", "")
	require.ErrorContains(t, err, "Corefile:3 - fallback_when_down takes no value: name the servers with fallback")
}

func TestCoalesce(t *testing.T) {
	parse := parserWith(t, CoalesceEnv)
	for input, want := range map[[2]string]bool{
		{"loop", ""}: true, {"loop", "on"}: true, {"loop", "off"}: false, {"loop", "False\n"}: false, {"loopguard { coalesce off }", "on"}: false,
	} {
		block, err := parse(input[0], input[1])
		require.NoError(t, err)
		require.Equal(t, want, block.Guard.Coalesce, input)
	}
	_, err := parse("loop", "of")
	require.ErrorContains(t, err, `LOOPGUARD_COALESCE: bad value "of": set it to off`)
	_, err = parse("loopguard {\ncoalesce\n}", "")
	require.ErrorContains(t, err, "Corefile:3 - write coalesce off")
}

func mustParse(t *testing.T, keys, body, env string) Block {
	block, err := parseText(t, keys, body, env)
	require.NoError(t, err)
	return block
}

func fallbacksOf(f Forward) string {
	var all []string
	for _, fallback := range f.Fallbacks {
		for _, target := range fallback.To {
			all = append(all, fallback.Zone+"="+target.Text)
		}
	}
	return strings.Join(all, " ")
}

func TestGuardOptions(t *testing.T) {
	bare := mustParse(t, ".", "loop", "").Guard
	require.Equal(t, &Guard{Position: Position{"Corefile", 2}, Interval: 30 * time.Second, APISync: true, Coalesce: true, Resend: true}, bare)
	require.Nil(t, mustParse(t, ".", "forward . 192.0.2.1", "").Guard)

	block := mustParse(t, ".", `loop
		loopguard {
			fallback 192.0.2.1 /etc/x.conf
			fallback 192.0.2.2
			fallback_for Corp.Example 192.0.2.3
			fallback_for 10.0.0.0/8 192.0.2.4
			interval 1s
			allow_plaintext
			api_sync off }
		forward . tls://192.0.2.9`, "192.0.2.8")
	require.Equal(t, "=192.0.2.1 =/etc/x.conf =192.0.2.2 corp.example.=192.0.2.3 10.in-addr.arpa.=192.0.2.4", fallbacksOf(block.Forwards[0]))
	require.Equal(t, time.Second, block.Guard.Interval)
	require.False(t, block.Guard.APISync)
}

func TestErrorsNameFileLineAndFix(t *testing.T) {
	for body, want := range map[string]string{
		"loopguard x":                                                  "Corefile:2 - unexpected \"x\": loopguard takes no arguments",
		"loop {\nfallback 192.0.2.1\n}":                                "Corefile:2 - loop takes no options: write loopguard",
		"loopguard\n\nloopguard":                                       "Corefile:4 - a second loopguard in this block: merge it with the one at Corefile line 2",
		"loopguard {\n}\nloopguard {\n}":                               "Corefile:4 - a second loopguard",
		"loopguard {\nintervall 5s\n}":                                 "Corefile:3 - unknown option \"intervall\": use fallback",
		"loopguard {\ninterval 999ms\n}":                               "Corefile:3 - bad interval \"999ms\": write a duration of 1s or more",
		"loopguard {\ninterval 30\n}":                                  "Corefile:3 - bad interval",
		"loopguard {\ninterval 1s 2s\n}":                               "Corefile:3 - bad interval",
		"loopguard {\ninterval\n}":                                     "Corefile:3 - bad interval",
		"loopguard {\nfallback\n}":                                     "Corefile:3 - fallback needs an address",
		"loopguard {\nfallback 999.0.2.1\n}":                           "Corefile:3 - bad fallback \"999.0.2.1\": write an IP address",
		"loopguard {\nfallback 192.0.2.1:0\n}":                         "Corefile:3 - bad fallback",
		"loopguard {\nfallback 10.0.0.0/8\n}":                          "Corefile:3 - bad fallback",
		"loopguard {\nfallback ftp://1.2.3.4\n}":                       "Corefile:3 - bad fallback",
		"loopguard {\nfallback grpc://192.0.2.1\n}":                    "forward speaks only",
		"loopguard {\nfallback_for corp.example\n}":                    "Corefile:3 - fallback_for needs a zone and an address",
		"loopguard {\nfallback_for 192.0.2.1 192.0.2.2\n}":             "is not a zone: write the zone first",
		"loopguard {\nallow_plaintext yes\n}":                          "Corefile:3 - allow_plaintext takes no value",
		"loopguard {\napi_sync maybe\n}":                               "Corefile:3 - write api_sync off",
		"loopguard {\nfallback" + strings.Repeat(" ::1", 16) + "\n}":   "more than 15 fallbacks",
		"loopguard {\nfallback /x.conf\n}\nforward . quic://192.0.2.1": "Corefile:3 - the plaintext fallback /x.conf is not used for the encrypted forward at Corefile line 5",
		"loopguard\nforward .":                                         "Corefile:3 - forward needs a zone and an upstream",
	} {
		_, err := parseText(t, ".", body, "")
		require.ErrorContains(t, err, want, body)
	}
	_, err := parseText(t, ".", "loop", "dns.example")
	require.ErrorContains(t, err, `LOOPGUARD_FALLBACK: bad fallback "dns.example"`)
}

func TestErrorsCarryTheirFix(t *testing.T) {
	_, err := parseText(t, ".", "loopguard {\ninterval \"a: b\"\n}", "")
	require.Equal(t, &Error{Position{"Corefile", 3}, `bad interval "a: b"`, "write a duration of 1s or more", "interval 30s"}, err)
	require.EqualError(t, err, `Corefile:3 - bad interval "a: b": write a duration of 1s or more, as in: interval 30s`)
}

func TestSplit(t *testing.T) {
	blocks, err := caddyfile.Parse("Corefile", strings.NewReader(". {\nx a \"b\nc\" d\nx { o 1 }\nx e {\np {\nq\n}\nr 2 3\n}\n}"), nil)
	require.NoError(t, err)
	line := func(n int) Position { return Position{"Corefile", n} }
	require.Equal(t, []Directive{
		{line(2), "x", []string{"a", "b\nc", "d"}, nil, false},
		{line(4), "x", nil, []Option{{line(4), "o", []string{"1"}}}, true},
		{line(5), "x", []string{"e"}, []Option{{line(6), "p", []string{"{"}}, {line(7), "q", nil}, {line(8), "}", nil}, {line(9), "r", []string{"2", "3"}}}, true},
	}, Split("Corefile", blocks[0].Tokens["x"]))

	forward := mustParse(t, ".", "forward . ::1 {\npolicy random max_fails 1 except a b\n}", "").Forwards[0]
	require.Equal(t, []string{"random", "1", "a.", "b."}, append([]string{forward.Last("policy"), forward.Last("max_fails")}, forward.Except...))
}

func TestWhichForwardGetsWhichFallback(t *testing.T) {
	block := mustParse(t, ".", `loopguard {
			fallback_for example ::1
			fallback_for lab.corp.example ::2
			fallback_for kept.test ::3
		}
		forward corp.example ::9
		forward home ::9
		forward . ::9 {
			except kept.test
		}`, "::4, ::5")
	require.Equal(t, "example.=::1 lab.corp.example.=::2", fallbacksOf(block.Forwards[0]))
	require.Empty(t, fallbacksOf(block.Forwards[1]))
	require.Equal(t, "example.=::1 =::4 =::5", fallbacksOf(block.Forwards[2]))
	require.Len(t, block.Warnings, 1)
	require.Equal(t, 5, block.Warnings[0].Line)

	require.Empty(t, fallbacksOf(mustParse(t, "corp.example", "loop\nforward . ::9", "::4").Forwards[0]))
	require.Equal(t, "=::4", fallbacksOf(mustParse(t, "corp.example", "loopguard { fallback ::4 }\nforward example ::9", "").Forwards[0]))

	block = mustParse(t, ".", "loop\nforward . tls://[::9]", "::4 tls://[::5]")
	require.Equal(t, "=tls://[::5]", fallbacksOf(block.Forwards[0]))
	require.Len(t, block.Warnings, 1)
}

func TestZoneFallbackSkipsAForwardThatNeverGetsItsZone(t *testing.T) {
	for options, reaches := range map[string]bool{"": false, "next NXDOMAIN": true, "except lab.corp.example": true} {
		_, err := parseText(t, ".", "loopguard { fallback_for corp.example ::1 }\nforward corp.example ::8 {\n"+options+"\n}\nforward . tls://[::9]", "")
		if reaches {
			require.ErrorContains(t, err, "the plaintext fallback ::1 is not used for the encrypted forward", options)
		} else {
			require.NoError(t, err)
		}
	}
}

func TestDocumentedCorefilesLoad(t *testing.T) {
	for _, path := range []string{"../../README.md", "../../docs/upstream-down.md"} {
		page, err := os.ReadFile(path)
		require.NoError(t, err)
		examples := regexp.MustCompile("(?s)```corefile\n\\. {\n(.*?)\n}\n```").FindAllSubmatch(page, -1)
		require.NotEmpty(t, examples, path)
		for _, example := range examples {
			require.Empty(t, mustParse(t, ".", string(example[1]), "").Warnings, path)
		}
	}
}

func TestScopesAndShadows(t *testing.T) {
	block := mustParse(t, "a.test:53 x.a.test b.test", "forward c.a.test ::1\nforward . ::1 {\nexcept y.b.test\n}\nforward a.test ::1\nforward b.test ::1\nforward other ::1", "")
	var got []string
	for i, f := range block.Forwards {
		_, shadowed := block.ShadowedBy(i)
		got = append(got, fmt.Sprint(block.Scopes(f), shadowed))
	}
	require.Equal(t, []string{"[c.a.test.] false", "[a.test. b.test.] false", "[a.test.] true", "[b.test.] false", "[] false"}, got)
}

func TestTargets(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.1": "192.0.2.1:53", "dns://192.0.2.1:5353": "192.0.2.1:5353", "::ffff:127.0.0.1": "127.0.0.1:53", "[2001:DB8::1]": "[2001:db8::1]:53",
		"tls://192.0.2.1%dns.example": "tls://192.0.2.1%dns.example:853", "tls://[::1%dns.example]:8853": "tls://[::1%dns.example]:8853",
		"https://192.0.2.1": "https://192.0.2.1:443", "quic://192.0.2.1": "quic://192.0.2.1:853",
	} {
		require.Equal(t, want, ParseTarget(text, Position{}).Spec())
	}
	for text, want := range map[string]Kind{"/no/such/file": File, "resolv.conf": File, "corefile.go": File, "dns.example": HostName, "tls://dns.example:853": HostName} {
		require.Equal(t, want, ParseTarget(text, Position{}).Kind, text)
	}
}

func FuzzParseBlock(f *testing.F) {
	f.Add("loopguard {\nfallback tls://[::1%x]:853 /a\nfallback_for 10.0.0.0/15 ::2\n}\nforward a ::1 {\nexcept b.a\npolicy random next NXDOMAIN\n}", "::1,::2")
	f.Fuzz(func(t *testing.T, body, env string) {
		if strings.Contains(body, "import") || strings.Contains(body, "{$") || strings.Contains(body, "{%") {
			t.Skip("caddy would read files or the environment")
		}
		blocks, err := caddyfile.Parse("Corefile", strings.NewReader(". {\n"+body+"\n}"), nil)
		if err != nil || len(blocks) == 0 {
			return
		}
		block, err := ParseBlock("Corefile", blocks[0], variable(FallbackEnv, env))
		if err != nil {
			var located *Error
			require.ErrorAs(t, err, &located)
			return
		}
		for _, forward := range block.Forwards {
			for _, fallback := range forward.Fallbacks {
				for _, target := range fallback.To {
					require.True(t, target.Encrypted() || !forward.Encrypted() || block.Guard.AllowPlaintext)
					if target.Kind == Address {
						require.Equal(t, target.Spec(), ParseTarget(target.Spec(), Position{}).Spec())
					}
				}
			}
		}
	})
}
