package check

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/finding"
)

const (
	testdata    = "../../test/testdata"
	plainResolv = "nameserver 192.0.2.53\n"
)

func source(name, text string) Source { return Source{Path: name, Name: name, Data: []byte(text)} }

// run leaves out the note on directives that are not looked into.
func run(t *testing.T, input Source, resolvConf string) []finding.Finding {
	t.Helper()
	findings, err := Run(input, new(source("resolv.conf", resolvConf)))
	require.NoError(t, err)
	for _, f := range findings {
		assert.NotEmpty(t, f.Fix, f.Message)
	}
	return slices.DeleteFunc(findings, func(f finding.Finding) bool { return strings.HasPrefix(f.Message, notValidated) })
}

// brief gives "severity code file:line" for each finding.
func brief(findings []finding.Finding) []string {
	var lines []string
	for _, f := range findings {
		lines = append(lines, fmt.Sprintf("%s %s %s", f.Severity, f.Code, filepath.Base(f.Object)))
	}
	return lines
}

// block writes a root block, one directive on each line from line 2.
func block(lines ...string) string { return ". {\n" + strings.Join(lines, "\n") + "\n}\n" }

func TestForwarding(t *testing.T) {
	t.Setenv(corefile.FallbackEnv, "")
	for name, test := range map[string]struct {
		corefile string
		want     []string
	}{
		"own listener":                {block("loopguard", "forward . 127.0.0.1"), []string{"error forward-loop Corefile:3"}},
		"beside another upstream":     {block("loopguard", "forward . 127.0.0.1 192.0.2.1"), []string{"warning forward-loop Corefile:3"}},
		"which stock loop dies of":    {block("loop", "forward . 127.0.0.1 192.0.2.1"), []string{"error forward-loop Corefile:3"}},
		"with a fallback":             {block("loopguard {", "fallback 192.0.2.1", "}", "forward . [::1]:53"), []string{"warning forward-loop Corefile:5"}},
		"with a fallback that loops":  {block("loopguard {", "fallback 127.0.0.2", "}", "forward . 127.0.0.1"), []string{"error forward-loop Corefile:5", "warning forward-loop Corefile:3"}},
		"a stub gets no fallback":     {block("loopguard {", "fallback 192.0.2.1", "}", "forward corp 127.0.0.1", "forward . 192.0.2.2"), []string{"error forward-loop Corefile:5"}},
		"but a fallback_for":          {block("loopguard {", "fallback_for corp 192.0.2.1", "}", "forward corp 127.0.0.1"), []string{"warning forward-loop Corefile:5"}},
		"another port":                {block("loop", "forward . 127.0.0.1:5353"), nil},
		"another transport":           {block("loop", "forward . tls://127.0.0.1"), nil},
		"own TLS listener":            {"tls://. {\nloop\nforward . tls://127.0.0.1\n}", []string{"error forward-loop Corefile:3"}},
		"bound elsewhere":             {block("loop", "bind 192.0.2.7 eth0", "forward . 127.0.0.53"), nil},
		"bound to lo beside the stub": {block("loop", "bind lo", "forward . 127.0.0.53"), nil},
		"bound there":                 {block("loop", "bind 192.0.2.7", "forward . 192.0.2.7"), []string{"error forward-loop Corefile:4"}},
		"through a second block": {block("loop", "forward . 127.0.0.1:54") + ".:54 {\nloop\nforward . 127.0.0.1\n}",
			[]string{"error forward-loop Corefile:3", "error forward-loop Corefile:7"}},
		"to a narrower block":   {block("loop", "forward corp 127.0.0.1") + "corp {\nwhoami\n}", nil},
		"after a rewrite":       {"old {\nloop\nrewrite name suffix .old. .new.\nforward . 127.0.0.1\n}", []string{"warning forward-loop Corefile:4"}},
		"usual cluster address": {block("loop", "kubernetes cluster.local", "forward . 10.96.0.10"), []string{"warning forward-loop Corefile:4"}},
		"which a cache may use": {block("loop", "forward . 10.96.0.10"), nil},
		"unguarded":             {block("forward . 192.0.2.1"), []string{"warning forward-unguarded Corefile:2"}},
		"shadowed":              {block("loop", "forward . 192.0.2.1", "forward corp 127.0.0.1"), []string{"warning forward-shadowed Corefile:4"}},
		"excepted":              {block("loop", "forward . 192.0.2.1 {", "except corp", "}", "forward corp 192.0.2.2"), nil},
		"passed on":             {block("loop", "forward . 192.0.2.1 {", "next NXDOMAIN", "}", "forward . 192.0.2.2"), nil},
		"outside its block":     {"corp {\nloop\nforward lab 192.0.2.1\n}", []string{"warning forward-shadowed Corefile:3"}},
		"a host name":           {block("loop", "forward . dns.example.invalid"), nil},
		"certificates":          {block("loop", "forward . tls://192.0.2.1 {", "tls /missing/ca.pem", "}"), nil},
		"a missing file":        {block("loop", "forward . /missing/servers.conf"), []string{"warning check-skipped Corefile:3"}},
		"an unknown variable":   {block("loopguard {", "interval {$LOOPGUARD_UNSET}", "}", "forward . 192.0.2.1"), []string{"warning check-skipped Corefile:3"}},
		"a stray CR":            {block("cache \r30"), []string{"warning corefile-invalid Corefile:2"}},
		"an unknown zone":       {"{$LOOPGUARD_UNSET} {\nloopguard {\nfallback 192.0.2.1\n}\nforward corp 192.0.2.2\n}", []string{"warning check-skipped Corefile:1"}},
		"no braces":             {".\nloop\nforward . 192.0.2.1", nil},
		"views share a zone":    {block("view a {", "expr true", "}") + block("whoami"), nil},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, test.want, brief(run(t, source("Corefile", test.corefile), plainResolv)))
		})
	}
}

