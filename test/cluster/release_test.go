//go:build cluster && linux

package cluster

import (
	"os/exec"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/test/harness"
)

func TestReleaseInstallsFromARegistry(t *testing.T) {
	c := freshCluster(t)
	harness.NeedTools(t, "syft")
	registry := harness.StartRegistry(t)
	mustRun(t, exec.Command("make", "-C", harness.Root(), "publish", "VERSION=v1.2.3", "PLATFORMS=linux/"+runtime.GOARCH,
		"REGISTRY="+registry.Address+"/dns", "HELM_FLAGS=--plain-http", "DIST="+t.TempDir()))
	// Each host has a loopback of its own, so each gets a server for the same store.
	for _, host := range []string{"cp", "n1", "n2"} {
		mustRun(t, c.script(append([]string{"start", host, "registry"}, registry.Command...)...))
		t.Cleanup(func() { mustRun(t, c.script("stop", host, "registry")) })
		eventually(t, func(t *assert.CollectT) {
			conn, err := c.dial(host, "tcp", registry.Address)
			require.NoError(t, err)
			conn.Close()
		})
	}

	c.withoutLoss(t, "a release from a registry", func() {
		c.on(t, "cp", "helm", "install", "loopguard", "oci://"+registry.Address+"/dns/charts/loopguard", "--version", "1.2.3", "--plain-http",
			"-n", "kube-system", "--wait", "--timeout", patience.String())
		c.scaleStock(t, 0)
	})
	for _, pod := range c.awaitPods(t, chartReplicas, 2) {
		assert.Equal(t, registry.Address+"/dns/loopguard:v1.2.3", pod.Spec.Containers[0].Image)
		assert.Contains(t, c.kubectl(t, "logs", pod.Name), " loopguard-v1.2.3\n")
	}
	c.on(t, "cp", "helm", "test", "loopguard", "-n", "kube-system")
}
