//go:build cluster && linux

package cluster

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/test/harness"
)

const badCorefile = ".:53 {\nhealth\nready\nkubernetes cluster.local\nreload 2s\nno_such_plugin\n}"

// stallOnBadCorefile upgrades to one, and then restarts the old pods' containers one after another.
func (c *testCluster) stallOnBadCorefile(t *testing.T, args ...string) {
	old := c.awaitPods(t, chartReplicas, 2)
	_, err := output(c.helmUpgrade(t, append(args, "--set-file", "corefile="+harness.WriteFile(t, c.state, "Corefile", badCorefile), "--timeout", "4s")...))
	require.Error(t, err)
	// A change to a pod makes the kubelet refresh its volumes now, rather than within a minute.
	c.kubectl(t, "annotate", "--overwrite", "pods", "-l", chartReplicas, fmt.Sprint("test/refresh=", time.Now().Unix()))
	time.Sleep(2 * time.Second)
	for _, pod := range old {
		status := pod.Status.ContainerStatuses[0]
		c.on(t, pod.Spec.NodeName, "ctr", "-n", "k8s.io", "tasks", "kill", containerID(pod))
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			assert.True(t, slices.ContainsFunc(c.pods(t, chartReplicas), func(now corev1.Pod) bool {
				return now.Name == pod.Name && podReady(now) && now.Status.ContainerStatuses[0].RestartCount > status.RestartCount
			}))
		}, time.Minute, 500*time.Millisecond, "%s starts again with its own Corefile", pod.Name)
	}
}

func TestBadCorefileReachesNoRunningPod(t *testing.T) {
	c := freshCluster(t)
	// The bad one needs no permission for pods, but the old pods still do.
	good := strings.NewReplacer("pods insecure", "pods verified", "lameduck 5s", "lameduck 8s").Replace(sample(t, "kubeadm.Corefile"))
	c.moveToChart(t, "--set-file", "corefile="+harness.WriteFile(t, c.state, "good.Corefile", good))
	c.withoutLoss(t, "a bad Corefile, restarts and a rollback", func() {
		c.stallOnBadCorefile(t)
		c.runFix(t, c.awaitFinding(t, finding.ImageCorefileMismatch, finding.Error, "no_such_plugin", "\nhelm rollback loopguard", "values of the Helm release loopguard").Fix)
		c.awaitRollout(t, "deployment/loopguard")
		c.awaitPods(t, chartReplicas, 2)
	})
	for fix, args := range map[string][]string{
		"--set clusterDomain=cluster.local": {"--set", "clusterDomain=other.test"},
		"would replace them all at once":    {"--set", "fullnameOverride=dns"},
	} {
		text, _ := c.refusal(t, args...)
		assert.Contains(t, text, fix)
	}
}

func TestUpgradeFromEachRelease(t *testing.T) {
	for _, commit := range harness.Releases {
		for _, helm := range []string{"helm", "helm3"} {
			t.Run(commit+" "+helm, func(t *testing.T) { upgradeFrom(t, commit, helm) })
		}
	}
}

func upgradeFrom(t *testing.T, commit, helm string) {
	c := freshCluster(t)
	c.helm = helm
	c.ourImage(t)
	released := filepath.Join(harness.Released(t, commit), "deploy", "helm", "loopguard")
	values := []string{"-f", filepath.Join(released, "values.yaml"), "--set", "node.enabled=true,rebalance.schedule=@yearly"}
	c.on(t, "cp", append([]string{helm, "install", "loopguard", released, "-n", "kube-system", "--wait"}, values...)...)
	c.scaleStock(t, 0)
	c.withoutLoss(t, "the upgrade", func() {
		if helm == "helm" {
			c.stallOnBadCorefile(t, values...)
		} else {
			values = []string{"--reuse-values"}
		}
		mustRun(t, c.helmUpgrade(t, values...))
		c.awaitRollout(t, "daemonset/loopguard-node")
		c.awaitPods(t, chartReplicas, 2)
	})
	require.NoError(t, c.resolves("n1", nodeIP["n1"], clusterName, apiServiceIP))

	// Turning autoscaling on keeps the count, and so does each later upgrade.
	for _, count := range []string{"2", "3", "4"} {
		c.kubectl(t, "scale", "deployment/loopguard", "--replicas", count)
		mustRun(t, c.helmUpgrade(t, append(values, "--set", "autoscaling.enabled=true")...))
		require.Equal(t, count, c.kubectl(t, "get", "deployment/loopguard", "-o", "jsonpath={.spec.replicas}"))
	}
	assert.NotContains(t, c.kubectl(t, "get", "configmaps", "-o", "name"), "loopguard", "the first release's are gone with its pods")
}
