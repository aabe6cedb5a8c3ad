package harness

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"
)

// Releases are the commits that every later one must work with, oldest first.
var Releases = []string{"861913a", "0d3d9b3"}

// Released unpacks one of Releases from this checkout's history, and returns its top folder.
func Released(t testing.TB, commit string) string {
	t.Helper()
	archive, dir := filepath.Join(t.TempDir(), "source.tar"), t.TempDir()
	if out, err := exec.Command("git", "-C", Root(), "archive", "-o", archive, commit).CombinedOutput(); err != nil {
		Missing(t, fmt.Sprintf("a clone with the commit %s (git fetch --unshallow gets it): %s", commit, out))
	}
	Run(t, "tar", "-C", dir, "-xf", archive)
	return dir
}
