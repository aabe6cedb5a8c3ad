package doctor

import (
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

// disruptionBudget is content with a budget for some replicas: those keep DNS up, and a pod under two cannot be evicted.
func (e exam) disruptionBudget() []finding.Finding {
	service := e.Service.Value
	if e.Budgets.Err != nil || len(e.Pods.Value) == 0 || service == nil || len(service.Spec.Selector) == 0 {
		return nil
	}
	for _, pod := range e.Pods.Value {
		if strings.HasPrefix(workload(&pod), "daemonset/") { // a drain leaves those alone
			return nil
		}
		for _, budget := range e.Budgets.Value {
			if survey.Selects(budget.Spec.Selector, pod.Labels) {
				return nil
			}
		}
	}
	severity := finding.Warning
	if e.Nodes.Err == nil && len(e.Nodes.Value) == 1 {
		severity = finding.Info
	}
	_, name, _ := strings.Cut(workload(&e.Pods.Value[0]), "/")
	return []finding.Finding{{
		Code: finding.NoDisruptionBudget, Severity: severity, Object: e.serviceObject(),
		Message: "No PodDisruptionBudget covers the replicas, so drains can take them all down at once.",
		Fix:     []string{e.kubectlHere("create", "poddisruptionbudget", name, "--selector="+labels.Set(service.Spec.Selector).String(), "--max-unavailable=1")},
	}}
}
