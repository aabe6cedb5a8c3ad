//go:build system

package deploy

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/loopguard/loopguard/test/harness"
)

func TestVersionAsFluxWritesIt(t *testing.T) {
	harness.NeedTools(t, "helm")
	for _, version := range []string{"0.2.0+0123456789ab", "0.2.0+" + strings.Repeat("a", 46) + ".b"} {
		chart := t.TempDir()
		require.NoError(t, os.CopyFS(chart, os.DirFS(inChart())))
		harness.WriteFile(t, chart, "Chart.yaml", "apiVersion: v2\nname: loopguard\nversion: "+version)
		deployment := decode[appsv1.Deployment](t, byName(t, run(t, "helm", "template", "loopguard", chart)), "Deployment/loopguard")
		assert.Empty(t, validation.IsValidLabelValue(deployment.Labels["helm.sh/chart"]))
	}
}

func TestTemplateHasNoHookAndNeedsNoVersion(t *testing.T) {
	// Helm 3.14 assumes 1.29.
	assert.NotContains(t, run(t, "helm", templateArgs(t, "--set", everything, "--skip-tests", "--kube-version", "1.29.0")...), "helm.sh/hook")
}

func TestPortsFollowTheCorefile(t *testing.T) {
	const rest = " {\nhealth\nready\n}\n"
	for corefile, want := range map[string]int32{
		string(readFile(t, inRoot("test", "testdata", "corefiles", "openshift.Corefile"))): 5353,
		"\ufeff# .:53\r\ndns://.:1053" + rest:                                              1053,
		".:5353 {\n}\n." + rest:                                                            53,
		"tls://.:853 {\n}\n.:53" + rest:                                                    53,
	} {
		objects := render(t, "--set", everything, "--set", "stubDomains.test={192.0.2.54}", "--set-file", "corefile="+writeFile(t, "Corefile", corefile))
		container := replicaSpec(t, objects).Containers[0]
		assert.Equal(t, []int32{want, want}, []int32{container.Ports[0].ContainerPort, container.Ports[1].ContainerPort}, corefile)
		assert.Contains(t, corefileOf(t, objects), "\ntest:"+variables(container, "LOOPGUARD_SELF_TEST")[0]+" {")
		for _, name := range []string{"Service/kube-dns", "Service/loopguard-upstream"} {
			assert.Equal(t, want != 53, decode[corev1.Service](t, objects, name).Spec.Ports[0].TargetPort.StrVal == container.Ports[0].Name, name)
		}
	}
}

func TestServiceHasBothFamilies(t *testing.T) {
	spec := decode[corev1.Service](t, renderWith(t, `service: {create: true, clusterIPs: ["fd00::a", 10.96.0.10]}`), "Service/kube-dns").Spec
	assert.Equal(t, "fd00::a", spec.ClusterIP)
	assert.Equal(t, []string{"fd00::a", "10.96.0.10"}, spec.ClusterIPs)
	assert.Equal(t, corev1.IPFamilyPolicyPreferDualStack, *spec.IPFamilyPolicy)
	assert.Nil(t, spec.TrafficDistribution)
}

func TestEveryNodeRunsTheSameReplica(t *testing.T) {
	assert.NotContains(t, render(t), "DaemonSet/loopguard-local")
	for _, selector := range []string{"{}", "{app.kubernetes.io/name: coredns, app.kubernetes.io/instance: coredns}"} {
		objects := renderWith(t, "everyNode: true\nmonitoring: {serviceMonitor: true}\nservice: {create: true, clusterIP: 10.96.0.10, selector: "+selector+"}")
		set, deployment := decode[appsv1.DaemonSet](t, objects, "DaemonSet/loopguard-local").Spec, decode[appsv1.Deployment](t, objects, "Deployment/loopguard").Spec
		assert.Equal(t, deployment.Template.Spec.Containers, set.Template.Spec.Containers)
		service := decode[corev1.Service](t, objects, "Service/kube-dns").Spec
		assert.Equal(t, corev1.ServiceTrafficDistributionPreferSameNode, *service.TrafficDistribution)
		assert.Subset(t, set.Template.Labels, service.Selector)
		assert.Subset(t, set.Template.Labels, decode[corev1.Service](t, objects, "Service/loopguard-local-metrics").Spec.Selector)
		assert.False(t, labels.SelectorFromSet(deployment.Selector.MatchLabels).Matches(labels.Set(set.Template.Labels)), "the budget and the rebalancer would count it")
		assert.False(t, labels.SelectorFromSet(set.Selector.MatchLabels).Matches(labels.Set(deployment.Template.Labels)))
	}
}
