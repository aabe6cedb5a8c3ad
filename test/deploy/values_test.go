//go:build system

package deploy

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/loopguard/loopguard/test/harness"
)

func renderWith(t *testing.T, values string) map[string]string {
	return render(t, "-f", writeFile(t, "values.yaml", values))
}

func variables(container corev1.Container, name string) (values []string) {
	for _, variable := range container.Env {
		if variable.Name == name {
			values = append(values, variable.Value)
		}
	}
	return values
}

func TestUsualPodValues(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	template := decode[appsv1.Deployment](t, renderWith(t, `
image: {tag: "1.0", digest: "`+digest+`"}
podAnnotations: {a: "b: c", prometheus.io/port: "9253"}
podLabels: {team: dns, k8s-app: other}
env: [{name: LOOPGUARD_FALLBACK, value: 192.0.2.53}]
affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {}}]}}
topologySpreadConstraints: [{topologyKey: rack, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}]`), "Deployment/loopguard").Spec.Template
	assert.Equal(t, "loopguard:1.0@"+digest, template.Spec.Containers[0].Image)
	assert.Subset(t, template.Annotations, map[string]string{"a": "b: c", "prometheus.io/port": "9253"})
	assert.Subset(t, template.Labels, map[string]string{"team": "dns", "k8s-app": "kube-dns"})
	assert.Equal(t, []string{"192.0.2.53"}, variables(template.Spec.Containers[0], "LOOPGUARD_FALLBACK"))
	assert.NotNil(t, template.Spec.Affinity.NodeAffinity)
	require.Len(t, template.Spec.TopologySpreadConstraints, 1)
	assert.Subset(t, template.Labels, template.Spec.TopologySpreadConstraints[0].LabelSelector.MatchLabels)
}

func TestTolerationsOutlastAControlPlaneOutage(t *testing.T) {
	for _, toleration := range replicaSpec(t, render(t)).Tolerations {
		if toleration.Effect == corev1.TaintEffectNoExecute {
			assert.GreaterOrEqual(t, *toleration.TolerationSeconds, int64(60), toleration.Key)
		}
	}
}

func TestGoKnowsTheMemoryLimit(t *testing.T) {
	for limit, want := range map[string][]string{
		"170Mi": {"153MiB"}, "1.5Gi": {"1382MiB"}, "500M": {"429MiB"}, "1073741824": {"921MiB"}, "null": nil,
	} {
		objects := renderWith(t, fmt.Sprintf("resources: {limits: {memory: %s}}\nnode: {enabled: true}", limit))
		assert.Equal(t, want, variables(replicaSpec(t, objects).Containers[0], "GOMEMLIMIT"), limit)
		assert.Equal(t, []string{"153MiB"}, variables(decode[appsv1.DaemonSet](t, objects, "DaemonSet/loopguard-node").Spec.Template.Spec.Containers[0], "GOMEMLIMIT"))
	}
}

func TestAutoscaling(t *testing.T) {
	objects := renderWith(t, "autoscaling: {enabled: true, minReplicas: 3}\nreplicas: 1")
	assert.Nil(t, decode[appsv1.Deployment](t, objects, "Deployment/loopguard").Spec.Replicas)
	assert.EqualValues(t, 3, *decode[autoscalingv2.HorizontalPodAutoscaler](t, objects, "HorizontalPodAutoscaler/loopguard").Spec.MinReplicas)
	assert.Contains(t, objects, "CronJob/loopguard-rebalance")
	assert.NotContains(t, renderWith(t, "autoscaling: {enabled: true, external: true}"), "HorizontalPodAutoscaler/loopguard")
}

