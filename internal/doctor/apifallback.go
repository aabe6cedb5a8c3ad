package doctor

import (
	"fmt"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/internal/logline"
)

// apiFallback finds a replica that is in sync only by its second way to the API.
func (e exam) apiFallback(r *survey.Replica) []finding.Finding {
	if len(r.Metrics.Value.Raised(metricPrefix+"api_fallback_active")) == 0 {
		return nil
	}
	node := r.Pod.Spec.NodeName
	f := finding.Finding{
		Code: finding.APIFallback, Severity: finding.Warning, Object: podObject(r.Pod),
		Message:  fmt.Sprintf("The replica on node %s cannot reach the Kubernetes API at its usual address, and uses the API server's own.", node),
		Evidence: []string{metricPrefix + "api_fallback_active is 1"},
		Fix: []string{
			finding.Note("%s Leave the replica running: a new one may not know that address.", advice.APIFallbackFix),
			e.podsOn(node),
		},
	}
	if line, logged := lastGuardLine(r.Log.Value, logline.APIFallback); logged {
		f.Evidence = append(f.Evidence, e.quoteLog(line.quote()))
	}
	return []finding.Finding{f}
}
