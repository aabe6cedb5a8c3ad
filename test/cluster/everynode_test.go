//go:build cluster && linux

package cluster

import (
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/finding"
)

const localReplicas = "app.kubernetes.io/component=local"

// setEveryNode upgrades, and pastes the command that Helm prints.
func (c *testCluster) setEveryNode(t testing.TB, value string) {
	notes := mustRun(t, c.helmUpgrade(t, "--reuse-values", "--set", "everyNode="+value))
	c.on(t, "cp", "sh", "-ec", regexp.MustCompile(`(?m)^  kubectl .*trafficDistribution.*`).FindString(notes))
	require.Equal(t, value == "true", c.kubectl(t, "get", "service/kube-dns", "-o", "jsonpath={.spec.trafficDistribution}") == "PreferSameNode", notes)
}

func TestEveryNode(t *testing.T) {
	c := freshCluster(t)
	c.moveToChart(t)
	c.withoutLoss(t, "turning it on", func() {
		c.setEveryNode(t, "true")
		require.Equal(t, nodes, podNodes(c.awaitPods(t, localReplicas, 2)))
		assert.Contains(t, c.on(t, "cp", "helm", "test", "loopguard", "-n", "kube-system", "--logs"), "loopguard-local-")
		c.doctorUntil(t, func(t *assert.CollectT, d diagnosis) { d.only(t, finding.NodeCannotResolve) })
	})

	s := c.startStream(t, "n1")
	c.on(t, "lan", "ip", "link", "set", "v-n2", "down")
	reconnect := once(t, func() { c.on(t, "lan", "ip", "link", "set", "v-n2", "up") })
	time.Sleep(queryTimeout)
	s.stop()
	reconnect()
	require.Empty(t, s.lost, "of %d queries while n2 was cut off", s.sent)
	c.awaitDNS(t)

	c.withoutLoss(t, "a rollout", func() {
		before := c.awaitPods(t, localReplicas, 2)
		mustRun(t, c.helmUpgrade(t, "--reuse-values", "--set", "podAnnotations.a=b"))
		c.awaitRollout(t, "daemonset/loopguard-local")
		require.NotEqual(t, before[0].Labels["controller-revision-hash"], c.awaitPods(t, localReplicas, 2)[0].Labels["controller-revision-hash"])
	})
	c.withoutLoss(t, "a drain, and turning it off", func() {
		c.drain(t, "n2")
		c.setEveryNode(t, "false")
		c.awaitPods(t, localReplicas, 0)
	})
}

// BenchmarkFrozenLocalReplica measures what a node's clients lose when its only replica stops running, but does not exit.
func BenchmarkFrozenLocalReplica(b *testing.B) {
	c := freshCluster(b)
	c.moveToChart(b, "--set", "replicas=1")
	c.setEveryNode(b, "true")
	other := c.awaitPods(b, chartReplicas, 1)[0].Spec.NodeName
	for _, pod := range c.awaitPods(b, localReplicas, 2) {
		if pod.Spec.NodeName == other {
			continue
		}
		task := func(action string) {
			c.on(b, pod.Spec.NodeName, "ctr", "-n", "k8s.io", "tasks", action, containerID(pod))
		}
		task("pause")
		frozen, s := time.Now(), c.startStream(b, pod.Spec.NodeName)
		time.Sleep(30 * time.Second)
		s.stop()
		task("resume")
		require.NotEmpty(b, s.lost)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(s.lost[len(s.lost)-1].sent.Sub(frozen).Seconds(), "s-to-last-loss")
		b.ReportMetric(float64(len(s.lost)), "lost-at-20/s")
	}
}