func TestAddingToTheCorefile(t *testing.T) {
	args := templateArgs(t, "--set", everything, "-f", writeFile(t, "values.yaml",
		"customConfigMap: coredns-custom\nextraDirectives: [log, \"hosts {\\r\\n  192.0.2.1 a.test\\r\\n  fallthrough\\r\\n}\"]"))
	manifests := run(t, "helm", args...)
	objects := byName(t, manifests)
	assert.Contains(t, corefileOf(t, objects), "    log\n    hosts {\n      192.0.2.1 a.test\n      fallthrough\n    }\n    import /etc/coredns/custom/*.override\n    forward .")
	assert.Contains(t, corefileOf(t, objects), "}\nimport /etc/coredns/custom/*.server")
	assert.True(t, slices.ContainsFunc(replicaSpec(t, objects).Volumes, func(v corev1.Volume) bool {
		return v.ConfigMap != nil && v.ConfigMap.Name == "coredns-custom"
	}))

	// check finds the Corefile in the chart's output.
	run(t, harness.KubectlPlugin(t), "check", writeFile(t, "good.yaml", manifests))
	out, err := exec.Command(harness.KubectlPlugin(t), "check", writeFile(t, "bad.yaml", strings.Replace(manifests, "  log\n", "  lgo\n", 1))).Output()
	require.Error(t, err)
	assert.Contains(t, string(out), `"lgo"`)
}

func TestCorefileTooLargeForAnAnnotation(t *testing.T) {
	text := ". {\nhealth\nready\nhosts {\n" + strings.Repeat("192.0.2.1 a-long-name.example\n", 10_000) + "}\n}"
	objects := render(t, "--set-file", "corefile="+writeFile(t, "Corefile", text))
	assert.Empty(t, corefileOf(t, objects))
	configMap := decode[corev1.ConfigMap](t, objects, "ConfigMap/"+replicaSpec(t, objects).Volumes[0].Projected.Sources[0].ConfigMap.Name)
	assert.Equal(t, text, configMap.Data["Corefile"])
	assert.Equal(t, "keep", configMap.Annotations["helm.sh/resource-policy"])
}

func TestSelectorChangesOnlyWhereItMust(t *testing.T) {
	released := map[string]string{"app.kubernetes.io/name": "loopguard", "app.kubernetes.io/instance": "loopguard", "app.kubernetes.io/component": "dns"}
	assert.Equal(t, released, decode[appsv1.Deployment](t, render(t), "Deployment/loopguard").Spec.Selector.MatchLabels)

	objects := renderWith(t, "service: {selector: {app.kubernetes.io/name: coredns, k8s-app: null}}")
	deployment, stock := decode[appsv1.Deployment](t, objects, "Deployment/loopguard"), labels.Set{"app.kubernetes.io/name": "coredns"}
	assert.Subset(t, deployment.Spec.Template.Labels, map[string]string(stock))
	assert.NotContains(t, deployment.Spec.Template.Labels, "k8s-app")
	for _, selector := range []map[string]string{deployment.Spec.Selector.MatchLabels, decode[policyv1.PodDisruptionBudget](t, objects, "PodDisruptionBudget/loopguard").Spec.Selector.MatchLabels} {
		assert.Subset(t, deployment.Spec.Template.Labels, selector)
		assert.False(t, labels.SelectorFromSet(selector).Matches(stock))
	}
}

func TestAsASubchart(t *testing.T) {
	harness.NeedTools(t, "helm", "helm3")
	parent := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(parent, "charts", "loopguard"), os.DirFS(inChart())))
	harness.WriteFile(t, parent, "Chart.yaml", "apiVersion: v2\nname: platform\nversion: 1.0.0\n"+
		"dependencies: [{name: loopguard, version: '*', alias: dns, condition: dns.enabled}]")
	harness.WriteFile(t, parent, "values.yaml", "global: {team: a}\ndns: {enabled: true, namespaceOverride: kube-system, nameOverride: dns, node: {enabled: true}}")
	for _, helm := range []string{"helm", "helm3"} {
		manifests := run(t, helm, "template", "platform", parent, "-n", "platform")
		assert.Contains(t, byName(t, manifests), "Deployment/platform-dns")
		assert.NotContains(t, manifests, "namespace: platform")
	}
}

func TestTemplateWithoutANamespace(t *testing.T) {
	harness.NeedTools(t, "helm")
	t.Setenv("KUBECONFIG", os.DevNull)
	assert.NotContains(t, run(t, "helm", "template", "loopguard", inChart(), "--set", "node.enabled=true,events=true"), "namespace: default")
}

func TestNotesNameNothingOutsideTheChart(t *testing.T) {
	assert.NotRegexp(t, `deploy/|docs/|\.sh\b|\bmake\b`, string(readFile(t, inChart("templates", "NOTES.txt"))))
}