func TestRejectedCorefiles(t *testing.T) {
	for _, test := range []struct {
		corefile string
		line     int
		says     string
	}{
		{block("loopguard {", "intervall 5s", "}"), 3, `unknown option "intervall"`},
		{block("loopguard {", "interval 1ms", "}"), 3, "1s or more"},
		{block("loopguard", "loop", "loop"), 4, "a second loop"},
		{block("loopguard {", "fallback", "}"), 3, "# Correct this line, as in: fallback 192.0.2.53"},
		{block("loopguard {", "coalesce", "}"), 3, "# Write coalesce off"},
		{block("loopguard", "loopguard"), 3, "a second loopguard"},
		{block("loopguard {", "fallback 192.0.2.1", "}", "forward . tls://192.0.2.2"), 3, "allow_plaintext"},
		{block("loop", "forwrad . 192.0.2.1"), 3, "Write forward"},
		{block("proxy . 192.0.2.1"), 2, "replaced proxy"},
		{block("loop", "forward ."), 3, "needs a zone and an upstream"},
		{block("loop", "forward . 192.0.2.1 {", "policy fastest", "}"), 4, "unknown policy 'fastest'"},
		{block("loop", "forward . 192.0.2.1, 192.0.2.2"), 3, `"192.0.2.1," is no IP address`},
		{block("loop", "forward . 192.0.2.256:53"), 3, "in full"},
		{block("kubernetes cluster.local {", "upstream", "}"), 3, "unknown property 'upstream'"},
		{block("cache {", "success many", "}"), 2, "cache: "},
		{block("cache", "cache"), 3, "only be used once"},
		{block("whoami") + block("whoami"), 4, "already defined at Corefile line 1"},
		{".:53{\nwhoami\n}", 1, "does not start a server block"},
		{".:70000 {\nwhoami\n}", 1, "not a port"},
		{". {\nwhoami\n", 2, "expecting '}'"},
		{". {\nwhoami }\n", 2, "no matching opening brace"},
		{block("import missing.conf"), 2, "no file missing.conf"},
		{block("import a b"), 2, "exactly one"},
		{"(a) {\nimport a\n}\n" + block("import a"), 2, "imports itself"},
		{"(a) {\n}\n(a) {\n}\n", 3, "defined twice"},
		{"# nothing\n", 1, "no server block"},
		{". {\rwhoami\r}\r", 1, "carriage return"},
		{"{\n" + block("whoami") + "}", 2, "no zone"},
		{block("loop", "forward . 192.0.2.1 {force_tcp}"), 3, "around a brace"},
		{"\xff\xfe.\x00 \x00{\x00", 1, "UTF-16"},
		{block("whoami") + "\ufeffcorp {\nwhoami\n}", 4, "byte order mark"},
		{block("who\u200bami"), 2, "U+200B"},
	} {
		t.Run(test.says, func(t *testing.T) {
			findings := run(t, source("Corefile", test.corefile), plainResolv)
			require.Equal(t, []string{fmt.Sprint("error corefile-invalid Corefile:", test.line)}, brief(findings), "%v", findings)
			assert.Contains(t, findings[0].Message+findings[0].Fix[0], test.says)
		})
	}
}

var harmlessSavings = map[string]func(string) string{
	"as it is":        func(s string) string { return s },
	"CRLF":            strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n").Replace,
	"BOM":             func(s string) string { return "\ufeff" + strings.TrimPrefix(s, "\ufeff") },
	"tabs":            strings.NewReplacer("    ", "\t", " ", "\t").Replace,
	"no-break spaces": strings.NewReplacer(" ", "\u00a0").Replace,
	"trailing spaces": strings.NewReplacer("\n", " \t\n").Replace,
	"no final LF":     func(s string) string { return strings.TrimRight(s, "\n") },
}

