//go:build cluster && linux

package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/test/harness"
)

type diagnosis []finding.Entry

func (d diagnosis) String() string {
	text, _ := json.MarshalIndent(d, "", "  ")
	return string(text)
}

// diagnose runs a doctor command, and checks that its exit status fits its findings.
func diagnose(t require.TestingT, cmd *exec.Cmd) diagnosis {
	out, err := output(cmd)
	var document finding.Document
	require.NoError(t, json.Unmarshal([]byte(out), &document), "doctor ended with: %v", err)
	status := 0
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		status = exit.ExitCode()
	}
	want := 0
	if len(diagnosis(document.Findings).where(func(f finding.Entry) bool { return f.Severity == finding.Error })) > 0 {
		want = 1
	}
	require.Equal(t, want, status, "exit status for %s", out)
	return document.Findings
}

// doctorUntil runs doctor until the assertions hold, and returns that diagnosis.
func (c *testCluster) doctorUntil(t *testing.T, check func(t *assert.CollectT, d diagnosis), args ...string) diagnosis {
	t.Helper()
	command := append([]string{harness.KubectlPlugin(t), "doctor", "-o", "json"}, args...)
	var d diagnosis
	eventually(t, func(t *assert.CollectT) {
		d = diagnose(t, c.command("cp", command...))
		check(t, d)
	})
	return d
}

func (d diagnosis) where(keep func(finding.Entry) bool) diagnosis {
	return slices.DeleteFunc(slices.Clone(d), func(f finding.Entry) bool { return !keep(f) })
}

// expect returns the finding that has all the texts in its object, message or fix.
func (d diagnosis) expect(t require.TestingT, code finding.Code, severity finding.Severity, texts ...string) finding.Entry {
	found := d.where(func(f finding.Entry) bool {
		whole := f.Object + "\n" + f.Message + "\n" + f.Fix
		return f.Code == code && f.Severity == severity && !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(whole, text) })
	})
	require.NotEmpty(t, found, "want %s %s with %q in %s", severity, code, texts, d)
	return found[0]
}

func (d diagnosis) lacks(t assert.TestingT, code finding.Code, object string) {
	found := d.where(func(f finding.Entry) bool { return f.Code == code && strings.Contains(f.Object, object) })
	assert.Zero(t, len(found), "unexpected: %s", found)
}

// only asserts that nothing is an error, and that all findings have one of the codes.
func (d diagnosis) only(t assert.TestingT, codes ...finding.Code) {
	others := d.where(func(f finding.Entry) bool { return f.Severity == finding.Error || !slices.Contains(codes, f.Code) })
	assert.Zero(t, len(others), "unexpected: %s", others)
}

// all joins the fixes of every finding with one of the codes.
func (d diagnosis) all(codes ...finding.Code) (joined finding.Entry) {
	for _, f := range d.where(func(f finding.Entry) bool { return slices.Contains(codes, f.Code) }) {
		joined.Code, joined.Fix = f.Code, joined.Fix+f.Fix+"\n"
	}
	return joined
}

// once returns a function that runs undo when it is first called, or else when the test ends.
func once(t *testing.T, undo func()) func() {
	undo = sync.OnceFunc(undo)
	t.Cleanup(undo)
	return undo
}

// firewall inserts iptables rules, each of which starts with its chain.
func (c *testCluster) firewall(t *testing.T, host, table string, rules ...[]string) (restore func()) {
	change := func(action string) {
		for _, rule := range rules {
			c.on(t, host, append([]string{"iptables", "-w", "-t", table, action}, rule...)...)
		}
	}
	change("-I")
	return once(t, func() { change("-D") })
}

// writeOnNode makes a file that lasts until the test ends.
func (c *testCluster) writeOnNode(t *testing.T, node, path, content string) {
	c.on(t, node, "sh", "-c", `mkdir -p "$0" && printf %s "$2" >"$1"`, filepath.Dir(path), path, content)
	t.Cleanup(func() { c.on(t, node, "rm", "-f", path) })
}

// doctorCorefile is kubeadm's with a stub domain, and quick to reload and to stop.
func doctorCorefile(lines ...string) string {
	return `.:53 {
    errors
    health {
        lameduck 1s
    }
    ready
    kubernetes cluster.local in-addr.arpa ip6.arpa {
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
        ttl 30
    }
    prometheus :9153
    forward . /etc/resolv.conf {
        max_concurrent 1000
    }
    cache 30
    reload 2s
    ` + strings.Join(lines, "\n    ") + `
}
corp.example:53 {
    loop
    forward . ` + privateDNS + "\n}\n"
}

func (c *testCluster) putCorefile(t *testing.T, corefile string) {
	c.kubectl(t, "patch", "configmap", "coredns", "-p", toJSON(t, map[string]map[string]string{"data": {"Corefile": corefile}}))
	c.refreshVolumes()
}

// refreshVolumes changes the DNS pods, which makes the kubelet refresh their volumes now, rather than within a minute.
func (c *testCluster) refreshVolumes() {
	_, _ = c.tryKubectl("annotate", "--overwrite", "pods", "-l", dnsPods, fmt.Sprint("test/refresh=", time.Now().UnixNano()))
}

// restartWith waits until new pods run the Corefile.
func (c *testCluster) restartWith(t *testing.T, corefile string) {
	c.putCorefile(t, corefile)
	c.recreateReplicas(t, nodes...)
	c.awaitPods(t, dnsPods, 2)
}

// recreateReplicas deletes the DNS pods on the nodes, and waits until they are gone.
func (c *testCluster) recreateReplicas(t *testing.T, on ...string) {
	args := []string{"delete", "pods", "-l", dnsPods, "--now"}
	if len(on) == 1 {
		args = append(args, "--field-selector", "spec.nodeName="+on[0])
	}
	c.kubectl(t, args...)
}

func (c *testCluster) replicaOn(t require.TestingT, node string) (name, ip string) {
	for _, pod := range c.pods(t, dnsPods) {
		if pod.Spec.NodeName == node && pod.DeletionTimestamp == nil && pod.Status.PodIP != "" {
			return pod.Name, pod.Status.PodIP
		}
	}
	require.Fail(t, "no replica on "+node)
	return "", ""
}
