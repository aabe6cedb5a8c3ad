//go:build cluster && linux

package cluster

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// reset undoes changes to resolv.conf, kubelet.yaml, taints, cordons, extra nodes, Helm releases,
// workloads and budgets in any namespace, and CoreDNS's own objects. A test undoes anything else
// itself, such as a firewall rule.
func (c *testCluster) reset(t testing.TB) {
	t.Helper()
	for _, node := range nodes {
		c.setResolvConf(t, node, healthyResolv)
		config, err := os.ReadFile(c.kubeletConfigPath(node))
		require.NoError(t, err)
		if !bytes.Equal(config, c.kubeletConfig[node]) {
			c.restoreKubelet(t, node)
		}
	}
	c.kubectl(t, "patch", "node", "n1", "n2", "-p", `{"spec":{"unschedulable":null,"taints":null}}`)
	c.kubectl(t, "delete", "nodes", "--field-selector", "metadata.name!=n1,metadata.name!=n2", "--wait=false")
	for release := range strings.FieldsSeq(c.on(t, "cp", "helm", "list", "-q", "-n", "kube-system")) {
		c.on(t, "cp", "helm", "uninstall", "--no-hooks", "-n", "kube-system", release)
	}
	c.kubectl(t, "delete", "deployments,daemonsets,replicasets,cronjobs,jobs,poddisruptionbudgets", "-A", "--all", "--wait=false")
	c.kubectl(t, "delete", "--ignore-not-found", "configmap/coredns", "service/kube-dns",
		"clusterrole/system:coredns", "clusterrolebinding/system:coredns")
	// No kubelet confirms the end of a pod on a node that was only an object.
	c.kubectl(t, "delete", "pods", "-A", "--force", "--field-selector", "spec.nodeName!=n1,spec.nodeName!=n2")
	c.kubectl(t, "delete", "pods", "-A", "--all", "--now", "--timeout", patience.String())

	mustRun(t, c.script("addon"))
	c.awaitRollout(t, "deployment/coredns")
	c.awaitDNS(t)
}

// restoreKubelet restarts a node's kubelet with the configuration that it first had.
func (c *testCluster) restoreKubelet(t testing.TB, node string) {
	require.NoError(t, os.WriteFile(c.kubeletConfigPath(node), c.kubeletConfig[node], 0o644))
	c.restartKubelet(t, node)
}
