//go:build system

package deploy

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/test/harness"
)

const everything = "node.enabled=true,monitoring.serviceMonitor=true,monitoring.prometheusRule=true,monitoring.dashboard=true," +
	"service.create=true,service.clusterIP=10.96.0.10"

func inChart(path ...string) string {
	return inRoot(append([]string{"deploy", "helm", "loopguard"}, path...)...)
}

func templateArgs(t *testing.T, args ...string) []string {
	harness.NeedTools(t, "helm")
	return append([]string{"template", "loopguard", inChart(), "--namespace", "kube-system"}, args...)
}

// render returns the chart's objects as YAML, by "Kind/name".
func render(t *testing.T, args ...string) map[string]string {
	return byName(t, run(t, "helm", templateArgs(t, args...)...))
}

func byName(t *testing.T, manifests string) map[string]string {
	objects := map[string]string{}
	for document := range strings.SplitSeq(manifests, "\n---\n") {
		var object metav1.PartialObjectMetadata
		require.NoError(t, yaml.Unmarshal([]byte(document), &object))
		objects[object.Kind+"/"+object.Name] = document
	}
	return objects
}

// decode fails on a missing object, and on a field that the type does not have.
func decode[T any](t *testing.T, objects map[string]string, name string) (object T) {
	t.Helper()
	require.Contains(t, objects, name)
	require.NoError(t, yaml.UnmarshalStrict([]byte(objects[name]), &object))
	return object
}

func replicaSpec(t *testing.T, objects map[string]string) corev1.PodSpec {
	return decode[appsv1.Deployment](t, objects, "Deployment/loopguard").Spec.Template.Spec
}

func corefileOf(t *testing.T, objects map[string]string) string {
	return decode[appsv1.Deployment](t, objects, "Deployment/loopguard").Spec.Template.Annotations[check.CorefileAnnotation]
}

func TestChartLints(t *testing.T) {
	harness.NeedTools(t, "helm", "helm3")
	for _, helm := range []string{"helm", "helm3"} {
		run(t, helm, "lint", "--strict", inChart())
		run(t, helm, "lint", "--strict", inChart(), "--set", everything)
	}
}

func TestManifestsAreUpToDate(t *testing.T) {
	harness.NeedTools(t, "helm", "make")
	fresh := filepath.Join(t.TempDir(), "loopguard.yaml")
	run(t, "make", "-C", harness.Root(), "manifests", "MANIFESTS="+fresh)
	assert.Equal(t, string(readFile(t, fresh)), string(readFile(t, inRoot("deploy", "manifests", "loopguard.yaml"))), "run `make manifests`")
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	for values, want := range map[string]string{
		`fallbak: [192.0.2.53]`:                                "fallbak",
		`fallback: 192.0.2.53`:                                 "fallback",
		`fallback: [dns.example]`:                              "fallback",
		`fallback: [192.0.2.256]`:                              "fallback",
		`fallback: ["192.0.2.1 }"]`:                            "fallback",
		`fallbackWhenDown: [192.0.2.53]`:                       "fallbackWhenDown",
		`fallback: [etc/resolv.conf]`:                          "fallback",
		`fallback: ["/a b"]`:                                   "fallback",
		`apiFallback: [192.0.2.10]`:                            "apiFallback",
		`apiFallback: [192.0.2.256:6443]`:                      "apiFallback",
		`apiFallback: true`:                                    "apiFallback",
		`hostResolvers: [/run]`:                                "hostResolvers",
		`snapshot: /data`:                                      "snapshot",
		`fairShare: 100`:                                       "fairShare",
		`hosts: {legacy.test: [192.0.2.99]}`:                   `hosts: "legacy.test" is not valid: write an IP address`,
		`hosts: {192.0.2.99: ["a }"]}`:                         "write a host's name",
		`{hosts: {192.0.2.99: [a]}, extraDirectives: [hosts]}`: "a block may have one",
		`{hosts: {192.0.2.99: [a]}, corefile: ". {\n health\n ready\n}"}`: "hosts go into the built-in Corefile",
		`upstreams: [dns.example]`:                                        "upstreams",
		`everyNode: {enabled: true}`:                                      "everyNode",
		`serveStale: 1h`:                                                  "serveStale",
		`replicas: 0`:                                                     "replicas",
		`image: {tag: 1.10}`:                                              "tag",
		`image: {repository: ""}`:                                         "repository",
		`stubDomains: {corp.example: []}`:                                 "stubDomains",
		`stubDomains: {".": [192.0.2.1]}`:                                 `stubDomains: "." is not valid: write a domain name`,
		`image: {tag: 1.0}`:                                               "put it in quotes",
		`corefile: ". {\r health\r ready\r}"`:                             "CR alone",
		`image: {digest: abc}`:                                            "image.digest",
		`fullnameOverride: "a: b"`:                                        "fullnameOverride",
		`podLabels: {tier: 1}`:                                            "podLabels/tier",
		`{corefile: ". {\n health\n ready\n}", extraDirectives: [log]}`:   "write them in corefile",
		`stubDomains: {Cluster.Local.: [192.0.2.1]}`:                      "is the cluster domain",
		`node: {podCIDRs: [0.0.0.0/0]}`:                                   "podCIDRs",
		`node: {podCIDRs: ["::/0"]}`:                                      "podCIDRs",
		`node: {enabled: true, ports: {health: 9153}}`:                    "node.ports",
		`service: {create: true}`:                                         "set service.clusterIP",
		`service: {create: true, clusterIP: 10.96.0}`:                     "clusterIP",
		`corefile: ". {\n health\n # ready\n whoami\n}"`:                  "no `ready` on port 8181",
		`corefile: ". {\n health :80\n ready\n whoami\n}"`:                "no `health` on port 8080",
	} {
		out, err := exec.Command("helm", templateArgs(t, "-f", writeFile(t, "values.yaml", values))...).CombinedOutput()
		if assert.Error(t, err, values) {
			assert.Contains(t, string(out), want, values)
			assert.NotContains(t, string(out), "[0-9]", "no error shows a pattern")
		}
	}
}

