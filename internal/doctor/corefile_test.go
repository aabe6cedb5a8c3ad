package doctor

import (
	"errors"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/loopguard/loopguard/internal/doctor/survey"
)

const reloadError = `[ERROR] plugin/reload: Corefile changed but reload failed: starting with listener file descriptors: plugin/file: no such file`

func (c cluster) setImage(image string) {
	for _, r := range c.Replicas {
		r.Container.Image = image
	}
}

func TestCorefileAndImage(t *testing.T) {
	mismatch, invalid := []string{"error image-corefile-mismatch"}, []string{"error corefile-invalid"}
	external := func(c cluster) {
		c.setImage("registry.example/custom:1")
		c.setCorefile(corefileWith("loop", "k8s_gateway example.test"))
	}
	runScenarios(t, map[string]scenario{
		"loopguard on stock": {func(c cluster) { c.setCorefile(corefileWith("loopguard")) }, mismatch, []string{"coredns[Corefile]:2", "bare loop"}},
		"loopguard on a mirror of stock": {func(c cluster) {
			c.setImage("registry.example/mirror:1")
			c.setCorefile(corefileWith("loopguard"))
		}, mismatch, nil},
		"a plugin that a custom image may have": {external, []string{"warning image-corefile-mismatch"}, nil},
		"and started with": {cause: func(c cluster) {
			external(c)
			for _, r := range c.Replicas {
				r.Pod.Status.StartTime = new(metav1.NewTime(now))
			}
		}},
		"and has loaded": {cause: func(c cluster) {
			external(c)
			c.metrics(`coredns_plugin_enabled{name="k8s_gateway"} 1`)
			c.Replicas[1].Metrics = c.first.Metrics
		}},
		"a plugin newer than the image": {func(c cluster) {
			c.setCorefile(corefileWith("loop", "multisocket"))
			c.crash("/etc/coredns/Corefile:3 - Error during parsing: Unknown directive 'multisocket'")
		}, mismatch, nil},
		"a bad option": {func(c cluster) { c.setCorefile(corefileWith("loop", "cache {", "succes 5", "}")) }, invalid, []string{"edit configmap coredns"}},
		"an option of an older release": {cause: func(c cluster) {
			c.setCorefile(". {\nkubernetes cluster.local {\nupstream\n}\n}")
			for _, r := range c.Replicas {
				r.Log.Value = logged(time.Hour, "CoreDNS-1.6.2")
			}
		}},
		"an error at start": {func(c cluster) { c.crash("plugin/file: open db.example: no such file") }, invalid, []string{"db.example"}},
		"a failed reload":   {func(c cluster) { c.log(time.Minute, reloadError) }, invalid, []string{"plugin/file"}},
		"then a good one": {cause: func(c cluster) {
			c.metrics("coredns_reload_failed_total 1")
			c.log(time.Minute, reloadError)
			c.log(time.Second, "[INFO] Reloading complete")
		}},
		"with a change on its way": {func(c cluster) { c.log(2*time.Hour, reloadError) }, []string{"warning corefile-invalid"}, nil},
		"an unreadable Corefile": {func(c cluster) {
			c.first.Corefile = survey.Read[*survey.Corefile]{Err: errors.New("no answer within 5s")}
		},
			[]string{"warning check-skipped"}, []string{"no answer within 5s", "Incomplete"}},
		"down for another reason": {func(c cluster) { c.crash("exec format error") }, []string{"warning no-endpoints"}, []string{"CrashLoopBackOff", "exec format error"}},
	})
}

func TestKubeadmUpgrade(t *testing.T) {
	image := func(name string) func(cluster) {
		return func(c cluster) { c.Kubeadm.Value.Deployments[0].Spec.Template.Spec.Containers[0].Image = name }
	}
	hazard := []string{"warning kubeadm-upgrade-hazard"}
	runScenarios(t, map[string]scenario{
		"a mirror with a digest":     {cause: image("registry.example:5000/coredns:1.11.3@sha256:00")},
		"a tag of ours":              {image("loopguard:dev"), hazard, []string{"coredns=registry.k8s.io/coredns/coredns:v1.12.1"}},
		"no tag":                     {image("registry.example:5000/coredns"), hazard, nil},
		"a newer CoreDNS":            {image("coredns/coredns:1.15.0"), hazard, []string{"newer than the CoreDNS 1.12.1"}},
		"ours under a stock tag":     {func(c cluster) { c.first.Log.Value = logged(time.Hour, ourStart) }, hazard, []string{"put the stock image back"}},
		"a kubeadm beyond the table": {func(c cluster) { c.Kubeadm.Value.KubernetesVersion = "v1.99.0" }, []string{"info kubeadm-upgrade-hazard"}, []string{"cannot tell"}},
		"with a CoreDNS beyond it too": {func(c cluster) {
			image("coredns/coredns:1.13.2")(c)
			c.Kubeadm.Value.KubernetesVersion = "v1.99.0"
		}, hazard, []string{"cannot tell"}},
		"our directive": {func(c cluster) { c.Kubeadm.Value.Corefile = corefileWith("loopguard") }, hazard, []string{"coredns[Corefile]:2"}},
		"a plugin it cannot migrate": {func(c cluster) { c.Kubeadm.Value.Corefile = corefileWith("loop", "bufsize 1232") },
			[]string{"info kubeadm-upgrade-hazard"}, []string{"cannot migrate bufsize"}},
		"two Deployments": {func(c cluster) {
			second := c.Kubeadm.Value.Deployments[0]
			second.Name = "mine"
			c.Kubeadm.Value.Deployments = append(c.Kubeadm.Value.Deployments, second)
		}, hazard, []string{"label deployment/mine k8s-app-"}},
	})
}

func TestCorefileOfTheChart(t *testing.T) {
	runScenarios(t, map[string]scenario{
		"good": {cause: func(c cluster) { c.runChart(corefileWith("loopguard")) }},
		"bad": {func(c cluster) {
			c.runChart(corefileWith("loopguard {", "falback 192.0.2.53", "}"))
			c.crash()
		}, []string{"error corefile-invalid"}, []string{"ReplicaSet kube-system/coredns-abc[loopguard/corefile]", "helm rollback"}},
	})
}
