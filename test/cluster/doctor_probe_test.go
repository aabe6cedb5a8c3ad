//go:build cluster && linux

package cluster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/test/harness"
)

// restricted makes a namespace that enforces that Pod Security level.
func (c *testCluster) restricted(t *testing.T, name string) string {
	c.apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: restricted}}}`, name))
	eventually(t, func(t *assert.CollectT) {
		_, err := c.tryKubectl("-n", name, "get", "serviceaccount", "default")
		assert.NoError(t, err)
	})
	return name
}

func (c *testCluster) leftIn(t require.TestingT, namespace string) string {
	out, err := c.tryKubectl("-n", namespace, "get", "pods,jobs", "-o", "name")
	require.NoError(t, err)
	return out
}

// signalProbe sends a signal to a probe that has made its pods, and returns its exit status.
func (c *testCluster) signalProbe(t *testing.T, namespace, signal string) string {
	// Job control, since a shell makes its background commands ignore SIGINT otherwise.
	const script = `set -m; "$0" doctor --probe --probe-namespace "$1" >/dev/null 2>&1 &
		until kubectl -n "$1" get pods -o name | grep -q . || ! kill -0 $!; do :; done
		kill -s "$2" $!; wait $!; echo $?`
	return c.on(t, "cp", "bash", "-c", script, harness.KubectlPlugin(t), namespace, signal)
}

func (r doctorRun) healthyProbe(t *testing.T) {
	namespace := r.restricted(t, "restricted")
	r.awaitHealthy(t, "--probe", "--probe-namespace", namespace)
	require.Empty(t, r.leftIn(t, namespace))

	began := time.Now()
	text := r.on(t, "cp", harness.KubectlPlugin(t), "doctor", "--probe", "--ignore", string(finding.KubeadmUpgradeHazard), "--fail-on", "info")
	t.Logf("a probe of a healthy cluster took %s", time.Since(began).Round(100*time.Millisecond))
	assert.Contains(t, text, "The clients' path was tested from 2 of 2 nodes: n1, n2.\n")
	assert.True(t, strings.HasSuffix(text, "\nNo problems found."), text)
	assert.Less(t, strings.Count(text, "\n"), 10, text)
	assert.Contains(t, r.on(t, "cp", harness.KubectlPlugin(t), "doctor"), "The clients' path was not tested")

	for _, signal := range []string{"INT", "TERM"} {
		assert.Equal(t, "2", r.signalProbe(t, namespace, signal))
		assert.Empty(t, r.leftIn(t, namespace), "after SIG%s", signal)
	}
	// providerDNS sees that the cluster has cleared this up.
	assert.Equal(t, "137", r.signalProbe(t, r.restricted(t, "killed"), "KILL"))
	assert.NotEmpty(t, r.leftIn(t, "killed"))
}

// dropQueries drops what pods in one range send to port 53 of the replicas on a node.
func (c *testCluster) dropQueries(t *testing.T, node, from string, protocols ...string) (restore func()) {
	var rules [][]string
	for _, protocol := range protocols {
		rules = append(rules, []string{"FORWARD", "-s", from, "-d", "10.244." + node[1:] + ".0/24", "-p", protocol, "--dport", "53", "-j", "DROP"})
	}
	return c.firewall(t, node, "mangle", rules...)
}

// probeUntil leaves out what our image in kubeadm's Deployment always causes.
func (r doctorRun) probeUntil(t *testing.T, check func(t *assert.CollectT, d diagnosis)) diagnosis {
	t.Helper()
	return r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		check(t, d.where(func(f finding.Entry) bool { return f.Code != finding.KubeadmUpgradeHazard }))
	}, "--probe")
}

func (r doctorRun) clientPath(t *testing.T) {
	mustRun(t, r.script("stop", "n2", "kube-proxy"))
	r.on(t, "n2", "iptables", "-t", "nat", "-F", "KUBE-SERVICES")
	restart := once(t, func() { mustRun(t, r.script("start-kube-proxy", "n2")) })
	r.probeUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.ClientPath, finding.Error, "Node n2", "kube-proxy", "from n2 to "+clusterDNS+":53 over UDP: 8 of 8")
		assert.Len(t, d, 1, "%s", d)
	})
	restart()
	r.awaitDNS(t)

	restore := r.dropQueries(t, "n2", "10.244.1.0/24", "udp", "tcp")
	r.probeUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.ClientPath, finding.Error, "Pods on node n1 cannot reach the replicas on node n2", "pod network")
		assert.Len(t, d, 1, "%s", d)
	})
	restore()

	restore = r.dropQueries(t, "n2", "10.244.1.0/24", "tcp")
	r.probeUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.ClientPath, finding.Warning, "Only TCP fails")
		d.only(t, finding.ClientPath)
	})
	restore()

	r.restartWith(t, doctorCorefile("loop", "acl {", "block net 10.244.0.0/16", "}"))
	r.probeUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.ClientPath, finding.Error, "Each of 2 replicas", "fails the queries of clients", "REFUSED")
		assert.Len(t, d, 1, "%s", d)
	})
	r.restartWith(t, doctorCorefile("loop"))
}

func denyAll(namespace, directions string) string {
	return fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny-all, namespace: %s}, spec: {podSelector: {}, policyTypes: [%s]}}`, namespace, directions)
}

// networkPolicy enforces the policies by hand, since the test cluster's network plugin does not.
func (r doctorRun) networkPolicy(t *testing.T) {
	t.Cleanup(func() { r.kubectl(t, "delete", "networkpolicies", "-A", "--all") })
	enforce := func() (restore func()) {
		first, second := r.dropQueries(t, "n1", "10.244.0.0/16", "udp", "tcp"), r.dropQueries(t, "n2", "10.244.0.0/16", "udp", "tcp")
		return func() { first(); second() }
	}
	r.apply(t, denyAll("kube-system", "Ingress, Egress"))
	d := r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.NetworkPolicy, finding.Error, "NetworkPolicy kube-system/deny-all", "accept no query")
		d.expect(t, finding.NetworkPolicy, finding.Warning, "the Kubernetes API or their upstreams")
	})
	r.probeUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.NetworkPolicy, finding.Warning, "accept no query", "does not enforce it")
		d.only(t, finding.NetworkPolicy)
	})
	restore := enforce()
	r.probeUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.NetworkPolicy, finding.Error, "accept no query")
		d.lacks(t, finding.ClientPath, "")
	})
	restore()
	r.fixes(t, d.all(finding.NetworkPolicy))

	r.apply(t, denyAll("default", "Egress"))
	restore = enforce()
	d = r.probeUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.NetworkPolicy, finding.Error, "NetworkPolicy default/deny-all", "No pod in namespace default may ask")
		assert.Len(t, d, 1, "%s", d)
	})
	restore()
	r.fixes(t, d.all(finding.NetworkPolicy))
}
