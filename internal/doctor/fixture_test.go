package doctor

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/doctor/survey"
)

var (
	now       = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)
	yesterday = metav1.NewTime(now.Add(-24 * time.Hour))
	dnsLabels = map[string]string{"k8s-app": "kube-dns"}
)

const (
	stockStart = "CoreDNS-1.15.0"
	ourStart   = "CoreDNS-1.15.0 loopguard-v1"
	ourBuild   = `coredns_loopguard_build_info{version="v1"} 1`
)

// cluster is a healthy kubeadm cluster with stock CoreDNS. Tests break its first replica.
type cluster struct {
	*survey.Snapshot
	t     testing.TB
	first *survey.Replica
}

func healthy(t testing.TB) cluster {
	s := &survey.Snapshot{Now: now, Namespace: "kube-system", ServiceName: "kube-dns"}
	s.Service.Value = &corev1.Service{Spec: corev1.ServiceSpec{ClusterIPs: []string{"10.96.0.10"}, Selector: dnsLabels, Ports: []corev1.ServicePort{
		{Port: 53, Protocol: udp, TargetPort: intstr.FromInt(53)}, {Port: 53, Protocol: tcp, TargetPort: intstr.FromInt(53)}}}}
	s.Endpoints.Value = []discoveryv1.EndpointSlice{{Endpoints: []discoveryv1.Endpoint{{}}, Ports: []discoveryv1.EndpointPort{{}}}}
	s.Budgets.Value = []policyv1.PodDisruptionBudget{{Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: dnsLabels}}}}
	s.OutsideName, s.APIAddresses.Value = "example.com.", []string{"192.0.2.10:6443"}
	s.Deployments.Value = []appsv1.Deployment{{ObjectMeta: metav1.ObjectMeta{Name: "coredns", Namespace: "kube-system"}, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(2)), Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: dnsLabels}},
		Strategy: appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt(1)), MaxSurge: new(intstr.FromString("25%"))}},
	}}}
	s.Services.Value = []corev1.Service{{ObjectMeta: metav1.ObjectMeta{Name: "nfs", Namespace: "data"}, Spec: corev1.ServiceSpec{ClusterIP: "10.96.7.7"}}}
	s.Pods.Value = []corev1.Pod{dnsPod("a", "n1"), dnsPod("b", "n2")}
	for i := range s.Pods.Value {
		pod := &s.Pods.Value[i]
		node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: pod.Spec.NodeName, CreationTimestamp: yesterday}}
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		s.Nodes.Value = append(s.Nodes.Value, node)
		s.Kubelets.Value = append(s.Kubelets.Value, survey.Kubelet{Node: node.Name, Started: now.Add(-48 * time.Hour),
			KubeletConfig: survey.KubeletConfig{ResolvConf: new("/etc/resolv.conf"), ClusterDomain: "cluster.local", ClusterDNS: []string{"10.96.0.10"}}})
		r := &survey.Replica{Pod: pod, Container: &pod.Spec.Containers[0]}
		r.Status.State.Running = &corev1.ContainerStateRunning{StartedAt: yesterday}
		r.Log.Value, r.Metrics.Value = logged(24*time.Hour, stockStart), survey.Metrics{}
		address := netip.MustParseAddr("10.96.7.7")
		r.Answers.Value = []survey.Answer{{Service: &s.Services.Value[0], Name: "nfs.data.svc.cluster.local.", Want: address, Got: []netip.Addr{address}}}
		s.Replicas = append(s.Replicas, r)
	}
	s.Kubeadm.Value = &survey.Kubeadm{KubernetesVersion: "v1.34.3", Corefile: corefileWith("loop"), Deployments: []appsv1.Deployment{{ObjectMeta: metav1.ObjectMeta{Name: "coredns"}}}}
	s.Kubeadm.Value.Deployments[0].Spec.Template.Spec = dnsPod("", "").Spec
	c := cluster{s, t, s.Replicas[0]}
	c.setCorefile(corefileWith("loop"))
	return c
}

