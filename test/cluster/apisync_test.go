//go:build cluster

package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOneReplicaIsCutOffFromTheAPI(t *testing.T) {
	c := freshCluster(t)
	mustRun(t, c.helmUpgrade(t))
	pods := c.awaitPods(t, chartReplicas, 2)
	cutOff, other := pods[0], pods[1]

	firewall := func(action string) []string {
		return []string{"iptables", action, "INPUT", "-s", cutOff.Status.PodIP, "-p", "tcp", "--dport", "6443", "-j", "DROP"}
	}
	c.on(t, "cp", firewall("-I")...)
	t.Cleanup(func() { c.on(t, "cp", firewall("-D")...) })
	began := time.Now()

	eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, 1.0, c.metricSum(t, cutOff.Status.PodIP, "coredns_loopguard_api_state", map[string]string{"state": "stale"}))
	})
	t.Logf("stale after %.0f s", time.Since(began).Seconds())
	require.Equal(t, 1.0, c.metricSum(t, cutOff.Status.PodIP, "coredns_loopguard_api_problem", map[string]string{"resource": "services", "reason": "timeout"}))
	require.Regexp(t, `Kubernetes API https://`+apiServiceIP+`:443 is stale: .*services: timeout .*kube-proxy`, c.kubectl(t, "logs", cutOff.Name))
	require.NoError(t, c.resolves("n1", cutOff.Status.PodIP, clusterName, apiServiceIP))
	c.awaitPods(t, chartReplicas, 2) // still ready

	require.Equal(t, 1.0, c.metricSum(t, other.Status.PodIP, "coredns_loopguard_api_state", map[string]string{"state": "synced"}))
	require.NotContains(t, c.kubectl(t, "logs", other.Name), "stale")
}
