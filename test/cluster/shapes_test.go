//go:build cluster && linux

package cluster

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/test/harness"
)

// These tests give the cluster the Services, labels and Corefiles of other distributions. They run on none of those.

func sample(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join(harness.Root(), "test", "testdata", "corefiles", name))
	require.NoError(t, err)
	return string(text)
}

// shape is stock CoreDNS as a distribution has it.
type shape struct {
	name, service  string
	labels         map[string]string
	udp, tcp       string            // the Service's targetPorts, in JSON
	files, customs map[string]string // the keys of its own ConfigMap, and of coredns-custom
	port           int               // the pods' own, if not 53
	affinity       string            // in JSON
}

func toJSON(t *testing.T, value any) string {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

// reshape replaces kubeadm's CoreDNS.
func (c *testCluster) reshape(t *testing.T, s shape) {
	image := c.kubectl(t, "get", "deployment/coredns", "-o", "jsonpath={..image}")
	c.kubectl(t, "delete", "deployment/coredns", "service/kube-dns", "configmap/coredns")
	c.kubectl(t, "delete", "pods", "-l", dnsPods, "--now")
	t.Cleanup(func() {
		c.kubectl(t, "delete", "--ignore-not-found", "service/"+s.service, "configmap/"+s.name, "configmap/coredns-custom")
	})
	portName := func(target, otherwise string) string {
		if strings.HasPrefix(target, `"`) {
			return target
		}
		return otherwise
	}
	c.apply(t, fmt.Sprintf(`{"apiVersion": "v1", "kind": "List", "items": [
		{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %[1]q, "namespace": "kube-system"}, "data": %[2]s},
		{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "coredns-custom", "namespace": "kube-system"}, "data": %[3]s},
		{"apiVersion": "v1", "kind": "Service", "metadata": {"name": %[4]q, "namespace": "kube-system"}, "spec": {"clusterIP": %[5]q, "selector": %[6]s,
			"ports": [{"name": "a", "port": 53, "protocol": "UDP", "targetPort": %[7]s}, {"name": "b", "port": 53, "targetPort": %[8]s}]}},
		{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": %[1]q, "namespace": "kube-system"}, "spec": {"replicas": 2, "selector": {"matchLabels": %[6]s},
			"template": {"metadata": {"labels": %[6]s}, "spec": {"serviceAccountName": "coredns", "dnsPolicy": "Default", "affinity": %[13]s,
				"containers": [{"name": "coredns", "image": %[9]q, "args": ["-conf", "/etc/coredns/Corefile"],
					"ports": [{"name": %[10]s, "containerPort": %[12]d, "protocol": "UDP"}, {"name": %[11]s, "containerPort": %[12]d}],
					"readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 2},
					"lifecycle": {"preStop": {"sleep": {"seconds": 5}}},
					"volumeMounts": [{"name": "config", "mountPath": "/etc/coredns"}, {"name": "custom", "mountPath": "/etc/coredns/custom"}]}],
				"volumes": [{"name": "config", "configMap": {"name": %[1]q}}, {"name": "custom", "configMap": {"name": "coredns-custom", "optional": true}}]}}}}]}`,
		s.name, toJSON(t, s.files), toJSON(t, s.customs), s.service, clusterDNS, toJSON(t, s.labels), s.udp, s.tcp, image, portName(s.udp, `"dns"`), portName(s.tcp, `"dns-tcp"`), cmp.Or(s.port, 53), cmp.Or(s.affinity, "{}")))
	c.awaitRollout(t, "deployment/"+s.name)
	c.awaitDNS(t)
}

// fittingValues returns the path of what `kubectl loopguard values` prints.
func (c *testCluster) fittingValues(t *testing.T) string {
	return harness.WriteFile(t, c.state, "values.yaml", c.on(t, "cp", harness.KubectlPlugin(t), "values")+"\n")
}

// refusal returns why Helm will not install, and the flags that it advises.
func (c *testCluster) refusal(t *testing.T, args ...string) (text string, flags []string) {
	_, err := output(c.helmUpgrade(t, append(args, "--dry-run=server")...))
	require.Error(t, err)
	_, text, _ = strings.Cut(err.Error(), "Error:")
	for _, match := range regexp.MustCompile(`(--set-json) '(.*)'|(--set) ([\w.]+=[\w.-]*\w)`).FindAllStringSubmatch(text, -1) {
		flags = append(flags, match[1]+match[3], match[2]+match[4])
	}
	return text, flags
}

// followNotes pastes the commands that an install printed, which end with stock CoreDNS gone.
func (c *testCluster) followNotes(t *testing.T, notes, stock string) {
	commands := regexp.MustCompile(`(?m)^  \S.*`).FindAllString(notes, -1)
	script := strings.ReplaceAll(strings.Join(commands, "\n"), "  helm ", c.helm+" ")
	require.Regexp(t, `kubernetes\.default\.svc\.`+c.domain+`\. is NOERROR`, c.on(t, "cp", "sh", "-ec", script))
	c.awaitGone(t, stock)
}

func (c *testCluster) awaitGone(t *testing.T, deployment string) {
	eventually(t, func(t *assert.CollectT) {
		names, err := c.tryKubectl("get", "pods", "-o", "name")
		assert.NoError(t, err)
		assert.NotContains(t, names, "pod/"+deployment+"-")
	})
}

func TestShapedLikeK3sWithADomainAndABudget(t *testing.T) {
	c := freshCluster(t)
	c.domain = "corp.test"
	for _, node := range nodes {
		require.NoError(t, os.WriteFile(c.kubeletConfigPath(node), []byte(strings.ReplaceAll(string(c.kubeletConfig[node]), "cluster.local", c.domain)), 0o644))
		c.restartKubelet(t, node)
	}
	corefile := strings.ReplaceAll(sample(t, "k3s.Corefile"), "cluster.local", c.domain)
	c.reshape(t, shape{name: "coredns", service: "kube-dns", labels: map[string]string{"k8s-app": "kube-dns"}, udp: "53", tcp: "53",
		files:   map[string]string{"Corefile": corefile, "NodeHosts": "192.0.2.1 node-a\n"},
		customs: map[string]string{"corp.server": "corp.example:53 {\nforward . " + privateDNS + "\n}\n"}})
	c.kubectl(t, "create", "poddisruptionbudget", "coredns", "--selector="+dnsPods, "--max-unavailable=1") // as doctor advises

	text, flags := c.refusal(t)
	assert.Contains(t, text, `"hosts /etc/coredns/NodeHosts"`)
	assert.Contains(t, text, `"import /etc/coredns/custom/*.server"`)
	assert.Contains(t, text, "kubectl loopguard values")
	require.Equal(t, []string{"--set", "clusterDomain=corp.test", "--set", "ignoreStockCorefile=true"}, flags)
	rendered := mustRun(t, c.helmUpgrade(t, append(flags, "--dry-run=server")...))
	assert.NotContains(t, rendered, "kind: PodDisruptionBudget")
	assert.Contains(t, rendered, "The disruption budget coredns covers the replicas")
	text, _ = c.refusal(t, "--set", "clusterDomain=corp.test", "--set-file", "corefile="+harness.WriteFile(t, c.state, "Corefile", corefile))
	assert.Contains(t, text, `would lack the file in "hosts /etc/coredns/NodeHosts"`)

	c.withoutLoss(t, "the way in, and a drain", func() {
		c.followNotes(t, mustRun(t, c.helmUpgrade(t, "-f", c.fittingValues(t))), "coredns")
		assert.NoError(t, c.resolves("n1", clusterDNS, "node-a.", "192.0.2.1"))
		assert.NoError(t, c.resolves("n1", clusterDNS, "nas.corp.example.", privateIP))
		c.drain(t, "n1")
	})
	c.disableAsK3s(t)
}

func TestShapedLikeTheCoreDNSChartWithHelm3(t *testing.T) {
	c := freshCluster(t)
	c.helm = "helm3"
	labels := map[string]string{"app.kubernetes.io/name": "dns-coredns", "app.kubernetes.io/instance": "dns-coredns"}
	c.reshape(t, shape{name: "dns-coredns", service: "dns-coredns", labels: labels, udp: `"udp-53"`, tcp: `"tcp-53"`, files: map[string]string{"Corefile": sample(t, "helm-chart.Corefile")}})

	_, flags := c.refusal(t)
	require.Len(t, flags, 8, "the name, the selector and both ports")
	values := c.fittingValues(t)
	c.withoutLoss(t, "the way in by the advice", func() {
		c.followNotes(t, mustRun(t, c.helmUpgrade(t, flags...)), "dns-coredns")
		assert.Equal(t, "service/dns-coredns", c.kubectl(t, "get", "services", "-o", "name"))
		assert.Equal(t, "2", c.kubectl(t, "get", "poddisruptionbudget/loopguard", "-o", "jsonpath={.status.expectedPods}"))

		_, err := output(c.command("cp", c.helm, "uninstall", "loopguard", "-n", "kube-system"))
		require.ErrorContains(t, err, "these are the last ready pods")
		c.on(t, "cp", c.helm, "rollback", "loopguard", "1", "-n", "kube-system")
		mustRun(t, c.helmUpgrade(t, "-f", values))
		mustRun(t, c.helmUpgrade(t, "--reuse-values"))
		c.awaitPods(t, chartReplicas, 2)
	})
}

func TestShapedLikeKubesprayAndAKSWithoutHelmLooking(t *testing.T) {
	c := freshCluster(t)
	c.ourImage(t)
	c.reshape(t, shape{name: "coredns", service: "coredns", labels: map[string]string{"k8s-app": "kube-dns"}, udp: "53", tcp: "53",
		files: map[string]string{"Corefile": sample(t, "aks.Corefile")}, customs: map[string]string{"a.override": "hosts {\n192.0.2.1 custom.test\nfallthrough\n}\n"}})
	text, _ := c.refusal(t)
	assert.Contains(t, text, "--set service.name=coredns")
	assert.Contains(t, text, `"import custom/*.override"`)

	// No namespace is given, and the kubeconfig has none.
	apply := func(args ...string) {
		manifests := c.on(t, "cp", append([]string{"helm", "template", "loopguard", chartPath(), "--skip-tests"}, args...)...)
		c.apply(t, manifests)
		t.Cleanup(func() {
			c.on(t, "cp", "kubectl", "delete", "--ignore-not-found", "--wait=false", "-f", harness.WriteFile(t, c.state, "manifests.yaml", manifests))
		})
		c.awaitRollout(t, "deployment/loopguard")
	}
	verify := func(service, outside string) error {
		_, err := c.tryKubectl("exec", "deployment/loopguard", "--", "/loopguard-helper", "verify", "kube-system", service, "loopguard", "cluster.local", outside)
		return err
	}
	c.withoutLoss(t, "the way in", func() {
		apply("-f", c.fittingValues(t))
		require.ErrorContains(t, verify("kube-dns", outsideName), "no ready pod of loopguard is behind the Service")
		require.ErrorContains(t, verify("coredns", "missing.test"), "does not resolve missing.test.: it answers NXDOMAIN")
		require.NoError(t, verify("coredns", outsideName))
		c.changeStock(t, "scale", "deployment/coredns", "--replicas=0")
		assert.NoError(t, c.resolves("n1", clusterDNS, "custom.test.", "192.0.2.1"))
	})
	c.withoutLoss(t, "with no values at all", func() {
		before := c.awaitPods(t, chartReplicas, 2)
		apply()
		assert.NotEqual(t, before[0].Name, c.awaitPods(t, chartReplicas, 2)[0].Name)
	})
}