func dnsPod(name, node string) corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "kube-system", CreationTimestamp: yesterday,
			Labels:          map[string]string{"k8s-app": "kube-dns", "pod-template-hash": "abc"},
			OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "coredns-abc", Controller: new(true)}}},
		Spec: corev1.PodSpec{NodeName: node, DNSPolicy: corev1.DNSDefault, ServiceAccountName: "coredns",
			Containers: []corev1.Container{{Name: "coredns", Image: "registry.k8s.io/coredns/coredns:v1.12.1", Args: []string{"-conf", "/etc/coredns/Corefile"},
				VolumeMounts: []corev1.VolumeMount{{Name: "config", MountPath: "/etc/coredns"}}}},
			Volumes: []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{
				LocalObjectReference: corev1.LocalObjectReference{Name: "coredns"}}}}}},
		Status: corev1.PodStatus{StartTime: &yesterday, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
}

// corefileWith puts the lines, from line 2, before a kubernetes and a forward.
func corefileWith(lines ...string) string {
	return ".:53 {\n" + strings.Join(lines, "\n") + "\nkubernetes cluster.local\nforward . /etc/resolv.conf\n}\n"
}

// setCorefile makes a change to the ConfigMap an hour ago, while the pods ran.
func (c cluster) setCorefile(text string) {
	configMap := &corev1.ConfigMap{Data: map[string]string{"Corefile": text}}
	configMap.ManagedFields = []metav1.ManagedFieldsEntry{{Time: new(metav1.NewTime(now.Add(-time.Hour)))}}
	for _, r := range c.Replicas {
		r.Corefile.Value, r.Corefile.Err = survey.LoadCorefile(r.Pod, r.Container, func(string) (*corev1.ConfigMap, error) { return configMap, nil })
	}
}

// runChart gives the first replica its Corefile as the chart does.
func (c cluster) runChart(text string) {
	pod := c.first.Pod
	pod.Annotations = map[string]string{check.CorefileAnnotation: text}
	pod.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{{
		DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{
			{Path: "Corefile", FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['loopguard/corefile']"}}}}}}}}
	c.first.Corefile.Value, c.first.Corefile.Err = survey.LoadCorefile(pod, c.first.Container, nil)
	c.runOurs()
}

func logged(ago time.Duration, lines ...string) survey.Log {
	var log survey.Log
	for _, text := range lines {
		log = append(log, survey.Line{Time: now.Add(-ago), Text: text})
	}
	return log
}

func (c cluster) log(ago time.Duration, lines ...string) {
	c.first.Log.Value = append(c.first.Log.Value, logged(ago, lines...)...)
}

func (c cluster) metrics(lines ...string) {
	var err error
	c.first.Metrics.Value, err = survey.ParseMetrics([]byte(strings.Join(lines, "\n") + "\n"))
	require.NoError(c.t, err)
}

func (c cluster) runOurs() {
	c.Kubeadm.Value, c.first.Log.Value = nil, logged(24*time.Hour, ourStart)
}

func (c cluster) unready() { c.first.Pod.Status.Conditions = nil }

func (c cluster) crash(lines ...string) {
	c.unready()
	c.first.Status = corev1.ContainerStatus{RestartCount: 3, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}
	c.first.Log.Value, c.first.Metrics.Value, c.first.Answers.Value = logged(time.Minute, lines...), nil, nil
}

// scenario wants exactly these findings ("severity code"), and these texts somewhere in the report, or nowhere if they start with "!".
type scenario struct {
	cause func(c cluster)
	want  []string
	says  []string
}

func runScenarios(t *testing.T, scenarios map[string]scenario) {
	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) {
			c := healthy(t)
			s.cause(c)
			report := Diagnose(c.Snapshot, []string{"kubectl"})
			var text strings.Builder
			require.NoError(t, report.WriteText(&text, false))
			var got []string
			for _, f := range report.Findings {
				got = append(got, fmt.Sprint(f.Severity, " ", f.Code))
				require.NotEmpty(t, f.Fix, f.Message)
			}
			require.Equal(t, s.want, got, text.String())
			for _, part := range s.says {
				if unwanted, negated := strings.CutPrefix(part, "!"); negated {
					require.NotContains(t, text.String(), unwanted)
				} else {
					require.Contains(t, text.String(), part)
				}
			}
		})
	}
}
