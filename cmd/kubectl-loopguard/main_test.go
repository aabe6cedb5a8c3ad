package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/finding"
)

func invoke(stdin string, args ...string) (status int, stdout, stderr string) {
	var out, complaints strings.Builder
	status = run(args, strings.NewReader(stdin), &out, &complaints)
	return status, out.String(), complaints.String()
}

func TestCheckStatusAndJSON(t *testing.T) {
	status, out, _ := invoke(". {\nloop\nforward . 192.0.2.1\n}", "check", "-")
	assert.Equal(t, exitNoError, status)
	assert.Equal(t, "No problems found.\n", out)

	status, out, _ = invoke(". {\nforward . 192.0.2.1\n}", "check", "-")
	assert.Equal(t, exitNoError, status, "a warning is no error")
	assert.Contains(t, out, "warning [forward-unguarded] stdin:2\n")

	status, out, _ = invoke("nameserver 127.0.0.53", "check", "../../test/testdata/corefiles/kubeadm.Corefile", "--resolv-conf", "-", "-o", "json")
	assert.Equal(t, exitErrorFound, status)
	var document map[string][]map[string]string
	require.NoError(t, json.Unmarshal([]byte(out), &document))
	require.Len(t, document["findings"], 1)
	loop := document["findings"][0]
	assert.Equal(t, map[string]string{"code": "forward-loop", "severity": "error", "object": "stdin:1", "message": loop["message"], "fix": loop["fix"]}, loop)
	assert.Contains(t, loop["message"], "127.0.0.53")
	assert.Contains(t, loop["fix"], "resolvConf")
}

func TestFailOnAndIgnore(t *testing.T) {
	const warns = ". {\nforward . 192.0.2.1\n}"
	for flags, want := range map[string]int{
		"--fail-on error": exitNoError, "--fail-on warning": exitErrorFound, "--fail-on info": exitErrorFound,
		"--fail-on info --ignore no-upstream,forward-unguarded --ignore api-stale": exitNoError,
	} {
		status, out, _ := invoke(warns, append([]string{"check", "-"}, strings.Fields(flags)...)...)
		assert.Equal(t, want, status, flags)
		assert.Equal(t, strings.Contains(flags, "ignore"), strings.Contains(out, "--ignore hides 1 finding."), out)
	}
	_, out, _ := invoke(warns, "check", "-", "--ignore", "forward-unguarded", "-o", "json")
	assert.JSONEq(t, `{"findings": []}`, out)
}

func TestCommandsThatCannotRun(t *testing.T) {
	for says, args := range map[string][]string{
		"name one Corefile":          {"check"},
		"cannot read the Corefile":   {"check", "missing"},
		"is a directory":             {"check", "."},
		"cannot read --resolv-conf":  {"check", "-", "--resolv-conf", "missing"},
		"only one of the two":        {"check", "-", "--resolv-conf", "-"},
		"use text or json":           {"check", "-", "-o", "yaml"},
		"use error, warning or info": {"doctor", "--fail-on", "fatal"},
		"no-upstream, rbac-missing":  {"doctor", "--ignore", "no-upstraem"},
		"need --probe":               {"doctor", "--probe-node", "n1"},
		"must be a domain name":      {"doctor", "--outside-name", "a b"},
		"unknown command":            {"docter"},
		"above zero":                 {"doctor", "--max-replicas=0"},
		"cannot use the kubeconfig":  {"doctor", "--kubeconfig", "missing"},
	} {
		status, out, complaint := invoke("", args...)
		assert.Equal(t, exitCouldNotRun, status, says)
		assert.Empty(t, out)
		assert.Contains(t, complaint, says)
	}
}

func doctorAgainst(handler http.HandlerFunc, args ...string) (status int, stdout, stderr string) {
	server := httptest.NewServer(handler)
	defer server.Close()
	return invoke("", append([]string{"doctor", "--kubeconfig", os.DevNull, "--server", server.URL}, args...)...)
}

func refuse(code int, reason string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		fmt.Fprintf(w, `{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"reason":%q,"message":"no\u001b[2J"}`, code, reason)
	}
}

func TestDoctorWithoutAccess(t *testing.T) {
	status, _, complaint := doctorAgainst(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, "--request-timeout=50ms")
	assert.Equal(t, exitCouldNotRun, status)
	assert.Contains(t, complaint, "no answer within")

	status, _, complaint = doctorAgainst(refuse(http.StatusUnauthorized, "Unauthorized"))
	assert.Equal(t, exitCouldNotRun, status)
	assert.Contains(t, complaint, `rejects your credentials (no\x1b[2J)`)

	status, out, _ := doctorAgainst(refuse(http.StatusForbidden, "Forbidden"))
	assert.Equal(t, exitCouldNotRun, status, "a run that saw nothing must not pass")
	assert.Contains(t, out, "permission to list pods in namespace kube-system")
	assert.Contains(t, out, "Incomplete")
	assert.NotContains(t, out, "\x1b")
}

func TestCompletion(t *testing.T) {
	kubeconfig := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(kubeconfig, []byte(`contexts: [{name: staging, context: {}}, {name: "$(x)", context: {}}]`), 0o600))
	for want, args := range map[string][]string{
		"doctor\t":     {"do"},
		"text\njson\n": {"check", "-o", ""},
		"staging\n:":   {"doctor", "--kubeconfig", kubeconfig, "--context", ""},
	} {
		_, out, _ := invoke("", append([]string{"__complete"}, args...)...)
		assert.True(t, strings.HasPrefix(out, want), "%q", out)
	}
	_, script, _ := invoke("", "completion", "bash")
	assert.Contains(t, script, "-F __start_kubectl-loopguard kubectl-loopguard", "and not kubectl's own completion")
}

func TestNoCloudPluginIsLinked(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(out), "k8s.io/client-go")
	assert.Empty(t, regexp.MustCompile(`(?i).*(aws-sdk|azure-sdk|cloud\.google\.com|google\.golang\.org/api|datadog|go\.etcd\.io|nomad).*`).FindAllString(string(out), -1))
}

func TestEveryCodeHasASectionInTheDocs(t *testing.T) {
	page, err := os.ReadFile("../../docs/troubleshooting.md")
	require.NoError(t, err)
	for _, code := range finding.Codes {
		assert.Contains(t, string(page), "\n### "+string(code)+"\n")
	}
}
