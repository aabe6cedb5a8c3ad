//go:build cluster && linux

package cluster

import (
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/finding"
)

// What cluster.sh sets up with DUAL_STACK.
const clusterDNS6, apiServiceIP6, upstreamDNS6 = "fd00:96::a", "fd00:96::1", "fd00:30::53"

// The chart makes the Service, on a cluster whose nodes loop and whose pods cannot reach the API's Service.
func TestDualStackWithIPv6First(t *testing.T) {
	c := dualStackCluster(t)
	c.kubectl(t, "delete", "deployment/coredns", "service/kube-dns")
	c.kubectl(t, "delete", "pods", "-l", dnsPods, "--now")
	for _, node := range nodes {
		c.setResolvConf(t, node, "nameserver "+clusterDNS6+"\n")
		c.on(t, node, "ip6tables", "-t", "mangle", "-I", "PREROUTING", "-m", "conntrack", "--ctorigdst", apiServiceIP6, "-j", "DROP")
	}
	mustRun(t, c.helmUpgrade(t, "-f", c.fittingValues(t), "--set", "fallback={"+upstreamDNS6+"}"))
	pods := c.awaitPods(t, chartReplicas, 2)
	eventually(t, func(t *assert.CollectT) {
		for _, node := range nodes {
			for _, address := range []string{clusterDNS6, clusterDNS} {
				assert.NoError(t, c.resolves(node, address, uncachedName(), outsideIP))
				reply, err := c.ask(node, address, clusterName, dns.TypeAAAA)
				require.NoError(t, err)
				assert.Contains(t, reply.String(), "AAAA\t"+apiServiceIP6)
			}
		}
		for _, pod := range pods {
			assert.Equal(t, 1.0, c.metricSum(t, pod.Status.PodIP, "coredns_loopguard_upstream_looping", map[string]string{"type": "", "to": "[" + clusterDNS6 + "]:53"}))
			assert.Equal(t, 1.0, c.metricSum(t, pod.Status.PodIP, "coredns_loopguard_api_fallback_active", nil))
		}
	})
	c.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.ForwardLoop, finding.Warning, clusterDNS6)
		d.expect(t, finding.APIFallback, finding.Warning, apiServiceIP6)
	})

	for _, node := range nodes {
		c.setResolvConf(t, node, "nameserver "+upstreamDNS6+"\n")
		c.on(t, node, "ip6tables", "-t", "mangle", "-D", "PREROUTING", "1")
	}
	c.recreateReplicas(t, nodes...)
	c.awaitPods(t, chartReplicas, 2)
	c.doctorUntil(t, func(t *assert.CollectT, d diagnosis) { d.only(t, finding.NodeCannotResolve) }, "--probe")
	c.on(t, "cp", "helm", "test", "loopguard", "-n", "kube-system")
}