func TestValuesReachEveryPod(t *testing.T) {
	objects := render(t, "--set", everything, "-f", writeFile(t, "values.yaml", `
image: {repository: "registry.example:5000/dns", tag: 12345678}
imagePullSecrets: [{name: login}]
fallbackWhenDown: true
fallback: [192.0.2.53, "192.0.2.54:5353", "2001:db8::53", "[2001:db8::54]:53", "tls://192.0.2.55%dns.example"]`))
	replica := decode[appsv1.Deployment](t, objects, "Deployment/loopguard").Spec.Template.Spec
	resolver := decode[appsv1.DaemonSet](t, objects, "DaemonSet/loopguard-node").Spec.Template.Spec
	for _, pod := range []corev1.PodSpec{
		replica, resolver,
		decode[batchv1.CronJob](t, objects, "CronJob/loopguard-rebalance").Spec.JobTemplate.Spec.Template.Spec,
		decode[batchv1.Job](t, objects, "Job/loopguard-node-check").Spec.Template.Spec,
		decode[corev1.Pod](t, objects, "Pod/loopguard-test").Spec,
	} {
		assert.Equal(t, []corev1.LocalObjectReference{{Name: "login"}}, pod.ImagePullSecrets)
		assert.True(t, *pod.SecurityContext.RunAsNonRoot)
		for _, container := range append(pod.InitContainers, pod.Containers...) {
			assert.Equal(t, "registry.example:5000/dns:12345678", container.Image)
			assert.False(t, *container.SecurityContext.AllowPrivilegeEscalation)
			assert.True(t, *container.SecurityContext.ReadOnlyRootFilesystem)
		}
		for _, volume := range pod.Volumes {
			assert.Nil(t, volume.HostPath, "no pod can edit a host file")
		}
	}
	for _, pod := range []corev1.PodSpec{replica, resolver} {
		assert.Contains(t, pod.Containers[0].Env, corev1.EnvVar{Name: "LOOPGUARD_FALLBACK_WHEN_DOWN", Value: "true"})
		assert.Contains(t, pod.Containers[0].Env, corev1.EnvVar{
			Name: "LOOPGUARD_FALLBACK", Value: "192.0.2.53 192.0.2.54:5353 2001:db8::53 [2001:db8::54]:53 tls://192.0.2.55%dns.example",
		})
	}
}

func TestOutageDefaults(t *testing.T) {
	// null is what an upgrade with --reuse-values has.
	for value, on := range map[string]bool{"replicas=2": true, "serveStale=null": true, "serveStale=false": false} {
		objects := render(t, "--set", value, "--set", `stubDomains.corp\.example={192.0.2.54}`)
		corefile := corefileOf(t, objects)
		assert.Equal(t, on, slices.Contains(replicaSpec(t, objects).Containers[0].Env, corev1.EnvVar{Name: "LOOPGUARD_SERVE_STALE", Value: "1h"}), value)
		assert.NotContains(t, corefile, "serve_stale", "cache's own gives wrong answers")
		assert.Contains(t, corefile, "disable success cluster.local\n        disable denial cluster.local\n")
		assert.NotContains(t, objects["Deployment/loopguard"], "LOOPGUARD_FALLBACK_WHEN_DOWN")
		assert.NotContains(t, objects["Deployment/loopguard"], "LOOPGUARD_FAIR_SHARE")
		assert.Contains(t, corefile, "forward . 192.0.2.54 {\n        max_concurrent 1000\n")
	}
}

