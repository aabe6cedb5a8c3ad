//go:build cluster && linux

package cluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/test/harness"
)

// These imitate what distributions do to their DNS, as read in their manifests and source.

// followSteps pastes what `kubectl loopguard steps` prints, and returns it.
func (c *testCluster) followSteps(t *testing.T, way string) string {
	script := c.on(t, "cp", harness.KubectlPlugin(t), "steps", way)
	c.on(t, "cp", "sh", "-ec", script)
	return script
}

// autoscale does as the cluster-proportional-autoscaler does, for as long as a pod with its flag exists.
func (c *testCluster) autoscale(t *testing.T, deployment string) {
	c.apply(t, fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: autoscaler, namespace: kube-system}, spec: {selector: {matchLabels: {app: autoscaler}},
 template: {metadata: {labels: {app: autoscaler}}, spec: {terminationGracePeriodSeconds: 2,
  containers: [{name: autoscaler, image: %q, command: [sh, -c, sleep 3600, --target=Deployment/%s]}]}}}}`, busyboxImage, deployment))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	t.Cleanup(func() { cancel(); running.Wait() })
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(2 * time.Second) {
			if count, _ := c.tryKubectl("get", "deployment", deployment, "-o", "jsonpath={.spec.replicas}"); count != "0" {
				continue
			}
			if pods, _ := c.tryKubectl("get", "pods", "-l", "app=autoscaler", "-o", "name"); pods != "" {
				_, _ = c.tryKubectl("scale", "deployment", deployment, "--replicas=2")
			}
		}
	})
}

const repelling = `{"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution":
 [{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchExpressions": [{"key": "k8s-app", "operator": "In", "values": ["kube-dns"]}]}}]}}`

func TestShapedLikeRKE2OnOpenShiftsPort(t *testing.T) {
	c := freshCluster(t)
	corefile := strings.ReplaceAll(sample(t, "helm-chart.Corefile"), ".:53", ".:5353")
	c.reshape(t, shape{name: "rke2-coredns", service: "rke2-coredns", labels: map[string]string{"k8s-app": "kube-dns", "app.kubernetes.io/name": "rke2-coredns"},
		udp: `"udp-53"`, tcp: `"tcp-53"`, port: 5353, files: map[string]string{"Corefile": strings.ReplaceAll(corefile, "10s", "3s")}, affinity: repelling})
	c.autoscale(t, "rke2-coredns")
	owner := filepath.Join(c.state, "owner")
	require.NoError(t, os.MkdirAll(filepath.Join(owner, "templates"), 0o755))
	harness.WriteFile(t, owner, "Chart.yaml", "{apiVersion: v2, name: owner, version: 1.0.0}")
	harness.WriteFile(t, owner, "templates/service.yaml", "apiVersion: v1\nkind: Service\nmetadata:\n  name: rke2-coredns\n  annotations: {{ toJson (.Values.service).annotations }}\n"+
		"spec: "+c.kubectl(t, "get", "service/rke2-coredns", "-o", "jsonpath={.spec}"))
	own := func(args ...string) {
		c.on(t, "cp", append([]string{"helm3", "upgrade", "--install", "--take-ownership", "rke2-coredns", owner, "-n", "kube-system"}, args...)...)
	}
	own()

	values := c.fittingValues(t)
	text, _ := c.refusal(t, "-f", values)
	require.Contains(t, text, "keep other DNS pods off their nodes")
	c.withoutLoss(t, "the way in, and the end of the Service's release", func() {
		c.followSteps(t, "in")
		c.followNotes(t, mustRun(t, c.helmUpgrade(t, "-f", values, "--set", `stubDomains.corp\.example={`+privateDNS+"}")), "rke2-coredns")
		require.NoError(t, c.resolves("n1", clusterDNS, "nas.corp.example.", privateIP))
		require.Contains(t, c.followSteps(t, "in"), "service.annotations: {helm.sh/resource-policy: keep}")
		own("--set", `service.annotations.helm\.sh/resource-policy=keep`)
		c.on(t, "cp", "helm3", "uninstall", "rke2-coredns", "-n", "kube-system")
	})

	c.kubectl(t, "patch", "deployment/rke2-coredns", "-p", `{"spec": {"template": {"spec": {"affinity": `+repelling+`}}}}`) // as its owner may have
	c.withoutLoss(t, "the way back", func() {
		require.Contains(t, c.followSteps(t, "back"), "for corp.example.: forward . "+privateDNS)
		c.awaitPods(t, "loopguard/instance", 0)
	})
	require.Equal(t, "1", c.kubectl(t, "get", "deployment/autoscaler", "-o", "jsonpath={.spec.replicas}"))
}

func TestShapedLikeKubeDNS(t *testing.T) {
	c := freshCluster(t)
	c.kubectl(t, "delete", "deployment/coredns")
	c.kubectl(t, "create", "configmap", "kube-dns", "--from-literal", `stubDomains={"corp.example": ["`+privateDNS+`"]}`, "--from-literal", `upstreamNameservers=["`+upstreamDNS+`"]`)
	t.Cleanup(func() { c.kubectl(t, "delete", "configmap", "kube-dns") })
	c.apply(t, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: kube-dns, namespace: kube-system}, spec: {selector: {matchLabels: {k8s-app: kube-dns}},
 template: {metadata: {labels: {k8s-app: kube-dns}}, spec: {containers: [{name: kubedns, image: "local.test/pause:1"}], volumes: [{name: config, configMap: {name: kube-dns}}]}}}}`)
	for _, node := range nodes {
		c.setResolvConf(t, node, "nameserver "+privateDNS+"\n")
	}
	text, _ := c.refusal(t)
	assert.Contains(t, text, "kube-dns has stubDomains")
	assert.Contains(t, text, "kube-dns has upstreamNameservers")

	c.autoscale(t, "kube-dns")
	mustRun(t, c.helmUpgrade(t, "-f", c.fittingValues(t)))
	c.followSteps(t, "in")
	c.awaitGone(t, "kube-dns")
	c.awaitDNS(t)
	require.NoError(t, c.resolves("n1", clusterDNS, "nas.corp.example.", privateIP))
	require.Equal(t, "0", c.kubectl(t, "get", "deployment/kube-dns", "-o", "jsonpath={.spec.replicas}"))
}

// disableAsK3s follows the hand-over, deletes what k3s would, and then loses the Service after all.
func (c *testCluster) disableAsK3s(t *testing.T) {
	c.kubectl(t, "label", "service/kube-dns", "configmap/coredns", "deployment/coredns", "objectset.rio.cattle.io/hash=1")
	c.withoutLoss(t, "--disable coredns, and a new pod", func() {
		c.followSteps(t, "in")
		require.Contains(t, c.kubectl(t, "delete", "services,configmaps,deployments", "-l", "objectset.rio.cattle.io/hash=1,objectset.rio.cattle.io/prune!=false"), "deployment")
		c.kubectl(t, "delete", "pod", c.awaitPods(t, chartReplicas, 2)[0].Name, "--wait=false")
		for _, pod := range c.awaitPods(t, chartReplicas, 2) {
			assert.NoError(t, c.resolves("n1", pod.Status.PodIP, "node-a.", "192.0.2.1"))
		}
	})
	c.kubectl(t, "delete", "service/kube-dns")
	mustRun(t, c.helmUpgrade(t, "--reuse-values"))
	c.awaitDNS(t)
}

func TestWrongImageLeavesNoRelease(t *testing.T) {
	c := freshCluster(t)
	for helm, atomic := range map[string]string{"helm": "--rollback-on-failure", "helm3": "--atomic"} {
		c.helm = helm
		_, err := output(c.helmUpgrade(t, atomic, "--timeout", "15s", "--set", "image.tag=wrong,image.pullPolicy=Never"))
		require.ErrorContains(t, err, "has been uninstalled")
		require.Empty(t, c.kubectl(t, "get", "secrets", "-l", "owner=helm", "-o", "name"))
	}
}
