package values

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/loopguard/loopguard/internal/doctor/survey"
)

func sample(t *testing.T, name string) string {
	text, err := os.ReadFile("../../test/testdata/corefiles/" + name + ".Corefile")
	require.NoError(t, err)
	return string(text)
}

func setupWith(t *testing.T, files map[string]string) *survey.Setup {
	app := map[string]string{"k8s-app": "kube-dns"}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Labels: app}}
	require.NoError(t, yaml.UnmarshalStrict([]byte(`
containers: [{args: [-conf, /etc/coredns/Corefile], volumeMounts: [{name: config, mountPath: /etc/coredns}, {name: custom, mountPath: /etc/coredns/custom}]}]
volumes: [{name: config, configMap: {name: coredns}}, {name: custom, configMap: {name: coredns-custom}}]`), &pod.Spec))
	stock := &survey.Workload{Name: "deployment/coredns", Replicas: 2, Pod: pod, Container: &pod.Spec.Containers[0]}
	stock.Corefile.Value, stock.Corefile.Err = survey.LoadCorefile(pod, stock.Container, func(name string) (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{Data: map[string]map[string]string{"coredns": files}[name]}, nil
	})
	s := &survey.Setup{Namespace: "kube-system", ServiceName: "kube-dns", PodSubnets: []string{"10.244.0.0/16"}}
	s.Service.Value = &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "kube-dns"}, Spec: corev1.ServiceSpec{Selector: app}}
	s.Behind.Value.Stock, s.Kubelet.Value.ClusterDomain, s.APIAddresses.Value = stock, "cluster.local", []string{"192.0.2.10:6443"}
	return s
}

func valuesOf(t *testing.T, s *survey.Setup) (values map[string]any, notCarried string) {
	document, err := For(s)
	require.NoError(t, err)
	require.NoError(t, yaml.UnmarshalStrict([]byte(document.String()), &values), document.String())
	return values, strings.Join(document.NotCarried, "\n")
}

func TestOnlyAnUnusualCorefileIsCarried(t *testing.T) {
	for name, carried := range map[string]bool{
		"kubeadm": false, "eks": false, "helm-chart": false, "k3s": true, "aks": true, "minikube": true, "kubespray-coredns": true,
	} {
		for _, text := range []string{sample(t, name), strings.ReplaceAll(sample(t, name), "\n", " # a remark\r\n")} {
			values, _ := valuesOf(t, setupWith(t, map[string]string{"Corefile": text}))
			require.Equal(t, map[bool]any{true: text}[carried], values["corefile"], name)
			require.Equal(t, carried, values["extraVolumeMounts"] != nil, name)
		}
	}
}

func TestUsualIsWhatTheChartFindsUsual(t *testing.T) {
	require.True(t, isUsual(".:53 {\nhealth {\nlameduck 5s\n}\ncache 30 # remark\n}"))
	for _, text := range []string{". {\ncache \"30\"\n}", ". { errors\n}", ". {\nhealth { lameduck 5s }\n}", ". {\nimport *.none\n}", "import more\n. {\n}"} {
		require.False(t, isUsual(text), text)
	}
}

func TestChartHasTheSameUsualLines(t *testing.T) {
	template, err := os.ReadFile("../../deploy/helm/loopguard/templates/_cluster-problems.tpl")
	require.NoError(t, err)
	require.Contains(t, string(template), "\n"+usualLine.String()+"\n")
}

