//go:build cluster && linux

package cluster

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/finding"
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

func TestServiceAddressOfTheAPIIsDropped(t *testing.T) {
	c := freshCluster(t)
	// With a wrong address given, these have only the one that they learn.
	mustRun(t, c.helmUpgrade(t, "--set", "events=true,apiFallback={"+upstreamDNS+":6443}"))
	running, stock := c.awaitPods(t, chartReplicas, 2), c.awaitPods(t, stockReplicas, 2)
	require.Equal(t, nodes, podNodes(running))
	onDetour := func(t require.TestingT, ip string) bool {
		return c.metricSum(t, ip, "coredns_loopguard_api_fallback_active", nil) == 1
	}

	var broken []string
	firewall := func(node, action string) {
		c.on(t, node, "iptables", "-t", "mangle", action, "PREROUTING", "-m", "conntrack", "--ctorigdst", apiServiceIP, "-j", "DROP")
	}
	restore := sync.OnceFunc(func() {
		for _, node := range broken {
			firewall(node, "-D")
		}
	})
	t.Cleanup(func() {
		restore()
		c.kubectl(t, "-n", "default", "delete", "services", "--field-selector", "metadata.name!=kubernetes")
	})
	learnsOf := func(service string) (name, ip string) {
		name = service + ".default.svc.cluster.local."
		ip = c.kubectl(t, "-n", "default", "create", "service", "clusterip", service, "--tcp=80", "-o", "jsonpath={.spec.clusterIP}")
		for _, pod := range running {
			eventually(t, func(t *assert.CollectT) { assert.NoError(t, c.resolves("n1", pod.Status.PodIP, name, ip)) })
		}
		return name, ip
	}

	for _, node := range nodes {
		firewall(node, "-I")
		broken = append(broken, node)
		began := time.Now()
		name, ip := learnsOf("after-" + node)
		t.Logf("dropped on %v: caught up after %.0f s", broken, time.Since(began).Seconds())
		for _, pod := range running {
			eventually(t, func(t *assert.CollectT) {
				assert.Equal(t, slices.Contains(broken, pod.Spec.NodeName), onDetour(t, pod.Status.PodIP))
			})
		}
		for _, pod := range stock {
			require.Equal(t, slices.Contains(broken, pod.Spec.NodeName), c.resolves("n1", pod.Status.PodIP, name, ip) != nil, "stock CoreDNS is stale")
		}
	}
	c.awaitEvent(t, running[0], `Warning +APIFallback .*https://`+apiServiceIP+`:443 cannot be reached.* 172.30.0.10:6443. Other pods on this node`)
	c.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.APIFallback, finding.Warning, running[0].Name)
	})

	c.kubectl(t, "delete", "pods", "-l", stockReplicas, "--now")
	mustRun(t, c.helmRelease(t, "new"))
	for _, pod := range c.awaitPods(t, chartReplicas+",app.kubernetes.io/instance=new", 2) {
		for _, condition := range pod.Status.Conditions {
			if condition.Type == "Ready" {
				t.Logf("a new pod was ready %v after its start", condition.LastTransitionTime.Sub(pod.Status.ContainerStatuses[0].State.Running.StartedAt.Time))
			}
		}
		require.True(t, onDetour(t, pod.Status.PodIP))
		running = append(running, pod)
	}
	c.withoutLoss(t, "with the address dropped everywhere", func() {})
	stock = c.pods(t, stockReplicas)
	require.Len(t, stock, 2)
	require.False(t, slices.ContainsFunc(stock, podReady), "new pods of stock CoreDNS never get ready")

	restore()
	began := time.Now()
	for _, pod := range running {
		eventually(t, func(t *assert.CollectT) { assert.False(t, onDetour(t, pod.Status.PodIP)) })
	}
	t.Logf("back after %.0f s", time.Since(began).Seconds())
	learnsOf("restored")
	c.awaitEvent(t, running[0], `Normal +APIFallbackEnded `)
	for _, pod := range running {
		require.NotContains(t, c.kubectl(t, "logs", pod.Name), "state=stale")
	}
}
