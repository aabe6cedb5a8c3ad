package steps

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/loopguard/loopguard/internal/doctor/survey"
)

const plain = ".:53 {\nkubernetes cluster.local\nforward . /etc/resolv.conf\n}\n"

func workload(t *testing.T, name, corefile string) *survey.Workload {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Labels: map[string]string{"k8s-app": "kube-dns"}}}
	require.NoError(t, yaml.UnmarshalStrict([]byte(`
containers: [{args: [-conf, /etc/coredns/Corefile], volumeMounts: [{name: config, mountPath: /etc/coredns}]}]
volumes: [{name: config, configMap: {name: coredns}}]`), &pod.Spec))
	w := &survey.Workload{Name: "deployment/" + name, Replicas: 2, Ready: 2, Pod: pod}
	w.Corefile.Value, w.Corefile.Err = survey.LoadCorefile(pod, &pod.Spec.Containers[0], func(string) (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{Data: map[string]string{"Corefile": corefile}}, nil
	})
	require.NoError(t, w.Corefile.Err)
	return w
}

func setupWith(t *testing.T, stock, ours string) *survey.Setup {
	s := &survey.Setup{Namespace: "kube-system", ServiceName: "kube-dns"}
	s.Service.Value = &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "kube-dns"}, Spec: corev1.ServiceSpec{Selector: map[string]string{"k8s-app": "kube-dns"}}}
	s.Behind.Value = survey.Workloads{Stock: workload(t, "coredns", stock), Chart: workload(t, "loopguard", ours)}
	return s
}

func text(t *testing.T, write func(*survey.Setup) ([]string, error), s *survey.Setup) string {
	lines, err := write(s)
	require.NoError(t, err)
	return strings.Join(lines, "\n")
}

func TestStockIsStoppedOnlyBesideReadyReplicas(t *testing.T) {
	s := setupWith(t, plain, plain)
	s.Behind.Value.Autoscalers = []appsv1.Deployment{{ObjectMeta: metav1.ObjectMeta{Name: "scaler"},
		Spec: appsv1.DeploymentSpec{Replicas: new(int32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "scaler"}}}}}
	require.Regexp(t, `(?s)scaler --replicas=0.*app=scaler.*coredns --replicas=0`, text(t, In, s))
	for _, change := range []func(*survey.Workloads){
		func(w *survey.Workloads) { w.Chart.Ready = 1 },
		func(w *survey.Workloads) { w.Chart.Ready, w.Chart.Replicas = 0, 0 },
		func(w *survey.Workloads) { w.Chart = nil },
	} {
		change(&s.Behind.Value)
		require.NotContains(t, text(t, In, s), "kubectl")
	}
}

func TestTalosIsToldToForgetTheService(t *testing.T) {
	s := setupWith(t, plain, plain)
	s.Service.Value.Annotations = map[string]string{"config.k8s.io/owning-inventory": "list; reboot\nreboot"}
	require.Contains(t, text(t, In, s), `patch 'configmap/list; reboot\nreboot' -p '{"data":{"kube-system_kube-dns__Service":null}}'`)
}

func TestTheWayBackListsWhatWouldBeLost(t *testing.T) {
	const stub = "corp.example:53 {\nerrors\nforward . 192.0.2.54\n}\n"
	ours := strings.Replace(plain, "{\n", "{\nloopguard\ncache 30\nhosts /dev/null {\n192.0.2.99 legacy.test\nfallthrough\n}\n", 1) + stub
	script := text(t, Back, setupWith(t, plain, ours))
	require.Contains(t, script, "ConfigMap kube-system/coredns[Corefile]")
	require.Contains(t, script, "for .: hosts { 192.0.2.99 legacy.test }")
	require.Contains(t, script, "for corp.example.: forward . 192.0.2.54")
	require.NotContains(t, text(t, Back, setupWith(t, plain+stub, ours)), "corp.example")
	require.NotContains(t, text(t, Back, setupWith(t, strings.NewReplacer(" /dev/null", "", "loopguard", "loop").Replace(ours), ours)), "STOP")
}

func TestNoWayBackIsRefused(t *testing.T) {
	for want, change := range map[string]func(*survey.Setup){
		"turn it on in your distribution": func(s *survey.Setup) { s.Behind.Value.Stock = nil },
		"rollout undo":                    func(s *survey.Setup) { s.Behind.Value.Chart = nil },
		"cannot be scaled":                func(s *survey.Setup) { s.Behind.Value.Stock.Name = "daemonset/coredns" },
		"belongs to the chart": func(s *survey.Setup) {
			s.Service.Value.Labels = map[string]string{"app.kubernetes.io/name": "loopguard"}
		},
	} {
		s := setupWith(t, plain, plain)
		change(s)
		_, err := Back(s)
		require.ErrorContains(t, err, want)
	}
}
