//go:build cluster

package cluster

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNodesListTheResolvedStub(t *testing.T) {
	c := freshCluster(t)
	c.recreateStockWith(t, "127.0.0.53")
	eventually(t, func(t *assert.CollectT) {
		pods := c.pods(t, stockReplicas)
		require.Len(t, pods, 2)
		for _, pod := range pods {
			require.NotEmpty(t, pod.Status.ContainerStatuses)
			assert.Positive(t, pod.Status.ContainerStatuses[0].RestartCount, "stock CoreDNS exits")
			log, _ := c.tryKubectl("logs", pod.Name)
			assert.Contains(t, log, "[FATAL] plugin/loop")
		}
	})
	c.requireBothWaysSurvive(t, "127.0.0.53")
}

func TestNodesListClusterDNS(t *testing.T) {
	c := freshCluster(t)
	c.recreateStockWith(t, clusterDNS)
	eventually(t, func(t *assert.CollectT) { assert.NoError(t, c.resolves("n1", clusterDNS, clusterName, apiServiceIP)) })
	require.Error(t, c.resolves("n1", clusterDNS, outsideName, outsideIP), "stock CoreDNS is up, but resolves no outside name")
	c.requireBothWaysSurvive(t, clusterDNS)
}

func (c *testCluster) recreateStockWith(t *testing.T, nameserver string) {
	for _, node := range nodes {
		c.setResolvConf(t, node, "nameserver "+nameserver+"\n")
	}
	c.kubectl(t, "delete", "pods", "-l", stockReplicas, "--now")
}

// requireBothWaysSurvive runs two replicas of each way in behind the Service.
func (c *testCluster) requireBothWaysSurvive(t *testing.T, nameserver string) {
	c.swapImage(t)
	mustRun(t, c.helmUpgrade(t, "--set", "fallback={"+upstreamDNS+"}"))
	for _, pod := range c.awaitPods(t, dnsPods, 4) {
		ip := pod.Status.PodIP
		eventually(t, func(t *assert.CollectT) {
			assert.NoError(t, c.resolves("n1", ip, uncachedName(), outsideIP))
			assert.NoError(t, c.resolves("n1", ip, clusterName, apiServiceIP))
			assert.Equal(t, 1.0, c.metricSum(t, ip, "coredns_loopguard_upstream_looping", map[string]string{"zone": ".", "type": "", "to": nameserver + ":53"}))
			assert.Equal(t, 1.0, c.metricSum(t, ip, "coredns_loopguard_fallback_active", map[string]string{"zone": "."}))
		})
		assert.Contains(t, c.kubectl(t, "logs", pod.Name), nameserver+":53")
	}
	c.withoutLoss(t, "with the loop in place", func() {})
	for _, pod := range c.awaitPods(t, dnsPods, 4) {
		assert.Zero(t, pod.Status.ContainerStatuses[0].RestartCount, pod.Name)
	}
}
