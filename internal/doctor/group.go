package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

// group is the replicas that share a fault. It is never empty.
type group []*survey.Replica

func (g group) distinct(of func(*corev1.Pod) string) (values []string) {
	for _, r := range g {
		values = appendNew(values, of(r.Pod))
	}
	return values
}

func (g group) pods() []string      { return g.distinct(func(pod *corev1.Pod) string { return pod.Name }) }
func (g group) workloads() []string { return g.distinct(workload) }

func (g group) nodes() []string {
	return slices.Sorted(slices.Values(g.distinct(func(pod *corev1.Pod) string { return cmp.Or(pod.Spec.NodeName, "(none)") })))
}

func (g group) where() string { return nodeList(g.nodes()) }

// subject starts a sentence, and takes a verb in the singular.
func (g group) subject() string {
	if len(g) == 1 {
		return "The replica on " + g.where()
	}
	return fmt.Sprintf("Each of %d replicas on %s", len(g), g.where())
}

// object is the pod, or what the pods have in common.
func (g group) object() string {
	pod := g[0].Pod
	if len(g) == 1 {
		return podObject(pod)
	}
	if workloads := g.workloads(); len(workloads) == 1 {
		kind, name, _ := strings.Cut(workloads[0], "/")
		return cmp.Or(map[string]string{"deployment": "Deployment", "daemonset": "DaemonSet"}[kind], kind) + " " + pod.Namespace + "/" + name
	}
	return "Namespace " + pod.Namespace
}

// onNodes returns the part of a fix that is for nodes, once for all that get the same lines.
func (g group) onNodes(linesFor func(node string) []string) (fix []string) {
	for nodes := g.nodes(); len(nodes) > 0; {
		lines := linesFor(nodes[0])
		alike := slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return !slices.Equal(linesFor(node), lines) })
		nodes = slices.DeleteFunc(nodes, func(node string) bool { return slices.Contains(alike, node) })
		fix = append(append(fix, finding.Note("On %s:", nodeList(alike))), lines...)
	}
	return fix
}

func nodeList(names []string) string {
	if len(names) == 1 {
		return "node " + names[0]
	}
	return "nodes " + strings.Join(names, ", ")
}

func podObject(pod *corev1.Pod) string { return "Pod " + pod.Namespace + "/" + pod.Name }

// workload returns the pod's Deployment or DaemonSet as kubectl names it, or else the pod.
func workload(pod *corev1.Pod) string {
	owner := metav1.GetControllerOf(pod)
	if owner == nil {
		return "pod/" + pod.Name
	}
	if name, hashed := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); hashed && owner.Kind == "ReplicaSet" {
		return "deployment/" + name
	}
	return strings.ToLower(owner.Kind) + "/" + owner.Name
}
