//go:build linux && system

package system

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

func goIn(t *testing.T, dir string, env []string, args ...string) {
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env = dir, append(append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-buildvcs=false "+strings.Join(h.GoFlags, " ")), env...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "go %v\n%s", args, out)
}

// releasedBinary builds a release, unless the test outside the namespace has.
func releasedBinary(t *testing.T, commit string) string {
	variable := "LOOPGUARD_TEST_" + commit
	if os.Getenv(variable) == "" {
		dir := h.Released(t, commit)
		goIn(t, dir, nil, "build", "-ldflags=-s -w", "-o", "coredns", "./coredns_build/coredns")
		t.Setenv(variable, filepath.Join(dir, "coredns"))
	}
	return os.Getenv(variable)
}

func TestOldAndNewReplicasProveALoopTogether(t *testing.T) {
	for _, commit := range h.Releases {
		t.Run(commit, func(t *testing.T) { proveALoopWith(t, releasedBinary(t, commit)) })
	}
}

func proveALoopWith(t *testing.T, released string) {
	cases := map[string]func(*testing.T){}
	for _, c := range []struct{ old, current int }{{1, 1}, {4, 1}, {1, 4}} {
		cases[fmt.Sprintf("%d old %d new", c.old, c.current)] = func(t *testing.T) {
			h.Isolated(t, func(t *testing.T) {
				upstreams(t)
				servers := replicas(t, c.old+c.current)
				h.MockAt(t, vip+":53", h.AnswerAs(h.Primary))
				for _, s := range servers[:c.old] {
					s.Binary = released
				}
				startAll(servers, func(int) string {
					return fmt.Sprintf("cache 30\nloopguard {\nfallback %s\ninterval 2s\n}\nforward . %s", fallbackIP, vip)
				})
				openVIP(t, servers)
				require.Equal(t, tally{h.Fallback: 40}, h.Tally(40, 50*time.Millisecond, func() h.Who { return h.Ask(vip+":53", "example.org") }))
				for _, s := range servers {
					s.AwaitMetric(1, "upstream_looping", "zone=.", "type=")
				}
				time.Sleep(8 * time.Second) // time for a wrong acquittal
				for _, s := range servers {
					require.Empty(t, s.Lines("loop gone"))
				}
			})
		}
	}
	together(t, cases)
}
