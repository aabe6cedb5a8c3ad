//go:build linux && system

package system

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

const firstRelease = "861913a"

// releasedBinary builds the first release from this checkout's history.
func releasedBinary(t *testing.T) string {
	const variable = "LOOPGUARD_TEST_RELEASED" // which hands it to the isolated tests
	if os.Getenv(variable) == "" {
		dir := t.TempDir()
		if out, err := exec.Command("git", "-C", h.Root(), "archive", "-o", filepath.Join(dir, "source.tar"), firstRelease).CombinedOutput(); err != nil {
			t.Skipf("skipped: this test needs a clone with the commit %s: %s", firstRelease, out)
		}
		h.Run(t, "tar", "-C", dir, "-xf", filepath.Join(dir, "source.tar"))
		goIn(t, dir, nil, "build", "-ldflags=-s -w", "-o", "coredns", "./coredns_build/coredns")
		t.Setenv(variable, filepath.Join(dir, "coredns"))
	}
	return os.Getenv(variable)
}

func TestOldAndNewReplicasProveALoopTogether(t *testing.T) {
	released := releasedBinary(t)
	for _, c := range []struct{ old, current int }{{1, 1}, {4, 1}, {1, 4}} {
		t.Run(fmt.Sprintf("%d old %d new", c.old, c.current), func(t *testing.T) {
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
		})
	}
}