func TestPatchesAreWhatTheValuesAdd(t *testing.T) {
	for file, value := range map[string]string{"host-resolvers": "hostResolvers", "snapshot": "snapshot"} {
		var patch appsv1.Deployment
		require.NoError(t, yaml.UnmarshalStrict(readFile(t, inRoot("deploy", file+".patch.yaml")), &patch))
		on := render(t, "--set", value+"=true")
		added, with, without := patch.Spec.Template.Spec, replicaSpec(t, on), replicaSpec(t, render(t, "--set", value+"=false"))
		assert.ElementsMatch(t, with.Volumes, append(without.Volumes, added.Volumes...))
		assert.ElementsMatch(t, with.Containers[0].Env, append(without.Containers[0].Env, added.Containers[0].Env...))
		assert.ElementsMatch(t, with.Containers[0].VolumeMounts, append(without.Containers[0].VolumeMounts, added.Containers[0].VolumeMounts...))
		for key, want := range patch.Spec.Template.Annotations {
			assert.Equal(t, want, decode[appsv1.Deployment](t, on, "Deployment/loopguard").Spec.Template.Annotations[key])
		}
		for _, mount := range with.Containers[0].VolumeMounts {
			assert.Equal(t, mount.Name != "loopguard-snapshot", mount.ReadOnly, mount.Name)
		}
	}
}

func TestSnapshotIsOnByDefault(t *testing.T) {
	for _, value := range []string{"replicas=2", "snapshot=null"} { // null is what an upgrade with --reuse-values has
		assert.Contains(t, replicaSpec(t, render(t, "--set", value)).Containers[0].Env, corev1.EnvVar{Name: "LOOPGUARD_SNAPSHOT", Value: "/var/lib/loopguard"})
	}
}

func TestWorkersArePreferredOnlyWhereTheSpreadIsSure(t *testing.T) {
	const required = `requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]}`
	for values, want := range map[string]string{
		`{}`:             "node-role.kubernetes.io/control-plane",
		`affinity: null`: "node-role.kubernetes.io/control-plane",
		`affinity: {nodeAffinity: {` + required + `}}`: "node-role.kubernetes.io/control-plane",
		`affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: own, operator: Exists}]}}]}}`: "own",
		`topologySpreadConstraints: [{topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}]`:                                          "",
	} {
		affinity := replicaSpec(t, render(t, "-f", writeFile(t, "values.yaml", values))).Affinity
		if want == "" {
			assert.Nil(t, affinity)
			continue
		}
		preferred := affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
		require.Len(t, preferred, 1, values)
		assert.Equal(t, want, preferred[0].Preference.MatchExpressions[0].Key)
		assert.Equal(t, strings.Contains(values, "pool"), affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil, values)
	}
}

func TestFallbackFileIsForTheReplicas(t *testing.T) {
	objects := render(t, "--set", everything, "-f", writeFile(t, "values.yaml", `
fallback: [/etc/spare/resolv.conf, 192.0.2.53]
extraVolumes: [{name: spare, configMap: {name: spare}}]
extraVolumeMounts: [{name: spare, mountPath: /etc/spare}]`))
	pod := replicaSpec(t, objects)
	assert.Contains(t, pod.Containers[0].Env, corev1.EnvVar{Name: "LOOPGUARD_FALLBACK", Value: "/etc/spare/resolv.conf 192.0.2.53"})
	assert.Contains(t, pod.Containers[0].VolumeMounts, corev1.VolumeMount{Name: "spare", MountPath: "/etc/spare"})
	assert.Equal(t, "spare", pod.Volumes[len(pod.Volumes)-1].ConfigMap.Name)
	assert.Contains(t, decode[appsv1.DaemonSet](t, objects, "DaemonSet/loopguard-node").Spec.Template.Spec.Containers[0].Env,
		corev1.EnvVar{Name: "LOOPGUARD_FALLBACK", Value: "192.0.2.53"})
}

func TestAPIFallbackValue(t *testing.T) {
	for value, want := range map[string]string{
		`[]`: "", `null`: "", `off`: "off", `"off"`: "off",
		`[192.0.2.10:6443, "[2001:db8::10]:6443", api.example:443]`: "192.0.2.10:6443 [2001:db8::10]:6443 api.example:443",
	} {
		var got string
		for _, variable := range replicaSpec(t, render(t, "-f", writeFile(t, "values.yaml", "apiFallback: "+value))).Containers[0].Env {
			if variable.Name == "LOOPGUARD_API_FALLBACK" {
				got = variable.Value
			}
		}
		assert.Equal(t, want, got, value)
	}
}

