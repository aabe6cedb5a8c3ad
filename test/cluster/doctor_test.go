//go:build cluster

package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/test/harness"
)

// doctorRun is the cluster with stock CoreDNS or our binary in kubeadm's Deployment.
type doctorRun struct {
	*testCluster
	ours bool
}

func TestDoctorOnStock(t *testing.T) { doctorRun{freshCluster(t), false}.everyFault(t) }
func TestDoctorOnOurs(t *testing.T)  { doctorRun{freshCluster(t), true}.everyFault(t) }

// everyFault goes through the steps in order, since each starts from the pods that the last one left.
func (r doctorRun) everyFault(t *testing.T) {
	harness.NeedTools(t, "mount.nfs", "ps")
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"co-located replicas and no budget", r.colocated},
		{"DaemonSets and volumes", r.workloads},
		{"one node loses the API", r.apiLoss},
		{"an unknown directive", r.unknownDirective},
		{"a missing RBAC rule", r.missingRule},
		{"the resolved stub and an empty resolv.conf", r.stubLoop},
		{"a storm and the cluster DNS address", r.silentLoops},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (r doctorRun) awaitHealthy(t *testing.T) {
	t.Helper()
	r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		if r.ours {
			d.expect(t, finding.KubeadmUpgradeHazard, finding.Warning, "start version not supported", "loopguard:dev")
			d.only(t, finding.KubeadmUpgradeHazard)
		} else {
			d.only(t)
		}
	})
}

func (r doctorRun) colocated(t *testing.T) {
	if !r.ours {
		r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
			d.only(t, finding.NoDisruptionBudget, finding.ReplicasColocated)
		})
	}
	r.kubectl(t, "cordon", "n2")
	r.putCorefile(t, doctorCorefile("loop"))
	patch := `{"spec":{"template":{"spec":{"terminationGracePeriodSeconds":1,"containers":[{"name":"coredns","readinessProbe":{"periodSeconds":1}`
	if r.ours {
		patch += `,"image":"` + r.ourImage(t) + `","env":[{"name":"LOOPGUARD_FALLBACK","value":"` + upstreamDNS + `"}]`
	}
	r.kubectl(t, "patch", "deployment/coredns", "-p", patch+"}]}}}}")
	r.awaitRollout(t, "deployment/coredns")
	r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.only(t, finding.NoDisruptionBudget, finding.KubeadmUpgradeHazard)
	})

	r.kubectl(t, "uncordon", "n2")
	d := r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.ReplicasColocated, finding.Warning, "All 2 replicas are on node n1", "could take one: n2")
	})
	r.paste(t, d.expect(t, finding.ReplicasColocated, finding.Warning))
	r.paste(t, d.expect(t, finding.NoDisruptionBudget, finding.Warning))
	r.awaitRollout(t, "deployment/coredns")
	require.Equal(t, nodes, podNodes(r.awaitPods(t, dnsPods, 2)))
	r.awaitHealthy(t)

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

func (r doctorRun) apiLoss(t *testing.T) {
	firewall := func(action string) []string {
		return []string{"iptables", action, "INPUT", "-s", "10.244.1.0/24", "-p", "tcp", "--dport", "6443", "-j", "REJECT", "--reject-with", "tcp-reset"}
	}
	r.on(t, "cp", firewall("-I")...)
	t.Cleanup(func() {
		r.on(t, "cp", firewall("-D")...)
		r.kubectl(t, "-n", "default", "delete", "services", "--field-selector", "metadata.name!=kubernetes")
	})
	// The first Service still gets through: only the replica's reply to it is rejected, which ends the watch.
	created := 0
	addService := func() {
		created++
		_, _ = r.tryKubectl("-n", "default", "create", "service", "clusterip", fmt.Sprint("late-", created), "--tcp=80")
	}
	cutOff, _ := r.replicaOn(t, "n1")
	healthy, _ := r.replicaOn(t, "n2")
	cause := "not logged"
	if r.ours {
		cause = "Cause: refused"
	}
	r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		if len(d.where(func(f finding.Entry) bool { return f.Code == finding.StaleAnswer })) == 0 {
			addService()
		}
		d.expect(t, finding.StaleAnswer, finding.Error, cutOff, ".default.svc.cluster.local.: it answers NXDOMAIN")
		d.expect(t, finding.APIStale, finding.Error, cutOff, "likely on node n1", "kube-proxy")
		d.lacks(t, finding.StaleAnswer, healthy)
		d.lacks(t, finding.APIStale, healthy)
	})

	r.recreateReplicas(t, "n1")
	r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.APIUnsynced, finding.Error, "on node n1 has not synced", cause, "other nodes (n2) are in sync")
		d.lacks(t, finding.RBACMissing, "")
		d.lacks(t, finding.NoEndpoints, "")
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
		d.expect(t, finding.ImageCorefileMismatch, finding.Error, "coredns[Corefile]:16", `"`+directive+`"`, "Unknown directive")
		d.expect(t, finding.CorefileInvalid, finding.Error, running, "The last reload failed")
		d.expect(t, finding.KubeadmUpgradeHazard, finding.Warning, "coredns[Corefile]:16", directive)
	})
	r.putCorefile(t, doctorCorefile("loop"))
	r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) { d.lacks(t, finding.CorefileInvalid, "") })
}

