//go:build cluster && linux

package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/test/harness"
)

func TestQuickWayInAndBack(t *testing.T) {
	c := freshCluster(t)
	image := c.ourImage(t)
	c.withoutLoss(t, "the way in", func() {
		c.swapImage(t)
		for _, pod := range c.awaitPods(t, dnsPods, 2) {
			assert.Equal(t, image, pod.Spec.Containers[0].Image)
			assert.Equal(t, 1.0, c.metricSum(t, pod.Status.PodIP, "coredns_loopguard_build_info", nil))
		}
	})

	c.kubectl(t, "exec", "deployment/coredns", "--", "/loopguard-helper", "verify", "kube-system", "kube-dns", "coredns", "cluster.local")

	mustRun(t, c.script("upgrade-fixture"))
	require.ErrorContains(t, c.kubeadmUpgrade(t, "preflight"), "start version 'dev' not supported", "the documented hazard")
	require.NoError(t, c.kubeadmUpgrade(t, "preflight", "CoreDNSUnsupportedPlugins", "CoreDNSMigration"))
	require.ErrorContains(t, c.kubeadmUpgrade(t, "addon coredns"), "start version 'dev' not supported", "ignoring it only puts it off")

	stored := c.kubectl(t, "get", "configmap/kubeadm-config", "-o", "jsonpath={.data.ClusterConfiguration}")
	store := func(config string) {
		c.kubectl(t, "patch", "configmap/kubeadm-config", "-p", toJSON(t, map[string]map[string]string{"data": {"ClusterConfiguration": config}}))
	}
	t.Cleanup(func() { store(stored) })
	store(strings.Replace(stored, "dns: {}", "dns: {disabled: true}", 1))
	require.ErrorContains(t, c.kubeadmUpgrade(t, "preflight"), "start version 'dev' not supported", "the preflight does not heed it")
	require.NoError(t, c.kubeadmUpgrade(t, "addon coredns"))
	require.Equal(t, image, c.kubectl(t, "get", "deployment/coredns", "-o", "jsonpath={..image}"), "dns.disabled keeps kubeadm off it")
	store(stored)

	c.withoutLoss(t, "the way back", func() {
		c.changeStock(t, "rollout", "undo", "deployment/coredns")
		for _, pod := range c.awaitPods(t, dnsPods, 2) {
			assert.NotEqual(t, image, pod.Spec.Containers[0].Image)
		}
	})
}

func TestChartFromInstallToUninstall(t *testing.T) {
	c := freshCluster(t)
	c.ourImage(t)
	c.withoutLoss(t, "the way in", func() { c.followNotes(t, mustRun(t, c.helmUpgrade(t, "-f", c.fittingValues(t))), "coredns") })
	require.Equal(t, nodes, podNodes(c.awaitPods(t, chartReplicas, 2)))

	c.withoutLoss(t, "a Corefile that answers nothing, and a rollout", func() {
		before := c.awaitPods(t, chartReplicas, 2)
		_, err := output(c.helmUpgrade(t, "--set-json", `extraDirectives=["hosts {\n192.0.2.99 legacy.test\n}"]`, "--timeout", "8s"))
		require.Error(t, err)
		c.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
			assert.Contains(t, d.String(), "hosts or template without fallthrough")
		})
		mustRun(t, c.helmUpgrade(t, "--set", `stubDomains.corp\.example={`+privateDNS+"}", "--set-json", `hosts={"192.0.2.99": ["legacy.test", "old.corp.example"]}`))
		after := c.awaitPods(t, chartReplicas, 2)
		require.NotEqual(t, before[0].Labels["pod-template-hash"], after[0].Labels["pod-template-hash"])
		require.Equal(t, nodes, podNodes(after))
	})
	for name, address := range map[string]string{"nas.corp.example.": privateIP, "legacy.test.": "192.0.2.99", "old.corp.example.": "192.0.2.99"} {
		require.NoError(t, c.resolves("n1", clusterDNS, name, address))
	}

	// The second drain finds both replicas on its node, which is what the budget is for.
	for _, step := range []struct{ drained, other string }{{"n1", "n2"}, {"n2", "n1"}} {
		c.withoutLoss(t, "draining "+step.drained, func() {
			c.drain(t, step.drained)
			require.Equal(t, []string{step.other, step.other}, podNodes(c.awaitPods(t, chartReplicas, 2)))
			c.kubectl(t, "uncordon", step.drained)
		})
	}

	c.withoutLoss(t, "kubeadm upgrade", func() {
		before := c.kubectl(t, "get", "deployment/loopguard", "-o", "jsonpath={..spec}")
		mustRun(t, c.script("upgrade-fixture"))
		for _, phase := range []string{"preflight", "addon coredns"} {
			require.NoError(t, c.kubeadmUpgrade(t, phase))
		}
		assert.Equal(t, before, c.kubectl(t, "get", "deployment/loopguard", "-o", "jsonpath={..spec}"))
		assert.Equal(t, "0", c.kubectl(t, "get", "deployment/coredns", "-o", "jsonpath={.spec.replicas}"))
	})

	c.withoutLoss(t, "the way back", func() {
		_, err := output(c.command("cp", "helm", "uninstall", "loopguard", "--namespace", "kube-system"))
		require.ErrorContains(t, err, "these are the last ready pods")
		c.scaleStock(t, 2)
		c.on(t, "cp", "helm", "uninstall", "loopguard", "--namespace", "kube-system")
		c.awaitPods(t, chartReplicas, 0)
	})
}

