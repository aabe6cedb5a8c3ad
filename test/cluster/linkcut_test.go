//go:build cluster && linux

package cluster

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// BenchmarkNodeLinkCut measures what clients on n1 suffer when n2 drops off the network.
// Run it with -run '^$' -bench NodeLinkCut -benchtime 1x.
func BenchmarkNodeLinkCut(b *testing.B) {
	c := freshCluster(b)
	c.moveToChart(b)
	require.Equal(b, nodes, podNodes(c.awaitPods(b, chartReplicas, 2)))

	s := c.startStream(b, "n1")
	cut := time.Now()
	c.on(b, "lan", "ip", "link", "set", "v-n2", "down")
	b.Cleanup(func() { c.on(b, "lan", "ip", "link", "set", "v-n2", "up") })
	eventually(b, func(t *assert.CollectT) {
		ready := 0
		for _, pod := range c.pods(t, chartReplicas) {
			if podReady(pod) && pod.Spec.NodeName == "n1" {
				ready++
			}
		}
		assert.Equal(t, 2, ready)
	})
	replaced := time.Since(cut)
	time.Sleep(20 * time.Second) // to see any later loss
	total := time.Since(cut)
	s.stop()

	var suffered time.Duration
	for _, lost := range s.lost {
		suffered = max(suffered, lost.sent.Sub(cut))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(suffered.Seconds(), "s-to-last-loss")
	b.ReportMetric(100*float64(len(s.lost))/(float64(s.sent)*suffered.Seconds()/total.Seconds()), "%-lost-until-then")
	b.ReportMetric(replaced.Seconds(), "s-to-replacement")
}

// BenchmarkControlPlaneOutage measures how long nodes stay tainted after one, which the chart's tolerations must outlast.
func BenchmarkControlPlaneOutage(b *testing.B) {
	c := freshCluster(b)
	c.moveToChart(b)
	uids := func() string {
		return c.kubectl(b, "get", "pods", "-l", chartReplicas, "-o", "jsonpath={..metadata.uid}")
	}
	before := uids()
	var longest time.Duration
	for range b.N {
		mustRun(b, c.script("kill-api"))
		time.Sleep(70 * time.Second)
		mustRun(b, c.script("start-api"))
		since := map[string]time.Time{}
		for end := time.Now().Add(2 * time.Minute); time.Now().Before(end); time.Sleep(time.Second) {
			for _, node := range nodes {
				if taints, _ := c.tryKubectl("get", "node", node, "-o", `jsonpath={.spec.taints[?(@.effect=="NoExecute")].key}`); taints == "" {
					delete(since, node)
					continue
				}
				since[node] = cmp.Or(since[node], time.Now())
				longest = max(longest, time.Since(since[node]))
			}
		}
	}
	b.Logf("a node was tainted for %v", longest.Round(time.Second))
	require.Equal(b, before, uids(), "no replica was evicted")
}
