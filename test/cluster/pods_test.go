//go:build cluster && linux

package cluster

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

// dnsPods selects every pod behind the kube-dns Service.
const dnsPods = "k8s-app=kube-dns"

// pods lists the pods in kube-system that match, terminating ones included.
func (c *testCluster) pods(t require.TestingT, selector string) []corev1.Pod {
	out, err := c.tryKubectl("get", "pods", "-l", selector, "-o", "json")
	require.NoError(t, err)
	var list corev1.PodList
	require.NoError(t, json.Unmarshal([]byte(out), &list))
	return list.Items
}

// awaitPods waits until exactly count pods match, all Ready and none terminating.
func (c *testCluster) awaitPods(t testing.TB, selector string, count int) []corev1.Pod {
	t.Helper()
	var pods []corev1.Pod
	eventually(t, func(t *assert.CollectT) {
		pods = c.pods(t, selector)
		assert.Equal(t, count, len(pods), "pods with %s", selector)
		for _, pod := range pods {
			assert.True(t, podReady(pod), "%s is ready", pod.Name)
		}
	})
	return pods
}

// awaitEvent waits until kubectl describe shows a line like pattern.
func (c *testCluster) awaitEvent(t testing.TB, pod corev1.Pod, pattern string) {
	t.Helper()
	eventually(t, func(t *assert.CollectT) {
		description, err := c.tryKubectl("describe", "pod", pod.Name)
		assert.NoError(t, err)
		assert.Regexp(t, pattern, description)
	})
}

func podReady(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func containerID(pod corev1.Pod) string {
	return strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
}

func isUnready(pod corev1.Pod) bool { return !podReady(pod) }

func podNodes(pods []corev1.Pod) []string {
	var names []string
	for _, pod := range pods {
		names = append(names, pod.Spec.NodeName)
	}
	slices.Sort(names)
	return names
}
