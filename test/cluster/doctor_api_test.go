//go:build cluster && linux

package cluster

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/finding"
)

func (c *testCluster) rejectAPI(t *testing.T, from string) (restore func()) {
	return c.firewall(t, "cp", "filter", []string{"INPUT", "-s", from, "-p", "tcp", "--dport", "6443", "-j", "REJECT", "--reject-with", "tcp-reset"})
}

// awaitStale adds Services until the assertions hold. The first still gets through: only the
// replica's reply to it is rejected, which ends the watch.
func (r doctorRun) awaitStale(t *testing.T, check func(t *assert.CollectT, d diagnosis)) diagnosis {
	t.Cleanup(func() {
		r.kubectl(t, "-n", "default", "delete", "services", "--field-selector", "metadata.name!=kubernetes")
	})
	created := 0
	return r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		created++
		_, _ = r.tryKubectl("-n", "default", "create", "service", "clusterip", fmt.Sprint("late-", created), "--tcp=80")
		check(t, d)
	})
}

func (r doctorRun) apiLoss(t *testing.T) {
	r.rejectAPI(t, "10.244.1.0/24")
	cutOff, _ := r.replicaOn(t, "n1")
	healthy, _ := r.replicaOn(t, "n2")
	cause := "not logged"
	if r.ours {
		cause = "Cause: refused"
	}
	d := r.awaitStale(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.StaleAnswer, finding.Error, cutOff, ".default.svc.cluster.local.: it answers NXDOMAIN")
		d.expect(t, finding.APIStale, finding.Error, cutOff, "likely on node n1", "kube-proxy", "172.30.0.10")
		d.lacks(t, finding.StaleAnswer, healthy)
		d.lacks(t, finding.APIStale, healthy)
	})
	r.paste(t, d.all(finding.APIStale, finding.StaleAnswer), func() {
		r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
			d.expect(t, finding.APIUnsynced, finding.Error, "on node n1 has not synced", cause, "other nodes (n2) are in sync")
			d.lacks(t, finding.RBACMissing, "")
			d.lacks(t, finding.NoEndpoints, "")
		})
	})
}

func (r doctorRun) allStale(t *testing.T) {
	old := r.awaitPods(t, dnsPods, 2)
	restore := r.rejectAPI(t, "10.244.0.0/16")
	d := r.awaitStale(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.StaleAnswer, finding.Error, "Each of 2 replicas", "Do not delete")
		d.expect(t, finding.APIStale, finding.Error, "Each of 2 replicas", "172.30.0.10")
	})
	// The relief cannot work yet, since the API server's own address is cut off too.
	r.paste(t, d.all(finding.APIStale, finding.StaleAnswer), func() { r.awaitFinding(t, finding.APIUnsynced, finding.Error) })
	for _, pod := range old {
		require.True(t, slices.ContainsFunc(r.pods(t, dnsPods), func(now corev1.Pod) bool { return now.UID == pod.UID && podReady(now) }), "%s still serves", pod.Name)
	}

	for _, node := range nodes {
		r.firewall(t, node, "mangle", []string{"PREROUTING", "-m", "conntrack", "--ctorigdst", apiServiceIP, "-j", "DROP"})
	}
	restore()
	r.awaitRollout(t, "deployment/coredns")
	r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		if d.only(t, finding.APIFallback, finding.KubeadmUpgradeHazard); r.ours {
			d.expect(t, finding.APIFallback, finding.Warning, "Each of 2 replicas")
		}
	})
}

func (r doctorRun) missingRule(t *testing.T) {
	r.kubectl(t, "patch", "clusterrole", "system:coredns", "-p", `{"rules":[{"apiGroups":[""],"resources":["services","namespaces"],"verbs":["list","watch"]}]}`)
	t.Cleanup(func() {
		r.kubectl(t, "patch", "clusterrole", "system:coredns", "--type=json", "-p",
			`[{"op":"add","path":"/rules/-","value":{"apiGroups":["discovery.k8s.io"],"resources":["endpointslices"],"verbs":["list","watch"]}}]`)
		r.kubectl(t, "delete", "--ignore-not-found", "clusterrole,clusterrolebinding", "kube-system:coredns:read-endpointslices")
	})
	r.recreateReplicas(t, nodes...)
	d := r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		rule := d.expect(t, finding.RBACMissing, finding.Error, "ServiceAccount kube-system/coredns", advice.MissingPermission("watch", "endpointslices", "discovery.k8s.io"))
		assert.NotContains(t, rule.Message, "namespaces")
		d.expect(t, finding.APIUnsynced, finding.Error, "Cause: forbidden")
		d.expect(t, finding.NoEndpoints, finding.Error, "0 of 2 replicas ready")
	})
	r.paste(t, d.expect(t, finding.RBACMissing, finding.Error), func() { r.awaitHealthy(t) })
}