func TestEventsBringTheirPermission(t *testing.T) {
	assert.NotContains(t, render(t), "Role/loopguard-events")
	for _, args := range [][]string{
		{"--set", "events=true"},
		{"--set-file", "corefile=" + writeFile(t, "Corefile", ". {\n health\n ready\n loopguard {\n  events\n }\n}")},
	} {
		objects := render(t, args...)
		assert.Equal(t, []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"events"}, Verbs: []string{"create", "patch"}}},
			decode[rbacv1.Role](t, objects, "Role/loopguard-events").Rules)
		assert.Equal(t, "loopguard-events", decode[rbacv1.RoleBinding](t, objects, "RoleBinding/loopguard-events").RoleRef.Name)
	}
}

func TestOnlyReplicasAreBehindTheService(t *testing.T) {
	objects := render(t, "--set", everything)
	service := labels.SelectorFromSet(decode[corev1.Service](t, objects, "Service/kube-dns").Spec.Selector)
	deployment := decode[appsv1.Deployment](t, objects, "Deployment/loopguard")
	assert.True(t, service.Matches(labels.Set(deployment.Spec.Template.Labels)))
	assert.False(t, service.Matches(labels.Set(deployment.Labels)), "kubeadm upgrade would find two DNS Deployments")
	assert.False(t, service.Matches(labels.Set(decode[appsv1.DaemonSet](t, objects, "DaemonSet/loopguard-node").Spec.Template.Labels)))
	assert.NotContains(t, render(t), "Service/kube-dns")
}

func TestReplicasMayReadOnlyWhatTheCorefileNeeds(t *testing.T) {
	for option, extra := range map[string][]string{
		"pods insecure":                 nil,
		"# pods verified":               nil,
		"pods verified":                 {"pods"},
		"multicluster clusterset.local": {"serviceimports"},
	} {
		corefile := writeFile(t, "Corefile", ". {\r\n health\r\n ready\r\n kubernetes {\r\n  "+option+"\r\n }\r\n}\r\n")
		var resources []string
		for _, rule := range decode[rbacv1.ClusterRole](t, render(t, "--set-file", "corefile="+corefile), "ClusterRole/loopguard").Rules {
			assert.Equal(t, []string{"list", "watch"}, rule.Verbs)
			resources = append(resources, rule.Resources...)
		}
		assert.ElementsMatch(t, append(extra, "namespaces", "services", "endpointslices"), resources, option)
	}
}

func TestReplicasAlwaysOutliveTheirEndpoint(t *testing.T) {
	builtIn := render(t)
	assert.Contains(t, corefileOf(t, builtIn), "lameduck")
	own := render(t, "--set-file", "corefile="+inRoot("test", "testdata", "corefiles", "k3s.Corefile"))
	container := decode[appsv1.Deployment](t, own, "Deployment/loopguard").Spec.Template.Spec.Containers[0]
	require.NotNil(t, container.Lifecycle, "this Corefile has no lameduck")
	assert.Positive(t, container.Lifecycle.PreStop.Sleep.Seconds)
}

func TestMonitoringObjects(t *testing.T) {
	objects := render(t, "--set", everything, "--set", "monitoring.labels.release=stack,node.ports.metrics=9253")
	var monitor struct {
		Metadata metav1.ObjectMeta
		Spec     struct {
			Selector  metav1.LabelSelector
			Endpoints []struct{ Port string }
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(objects["ServiceMonitor/loopguard"]), &monitor))
	assert.Equal(t, "stack", monitor.Metadata.Labels["release"])
	for name, pod := range map[string]corev1.PodTemplateSpec{
		"Service/loopguard-dns-metrics":  decode[appsv1.Deployment](t, objects, "Deployment/loopguard").Spec.Template,
		"Service/loopguard-node-metrics": decode[appsv1.DaemonSet](t, objects, "DaemonSet/loopguard-node").Spec.Template,
	} {
		service := decode[corev1.Service](t, objects, name)
		assert.Subset(t, service.Labels, monitor.Spec.Selector.MatchLabels)
		assert.Subset(t, pod.Labels, service.Spec.Selector)
		assert.Equal(t, monitor.Spec.Endpoints[0].Port, service.Spec.Ports[0].Name)
		assert.Equal(t, pod.Annotations["prometheus.io/port"], fmt.Sprint(service.Spec.Ports[0].Port))
	}

	var rule struct{ Spec ruleFile }
	require.NoError(t, yaml.Unmarshal([]byte(objects["PrometheusRule/loopguard"]), &rule))
	assert.Equal(t, loadRules(t), rule.Spec)
	assert.JSONEq(t, string(readFile(t, inChart("monitoring", "dashboard.json"))),
		decode[corev1.ConfigMap](t, objects, "ConfigMap/loopguard-dashboard").Data["loopguard.json"])
}
