package main

import (
	"go/format"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func readEntries(t *testing.T, path string) []entry {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	entries, err := parse(string(text))
	require.NoError(t, err)
	return entries
}

func TestGeneratedCodeIsCurrent(t *testing.T) {
	t.Chdir("../..")
	for path, source := range render(readEntries(t, configPath)) {
		want, err := format.Source([]byte(source))
		require.NoError(t, err)
		got, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, string(want), string(got), "run `make generate`")
	}
}

func TestListFollowsCoreDNS(t *testing.T) {
	t.Chdir("../..")
	require.NoError(t, exec.Command("go", "mod", "download", "github.com/coredns/coredns").Run())
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/coredns/coredns").Output()
	require.NoError(t, err)

	var want []entry
	for _, e := range readEntries(t, filepath.Join(strings.TrimSpace(string(dir)), "plugin.cfg")) {
		switch e.directive {
		case "loop":
			e.importPath = "github.com/loopguard/loopguard/plugin/loopalias"
		case "forward":
			want = append(want, entry{"loopguard", "github.com/loopguard/loopguard"})
		}
		want = append(want, e)
	}
	require.Equal(t, want, readEntries(t, configPath), "bring plugin.cfg in line with CoreDNS's own")
}

func TestBadLinesAreNamed(t *testing.T) {
	_, err := parse("log:log\nerrors\n")
	require.ErrorContains(t, err, "plugin.cfg:2")
	_, err = parse("log:log\n\nlog:log\n")
	require.ErrorContains(t, err, "plugin.cfg:3: log is listed twice")
}

func FuzzParse(f *testing.F) {
	f.Add("log:log # comment\r\non:github.com/coredns/caddy/onevent\n")
	f.Fuzz(func(t *testing.T, text string) {
		entries, _ := parse(text)
		for _, e := range entries {
			require.NotEmpty(t, e.directive)
			require.Contains(t, e.importPath, "/")
		}
	})
}
