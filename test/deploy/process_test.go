//go:build system

// Package deploy tests the image, the chart, the alerts and the dashboard, without a cluster.
package deploy

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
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
	return harness.Spawn(t, exec.Command(program, args...)).Stop
}

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	return harness.WriteFile(t, t.TempDir(), name, content)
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
