package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func init() {
	register(analyzer{name: "the replicas' placement", cluster: exam.colocated, needs: []*input{podsInput, nodesInput}, uses: []*input{deploymentsInput}})
}

func (e exam) colocated() []finding.Finding {
	placed := slices.DeleteFunc(slices.Clone(e.Pods.Value), func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" })
	if len(placed) == 0 || slices.ContainsFunc(placed, func(pod corev1.Pod) bool { return pod.Spec.NodeName != placed[0].Spec.NodeName }) {
		return nil
	}
	for _, pod := range placed {
		others := e.otherNodesFor(&pod)
		if len(others) == 0 || !strings.HasPrefix(workload(&pod), "deployment/") {
			continue
		}
		subject := fmt.Sprintf("All %d replicas are", len(placed))
		if len(placed) == 1 {
			subject = "The only replica is"
		}
		return []finding.Finding{{
			Code: finding.ReplicasColocated, Severity: finding.Warning, Object: e.serviceObject(),
			Message:  fmt.Sprintf("%s on node %s, so cluster DNS stops for minutes if that node fails.", subject, pod.Spec.NodeName),
			Evidence: []string{"nodes that could take one: " + finding.List(others)},
			Fix:      e.spread(&pod, placed),
		}}
	}
	return nil
}

func (e exam) otherNodesFor(pod *corev1.Pod) []string {
	spec := pod.Spec
	spec.NodeName = ""
	var names []string
	for i := range e.Nodes.Value {
		node := &e.Nodes.Value[i]
		if node.Name != pod.Spec.NodeName && survey.IsNodeReady(node) && !node.Spec.Unschedulable && len(obstacles(&spec, node)) == 0 {
			names = append(names, node.Name)
		}
	}
	return names
}

// spread needs a hard constraint that counts only the new pods: with less, a rollout moves them all together.
func (e exam) spread(pod *corev1.Pod, placed []corev1.Pod) []string {
	deployment := workload(pod)
	var fix []string
	key := "" // what an owner would undo
	if slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.TopologyKey == corev1.LabelHostname && c.WhenUnsatisfiable == corev1.DoNotSchedule && len(c.MatchLabelKeys) > 0
	}) {
		fix = e.roll(deployment, "rollout", "restart", deployment)
	} else {
		own := maps.Clone(pod.Labels)
		delete(own, appsv1.DefaultDeploymentUniqueLabelKey)
		constraint := toJSON(corev1.TopologySpreadConstraint{
			TopologyKey: corev1.LabelHostname, MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule,
			NodeTaintsPolicy: new(corev1.NodeInclusionPolicyHonor), MatchLabelKeys: []string{appsv1.DefaultDeploymentUniqueLabelKey},
			LabelSelector: &metav1.LabelSelector{MatchLabels: e.selectorOf(deployment, own)},
		})
		patch := podSpecPatch(`{"topologySpreadConstraints":[` + constraint + `]}`)
		fix, key = e.roll(deployment, "patch", deployment, "-p", patch), "topologySpreadConstraints"
	}
	if len(slices.DeleteFunc(slices.Clone(placed), func(other corev1.Pod) bool { return workload(&other) != deployment })) == 1 {
		fix, key = append(fix, e.kubectlHere("scale", deployment, "--replicas=2")), "replicas"
	}
	if key != "" {
		fix = append(fix, e.workloadOwner(deployment, key)...)
	}
	return fix
}

// selectorOf prefers the Deployment's selector, since admission may add labels that differ from pod to pod.
func (e exam) selectorOf(deployment string, podLabels map[string]string) map[string]string {
	if d := e.deployment(deployment); d != nil && d.Spec.Selector != nil && len(d.Spec.Selector.MatchLabels) > 0 {
		return d.Spec.Selector.MatchLabels
	}
	return podLabels
}
