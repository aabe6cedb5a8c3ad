//go:build cluster && linux

package cluster

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/test/harness"
)

func TestNodesListTheResolvedStub(t *testing.T) {
	c := freshCluster(t)
	c.crashStock(t)
	c.requireBothWaysSurvive(t, "127.0.0.53")
}

func TestNodesOwnNameserversAreTheFallback(t *testing.T) {
	c := freshCluster(t)
	c.crashStock(t)
	// The first way in docs/install.md, which needs an address but no image.
	c.changeStock(t, "patch", "deployment/coredns", "-p", `{"spec": {"template": {"spec": {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["`+upstreamDNS+`"]}}}}}`)
	c.awaitDNS(t)
	c.kubectl(t, "rollout", "undo", "deployment/coredns")

	patch, err := os.ReadFile(filepath.Join(harness.Root(), "deploy", "host-resolvers.patch.yaml"))
	require.NoError(t, err)
	c.ourImage(t)
	c.changeStock(t, "patch", "deployment/coredns", "-p", string(patch))
	mustRun(t, c.helmUpgrade(t, "--set", "hostResolvers=true,events=true"))
	pods := c.awaitPods(t, dnsPods, 4)
	for _, pod := range pods {
		require.Error(t, c.resolves("n1", pod.Status.PodIP, uncachedName(), outsideIP))
		require.NotContains(t, c.kubectl(t, "logs", pod.Name), "code=file-", "a node may have neither file")
	}

	c.writeOnNode(t, "n1", "/run/systemd/resolve/resolv.conf", healthyResolv)
	c.writeOnNode(t, "n2", "/run/NetworkManager/no-stub-resolv.conf", healthyResolv)
	for _, pod := range pods {
		eventually(t, func(t *assert.CollectT) {
			assert.NoError(t, c.resolves("n1", pod.Status.PodIP, uncachedName(), outsideIP))
		})
	}
	c.withoutLoss(t, "with no address given", func() {})
	for _, pod := range c.awaitPods(t, chartReplicas, 2) {
		c.awaitEvent(t, pod, `Warning +ForwardingLoop .* loopguard +forwarding loop: upstream 127.0.0.53:53 .*Using fallback `+upstreamDNS)
	}
}

// crashStock gives the nodes systemd-resolved's stub.
func (c *testCluster) crashStock(t *testing.T) {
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
