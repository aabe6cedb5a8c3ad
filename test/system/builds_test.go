//go:build linux && system && outside

package system

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

func requireRoutesRound(t *testing.T, binary string) {
	s := h.NewServer(t)
	s.Binary = binary
	s.Serve("loopguard {\nfallback %s\n}\nforward . %s", h.NewMock(t, h.AnswerAs(h.Fallback)).Addr, s.Addr)
	require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"))
	s.AwaitMetric(1, "upstream_looping", "type=")
}

func TestOutsideBuildWithOneLineInPluginCfg(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(strings.TrimSpace(h.Run(t, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/coredns/coredns")))))
	list := readFile(t, filepath.Join(dir, "plugin.cfg"))
	// Far from forward, to show that only "before" matters.
	h.WriteFile(t, dir, "plugin.cfg", strings.Replace(list, "\ncache:cache\n", "\nloopguard:github.com/loopguard/loopguard\ncache:cache\n", 1))
	goIn(t, dir, nil, "run", "directives_generate.go")
	goIn(t, dir, nil, "work", "init", ".", h.Root())
	goIn(t, dir, nil, "build", "-ldflags=-s -w", "-o", "theirs", ".")
	requireRoutesRound(t, filepath.Join(dir, "theirs"))

	s := h.NewServer(t)
	s.Binary = filepath.Join(dir, "theirs")
	s.Serve("loop\nloopguard\nhosts /dev/null {\n192.0.2.4 here.example\nfallthrough\n}\nforward . %s", h.NewMock(t, h.AnswerAs(h.Primary)).Addr)
	s.AwaitLine("Corefile line 4: stock loop can still exit")
	require.Equal(t, h.Private, askName(s.Addr, "here.example"), "the plugins between loopguard and forward still run")
}

func TestOutsideGoInstall(t *testing.T) {
	dir := t.TempDir()
	goIn(t, dir, nil, "work", "init", h.Root())
	goIn(t, dir, []string{"GOBIN=" + dir}, "install", "-ldflags=-s -w", "github.com/loopguard/loopguard/coredns_build/coredns")
	requireRoutesRound(t, filepath.Join(dir, "coredns"))
}
