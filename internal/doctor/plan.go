package doctor

import (
	"slices"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

const maxTrialZones = 5

// Plan allows outside queries only where they cannot start a storm, and a trial only where an upstream has shown signs of trouble.
func Plan(snapshot *survey.Snapshot) survey.Plan {
	e := newExam(snapshot, []string{"kubectl"})
	plan := survey.Plan{Trials: map[string][]string{}, NoOutside: e.loopRisk()}
	for _, r := range e.inspected() {
		if !r.Running() {
			continue
		}
		routes := slices.DeleteFunc(routes(r), func(to route) bool { return !to.showsTrouble(r) })
		if len(routes) > 0 {
			plan.Trials[r.Pod.Name] = nil
		}
		for _, to := range routes[:min(len(routes), maxTrialZones)] {
			if zone := to.outsideZone(e.OutsideName); plan.NoOutside == "" && r.Ready() && !refusesPortForward(r) {
				plan.Trials[r.Pod.Name] = appendNew(plan.Trials[r.Pod.Name], zone)
			}
		}
	}
	return plan
}

// loopRisk says why an outside query might loop. It is empty if none can, as far as is known.
// It holds for all replicas or none, since a loop through the Service reaches any of them.
func (e exam) loopRisk() string {
	if slices.ContainsFunc(analyze(e), func(f finding.Finding) bool { return f.Code == finding.ForwardLoop }) {
		return "a forwarding loop is found or suspected"
	}
	for _, r := range e.inspected() {
		if !r.Ready() || guardsEveryForward(r) && r.Metrics.Value != nil {
			continue
		}
		if r.Log.Err != nil || r.Corefile.Err != nil {
			return "without the log and the Corefile of " + r.Pod.Name + ", a forwarding loop cannot be ruled out"
		}
		for _, to := range routes(r) {
			if !to.guarded && !to.hasAnswered(r) {
				return "a forward has no loop or loopguard beside it and no answer yet, so a forwarding loop cannot be ruled out"
			}
		}
	}
	return ""
}
