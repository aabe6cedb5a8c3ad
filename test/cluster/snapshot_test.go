//go:build cluster && linux

package cluster

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/test/harness"
)

var outage = flag.Duration("outage", 10*time.Second, "how long the API stays down once the containers have restarted")

// killContainer needs no API.
func (c *testCluster) killContainer(t *testing.T, pod corev1.Pod) {
	c.on(t, pod.Spec.NodeName, "ctr", "-n", "k8s.io", "tasks", "kill", "-s", "KILL", containerID(pod))
}

func TestEveryContainerRestartsWithoutTheAPI(t *testing.T) {
	c := freshCluster(t)
	// The chart's replicas serve. Beside them run a swapped image with the documented patch, and stock CoreDNS as the control.
	mustRun(t, c.helmUpgrade(t))
	stock := c.awaitPods(t, stockReplicas, 2)[0]
	c.kubectl(t, "label", "pod", stock.Name, "k8s-app-")
	patch, err := os.ReadFile(filepath.Join(harness.Root(), "deploy", "snapshot.patch.yaml"))
	require.NoError(t, err)
	c.kubectl(t, "rollout", "pause", "deployment/coredns")
	c.kubectl(t, "scale", "deployment/coredns", "--replicas=1")
	c.kubectl(t, "set", "image", "deployment/coredns", "coredns="+c.ourImage(t))
	c.kubectl(t, "patch", "deployment/coredns", "-p", string(patch))
	c.kubectl(t, "rollout", "resume", "deployment/coredns")
	c.awaitRollout(t, "deployment/coredns")
	ours := c.awaitPods(t, dnsPods, 3)

	addService := func(name string) (string, string) {
		return name + ".default.svc.cluster.local.", c.kubectl(t, "-n", "default", "create", "service", "clusterip", name, "--tcp=80", "-o", "jsonpath={.spec.clusterIP}")
	}
	startAPI := sync.OnceFunc(func() {
		mustRun(t, c.script("start-api"))
		eventually(t, func(t *assert.CollectT) {
			_, err := c.tryKubectl("get", "--raw", "/readyz")
			assert.NoError(t, err)
		})
	})
	name, ip := addService("before")
	time.Sleep(15 * time.Second) // in which a change is saved
	mustRun(t, c.script("kill-api"))
	t.Cleanup(func() {
		startAPI()
		c.kubectl(t, "-n", "default", "delete", "services", "--field-selector", "metadata.name!=kubernetes")
	})

	for _, pod := range append(ours, stock) {
		c.killContainer(t, pod)
	}
	for _, pod := range ours {
		eventually(t, func(t *assert.CollectT) {
			assert.Equal(t, 1.0, c.metricSum(t, pod.Status.PodIP, "coredns_loopguard_api_snapshot_active", nil))
			assert.NoError(t, c.resolves("n1", pod.Status.PodIP, name, ip))
		})
	}
	c.withoutLoss(t, "after the restarts", func() {
		eventually(t, func(t *assert.CollectT) {
			response, err := c.ask("n1", stock.Status.PodIP, name, dns.TypeA)
			require.NoError(t, err)
			assert.Equal(t, dns.RcodeServerFailure, response.Rcode, "stock CoreDNS")
		})
		response, err := c.ask("n1", clusterDNS, "www.example.test.default.svc.cluster.local.", dns.TypeA)
		require.NoError(t, err)
		require.Equal(t, dns.RcodeNameError, response.Rcode, "so that a search path goes on")
		time.Sleep(*outage)

		startAPI()
		began := time.Now()
		name, ip = addService("after")
		for _, pod := range ours {
			eventually(t, func(t *assert.CollectT) { assert.NoError(t, c.resolves("n1", pod.Status.PodIP, name, ip)) })
		}
		t.Logf("all know a new Service %.1f s after the API was ready", time.Since(began).Seconds())
		eventually(t, func(t *assert.CollectT) {
			for _, pod := range c.pods(t, dnsPods) {
				assert.EqualValues(t, 1, pod.Status.ContainerStatuses[0].RestartCount)
				assert.True(t, podReady(pod))
			}
		})
		time.Sleep(*outage) // for the kubelets and kube-proxy, which report and act late
	})
}

func TestReplicasKeepOffTheControlPlane(t *testing.T) {
	const role = "node-role.kubernetes.io/control-plane"
	c := freshCluster(t)
	t.Cleanup(func() { c.kubectl(t, "label", "nodes", "--all", role+"-") })
	for _, step := range []struct{ controlPlane, worker string }{{"n1", "n2"}, {"n2", "n1"}} {
		c.kubectl(t, "label", "node", step.worker, role+"-")
		c.kubectl(t, "label", "node", step.controlPlane, role+"=")
		mustRun(t, c.helmUpgrade(t, "--set", "replicas=1,podLabels.step="+step.worker))
		require.Equal(t, []string{step.worker}, podNodes(c.awaitPods(t, chartReplicas, 1)))
	}
	mustRun(t, c.helmUpgrade(t))
	pods := c.awaitPods(t, chartReplicas, 2)
	require.Equal(t, nodes, podNodes(pods), "the spread comes first")
	require.Contains(t, c.runRebalancer(t), "no two replicas share a node")

	spec, err := json.Marshal(pods[0].Spec)
	require.NoError(t, err)
	namespace := c.restricted(t, "restricted-replica")
	c.kubectl(t, "-n", namespace, "create", "serviceaccount", "loopguard")
	create := c.command("cp", "kubectl", "create", "--dry-run=server", "-f", "-")
	create.Stdin = strings.NewReader(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "replica", "namespace": %q}, "spec": %s}`, namespace, spec))
	mustRun(t, create)
}
