package survey

import (
	"context"
	"errors"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// The annotations by which Helm marks a release's objects.
const (
	HelmRelease   = "meta.helm.sh/release-name"
	HelmNamespace = "meta.helm.sh/release-namespace"
)

// Workloads are what is behind the DNS Service.
type Workloads struct {
	Stock       *Workload // nil if nothing but loopguard's chart is
	Chart       *Workload // its Deployment, or nil
	Autoscalers []appsv1.Deployment
	Repelling   []corev1.Pod // stock's that run: see Repels
}

// Workload is a Deployment or a DaemonSet.
type Workload struct {
	Name            string // as kubectl takes it
	Object          metav1.ObjectMeta
	Replicas, Ready int32 // 0 for a DaemonSet
	Pod             *corev1.Pod
	Container       *corev1.Container // nil if no container is CoreDNS
	Corefile        Read[*Corefile]
	KubeDNS         Read[map[string]string] // the data of the ConfigMap kube-dns, if it mounts that
}

// IsDaemonSet reports whether it cannot be scaled.
func (w *Workload) IsDaemonSet() bool { return strings.HasPrefix(w.Name, "daemonset/") }

// Repels reports whether a pod must not share a node with others of its labels, as the chart's are. The scheduler heeds that both ways.
func Repels(pod *corev1.Pod) bool {
	affinity := pod.Spec.Affinity
	return affinity != nil && affinity.PodAntiAffinity != nil &&
		slices.ContainsFunc(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution,
			func(term corev1.PodAffinityTerm) bool { return Selects(term.LabelSelector, pod.Labels) })
}

// IsChart reports whether an object with these labels belongs to loopguard's chart.
func IsChart(labels map[string]string) bool { return labels["app.kubernetes.io/name"] == "loopguard" }

func (s *surveyor) readWorkloads(ctx context.Context) (found Workloads, err error) {
	namespace := s.snapshot.Namespace
	selector, err := labels.Parse(s.selector())
	deployments := list[appsv1.Deployment](ctx, s.client, s.AppsV1().Deployments(namespace).List, metav1.ListOptions{})
	sets := list[appsv1.DaemonSet](ctx, s.client, s.AppsV1().DaemonSets(namespace).List, metav1.ListOptions{})
	if err := errors.Join(err, deployments.Err); err != nil {
		return found, err
	}
	consider := func(w Workload, template corev1.PodTemplateSpec) {
		largest := &found.Stock
		if IsChart(w.Object.Labels) {
			largest = &found.Chart
		}
		if selector.Matches(labels.Set(template.Labels)) && (*largest == nil || w.Replicas > (*largest).Replicas) {
			template.Namespace = namespace
			w.Pod, *largest = &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, &w
		}
	}
	for _, d := range deployments.Value {
		consider(Workload{Name: "deployment/" + d.Name, Object: d.ObjectMeta, Replicas: *d.Spec.Replicas, Ready: d.Status.ReadyReplicas}, d.Spec.Template)
	}
	for _, set := range sets.Value {
		consider(Workload{Name: "daemonset/" + set.Name, Object: set.ObjectMeta}, set.Spec.Template)
	}
	if found.Chart != nil {
		s.readConfiguration(ctx, found.Chart)
	}
	if found.Stock == nil {
		return found, sets.Err
	}
	s.readConfiguration(ctx, found.Stock)
	found.Autoscalers = slices.DeleteFunc(deployments.Value, func(d appsv1.Deployment) bool { return !scales(d, found.Stock.Name) })
	if !Repels(found.Stock.Pod) {
		return found, nil
	}
	pods := list[corev1.Pod](ctx, s.client, s.CoreV1().Pods(namespace).List, metav1.ListOptions{LabelSelector: s.selector(), FieldSelector: "status.phase=Running"})
	found.Repelling = slices.DeleteFunc(pods.Value, func(pod corev1.Pod) bool { return !Repels(&pod) })
	return found, pods.Err
}

func (s *surveyor) readConfiguration(ctx context.Context, w *Workload) {
	if w.Container = dnsContainer(w.Pod); w.Container == nil {
		w.Corefile.Err = errors.New("none of its containers is CoreDNS")
	} else {
		w.Corefile = read(s.readCorefile(ctx, &Replica{Pod: w.Pod, Container: w.Container}))
	}
	if w.Corefile.Value == nil && slices.ContainsFunc(w.Pod.Spec.Volumes, func(v corev1.Volume) bool { return v.ConfigMap != nil && v.ConfigMap.Name == "kube-dns" }) {
		var settings *corev1.ConfigMap
		if settings, w.KubeDNS.Err = s.configMap(ctx, w.Pod.Namespace, "kube-dns"); w.KubeDNS.Err == nil {
			w.KubeDNS.Value = settings.Data
		}
	}
}

// scales recognizes the cluster-proportional-autoscaler. A HorizontalPodAutoscaler leaves a count of 0 alone.
func scales(d appsv1.Deployment, workload string) bool {
	return slices.ContainsFunc(d.Spec.Template.Spec.Containers, func(c corev1.Container) bool {
		return slices.ContainsFunc(strings.Split(flagValue(&c, "target"), ","), func(target string) bool { return strings.EqualFold(strings.TrimSpace(target), workload) })
	})
}
