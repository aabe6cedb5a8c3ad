// Package harness is what the end-to-end tests share: built binaries, real servers, and a client.
package harness

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Root returns the checkout's top folder.
var Root = sync.OnceValue(func() string {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		panic(err)
	}
	return filepath.Dir(strings.TrimSpace(string(out)))
})

// GoFlags are the Makefile's. Other flags would compile all of CoreDNS again.
var GoFlags = []string{"-trimpath", "-tags=grpcnotrace"}

func builder(name, importPath string) func(testing.TB) string {
	build := sync.OnceValues(func() (string, error) {
		path := filepath.Join(Root(), "bin", "test", name)
		cmd := exec.Command("go", append(append([]string{"build"}, GoFlags...), "-ldflags=-s -w", "-o", path, importPath)...)
		cmd.Dir, cmd.Env = Root(), append(os.Environ(), "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("building %s: %w\n%s", importPath, err, out)
		}
		return path, nil
	})
	return func(t testing.TB) string {
		t.Helper()
		if path := os.Getenv("LOOPGUARD_TEST_" + strings.ToUpper(name)); path != "" {
			return path
		}
		path, err := build()
		require.NoError(t, err)
		return path
	}
}

// Each returns the path of a binary, built on first use. LOOPGUARD_TEST_OURS,
// LOOPGUARD_TEST_STOCK and LOOPGUARD_TEST_KUBECTL name ready-made ones instead.
var (
	Ours          = builder("ours", "./coredns_build/coredns")
	Stock         = builder("stock", "github.com/coredns/coredns")
	KubectlPlugin = builder("kubectl", "./cmd/kubectl-loopguard")
)

// Missing skips the test for want of something, except in CI, where it fails.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("this test needs %s", what)
	}
	t.Skipf("skipped: this test needs %s", what)
}

// NeedTools calls Missing unless every program is on the PATH.
func NeedTools(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			Missing(t, program+" (.ci/install.sh installs it)")
		}
	}
}

// NeedRoot calls Missing unless the test runs as root.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "root")
	}
}

// NeedLoopback calls Missing unless a server can listen on ip. Of 127.0.0.0/8, macOS has only 127.0.0.1.
func NeedLoopback(t testing.TB, ip string) {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(ip, "0"))
	if err != nil {
		Missing(t, fmt.Sprintf("the loopback address %s (%v)", ip, err))
	}
	listener.Close()
}
