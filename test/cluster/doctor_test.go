//go:build cluster && linux

package cluster

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/test/harness"
)

// doctorRun is the cluster with stock CoreDNS or our binary in kubeadm's Deployment.
type doctorRun struct {
	*testCluster
	ours       bool
	stockImage string
}

func TestDoctorOnStock(t *testing.T) { doctorRun{testCluster: freshCluster(t)}.everyFault(t) }
func TestDoctorOnOurs(t *testing.T) {
	doctorRun{testCluster: freshCluster(t), ours: true}.everyFault(t)
}

// everyFault starts each step from the healthy pods that the first one makes.
func (r doctorRun) everyFault(t *testing.T) {
	harness.NeedTools(t, "mount.nfs", "ps")
	r.stockImage = r.kubectl(t, "get", "deployment/coredns", "-o", "jsonpath={..image}")
	r.colocated(t)
	healthy := `[{"op":"replace","path":"/spec","value":` + r.kubectl(t, "get", "deployment/coredns", "-o", "jsonpath={.spec}") + `}]`
	// A fault that doctor finds in the cluster's objects, whatever the replicas run, is tried once.
	stock, ours, both := !r.ours, r.ours, true
	for _, step := range []struct {
		name    string
		applies bool
		run     func(*testing.T)
	}{
		{"a probe of a healthy cluster", both, r.healthyProbe},
		{"kube-proxy, the pod network and an acl", both, r.clientPath},
		{"NetworkPolicies", stock, r.networkPolicy},
		{"the Service's ports", stock, r.wrongPort},
		{"two budgets and two Deployments", stock, r.twoBudgets},
		{"DaemonSets and volumes", stock, r.workloads},
		{"a loop in the node cache", stock, r.nodeCacheLoop},
		{"another domain", both, r.otherDomain},
		{"out of memory", both, r.outOfMemory},
		{"a slow, failing or dead upstream", both, r.upstreams},
		{"a loop and a dead fallback", ours, r.deadFallback},
		{"one node loses the API", both, r.apiLoss},
		{"every replica is stale", both, r.allStale},
		{"an unknown directive", both, r.unknownDirective},
		{"a missing RBAC rule", both, r.missingRule},
		{"the resolved stub and an empty resolv.conf", both, r.stubLoop},
		{"a storm, the cluster DNS address and dnsPolicy", both, r.silentLoops},
		{"no pods", stock, r.providerDNS},
	} {
		if !step.applies {
			continue
		}
		if !t.Run(step.name, func(t *testing.T) {
			r.kubectl(t, "patch", "deployment/coredns", "--type=json", "-p", healthy)
			r.awaitSpread(t)
			step.run(t)
		}) {
			return
		}
	}
}

// awaitSpread waits for a ready replica on each node. A rollout that was undone halfway can leave both on one.
func (r doctorRun) awaitSpread(t *testing.T) {
	t.Helper()
	eventually(t, func(t *assert.CollectT) {
		pods := r.pods(t, dnsPods)
		for _, pod := range pods {
			if pod.DeletionTimestamp == nil && len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].RestartCount > 0 {
				_, _ = r.tryKubectl("delete", "pod", pod.Name, "--now")
				require.Fail(t, pod.Name+" had crashed")
			}
		}
		require.Len(t, pods, 2)
		require.False(t, slices.ContainsFunc(pods, isUnready))
		if !assert.Equal(t, nodes, podNodes(pods)) {
			_, _ = r.tryKubectl("delete", "pod", pods[0].Name, "--now")
		}
		_, err := r.tryKubectl("rollout", "status", "deployment/coredns", "--timeout=1s")
		assert.NoError(t, err)
	})
	r.awaitDNS(t)
}

func (r doctorRun) awaitHealthy(t *testing.T, args ...string) {
	t.Helper()
	r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		if r.ours {
			d.expect(t, finding.KubeadmUpgradeHazard, finding.Warning, "start version not supported", "loopguard:dev")
			d.only(t, finding.KubeadmUpgradeHazard)
			assert.Len(t, d, 1)
		} else {
			d.only(t)
		}
	}, args...)
}

func (r doctorRun) colocated(t *testing.T) {
	if !r.ours {
		r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
			d.only(t, finding.NoDisruptionBudget, finding.ReplicasColocated)
		})
	}
	r.kubectl(t, "cordon", "n2")
	r.putCorefile(t, doctorCorefile("loop"))
	patch := `{"spec":{"template":{"spec":{"terminationGracePeriodSeconds":2,"containers":[{"name":"coredns","readinessProbe":{"periodSeconds":1}`
	if r.ours {
		patch += `,"image":"` + r.ourImage(t) + `","env":[{"name":"LOOPGUARD_FALLBACK","value":"` + upstreamDNS + `"}]`
	}
	r.kubectl(t, "patch", "deployment/coredns", "-p", patch+"}]}}}}")
	r.awaitRollout(t, "deployment/coredns")
	r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.only(t, finding.NoDisruptionBudget, finding.KubeadmUpgradeHazard)
	})
	r.kubectl(t, "patch", "service/kube-dns", "-p", `{"spec":{"internalTrafficPolicy":"Local"}}`)
	r.fixes(t, r.awaitFinding(t, finding.ServiceMisrouted, finding.Error, "internalTrafficPolicy Local", "such nodes: n2"))

	r.kubectl(t, "uncordon", "n2")
	d := r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.ReplicasColocated, finding.Warning, "All 2 replicas are on node n1", "could take one: n2")
		d.expect(t, finding.NoDisruptionBudget, finding.Warning)
	})
	r.paste(t, d.all(finding.ReplicasColocated, finding.NoDisruptionBudget), func() {
		r.awaitRollout(t, "deployment/coredns")
		require.Equal(t, nodes, podNodes(r.awaitPods(t, dnsPods, 2)))
		r.awaitHealthy(t)
	})

	eventually(t, func(ct *assert.CollectT) {
		row := ` +yes +synced +.*172.30.0.54:53.* -\n`
		if r.ours {
			row = ` +yes +synced +172.30.0.53:53, 172.30.0.54:53 +172.30.0.53:53\n`
		}
		text, err := output(r.command("cp", harness.KubectlPlugin(t), "doctor"))
		assert.NoError(ct, err)
		assert.Regexp(ct, "n1"+row, text)
		assert.Regexp(ct, "n2"+row, text)
	})
}

func (r doctorRun) unknownDirective(t *testing.T) {
	directive := "loopguard"
	if r.ours {
		directive = "k8s_gateway"
	}
	running, _ := r.replicaOn(t, "n2")
	r.putCorefile(t, doctorCorefile(directive))
	r.recreateReplicas(t, "n1")
	r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.ImageCorefileMismatch, finding.Error, "coredns[Corefile]:18", `"`+directive+`"`, "Unknown directive")
		d.expect(t, finding.CorefileInvalid, finding.Error, running, "The last reload failed")
		d.expect(t, finding.KubeadmUpgradeHazard, finding.Warning, "coredns[Corefile]:18", directive)
	})
	r.putCorefile(t, doctorCorefile("loop"))
	r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) { d.lacks(t, finding.CorefileInvalid, "") })
}
