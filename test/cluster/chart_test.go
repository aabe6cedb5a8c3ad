//go:build cluster && linux

package cluster

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/test/harness"
)

// Selectors for the chart's pods, and for kubeadm's.
const (
	chartReplicas = "app.kubernetes.io/component=dns"
	nodeResolvers = "app.kubernetes.io/component=node"
	stockReplicas = dnsPods + ",!app.kubernetes.io/name"
)

func chartPath() string { return filepath.Join(harness.Root(), "deploy", "helm", "loopguard") }

// helmUpgrade installs or upgrades the release "loopguard", and waits until it is ready.
func (c *testCluster) helmUpgrade(t testing.TB, args ...string) *exec.Cmd {
	return c.helmRelease(t, "loopguard", args...)
}

func (c *testCluster) helmRelease(t testing.TB, name string, args ...string) *exec.Cmd {
	c.ourImage(t)
	return c.command("cp", append([]string{
		c.helm, "upgrade", "--install", name, chartPath(),
		"--namespace", "kube-system", "--wait", "--timeout", patience.String(),
		// Tests start the rebalancer themselves, so that it moves no pod behind their backs.
		"--set", "rebalance.schedule=@yearly",
	}, args...)...)
}

func (c *testCluster) scaleStock(t testing.TB, replicas int) {
	t.Helper()
	c.changeStock(t, "scale", "deployment/coredns", fmt.Sprint("--replicas=", replicas))
	c.awaitPods(t, stockReplicas, replicas)
}

// changeStock runs kubectl, and waits as docs/install.md does, and then until the old pods are gone.
func (c *testCluster) changeStock(t testing.TB, args ...string) {
	t.Helper()
	c.kubectl(t, args...)
	c.on(t, "cp", filepath.Join(harness.Root(), "deploy", "await-rollout.sh"))
	c.awaitPods(t, "pod-template-hash,!k8s-app", 0)
}

// moveToChart is the lasting way in, as docs/install.md has it.
func (c *testCluster) moveToChart(t testing.TB, args ...string) {
	t.Helper()
	mustRun(t, c.helmUpgrade(t, args...))
	c.scaleStock(t, 0)
}

// swapImage is the quick way in, as docs/install.md has it.
func (c *testCluster) swapImage(t testing.TB) {
	t.Helper()
	c.changeStock(t, "patch", "deployment/coredns", "-p", fmt.Sprintf(`{"spec": {"template": {"spec": {"containers": [{
		"name": "coredns", "image": %q, "env": [{"name": "LOOPGUARD_FALLBACK", "value": %q}]}]}}}}`, c.ourImage(t), upstreamDNS))
}

// runRebalancer runs the CronJob's job once, and returns its log.
func (c *testCluster) runRebalancer(t testing.TB) string {
	t.Helper()
	// Not `create job --from`: the CronJob would delete that job, with its log, on success.
	c.apply(t, `{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "rebalance-now", "namespace": "kube-system"}, "spec": `+
		c.kubectl(t, "get", "cronjob/loopguard-rebalance", "-o", "jsonpath={.spec.jobTemplate.spec}")+"}")
	defer c.kubectl(t, "delete", "job/rebalance-now", "--cascade=foreground")
	c.kubectl(t, "wait", "job/rebalance-now", "--for=condition=Complete", "--timeout", patience.String())
	return c.kubectl(t, "logs", "job/rebalance-now")
}

// metricSum adds up the gauges or counters called name that have the labels, as served at ip:9153.
func (c *testCluster) metricSum(t require.TestingT, ip, name string, labels map[string]string) float64 {
	client := http.Client{Timeout: queryTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
			return c.dial("n1", network, address)
		},
	}}
	response, err := client.Get("http://" + net.JoinHostPort(ip, "9153") + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	require.NoError(t, err)
	require.Contains(t, families, name)

	var sum float64
	for _, series := range families[name].GetMetric() {
		matches := 0
		for _, label := range series.GetLabel() {
			if want, ok := labels[label.GetName()]; ok && want == label.GetValue() {
				matches++
			}
		}
		if matches == len(labels) {
			sum += series.GetGauge().GetValue() + series.GetCounter().GetValue()
		}
	}
	return sum
}
