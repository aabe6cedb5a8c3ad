package doctor

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/loopguard/loopguard/internal/finding"
)

func init() {
	register(analyzer{
		name: "a missing budget", cluster: exam.missingBudget,
		needs: []*input{budgetsInput, podsInput, serviceInput}, uses: []*input{nodesInput, deploymentsInput},
	})
}

// isDaemon reports whether a drain leaves the pod alone.
func isDaemon(pod *corev1.Pod) bool { return strings.HasPrefix(workload(pod), "daemonset/") }

// missingBudget is content with a budget for some replicas: those keep DNS up, and a pod under two cannot be evicted.
func (e exam) missingBudget() []finding.Finding {
	if e.Budgets.Err != nil || len(e.Pods.Value) == 0 || len(e.Service.Value.Spec.Selector) == 0 ||
		slices.ContainsFunc(e.Pods.Value, func(pod corev1.Pod) bool { return isDaemon(&pod) || len(covering(e.Budgets.Value, pod.Labels)) > 0 }) {
		return nil
	}
	severity := finding.Warning
	if e.Nodes.Err == nil && len(e.Nodes.Value) == 1 {
		severity = finding.Info
	}
	return []finding.Finding{{
		Code: finding.NoDisruptionBudget, Severity: severity, Object: e.serviceObject(),
		Message: "No PodDisruptionBudget covers the replicas, so drains can take them all down at once.",
		Fix:     e.addBudget(workload(&e.Pods.Value[0])),
	}}
}

// addBudget makes none that an owner, or a Deployment that has no pods now, would turn into a second one.
func (e exam) addBudget(workload string) []string {
	if d := e.deployment(workload); d != nil && source(d.ObjectMeta, "") != "" {
		return []string{finding.Note("Turn one on in %s. One made by hand could become a second, and block drains.", source(d.ObjectMeta, "disruptionBudget.enabled"))}
	}
	selector := labels.Set(e.Service.Value.Spec.Selector)
	for _, d := range e.Deployments.Value {
		if budgets := covering(e.Budgets.Value, d.Spec.Template.Labels); len(budgets) > 0 && selector.AsSelector().Matches(labels.Set(d.Spec.Template.Labels)) {
			return append([]string{finding.Note("Widen the selector of %s, which covers the pods of Deployment %s, to %s.", budgets[0].Name, d.Name, selector),
				e.kubectlHere("edit", "poddisruptionbudget", budgets[0].Name)}, ownerNote(budgets[0].ObjectMeta, "")...)
		}
	}
	_, name, _ := strings.Cut(workload, "/")
	for slices.ContainsFunc(e.Budgets.Value, func(b policyv1.PodDisruptionBudget) bool { return b.Name == name }) {
		name += "-dns"
	}
	return []string{e.kubectlHere("create", "poddisruptionbudget", name, "--selector="+selector.String(), "--max-unavailable=1")}
}
