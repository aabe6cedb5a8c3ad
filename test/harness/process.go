package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience is how long a test waits for something that must happen. It is no measure of speed.
const Patience = 30 * time.Second

// Eventually polls until the condition holds, and fails the test after Patience.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	Within(t, Patience, what, condition)
}

// Within is Eventually with a limit of its own.
func Within(t testing.TB, limit time.Duration, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(limit); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// WriteFile writes a file in dir, by rename, and returns its path.
func WriteFile(t testing.TB, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path+".new", []byte(text), 0o644))
	require.NoError(t, os.Rename(path+".new", path))
	return path
}

// Run runs a program to its end and returns its output.
func Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	out, err := exec.Command(program, args...).CombinedOutput()
	require.NoError(t, err, "%s %s\n%s", program, strings.Join(args, " "), out)
	return string(out)
}

// Process is a program that runs until the test ends. Its log is shown if the test fails.
type Process struct {
	*os.Process
	t       testing.TB
	logPath string
	exited  chan struct{}
}

// Spawn starts cmd.
func Spawn(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, logPath: filepath.Join(t.TempDir(), "log"), exited: make(chan struct{})}
	log, err := os.Create(p.logPath)
	require.NoError(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	dieWithParent(cmd)
	require.NoError(t, cmd.Start())
	p.Process = cmd.Process
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Stop()
		text := p.Log()
		if at := strings.Index(text, "WARNING: DATA RACE"); at >= 0 {
			t.Errorf("%s", text[at:min(len(text), at+6000)])
		} else if strings.Contains(text, "Recovered from panic") {
			t.Error("the server panicked")
		}
		if t.Failed() {
			t.Logf("end of the log of %s:\n%s", filepath.Base(cmd.Path), text[max(0, len(text)-3000):])
		}
	})
	return p
}

// Stop kills the process and waits for it.
func (p *Process) Stop() {
	_ = p.Kill()
	<-p.exited
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Log returns all output so far.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.logPath)
	require.NoError(p.t, err)
	return string(text)
}

// Lines returns the lines of the log that match pattern.
func (p *Process) Lines(pattern string) []string {
	var lines []string
	matcher := regexp.MustCompile(pattern)
	for line := range strings.Lines(p.Log()) {
		if matcher.MatchString(line) {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}

// AwaitLine waits for a line that matches pattern, and returns the latest such line.
func (p *Process) AwaitLine(pattern string) string {
	p.t.Helper()
	Eventually(p.t, "a log line like "+pattern, func() bool { return len(p.Lines(pattern)) > 0 })
	lines := p.Lines(pattern)
	return lines[len(lines)-1]
}
