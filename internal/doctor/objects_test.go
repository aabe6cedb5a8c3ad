package doctor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/loopguard/loopguard/internal/doctor/survey"
)

func TestServicePorts(t *testing.T) {
	target := func(i int, port intstr.IntOrString) func(cluster) {
		return func(c cluster) { c.Service.Value.Spec.Ports[i].TargetPort = port }
	}
	misrouted := []string{"error service-misrouted"}
	runScenarios(t, map[string]scenario{
		"a wrong number":    {target(0, intstr.FromInt(5353)), misrouted, []string{`"path":"/spec/ports/0/targetPort","value":53}`, "!ports/1"}},
		"a name of no port": {target(0, intstr.FromString("dns")), misrouted, nil},
		"only for TCP":      {target(1, intstr.FromInt(5353)), []string{"warning service-misrouted"}, nil},
		"a high port by name": {cause: func(c cluster) {
			c.setCorefile(".:1053 {\nkubernetes cluster.local\n}")
			target(0, intstr.FromString("dns"))(c)
			target(1, intstr.FromInt(1053))(c)
			for _, r := range c.Replicas {
				r.Container.Ports = []corev1.ContainerPort{{Name: "dns", ContainerPort: 1053, Protocol: udp}}
			}
		}},
		"local, with a replica on each node": {cause: func(c cluster) {
			c.Service.Value.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
		}},
	})
}

func (c cluster) addBudget(name string, selector map[string]string) *policyv1.PodDisruptionBudget {
	c.Budgets.Value = append(c.Budgets.Value, policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: yesterday},
		Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: selector}}})
	return &c.Budgets.Value[len(c.Budgets.Value)-1]
}

func TestBudgets(t *testing.T) {
	overlap, none := []string{"warning disruption-budget-overlap"}, []string{"warning no-disruption-budget"}
	runScenarios(t, map[string]scenario{
		"the newer goes":         {func(c cluster) { c.addBudget("extra", dnsLabels) }, overlap, []string{"delete poddisruptionbudget extra\n\n"}},
		"one for all pods stays": {func(c cluster) { c.Budgets.Value[0].Name = "old"; c.addBudget("all", nil) }, overlap, []string{"delete poddisruptionbudget old\n\n"}},
		"neither is ours to take": {func(c cluster) {
			c.Budgets.Value[0].Annotations = map[string]string{survey.HelmRelease: "dns"}
			c.addBudget("all", nil)
		}, overlap, []string{"!delete pod", "values of the Helm release dns"}},
		"none on the chart": {func(c cluster) {
			c.Budgets.Value = nil
			c.ownedByChart()
		}, none, []string{"!create poddisruptionbudget", "disruptionBudget.enabled"}},
		"one for a Deployment that has no pods": {func(c cluster) {
			idle := *c.Deployments.Value[0].DeepCopy()
			idle.Name, idle.Spec.Template.Labels["app"] = "idle", "idle"
			c.Deployments.Value, c.Budgets.Value = append(c.Deployments.Value, idle), nil
			c.addBudget("idle", map[string]string{"app": "idle"})
		}, none, []string{"!create poddisruptionbudget", "edit poddisruptionbudget idle"}},
	})
}

func (c cluster) addPolicy(namespace, spec string) {
	policy := networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "policy"}}
	require.NoError(c.t, yaml.UnmarshalStrict([]byte(spec), &policy.Spec))
	c.Policies.Value = append(c.Policies.Value, policy)
}

func TestNetworkPolicies(t *testing.T) {
	policies := func(namespace string, specs ...string) func(cluster) {
		return func(c cluster) {
			for _, spec := range specs {
				c.addPolicy(namespace, spec)
			}
		}
	}
	const denyIn, denyOut = "{policyTypes: [Ingress]}", "{policyTypes: [Egress]}"
	shut, atRisk := []string{"error network-policy"}, []string{"warning network-policy"}
	runScenarios(t, map[string]scenario{
		"deny all": {policies("kube-system", denyIn), shut, []string{`"podSelector":{"matchLabels":{"k8s-app":"kube-dns"}}`, `"policyTypes":["Ingress"]`}},
		"for only some replicas": {func(c cluster) {
			c.first.Pod.Labels["tier"] = "x"
			c.addPolicy("kube-system", "{podSelector: {matchLabels: {tier: x}}, policyTypes: [Ingress]}")
		}, shut, []string{`"matchLabels":{"k8s-app":"kube-dns","tier":"x"}`}},
		"only TCP is allowed":      {policies("kube-system", "{policyTypes: [Ingress], ingress: [{ports: [{port: 53}]}]}"), shut, nil},
		"only the namespace":       {policies("kube-system", "{policyTypes: [Ingress], ingress: [{from: [{podSelector: {}}]}]}"), shut, nil},
		"a second one allows it":   {cause: policies("kube-system", denyIn, "{policyTypes: [Ingress], ingress: [{ports: [{port: 50, endPort: 60, protocol: UDP}]}]}")},
		"for other pods":           {cause: policies("kube-system", "{podSelector: {matchLabels: {app: web}}, policyTypes: [Ingress, Egress]}")},
		"no way to the API":        {policies("kube-system", "{policyTypes: [Egress], egress: [{ports: [{port: 53, protocol: UDP}]}]}"), atRisk, []string{"connect to the Kubernetes API, since"}},
		"clients may not ask":      {policies("web", denyOut), atRisk, []string{"No pod in namespace web"}},
		"clients take no requests": {cause: policies("web", denyIn)},
		"clients may ask":          {cause: policies("web", denyOut, "{policyTypes: [Egress], egress: [{to: [{namespaceSelector: {}}], ports: [{port: 53, protocol: UDP}]}]}")},
	})
}

