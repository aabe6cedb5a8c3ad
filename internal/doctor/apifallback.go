package doctor

import (
	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/internal/logline"
)

func init() {
	register(analyzer{name: "the second way to the API", replica: exam.apiFallback, needs: []*input{metricsInput}, uses: []*input{logInput}})
}

// apiFallback finds a replica that is in sync only by its second way to the API.
func (e exam) apiFallback(r *survey.Replica) []fault {
	if len(r.Metrics.Value.Raised(metricPrefix+"api_fallback_active")) == 0 {
		return nil
	}
	evidence := []string{metricPrefix + "api_fallback_active is 1"}
	if line, logged := lastGuardLine(r.Log.Value, logline.APIFallback); logged {
		evidence = append(evidence, e.quoteLog(line.quote()))
	}
	return []fault{func(g group) finding.Finding {
		return finding.Finding{
			Code: finding.APIFallback, Severity: finding.Warning, Evidence: evidence,
			Message: g.subject() + " cannot reach the Kubernetes API at its usual address, and uses the API server's own.",
			Fix: []string{
				finding.Note("%s Leave the replica running: a new one may not know that address.", advice.APIFallbackFix),
				e.podsOn(g[0].Pod.Spec.NodeName),
			},
		}
	}}
}