func TestEachDifferenceHasItsValue(t *testing.T) {
	forbidden := apierrors.NewForbidden(corev1.Resource("any"), "", errors.New("no"))
	kubeDNS := func(stubs string) func(*survey.Setup) {
		return func(s *survey.Setup) {
			s.Behind.Value.Stock.KubeDNS.Value = map[string]string{"stubDomains": stubs, "upstreamNameservers": `["192.0.2.53"]`}
		}
	}
	for name, c := range map[string]struct {
		change           func(s *survey.Setup)
		want, notCarried string
	}{
		"none": {func(*survey.Setup) {}, `{clusterDomain: cluster.local, disruptionBudget: null, resources: {requests: {memory: 70Mi}, limits: {memory: 170Mi}},
			configSources: [{configMap: {name: coredns, optional: true, items: [{key: NodeHosts, path: NodeHosts}]}}], apiFallback: null}`, ""},
		"dual stack": {func(s *survey.Setup) { s.Service.Value.Spec.ClusterIPs = []string{"fd00::a", "10.96.0.10"} },
			`service: {name: kube-dns, selector: {k8s-app: kube-dns}, clusterIP: "fd00::a", clusterIPs: ["fd00::a", 10.96.0.10]}`, ""},
		"kube-dns": {kubeDNS(`{"corp.example": ["192.0.2.54", "192.0.2.55:5353"]}`),
			`{stubDomains: {corp.example: [192.0.2.54, "192.0.2.55:5353"]}, upstreams: [192.0.2.53], corefile: null}`, ""},
		"kube-dns with a server's name": {kubeDNS(`{"consul": ["consul.default"]}`), `{stubDomains: null, upstreams: [192.0.2.53]}`, "sends consul to consul.default"},
		"kube-dns with bad JSON":        {kubeDNS(`{corp.example: []}`), `stubDomains: null`, "stubDomains of the ConfigMap kube-dns is not valid JSON"},
		"another selector": {func(s *survey.Setup) { s.Service.Value.Spec.Selector = map[string]string{"app": "1.0"} },
			`{service: {name: kube-dns, selector: {app: "1.0", k8s-app: null}}, podLabels: {k8s-app: kube-dns}}`, ""},
		"no Service": {func(s *survey.Setup) {
			s.Service = survey.Read[*corev1.Service]{Err: apierrors.NewNotFound(corev1.Resource("services"), "kube-dns")}
			s.Behind.Value.Stock, s.Kubelet.Value.ClusterDNS = nil, []string{"10.96.0.10"}
		}, `service: {name: kube-dns, create: true, clusterIP: 10.96.0.10}`, ""},
		"a budget": {func(s *survey.Setup) {
			s.Budgets.Value = []policyv1.PodDisruptionBudget{{Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{
				MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "k8s-app", Operator: "Exists"}}}}}}
		}, `disruptionBudget: {enabled: false}`, ""},
		"a kubelet that disagrees":    {func(s *survey.Setup) { s.Kubelet.Value.ClusterDomain = "other.test" }, `clusterDomain: cluster.local`, "other.test"},
		"budgets that cannot be read": {func(s *survey.Setup) { s.Budgets.Err = forbidden }, `disruptionBudget: null`, "budgets could not be read"},
		"hostNetwork":                 {func(s *survey.Setup) { s.Behind.Value.Stock.Pod.Spec.HostNetwork = true }, `{}`, "has hostNetwork"},
		"an image swap": {func(s *survey.Setup) {
			stock := s.Behind.Value.Stock
			stock.Container.Env = []corev1.EnvVar{{Name: "LOOPGUARD_FALLBACK", Value: "192.0.2.53, 192.0.2.54"}, {Name: "LOOPGUARD_HOST_RESOLVERS", Value: "true"},
				{Name: "LOOPGUARD_EVENTS", Value: "on"}, {Name: "LOOPGUARD_COALESCE", Value: "off"}}
			stock.Container.VolumeMounts[1].MountPath = "/run/systemd/resolve"
		}, `{fallback: [192.0.2.53, 192.0.2.54], hostResolvers: true, events: true, env: [{name: LOOPGUARD_COALESCE, value: "off"}], extraVolumeMounts: null}`, ""},
		"an image swap with the snapshot": {func(s *survey.Setup) {
			stock := s.Behind.Value.Stock
			stock.Container.Env = []corev1.EnvVar{{Name: "LOOPGUARD_SNAPSHOT", Value: "/var/lib/loopguard"}}
			stock.Container.VolumeMounts[1].MountPath = "/var/lib/loopguard"
		}, `{env: null, extraVolumeMounts: null}`, ""},
		"text that looks like a value": {func(s *survey.Setup) {
			s.Behind.Value.Stock.Name, s.Behind.Value.Stock.Pod.Spec.Tolerations = "a\nreplicas: 0", []corev1.Toleration{{Key: "b\nreplicas: 0"}}
		}, `replicas: null`, "also tolerates"},
	} {
		s := setupWith(t, map[string]string{"Corefile": sample(t, "k3s"), "NodeHosts": ""})
		c.change(s)
		values, notCarried := valuesOf(t, s)
		var want map[string]any
		require.NoError(t, yaml.Unmarshal([]byte(c.want), &want))
		for key, value := range want {
			require.Equal(t, value, values[key], "%s: %s", name, key)
		}
		require.Contains(t, notCarried, c.notCarried, name)
		require.Equal(t, c.notCarried == "", notCarried == "", name+": "+notCarried)
	}

	s := setupWith(t, nil)
	s.Service = survey.Read[*corev1.Service]{Err: forbidden}
	_, err := For(s)
	require.Error(t, err, "values that made a second Service would be worse than none")
}
