//go:build cluster && linux

package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/test/harness"
)

func TestNodeResolver(t *testing.T) {
	c := freshCluster(t)
	getent := func(node, name string) string {
		out, _ := output(c.command(node, "getent", "hosts", name))
		address, _, _ := strings.Cut(out, " ")
		return address
	}
	for _, node := range nodes {
		c.setResolvConf(t, node, "nameserver "+nodeIP[node]+"\n"+healthyResolv)
	}
	// As at boot: the first nameserver is not there yet.
	require.Equal(t, outsideIP, getent("n1", outsideName))
	require.Empty(t, getent("n1", clusterName))

	c.kubectl(t, "taint", "node", "n2", "dedicated=storage:NoExecute")
	// lost.example stands for a mistake: cluster DNS has no server for it, and asks the node.
	values := []string{"--set", `node.enabled=true,stubDomains.corp\.example={` + privateDNS + "},node.domains={lost.example}"}
	c.moveToChart(t, values...)
	require.Equal(t, nodes, podNodes(c.awaitPods(t, nodeResolvers, 2)))
	servers := []string{nodeIP["n1"], nodeIP["n2"]}
	replicas := c.awaitPods(t, chartReplicas, 2)
	for _, pod := range replicas {
		servers = append(servers, pod.Status.PodIP)
	}

	for _, node := range nodes {
		eventually(t, func(t *assert.CollectT) {
			assert.Equal(t, apiServiceIP, getent(node, "kubernetes.default.svc.cluster.local"))
			assert.Equal(t, privateIP, getent(node, "nas.corp.example"))
			assert.Equal(t, outsideIP, getent(node, "www.example.test"))
		})
	}

	t.Run("a stranger is refused", func(t *testing.T) {
		for _, name := range []string{outsideName, clusterName, "nas.corp.example."} {
			reply, err := c.ask("lan", nodeIP["n1"], name, dns.TypeA)
			require.NoError(t, err)
			assert.Equal(t, dns.RcodeRefused, reply.Rcode, name)
		}
	})

	t.Run("cluster DNS is served by it", func(t *testing.T) {
		// Both replicas are on n1, and send it a random half of these.
		allowed := func() float64 { return c.metricSum(t, nodeIP["n1"], "coredns_acl_allowed_requests_total", nil) }
		before := allowed()
		for i := range 100 {
			require.NoError(t, c.resolves("n1", clusterDNS, fmt.Sprint("via-node", i, ".example.test."), outsideIP))
		}
		assert.Greater(t, allowed(), before+10)
		assert.Equal(t, 3.0, c.metricSum(t, nodeIP["n1"], "coredns_acl_blocked_requests_total", nil), "only the stranger's")
	})

	t.Run("unknown names cause no storm", func(t *testing.T) {
		requests := func(qtype string) (sum float64) {
			for _, ip := range servers {
				sum += c.metricSum(t, ip, "coredns_dns_requests_total", map[string]string{"type": qtype})
			}
			return sum
		}
		const rounds = 10
		for i := range rounds {
			assert.Empty(t, getent("n1", fmt.Sprint("10.99.0.", i)))
			for _, q := range []struct {
				server, name string
				qtype        uint16
			}{
				{clusterDNS, fmt.Sprint(i, ".1.99.10.in-addr.arpa."), dns.TypePTR},
				{nodeIP["n1"], fmt.Sprint("q", i, ".lost.example."), dns.TypeTXT},
			} {
				reply, err := c.ask("n1", q.server, q.name, q.qtype)
				require.NoError(t, err)
				assert.Equal(t, dns.RcodeNameError, reply.Rcode, q.name)
			}
		}
		// Each round makes two or three requests of each type. The margin is for retries.
		for _, qtype := range []string{"PTR", "TXT"} {
			assert.GreaterOrEqual(t, requests(qtype), 2.0*rounds, qtype)
			assert.LessOrEqual(t, requests(qtype), 4.0*rounds, qtype)
		}
		for _, ip := range servers {
			assert.Zero(t, c.metricSum(t, ip, "coredns_loopguard_loops_detected_total", nil), "no loop ever formed at %s", ip)
		}
	})

	t.Run("it rolls out, and needs no cluster DNS", func(t *testing.T) {
		c.kubectl(t, "scale", "deployment/loopguard", "--replicas=0")
		c.kubectl(t, "rollout", "restart", "daemonset/loopguard-node")
		c.awaitRollout(t, "daemonset/loopguard-node")
		c.awaitPods(t, dnsPods, 0)
		for _, pod := range c.awaitPods(t, nodeResolvers, 2) {
			assert.Zero(t, pod.Status.ContainerStatuses[0].RestartCount)
			assert.NoError(t, c.resolves(pod.Spec.NodeName, pod.Status.HostIP, outsideName, outsideIP))
			assert.Empty(t, getent(pod.Spec.NodeName, clusterName))
		}
	})
}

