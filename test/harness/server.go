package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	// Below the ephemeral range, so that no client's socket takes a port before its server does.
	firstPort = 10000 + rand.IntN(18000)
	portsUsed atomic.Int32

	// setting matches the variables that a server must not inherit from the machine.
	setting = regexp.MustCompile(`(?i)^(LOOPGUARD_|KUBERNETES_SERVICE_|(HTTPS?|NO)_PROXY=)`)
)

// FreeAddr returns a loopback address whose port is free for UDP and TCP.
func FreeAddr(t testing.TB) string {
	t.Helper()
	// A child that another test forks meanwhile would hold the trial sockets open until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for range 1000 {
		addr := fmt.Sprintf("127.0.0.1:%d", firstPort+int(portsUsed.Add(1)))
		tcp, err := net.Listen("tcp", addr)
		if err != nil {
			continue
		}
		udp, err := net.ListenPacket("udp", addr)
		tcp.Close()
		if err == nil {
			udp.Close()
			return addr
		}
	}
	t.Fatal("no free port")
	return ""
}

// Server is a CoreDNS process. Set its fields, then Start it.
type Server struct {
	*Process
	Binary  string
	Addr    string
	Metrics string // address
	Dir     string // its working folder, which holds the Corefile
	Env     []string
	t       testing.TB
}

// NewServer returns our binary, on free loopback ports.
func NewServer(t testing.TB) *Server {
	return &Server{Binary: Ours(t), Addr: FreeAddr(t), Metrics: FreeAddr(t), Dir: t.TempDir(), t: t}
}

// BesideStock runs a test twice, in parallel: with stock CoreDNS as the control, and with our binary.
func BesideStock(t *testing.T, test func(t *testing.T, s *Server)) {
	t.Parallel()
	for name, binary := range map[string]func(testing.TB) string{"stock": Stock, "ours": Ours} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := NewServer(t)
			s.Binary = binary(t)
			test(t, s)
		})
	}
}

// IsStock reports whether the server is the control.
func (s *Server) IsStock() bool { return s.Binary == Stock(s.t) }

// Block returns a server block for zone on the server's address, with metrics. The body is a format.
func (s *Server) Block(zone, body string, args ...any) string {
	host, port, _ := net.SplitHostPort(s.Addr)
	return fmt.Sprintf("%s:%s {\nbind %s\nprometheus %s\n%s\n}\n", zone, port, host, s.Metrics, fmt.Sprintf(body, args...))
}

// Serve starts the server with one root block.
func (s *Server) Serve(body string, args ...any) *Server {
	s.t.Helper()
	return s.Start(s.Block(".", body, args...))
}

// Launch starts the process and does not wait.
func (s *Server) Launch(corefile string) *Server {
	s.t.Helper()
	WriteFile(s.t, s.Dir, "Corefile", corefile)
	cmd := exec.Command(s.Binary, "-conf", "Corefile")
	cmd.Dir, cmd.Env = s.Dir, append(slices.DeleteFunc(os.Environ(), setting.MatchString), s.Env...)
	s.Process = Spawn(s.t, cmd)
	return s
}

// Start returns once the server listens.
func (s *Server) Start(corefile string) *Server {
	s.t.Helper()
	return s.Launch(corefile).AwaitStart()
}

// AwaitStart waits until a launched server listens.
func (s *Server) AwaitStart() *Server {
	s.t.Helper()
	Eventually(s.t, "the server to start", func() bool { return s.Exited() || strings.Contains(s.Log(), "CoreDNS-") })
	require.False(s.t, s.Exited(), "the server exited")
	return s
}

// Reload replaces the Corefile, and reports whether the server took it.
func (s *Server) Reload(corefile string) bool {
	s.t.Helper()
	const ends = `Reloading complete|\[ERROR\] SIGUSR1`
	before := len(s.Lines(ends))
	WriteFile(s.t, s.Dir, "Corefile", corefile)
	// CoreDNS traps signals on a goroutine of their own, which on a busy machine may start after the server has.
	var signalled time.Time
	begun := len(s.Lines("SIGUSR1: Reloading"))
	Eventually(s.t, "the reload to end", func() bool {
		if time.Since(signalled) > Patience/3 && len(s.Lines("SIGUSR1: Reloading")) == begun {
			signalled = time.Now()
			require.NoError(s.t, s.Signal(syscall.SIGUSR1))
		}
		return len(s.Lines(ends)) > before
	})
	return strings.Contains(s.Lines(ends)[before], "complete")
}

// EnterLameduck sends SIGTERM, and returns once the lameduck period has begun.
func (s *Server) EnterLameduck() {
	s.t.Helper()
	// SIGTERM kills a server that has not trapped it yet, so it cannot be sent twice. A reload shows that the traps are set.
	corefile, err := os.ReadFile(filepath.Join(s.Dir, "Corefile"))
	require.NoError(s.t, err)
	require.True(s.t, s.Reload(string(corefile)))
	require.NoError(s.t, s.Signal(syscall.SIGTERM))
	s.AwaitLine("lameduck mode")
}
