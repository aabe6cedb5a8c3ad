//go:build cluster && linux

package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// killUpstream returns the function that restores it, which also runs at the end of the test.
func (c *testCluster) killUpstream(t *testing.T) (restore func()) {
	mustRun(t, c.script("stop", "lan", "upstream"))
	restored := false
	restore = func() {
		if !restored {
			restored = true
			mustRun(t, c.script("start-outside", "upstream", upstreamDNS))
		}
	}
	t.Cleanup(restore)
	return restore
}

func (c *testCluster) awaitUpstreamDown(t *testing.T, want float64) {
	t.Helper()
	for _, pod := range c.awaitPods(t, chartReplicas, 2) {
		eventually(t, func(t *assert.CollectT) {
			assert.Equal(t, want, c.metricSum(t, pod.Status.PodIP, "coredns_loopguard_upstream_down", map[string]string{"zone": ".", "to": upstreamDNS + ":53"}))
		})
	}
}

func TestUpstreamIsKilledAndRestored(t *testing.T) {
	c := freshCluster(t)
	const cacheFloor = 5 * time.Second // the upstream's own TTL is 0
	expire := func() { time.Sleep(cacheFloor + time.Second) }

	restore := c.killUpstream(t)
	expire()
	require.Error(t, c.resolves("n1", clusterDNS, outsideName, outsideIP), "stock CoreDNS has forgotten the name")
	restore()

	mustRun(t, c.script("start-outside", "spare", privateDNS, "--port=5353"))
	t.Cleanup(func() { mustRun(t, c.script("stop", "lan", "spare")) })
	withFallback := []string{"--set", "fallback={" + privateDNS + ":5353}"}
	c.moveToChart(t, withFallback...)
	for _, pod := range c.awaitPods(t, chartReplicas, 2) {
		eventually(t, func(t *assert.CollectT) {
			assert.NoError(t, c.resolves("n1", pod.Status.PodIP, outsideName, outsideIP))
		})
	}
	cached := c.startStreamOf(t, func() string { return outsideName }, nodes...)
	restore = c.killUpstream(t)
	c.awaitUpstreamDown(t, 1)
	expire()
	require.Error(t, c.resolves("n1", clusterDNS, uncachedName(), outsideIP), "without the option, the fallback is not used")
	restore()
	c.awaitUpstreamDown(t, 0)
	cached.stop()
	require.Empty(t, cached.lost, "of %d queries for a name that was cached", cached.sent)

	mustRun(t, c.helmUpgrade(t, append(withFallback, "--set", "fallbackWhenDown=true")...))
	c.awaitPods(t, chartReplicas, 2)
	c.withoutLoss(t, "with fallbackWhenDown", func() {
		time.Sleep(time.Second)
		restore := c.killUpstream(t)
		c.awaitUpstreamDown(t, 1)
		time.Sleep(3 * time.Second)
		restore()
		c.awaitUpstreamDown(t, 0)
	})
}