func TestInstallFailsIfTheNodeResolverGetsNoPod(t *testing.T) {
	c := freshCluster(t)
	const policy = "pod-security.kubernetes.io/enforce"
	c.kubectl(t, "label", "namespace/kube-system", policy+"=baseline") // forbids hostNetwork
	t.Cleanup(func() { c.kubectl(t, "label", "namespace/kube-system", policy+"-") })

	_, err := output(c.helmUpgrade(t, "--set", "node.enabled=true", "--wait=hookOnly", "--timeout", "10s"))
	require.ErrorContains(t, err, "failed post-install")
	assert.Empty(t, c.pods(t, nodeResolvers))
}

// In iptables mode, NodeLocal DNSCache takes the DNS Service's address on each node, and sends other names to the node's resolv.conf.
func TestNodeResolverBesideACacheShapedLikeNodeLocal(t *testing.T) {
	c := freshCluster(t)
	c.setResolvConf(t, "n1", "nameserver "+nodeIP["n1"]+"\n"+healthyResolv)
	mustRun(t, c.helmUpgrade(t, "--set", `node.enabled=true,autoscaling.enabled=true,autoscaling.external=true,stubDomains.corp\.example={`+privateDNS+"}"))
	c.kubectl(t, "expose", "deployment/coredns", "--name=kube-dns-upstream", "--selector="+dnsPods, "--port=53", "--protocol=UDP")
	t.Cleanup(func() { c.kubectl(t, "delete", "service/kube-dns-upstream") })
	corefile := harness.WriteFile(t, c.state, "cache.Corefile", fmt.Sprintf(
		"cluster.local:53 {\nbind %s\nforward . %s\n}\n.:53 {\nbind %[1]s\nforward . /etc/resolv.conf {\npolicy sequential\nmax_concurrent 100\n}\n}\n",
		clusterDNS, c.kubectl(t, "get", "service/kube-dns-upstream", "-o", "jsonpath={.spec.clusterIP}")))

	intercept := func(address, rule string) {
		c.on(t, "n1", "sh", "-ec", fmt.Sprintf(`ip address %s %s/32 dev lo
			for match in '-d %[2]s -p udp --dport 53' '-s %[2]s -p udp --sport 53'; do
				iptables -t raw %[3]s OUTPUT $match -j NOTRACK; iptables -t raw %[3]s PREROUTING $match -j NOTRACK
			done`, address, clusterDNS, rule))
	}
	intercept("add", "-I")
	t.Cleanup(func() { intercept("del", "-D") })
	mustRun(t, c.script("start", "n1", "cache", harness.Stock(t), "-conf", corefile))
	t.Cleanup(func() { mustRun(t, c.script("stop", "n1", "cache")) })
	c.awaitDNS(t)

	c.withoutLoss(t, "beside the cache", func() {
		for i := range 10 {
			for _, server := range []string{nodeIP["n1"], clusterDNS} {
				require.NoError(t, c.resolves("n1", server, fmt.Sprint("nas", i, ".corp.example."), privateIP))
			}
		}
	})
	assert.Zero(t, c.metricSum(t, nodeIP["n1"], "coredns_loopguard_loops_detected_total", nil))

	c.kubectl(t, "scale", "deployment/loopguard", "--replicas=3")
	mustRun(t, c.helmUpgrade(t, "--reuse-values"))
	require.Equal(t, "3", c.kubectl(t, "get", "deployment/loopguard", "-o", "jsonpath={.spec.replicas}"), "an upgrade leaves an autoscaler's count alone")
}