func (r doctorRun) missingRule(t *testing.T) {
	r.kubectl(t, "patch", "clusterrole", "system:coredns", "-p", `{"rules":[{"apiGroups":[""],"resources":["services","namespaces"],"verbs":["list","watch"]}]}`)
	t.Cleanup(func() {
		r.kubectl(t, "delete", "--ignore-not-found", "clusterrole,clusterrolebinding", "kube-system:coredns:read-endpointslices")
		r.kubectl(t, "patch", "clusterrole", "system:coredns", "--type=json", "-p",
			`[{"op":"add","path":"/rules/-","value":{"apiGroups":["discovery.k8s.io"],"resources":["endpointslices"],"verbs":["list","watch"]}}]`)
	})
	r.recreateReplicas(t, nodes...)
	d := r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		rule := d.expect(t, finding.RBACMissing, finding.Error, "ServiceAccount kube-system/coredns", advice.MissingPermission("watch", "endpointslices", "discovery.k8s.io"))
		assert.NotContains(t, rule.Message, "namespaces")
		d.expect(t, finding.APIUnsynced, finding.Error, "Cause: forbidden")
		d.expect(t, finding.NoEndpoints, finding.Error, "0 of 2 replicas ready")
	})
	r.paste(t, d.expect(t, finding.RBACMissing, finding.Error))
	r.awaitHealthy(t)
}

func (r doctorRun) stubLoop(t *testing.T) {
	r.setResolvConf(t, "n1", "nameserver 127.0.0.53\n")
	r.writeOnNode(t, "n1", advice.SystemdResolvConf, healthyResolv)
	r.setResolvConf(t, "n2", "search example.test\n")
	r.recreateReplicas(t, nodes...)
	severity, outcome := finding.Error, "exit"
	if r.ours {
		severity, outcome = finding.Warning, "answers from the fallback"
	}
	d := r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.ForwardLoop, severity, "node n1", outcome, "127.0.0.53", "is "+r.resolvConfPath("n1")+"; it should be "+advice.SystemdResolvConf)
		d.expect(t, finding.NoUpstream, severity, "node n2", outcome, r.resolvConfPath("n2"))
	})
	r.setResolvConf(t, "n2", healthyResolv)
	r.recreateReplicas(t, "n2")
	r.paste(t, d.expect(t, finding.ForwardLoop, severity))
	r.awaitHealthy(t)
	r.restoreKubelet(t, "n1")
}

// silentLoops are those that keep every pod Ready. n1 still lists the stub.
func (r doctorRun) silentLoops(t *testing.T) {
	askEachReplica := func(t *assert.CollectT) {
		for _, node := range nodes {
			_, ip := r.replicaOn(t, node)
			_, _ = r.ask(node, ip, outsideName, dns.TypeA)
		}
	}
	if !r.ours {
		r.putCorefile(t, doctorCorefile())
		r.recreateReplicas(t, "n1")
		r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
			defer askEachReplica(t)
			d.expect(t, finding.ForwardLoop, finding.Error, "node n1", "suspected loop", "exceeded maximum", advice.SystemdResolvConf)
			d.expect(t, finding.ForwardUnguarded, finding.Warning, "coredns[Corefile]:11")
		})
		r.putCorefile(t, doctorCorefile("loop"))
	} else {
		r.kubectl(t, "set", "env", "deployment/coredns", "LOOPGUARD_FALLBACK-")
	}
	for _, node := range nodes {
		r.setResolvConf(t, node, "nameserver "+clusterDNS+"\n")
	}
	r.recreateReplicas(t, nodes...)
	r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		defer askEachReplica(t)
		for _, node := range nodes {
			f := d.expect(t, finding.ForwardLoop, finding.Error, "node "+node, clusterDNS, "it should be /etc/kubernetes/resolv.conf")
			assert.Equal(t, r.ours, strings.Contains(f.Message, "loopguard answers SERVFAIL"))
		}
	})
}
