//go:build cluster && linux

package cluster

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/finding"
)

func (r doctorRun) stubLoop(t *testing.T) {
	r.setResolvConf(t, "n1", "nameserver 127.0.0.53\n")
	r.writeOnNode(t, "n1", advice.SystemdResolvConf, healthyResolv)
	r.setResolvConf(t, "n2", "search example.test\n")
	r.recreateReplicas(t, nodes...)
	severity, outcome := finding.Error, "exit"
	if r.ours {
		severity, outcome = finding.Warning, "answers from the fallback"
	}
	r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.ForwardLoop, severity, "node n1", outcome, "127.0.0.53", "is "+r.resolvConfPath("n1")+"; it should be "+advice.SystemdResolvConf, "kubeadm upgrade")
		d.expect(t, finding.NoUpstream, severity, "node n2", outcome, r.resolvConfPath("n2"))
		d.lacks(t, finding.CheckSkipped, "")
	})
	r.setResolvConf(t, "n2", healthyResolv)
	r.recreateReplicas(t, "n2")
	f := r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.lacks(t, finding.NoUpstream, "")
		d.lacks(t, finding.NoEndpoints, "")
		d.lacks(t, finding.APIUnsynced, "")
		d.expect(t, finding.ForwardLoop, severity)
	}).expect(t, finding.ForwardLoop, severity)

	f.Fix, _, _ = strings.Cut(f.Fix, "# Then, from here:")
	// Loss is judged only after the last step: until then, stock's pod can be Ready for a moment before each crash.
	r.paste(t, f, func() {
		rest := r.awaitFinding(t, finding.ForwardLoop, severity, "as it should be", "# Recreate the pod.")
		assert.Equal(t, 1, strings.Count(rest.Fix, "\n"), "halfway, only one step is left: %s", rest.Fix)
		r.fixes(t, rest)
	})
	r.setResolvConf(t, "n1", healthyResolv)
	r.restoreKubelet(t, "n1")
}

// silentLoops are those that keep every pod Ready.
func (r doctorRun) silentLoops(t *testing.T) {
	r.outsideLoops = true
	defer func() { r.outsideLoops = false }()
	r.putCorefile(t, doctorCorefile())
	r.setResolvConf(t, "n1", "nameserver 127.0.0.53\n")
	r.recreateReplicas(t, "n1")
	r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		defer r.askEachReplica(t)
		d.expect(t, finding.ForwardLoop, finding.Error, "node n1", "suspected loop", "exceeded maximum", advice.SystemdResolvConf)
		d.expect(t, finding.ForwardUnguarded, finding.Warning, "coredns[Corefile]:13")
	})
	r.putCorefile(t, doctorCorefile("loop"))
	r.kubectl(t, "set", "env", "deployment/coredns", "LOOPGUARD_FALLBACK-")

	for _, node := range nodes {
		r.setResolvConf(t, node, "nameserver "+clusterDNS+"\n")
		t.Cleanup(func() { r.on(t, node, "rm", "-f", "/etc/kubernetes/resolv.conf") })
	}
	r.recreateReplicas(t, nodes...)
	r.awaitRollout(t, "deployment/coredns")
	r.awaitPods(t, dnsPods, 2)
	f := r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		defer r.askEachReplica(t)
		f := d.expect(t, finding.ForwardLoop, finding.Error, "nodes n1, n2", clusterDNS, "it should be /etc/kubernetes/resolv.conf")
		assert.Equal(t, r.ours, strings.Contains(f.Message, "loopguard answers SERVFAIL"))
	}).expect(t, finding.ForwardLoop, finding.Error)
	for _, node := range nodes { // the fix needs a real nameserver to keep
		r.setResolvConf(t, node, "nameserver "+clusterDNS+"\n"+healthyResolv)
	}
	r.fixes(t, f)
	for _, node := range nodes {
		r.setResolvConf(t, node, healthyResolv)
		r.restoreKubelet(t, node)
	}

	// Stock loop may or may not see this one, so one pod may stay behind.
	r.kubectl(t, "patch", "deployment/coredns", "-p", `{"spec":{"template":{"spec":{"dnsPolicy":"ClusterFirst"}}}}`)
	r.fixes(t, r.awaitFinding(t, finding.ForwardLoop, finding.Error, "dnsPolicy ClusterFirst"))
}
