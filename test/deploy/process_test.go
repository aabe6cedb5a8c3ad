//go:build system

// Package deploy tests the image, the chart, the alerts and the dashboard, without a cluster.
package deploy

import (
	"bytes"
	"encoding/json"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/test/harness"
)

// patience bounds every wait. It is generous because only a failing test uses it up.
const patience = 2 * time.Minute

func eventually(t *testing.T, check func(t *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, 250*time.Millisecond)
}

func inRoot(path ...string) string {
	return filepath.Join(append([]string{harness.Root()}, path...)...)
}

// run returns a program's standard output.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s %v\n%s%s", program, args, out, &stderr)
	return string(out)
}

// start runs a server until the test ends or stop is called.
func start(t *testing.T, program string, args ...string) (stop func()) {
	t.Helper()
	var log bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = &log, &log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	t.Cleanup(func() {
		stop()
		if t.Failed() {
			t.Logf("%s:\n%s", program, log.Bytes()[max(0, log.Len()-3000):])
		}
	})
	return stop
}

// freeAddress returns a loopback address whose port is free for TCP and UDP. The port is below the
// ephemeral range, so no outgoing connection takes it before the server does.
var freeAddress = func() func(*testing.T) string {
	port := 20000 + os.Getpid()%100*100
	return func(t *testing.T) string {
		for range 100 {
			port++
			addr := net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}
			tcp, err := net.ListenTCP("tcp", &addr)
			if err != nil {
				continue
			}
			tcp.Close()
			if udp, err := net.ListenPacket("udp", addr.String()); err == nil {
				udp.Close()
				return addr.String()
			}
		}
		t.Fatal("no free port")
		return ""
	}
}()

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func getJSON[T any](t require.TestingT, url, accept string) (value T) {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	require.NoError(t, err)
	request.Header.Set("Accept", accept)
	response, err := (&http.Client{Timeout: patience}).Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusOK, response.StatusCode, url)
	require.NoError(t, json.NewDecoder(response.Body).Decode(&value))
	return value
}
