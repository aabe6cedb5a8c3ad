package doctor

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func init() {
	register(analyzer{name: "overlapping budgets", cluster: exam.budgetOverlap, needs: []*input{budgetsInput, podsInput}, uses: []*input{serviceInput}})
}

func covering(budgets []policyv1.PodDisruptionBudget, podLabels map[string]string) []policyv1.PodDisruptionBudget {
	return slices.DeleteFunc(slices.Clone(budgets), func(b policyv1.PodDisruptionBudget) bool { return !survey.Selects(b.Spec.Selector, podLabels) })
}

func (e exam) budgetOverlap() []finding.Finding {
	f := finding.Finding{Code: finding.DisruptionBudgetOverlap, Severity: finding.Warning, Object: e.serviceObject()}
	var stuck, names []string
	for _, pod := range e.Pods.Value {
		if budgets := covering(e.Budgets.Value, pod.Labels); len(budgets) > 1 && !isDaemon(&pod) {
			stuck = append(stuck, pod.Name)
			for _, budget := range budgets {
				names = appendNew(names, budget.Name)
			}
		}
	}
	if len(stuck) == 0 {
		return nil
	}
	f.Message = fmt.Sprintf("The disruption budgets %s cover the same replicas. The API server evicts no pod that has two, so drains fail.", finding.List(names))
	f.Evidence = []string{"pods that cannot be evicted: " + finding.List(stuck)}
	// The newest goes first, as the likeliest mistake.
	budgets := slices.SortedStableFunc(slices.Values(e.Budgets.Value), func(a, b policyv1.PodDisruptionBudget) int {
		return b.CreationTimestamp.Compare(a.CreationTimestamp.Time)
	})
	kept := slices.Clone(budgets)
	for _, budget := range budgets {
		others := slices.DeleteFunc(slices.Clone(kept), func(b policyv1.PodDisruptionBudget) bool { return b.Name == budget.Name })
		if slices.Contains(names, budget.Name) && e.isSpare(budget, others) {
			f.Fix, kept = append(f.Fix, e.kubectlHere("delete", "poddisruptionbudget", budget.Name)), others
		}
	}
	if slices.ContainsFunc(e.Pods.Value, func(pod corev1.Pod) bool { return len(covering(kept, pod.Labels)) > 1 }) {
		f.Fix = append(f.Fix, finding.Note("Remove a budget, or narrow its selector, so that each replica has one. None of these is safe to delete unseen:"))
		for _, budget := range slices.DeleteFunc(kept, func(b policyv1.PodDisruptionBudget) bool { return !slices.Contains(names, b.Name) }) {
			f.Fix = append(f.Fix, e.kubectlHere("describe", "poddisruptionbudget", budget.Name))
			if where := source(budget.ObjectMeta, "disruptionBudget.enabled"); where != "" {
				f.Fix = append(f.Fix, finding.Note("To change %s, change %s.", budget.Name, where))
			}
		}
	}
	return []finding.Finding{f}
}

// isSpare reports whether a budget has no owner, can cover only DNS pods, and leaves none of them without another.
func (e exam) isSpare(budget policyv1.PodDisruptionBudget, others []policyv1.PodDisruptionBudget) bool {
	service := e.Service.Value
	return source(budget.ObjectMeta, "") == "" && service != nil && len(service.Spec.Selector) > 0 &&
		labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(budget.Spec.Selector.MatchLabels)) &&
		!slices.ContainsFunc(e.Pods.Value, func(pod corev1.Pod) bool {
			return survey.Selects(budget.Spec.Selector, pod.Labels) && len(covering(others, pod.Labels)) == 0
		})
}