func TestOutOfMemory(t *testing.T) {
	killed := func(ago time.Duration, limit string, services int) func(cluster) {
		return func(c cluster) {
			c.first.Status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{Reason: "OOMKilled", FinishedAt: metav1.NewTime(now.Add(-ago))}
			c.first.Container.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(limit)}
			c.Services.Value, c.EndpointCount.Value = make([]corev1.Service, services), 10*services
		}
	}
	recent := []string{"error out-of-memory"}
	runScenarios(t, map[string]scenario{
		"a large cluster":  {killed(time.Minute, "170Mi", 10000), recent, []string{"Its limit is 170Mi", "10000 Services and 100000 endpoints", "--limits=memory=410Mi"}},
		"it should fit":    {killed(time.Minute, "1Gi", 10), recent, []string{"--limits=memory=2048Mi", "something else"}},
		"long ago":         {killed(48*time.Hour, "100Mi", 10), []string{"warning out-of-memory"}, nil},
		"the node ran out": {killed(time.Minute, "0", 10), recent, []string{"no memory limit", "!--limits"}},
		"in a query storm": {func(c cluster) {
			killed(time.Minute, "170Mi", 10)(c)
			c.log(0, overflow)
		}, append(recent, "warning forward-loop"), []string{"end that first"}},
	})
}

func TestClusterDomain(t *testing.T) {
	serves := func(corefile string) func(cluster) {
		return func(c cluster) {
			c.setCorefile(corefile)
			for i := range c.Kubelets.Value {
				c.Kubelets.Value[i].ClusterDomain = "K8s.test."
			}
		}
	}
	mismatch := []string{"error cluster-domain-mismatch"}
	runScenarios(t, map[string]scenario{
		"another":            {serves(corefileWith("loop")), mismatch, []string{"under cluster.local, but the kubelets tell pods to search k8s.test", "in: n1, n2"}},
		"both":               {cause: serves(". {\nkubernetes cluster.local k8s.test\n}")},
		"the block's own":    {cause: serves("k8s.test {\nkubernetes\n}")},
		"outside its block":  {serves("cluster.local {\nkubernetes cluster.local k8s.test\n}"), mismatch, nil},
		"rewritten into it":  {cause: serves(corefileWith("loop", "rewrite name suffix k8s.test cluster.local"))},
		"forwarded on":       {cause: serves(corefileWith("loop") + "k8s.test {\nloop\nforward . 192.0.2.1\n}")},
		"a kubelet has none": {cause: func(c cluster) { c.Kubelets.Value[0].ClusterDomain = "" }},
	})
}

func TestNodeCache(t *testing.T) {
	exits := func(line string) func(cluster) {
		return func(c cluster) {
			pod := dnsPod("cache", "n1")
			pod.Status.Conditions = nil
			c.NodeCaches = []*survey.Replica{{Pod: &pod, Log: survey.Read[survey.Log]{Value: logged(time.Minute, line)}}}
		}
	}
	runScenarios(t, map[string]scenario{
		"over a loop": {exits(fatalLine), []string{"error forward-loop"}, []string{"NodeLocal DNSCache on node n1", "cache's own address", "!kubelet"}},
		"between two exits": {func(c cluster) {
			exits(stockStart)(c)
			cache := c.NodeCaches[0]
			cache.Pod.Status, cache.Previous.Value = c.first.Pod.Status, logged(time.Minute, fatalLine)
			cache.Status.State.Running = &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(now)}
		}, []string{"error forward-loop"}, nil},
		"over other things": {cause: exits("exec format error")},
	})
}

func TestDNSWithoutPods(t *testing.T) {
	gone := func(also func(cluster)) func(cluster) {
		return func(c cluster) {
			c.Pods.Value, c.Replicas, c.Deployments.Value = nil, nil, nil
			c.Service.Value, c.Service.Err = nil, apierrors.NewNotFound(corev1.Resource("services"), "kube-dns")
			c.Services.Value = []corev1.Service{{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kubernetes"}, Spec: corev1.ServiceSpec{ClusterIP: "10.96.0.1"}}}
			also(c)
		}
	}
	metadata := func(c cluster) { c.Kubelets.Value[0].ClusterDNS = []string{"169.254.169.254"} }
	provider, broken := []string{"info check-skipped"}, []string{"error no-endpoints"}
	runScenarios(t, map[string]scenario{
		"deleted":             {gone(func(cluster) {}), broken, nil},
		"the provider's":      {gone(metadata), provider, []string{"169.254.169.254"}},
		"behind a node cache": {gone(func(c cluster) { metadata(c); c.addDaemonSet("n1", "n2").Name = "node-local-dns" }), broken, nil},
		"EKS Auto Mode": {gone(func(c cluster) {
			for i := range c.Nodes.Value {
				c.Nodes.Value[i].Labels = map[string]string{"eks.amazonaws.com/compute-type": "auto"}
			}
		}), provider, nil},
		"endpoints by hand": {func(c cluster) { c.Pods.Value, c.Replicas, c.Service.Value.Spec.Selector = nil, nil, nil }, provider, nil},
	})
}