func TestClusterOfOneNodeWithNoDNSGrows(t *testing.T) {
	c := freshCluster(t)
	c.ourImage(t)
	c.kubectl(t, "delete", "deployment/coredns", "service/kube-dns")
	c.kubectl(t, "delete", "pods", "-l", dnsPods, "--now")
	mustRun(t, c.script("stop", "n2", "kubelet"))
	rejoin := sync.OnceFunc(func() {
		mustRun(t, c.script("start-kubelet", "n2"))
		eventually(t, func(t *assert.CollectT) {
			state, err := c.tryKubectl("get", "node/n2", "-o", `jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}`)
			assert.NoError(t, err)
			assert.Equal(t, "True", state)
		})
	})
	t.Cleanup(rejoin)
	c.kubectl(t, "delete", "node/n2")

	assert.Contains(t, mustRun(t, c.helmUpgrade(t)), "no disruption budget")
	c.awaitDNS(t)
	c.withoutLoss(t, "an upgrade on one node", func() {
		mustRun(t, c.helmUpgrade(t, "--set", "fallback={"+upstreamDNS+"}"))
		c.awaitPods(t, chartReplicas, 2)
	})
	c.drain(t, "n1")
	c.kubectl(t, "uncordon", "n1")
	require.Equal(t, []string{"n1", "n1"}, podNodes(c.awaitPods(t, chartReplicas, 2)))
	assert.Contains(t, c.runRebalancer(t), "no emptier node")

	rejoin()
	c.awaitDNS(t)
	c.withoutLoss(t, "rebalancing", func() {
		assert.Contains(t, c.runRebalancer(t), "evicted")
		require.Equal(t, nodes, podNodes(c.awaitPods(t, chartReplicas, 2)))
	})
	mustRun(t, c.helmUpgrade(t, "--reuse-values"))
	c.kubectl(t, "get", "poddisruptionbudget/loopguard", "service/kube-dns")
	_, err := output(c.command("cp", "helm", "uninstall", "loopguard", "--namespace", "kube-system"))
	require.ErrorContains(t, err, "belongs to this release")
}

func TestPlainManifests(t *testing.T) {
	c := freshCluster(t)
	c.ourImage(t)
	manifests := filepath.Join(harness.Root(), "deploy", "manifests", "loopguard.yaml")
	c.kubectl(t, "apply", "-f", manifests)
	t.Cleanup(func() { c.kubectl(t, "delete", "-f", manifests) })
	pods := c.awaitPods(t, chartReplicas+","+dnsPods, 2)
	assert.Equal(t, nodes, podNodes(pods))
	for _, pod := range pods {
		assert.NoError(t, c.resolves("n1", pod.Status.PodIP, clusterName, apiServiceIP))
		assert.NoError(t, c.resolves("n1", pod.Status.PodIP, outsideName, outsideIP))
	}
}

func TestChartChecksTheClusterAndTakesACorefile(t *testing.T) {
	c := freshCluster(t)
	for fix, args := range map[string][]string{
		"install with --namespace kube-system": {"--namespace", "default"},
		"add it to service.selector":           {"--set", "service.selector.k8s-app=other"},
		"where the pods would not listen":      {"--set-file", "corefile=" + filepath.Join(harness.Root(), "test", "testdata", "corefiles", "openshift.Corefile")},
		"would get no pod":                     {"--set", "node.enabled=true,node.nodeSelector.disk=none"},
	} {
		_, err := output(c.helmUpgrade(t, args...))
		assert.ErrorContains(t, err, fix)
	}

	// It has no lameduck, and its `pods verified` needs a further permission.
	corefile := filepath.Join(c.state, "own.Corefile")
	require.NoError(t, os.WriteFile(corefile, []byte(`.:53 {
	health
	ready
	hosts {
		192.0.2.1 own.test
		fallthrough
	}
	kubernetes cluster.local {
		pods verified
	}
	loop
	forward . /etc/resolv.conf
}`), 0o644))
	mustRun(t, c.helmUpgrade(t, "--set-file", "corefile="+corefile))
	for _, pod := range c.awaitPods(t, chartReplicas, 2) {
		ip := pod.Status.PodIP
		assert.NoError(t, c.resolves("n1", ip, "own.test.", "192.0.2.1"))
		eventually(t, func(t *assert.CollectT) {
			assert.NoError(t, c.resolves("n1", ip, strings.ReplaceAll(ip, ".", "-")+".kube-system.pod.cluster.local.", ip))
		})
	}
}

func (c *testCluster) drain(t *testing.T, node string) {
	t.Helper()
	c.kubectl(t, "drain", node, "--ignore-daemonsets", "--delete-emptydir-data", "--timeout", patience.String())
}

// kubeadmUpgrade runs a phase of the real upgrade, to the version that the cluster already has.
func (c *testCluster) kubeadmUpgrade(t *testing.T, phase string, ignored ...string) error {
	config := filepath.Join(c.state, "upgrade.yaml")
	require.NoError(t, os.WriteFile(config, []byte(`apiVersion: kubeadm.k8s.io/v1beta4
kind: UpgradeConfiguration
apply:
  kubernetesVersion: `+c.on(t, "cp", "kubeadm", "version", "-o", "short")+`
  imagePullPolicy: Never
  ignorePreflightErrors: [`+strings.Join(append(ignored, "CreateJob"), ", ")+`] # CreateJob allows a pod 15 s to run, which a busy machine can miss
`), 0o644))
	args := append([]string{"kubeadm", "upgrade", "apply", "phase"}, strings.Fields(phase)...)
	if phase == "preflight" {
		args = append(args, "--yes")
	}
	_, err := output(c.command("cp", append(args, "--config", config)...))
	return err
}