func TestCorefilesOfDistributions(t *testing.T) {
	env, err := os.ReadFile(testdata + "/corefiles/support/env")
	require.NoError(t, err)
	for assignment := range strings.FieldsSeq(string(env)) {
		name, value, _ := strings.Cut(assignment, "=")
		t.Setenv(name, value)
	}
	support, err := filepath.Abs(testdata + "/corefiles/support")
	require.NoError(t, err)
	const imported = "warning forward-unguarded corp.server:4"
	want := map[string][]string{
		"aks":               {"warning forward-shadowed up.override:1", imported},
		"k3s":               {"warning forward-shadowed Corefile:20", imported},
		"k3s-older":         {"warning forward-shadowed up.override:1", imported},
		"home-dot-chain":    {"warning forward-unguarded Corefile:17"},
		"kubespray-coredns": {"warning forward-unguarded Corefile:5"},
		"openshift":         {"warning forward-unguarded Corefile:3", "warning forward-unguarded Corefile:30"},
	}
	paths, _ := filepath.Glob(testdata + "/corefiles/*.Corefile")
	require.NotEmpty(t, paths)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		name := strings.TrimSuffix(filepath.Base(path), ".Corefile")
		for saving, save := range harmlessSavings {
			for _, guard := range []string{" loop\n", " loopguard\n"} {
				changed := strings.NewReplacer(" loop\n", guard, "/etc/coredns/", support+"/").Replace(string(text))
				assert.Equal(t, want[name], brief(run(t, source(support+"/Corefile", save(changed)), plainResolv)), "%s, %s", name, saving)
			}
		}
	}
}

func TestResolvConfsOfNodes(t *testing.T) {
	const none = "error no-upstream Corefile:3"
	line := func(n int) string { return fmt.Sprint("warning resolv-conf-line resolv.conf:", n) }
	loops := func(n int) []string { return []string{fmt.Sprint("error forward-loop resolv.conf:", n)} }
	want := map[string][]string{
		"upper-case": {line(1)}, "two-on-one-line": {line(1)}, "garbage-among-good": {line(2)}, "sixteen-servers": {line(16)},
		"with-port": {none, line(1)}, "short-loopback": {none, line(1)}, "hostname": {none, line(1)}, "link-local-zone": {none, line(1)},
		"empty": {none}, "search-only": {none},
		"systemd-stub": loops(3), "nm-dnsmasq": loops(3), "docker-embedded": {"warning forward-loop resolv.conf:1"}, "ipv6-loopback": loops(1), "unspecified": loops(1),
		"v4-mapped-loopback": loops(1), "loopback-then-good": {"warning forward-loop resolv.conf:1"},
	}
	t.Setenv(corefile.FallbackEnv, "")
	paths, _ := filepath.Glob(testdata + "/resolvconf/*.conf")
	require.NotEmpty(t, paths)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		for saving, save := range harmlessSavings {
			findings := run(t, source("Corefile", block("loopguard", "forward . /etc/resolv.conf")), save(string(text)))
			assert.Equal(t, want[strings.TrimSuffix(filepath.Base(path), ".conf")], brief(findings), "%s, %s", path, saving)
		}
	}
}

func TestResolvConfDetails(t *testing.T) {
	input := source("Corefile", block("loop", "forward . /etc/resolv.conf"))
	assert.Contains(t, run(t, input, "nameserver 127.0.0.53\n")[0].Fix[0], "/run/systemd/resolve/resolv.conf")
	assert.Equal(t, []string{"info resolv-conf-line resolv.conf:1"}, brief(run(t, input, "\ufeff"+plainResolv)), "stock CoreDNS trips over a BOM")

	unnamed, err := Run(input, nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"info check-skipped Corefile:3"}, brief(unnamed), "this machine's own file is not read")

	t.Setenv(corefile.FallbackEnv, "192.0.2.1")
	assert.Equal(t, []string{"warning no-upstream Corefile:3"}, brief(run(t, input, "")))
}

func TestCorefilesOfUsers(t *testing.T) {
	for _, test := range []struct{ corefile, resolvConf, want string }{
		{"docker", "docker", "warning forward-loop resolv.conf:1"},
		{"hosts-twice", "good", "error corefile-invalid hosts-twice.Corefile:6"},
		{"service-name-upstream", "good", "error corefile-invalid service-name-upstream.Corefile:8"},
	} {
		input, err := ReadFile(testdata + "/check/" + test.corefile + ".Corefile")
		require.NoError(t, err)
		resolvConf, err := os.ReadFile(testdata + "/check/" + test.resolvConf + ".resolv.conf")
		require.NoError(t, err)
		assert.Equal(t, []string{test.want}, brief(run(t, input, string(resolvConf))))
	}
}

// folderWith returns the Corefile among the files.
func folderWith(t *testing.T, files map[string]string) Source {
	folder := t.TempDir()
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644))
	}
	return source(filepath.Join(folder, "Corefile"), files["Corefile"])
}

func TestNamesWhatItDidNotLookInto(t *testing.T) {
	findings, err := Run(source("Corefile", block("loop", "cache", "whoami", "hosts", "nsid", "debug")+"a {\nhosts\nchaos\nany\n}"), nil)
	require.NoError(t, err)
	require.Equal(t, []string{"info check-skipped Corefile:4"}, brief(findings))
	assert.Contains(t, findings[0].Message, ": whoami, hosts, nsid, debug, chaos, any.")
}
