package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func init() { register(analyzer{name: "sync with the API", replica: exam.apiSync, uses: apiInputs}) }

func (e exam) apiSync(r *survey.Replica) []fault {
	status := e.apiStatus(r)
	var names []string
	for _, reason := range status.reasons {
		names = append(names, string(reason))
	}
	f, cause := finding.Finding{Severity: finding.Error, Evidence: status.evidence}, strings.Join(names, ", ")
	if idle := unguarded(r, "kubernetes"); cause == "" && idle != nil {
		cause, f.Evidence = "not known, since the Corefile is unguarded", append(f.Evidence, idle...)
	}
	cause = " Cause: " + cmp.Or(cause, "not logged, which is what a refused or dropped connection looks like") + "."
	says, fix := "", func(g group) []string { return e.restoreAPI(g, r, status) }
	switch {
	case status.state == syncing && len(status.reasons) == 0 && !status.cutOff && e.justStarted(r):
		f.Code, f.Severity, says = finding.APIUnsynced, finding.Warning, "has just started or reloaded, and has not synced with the Kubernetes API yet."
		fix = func(group) []string { return []string{finding.Note("Run doctor again in a few seconds.")} }
	case status.state == syncing && status.saved:
		f.Code, says = finding.APIUnsynced, "has not synced with the Kubernetes API, so it is unready, and answers cluster names from saved data."+cause
		fix = func(g group) []string {
			return append([]string{finding.Note("A new pod would not have that data, so replace no pod while the API server itself is down.")}, e.restoreAPI(g, r, status)...)
		}
	case status.state == syncing:
		f.Code, says = finding.APIUnsynced, "has not synced with the Kubernetes API, so it cannot serve cluster names."+cause
	case status.state == stale && status.guessed:
		f.Code, f.Severity, says = finding.APIStale, finding.Warning, "has just failed to watch the Kubernetes API. If that lasts, its answers go out of date."+cause
	case status.state == stale:
		f.Code, says = finding.APIStale, "has lost the Kubernetes API, and answers from old data while it stays Ready."+cause
	default:
		return nil
	}
	return []fault{func(g group) finding.Finding {
		f := f
		f.Message, f.Fix = g.subject()+" "+says, fix(g)
		if others := e.syncedElsewhere(g); len(others) > 0 && !slices.Contains(status.reasons, advice.Forbidden) {
			f.Evidence = append(slices.Clone(f.Evidence), fmt.Sprintf("replicas on other nodes (%s) are in sync, so the fault is likely on %s", finding.List(others), g.where()))
		}
		return f
	}}
}

func (e exam) restoreAPI(g group, r *survey.Replica, status apiStatus) (fix []string) {
	for _, reason := range status.reasons {
		fix = appendNew(fix, finding.Note("%s", reason.Fix()))
	}
	switch {
	case len(status.reasons) == 0 || slices.ContainsFunc(status.reasons, advice.APIReason.IsNetwork):
		if len(e.syncedElsewhere(g)) > 0 { // so the API server works
			fix = nil
		}
		if fix = appendNew(fix, finding.Note("%s", advice.Timeout.Fix())); !status.guessed {
			fix = append(e.ownAPIAddress(g, r), fix...)
		}
		return append(fix, e.podsOn(g[0].Pod.Spec.NodeName), e.kubectl("-n", "default", "get", "endpointslices", "kubernetes"), e.kubectlHere("get", "networkpolicies"))
	case slices.Contains(status.reasons, advice.Forbidden) && len(e.missingPermissions(r)) > 0:
		return []string{finding.Note("Apply the fix under %s.", finding.RBACMissing)}
	case slices.Contains(status.reasons, advice.Unauthorized):
		return append(fix, e.recreate(g)...)
	}
	return fix
}

func (e exam) syncedElsewhere(g group) []string {
	var nodes []string
	for _, other := range e.Replicas {
		if !slices.Contains(g.nodes(), other.Pod.Spec.NodeName) && e.apiStatus(other).state == synced {
			nodes = appendNew(nodes, other.Pod.Spec.NodeName)
		}
	}
	return nodes
}
