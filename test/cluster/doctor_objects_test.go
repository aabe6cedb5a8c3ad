//go:build cluster && linux

package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/finding"
)

// awaitFinding runs doctor until it has the finding.
func (c *testCluster) awaitFinding(t *testing.T, code finding.Code, severity finding.Severity, texts ...string) finding.Entry {
	t.Helper()
	return c.doctorUntil(t, func(t *assert.CollectT, d diagnosis) { d.expect(t, code, severity, texts...) }).expect(t, code, severity, texts...)
}

func (r doctorRun) wrongPort(t *testing.T) {
	r.kubectl(t, "patch", "service/kube-dns", "--type=json", "-p",
		`[{"op":"replace","path":"/spec/ports/0/targetPort","value":5353},{"op":"replace","path":"/spec/ports/1/targetPort","value":5353}]`)
	d := r.probeUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.ServiceMisrouted, finding.Error, "UDP port 53 has targetPort 5353", "port 53 is where")
		assert.Len(t, d, 1, "%s", d)
	})
	r.fixes(t, d.expect(t, finding.ServiceMisrouted, finding.Error))

	r.kubectl(t, "patch", "service/kube-dns", "--type=json", "-p", `[{"op":"remove","path":"/spec/ports/0"}]`)
	r.fixes(t, r.awaitFinding(t, finding.ServiceMisrouted, finding.Error, "no UDP port 53"))
}

func (r doctorRun) twoBudgets(t *testing.T) {
	evict := func(t require.TestingT) error {
		name, _ := r.replicaOn(t, "n1")
		cmd := r.kubectlCommand("create", "--raw", "/api/v1/namespaces/kube-system/pods/"+name+"/eviction?dryRun=All", "-f", "-")
		cmd.Stdin = strings.NewReader(fmt.Sprintf(`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":%q}}`, name))
		_, err := output(cmd)
		return err
	}
	r.kubectl(t, "create", "poddisruptionbudget", "second", "--selector="+dnsPods, "--min-available=1")
	require.ErrorContains(t, evict(t), "more than one PodDisruptionBudget")
	r.fixes(t, r.awaitFinding(t, finding.DisruptionBudgetOverlap, finding.Warning, "coredns, second"))
	eventually(t, func(t *assert.CollectT) { assert.NoError(t, evict(t)) })
	r.awaitHealthy(t)

	r.kubectl(t, "create", "deployment", "other", "--image=local.test/pause:1", "--replicas=0")
	r.kubectl(t, "label", "deployment/other", dnsPods)
	r.paste(t, r.awaitFinding(t, finding.KubeadmUpgradeHazard, finding.Warning, "multiple DNS addon deployments"), func() { r.awaitHealthy(t) })
	r.kubectl(t, "delete", "deployment/other")
}

func (r doctorRun) outOfMemory(t *testing.T) {
	r.kubectl(t, "set", "resources", "deployment/coredns", "--requests=memory=8Mi", "--limits=memory=8Mi")
	d := r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.OutOfMemory, finding.Error, "Its limit is 8Mi", "170Mi fits this cluster's 2 Services")
		assert.NotContains(t, d.String(), "port forward")
	})
	r.fixes(t, d.expect(t, finding.OutOfMemory, finding.Error))
	r.awaitRollout(t, "deployment/coredns")
}

func (r doctorRun) otherDomain(t *testing.T) {
	r.restartWith(t, strings.Replace(doctorCorefile("loop"), "kubernetes cluster.local", "kubernetes other.local", 1))
	r.editor = "sed -i s/other.local/other.local\\ cluster.local/"
	f := r.awaitFinding(t, finding.ClusterDomainMismatch, finding.Error, "Each of 2 replicas", "under other.local", "search cluster.local", "[Corefile]:7")
	r.paste(t, f, func() {
		r.refreshVolumes()
		r.awaitDNS(t)
	})
	r.restartWith(t, doctorCorefile("loop"))
}

// nodeCacheLoop runs stock CoreDNS in the shape of NodeLocal DNSCache, which is built from it.
func (r doctorRun) nodeCacheLoop(t *testing.T) {
	r.apply(t, fmt.Sprintf(`
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-system, name: node-local-dns},
 data: {Corefile: ".:5300 {\n bind 127.0.0.1\n loop\n forward . 127.0.0.1:5300\n}\n"}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {namespace: kube-system, name: node-local-dns},
 spec: {selector: {matchLabels: {k8s-app: node-local-dns}}, template: {metadata: {labels: {k8s-app: node-local-dns}},
  spec: {hostNetwork: true, dnsPolicy: Default, terminationGracePeriodSeconds: 0, volumes: [{name: config, configMap: {name: node-local-dns}}],
   containers: [{name: node-cache, image: %q, args: [-conf, /etc/coredns/Corefile], volumeMounts: [{name: config, mountPath: /etc/coredns}]}]}}}}`, r.stockImage))
	t.Cleanup(func() { r.kubectl(t, "delete", "daemonset,configmap", "node-local-dns") })
	r.editor = "sed -i s/127.0.0.1:5300/" + upstreamDNS + "/"
	f := r.awaitFinding(t, finding.ForwardLoop, finding.Error, "DaemonSet kube-system/node-local-dns", "NodeLocal DNSCache on nodes n1, n2")
	r.paste(t, f, func() {
		r.awaitPods(t, "k8s-app=node-local-dns", 2)
		r.awaitHealthy(t)
	})
}

func (r doctorRun) providerDNS(t *testing.T) {
	eventually(t, func(t *assert.CollectT) { assert.Empty(t, r.leftIn(t, "killed"), "of a probe that was killed") })

	r.kubectl(t, "scale", "deployment/coredns", "--replicas=0")
	r.awaitPods(t, dnsPods, 0)
	r.fixes(t, r.awaitFinding(t, finding.NoEndpoints, finding.Error, "scaled to 0"))

	r.kubectl(t, "delete", "deployment/coredns", "service/kube-dns")
	r.awaitFinding(t, finding.NoEndpoints, finding.Error, "There is no DNS Service")
	for _, node := range nodes {
		config := strings.Replace(string(r.kubeletConfig[node]), clusterDNS, upstreamDNS, 1)
		require.NoError(t, os.WriteFile(r.kubeletConfigPath(node), []byte(config), 0o644))
		r.restartKubelet(t, node)
	}
	r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.CheckSkipped, finding.Info, "run by the provider", upstreamDNS)
		d.only(t, finding.CheckSkipped)
	})
}
