package doctor

import (
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/loopguard/loopguard/internal/doctor/survey"
)

const keepsOld = `"maxUnavailable":0,"maxSurge":1}}}}' &&`

func (c cluster) ownedByChart() {
	d := &c.Deployments.Value[0]
	d.Labels, d.Annotations = map[string]string{"app.kubernetes.io/name": "loopguard"}, map[string]string{survey.HelmRelease: "dns"}
	d.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "helm", Time: &yesterday}, {Manager: "kube-controller-manager", Subresource: "status", Time: new(metav1.NewTime(now))}}
}

func TestNoFixEndsTheLastReplicaThatServes(t *testing.T) {
	goStale := func(c cluster) { c.answer(dns.RcodeNameError) }
	stale, loopError := []string{"error api-stale", "error stale-answer"}, []string{"error forward-loop"}
	wrongPolicy := func(c cluster) { c.first.Pod.Spec.DNSPolicy = corev1.DNSClusterFirst }
	runScenarios(t, map[string]scenario{
		"one is stale": {goStale, stale, []string{"wait --for=condition=Ready pod/b && kubectl -n kube-system delete pod a\n", "#   kubectl -n kube-system patch"}},
		"all are stale": {func(c cluster) { c.everyReplica(goStale) }, stale,
			[]string{"!delete pod", "!rollout restart", keepsOld + "\n      kubectl -n kube-system set env deployment/coredns KUBERNETES_SERVICE_HOST=192.0.2.10 KUBERNETES_SERVICE_PORT=6443\n"}},
		"one is stale and the other down": {func(c cluster) {
			goStale(c)
			c.first = c.Replicas[1]
			c.crash("exec format error")
		}, append(stale, "warning no-endpoints"), []string{"!delete pod", "Do not delete"}},
		"ours, all stale": {func(c cluster) {
			c.everyReplica(func(c cluster) {
				c.runOurs()
				c.metrics(ourBuild, `coredns_loopguard_api_state{state="stale"} 1`, `coredns_loopguard_api_fallback_active{zone="."} 0`)
			})
		}, stale[:1], []string{"set env deployment/coredns LOOPGUARD_API_FALLBACK=192.0.2.10:6443\n"}},
		"all are Ready and loop": {func(c cluster) {
			c.everyReplica(func(c cluster) { c.log(0, timedOut("a.test.", "10.96.0.10:53")) })
		}, loopError, []string{"!delete pod", keepsOld + "\n      kubectl -n kube-system rollout restart deployment/coredns\n"}},
		"a rollout that could take the good one": {wrongPolicy, loopError, []string{keepsOld}},
		"a rollout that surges already": {func(c cluster) {
			wrongPolicy(c)
			c.Deployments.Value[0].Spec.Strategy.RollingUpdate.MaxUnavailable = new(intstr.FromString("25%"))
		}, loopError, []string{"!maxSurge"}},
		"the strategy Recreate": {func(c cluster) {
			c.Pods.Value[1].Spec.NodeName = "n1"
			c.Deployments.Value[0].Spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
		}, []string{"warning replicas-colocated"}, []string{keepsOld}},
		"two that serve": {func(c cluster) { c.Pods.Value[1].Spec.NodeName = "n1" }, []string{"warning replicas-colocated"}, []string{"!maxSurge"}},
		"a pod with no Deployment": {func(c cluster) {
			c.Pods.Value, c.Replicas, c.first.Pod.OwnerReferences = c.Pods.Value[:1], c.Replicas[:1], nil
			c.log(0, timedOut("a.test.", "10.96.0.10:53"))
		}, loopError, []string{"!delete pod", "add another first"}},
	})
}

func TestReliefComesFirst(t *testing.T) {
	badUpgrade := func(c cluster) {
		c.ownedByChart()
		c.runChart(corefileWith("loopguard {", "falback 192.0.2.53", "}"))
		c.crash()
		c.first.Pod.Labels["pod-template-hash"], c.first.Pod.OwnerReferences[0].Name, c.first.Pod.CreationTimestamp = "new", "coredns-new", metav1.NewTime(now)
	}
	invalid := []string{"error corefile-invalid"}
	runScenarios(t, map[string]scenario{
		"a bad upgrade": {badUpgrade, invalid, []string{"Fix:\n    # These pods came with the last helm upgrade. To undo it:\n    helm rollback dns -n kube-system\n", "values of the Helm release dns"}},
		"a bad edit after it": {func(c cluster) {
			badUpgrade(c)
			c.Deployments.Value[0].ManagedFields[1] = metav1.ManagedFieldsEntry{Manager: "kubectl-edit", Time: new(metav1.NewTime(now))}
		}, invalid, []string{"!helm rollback dns"}},
		"a loop on the chart": {func(c cluster) {
			c.ownedByChart()
			c.runOurs()
			c.metrics(ourBuild, stubLooping, `coredns_loopguard_usable_upstreams{zone="."} 0`)
		}, []string{"error forward-loop"}, []string{"Fix:\n    # For quick relief", "LOOPGUARD_FALLBACK=ADDRESS\n", "the value fallback of the Helm release dns", "kubeadm upgrade rewrites"}},
	})
}

func TestHelmGoesToTheSameCluster(t *testing.T) {
	assert.Equal(t, "helm rollback x --kube-context=prod", newExam(nil, []string{"kubectl", "--context=prod"}).helm("rollback", "x"))
	assert.Equal(t, "#   helm rollback x", newExam(nil, []string{"kubectl", "--cluster=prod"}).helm("rollback", "x"))
}

func TestOwners(t *testing.T) {
	for want, object := range map[string]metav1.ObjectMeta{
		"":                    {Labels: dnsLabels},
		"the DNS default":     {OwnerReferences: []metav1.OwnerReference{{Kind: "DNS", Name: "default", Controller: new(true)}}},
		"Helm release rke2":   {Annotations: map[string]string{survey.HelmRelease: "rke2"}},
		"HelmRelease dns":     {Annotations: map[string]string{survey.HelmRelease: "x"}, Labels: map[string]string{"helm.toolkit.fluxcd.io/name": "dns"}},
		"Application system":  {Annotations: map[string]string{"argocd.argoproj.io/tracking-id": "system:apps/Deployment:kube-system/coredns"}},
		"k3s manifest":        {Annotations: map[string]string{"objectset.rio.cattle.io/owner-name": "coredns"}},
		"provider's settings": {Labels: map[string]string{"addonmanager.kubernetes.io/mode": "Reconcile"}},
		"EKS add-on":          {ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "eks"}}},
	} {
		assert.Contains(t, source(object, "replicas"), want)
		assert.Equal(t, want == "", ownerNote(object, "") == nil, want)
	}
}

func TestAnUnguardedCorefileIsWhyNoCauseIsKnown(t *testing.T) {
	runScenarios(t, map[string]scenario{
		"ours": {func(c cluster) {
			c.setCorefile(corefileWith("errors"))
			c.runOurs()
			c.neverSync()
		}, []string{"error api-unsynced", "warning forward-unguarded"}, []string{"Cause: not known, since the Corefile is unguarded", "coredns[Corefile]:1 is unguarded"}},
		"stock would not say anyway": {func(c cluster) {
			c.setCorefile(corefileWith("errors"))
			c.neverSync()
		}, []string{"error api-unsynced", "warning forward-unguarded"}, []string{"Cause: not logged"}},
	})
}
