package doctor

import (
	"fmt"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func init() {
	register(analyzer{name: "slow upstreams", replica: exam.slowUpstreams, needs: []*input{metricsInput}, uses: []*input{trialInput, logInput}})
}

// slowUpstreams goes by the trial's replies if there were any, since the totals hold days of better or worse times.
func (e exam) slowUpstreams(r *survey.Replica) (faults []fault) {
	for _, upstream := range knownUpstreams(r) {
		c, when := duringTrial(r)[upstream], "just now"
		if c.good == 0 {
			c, when = countersOf(r.Metrics.Value)[upstream], "since the replica started"
		}
		if c.slow < fewFailures || c.slow <= c.good/2 {
			continue
		}
		faults = append(faults, func(g group) finding.Finding {
			return finding.Finding{
				Code: finding.SlowUpstream, Severity: finding.Warning,
				Message:  fmt.Sprintf("The upstream %s is slow to answer queries from %s.", upstream, g.where()),
				Evidence: []string{fmt.Sprintf("%g of its %g answers %s took over %g ms", c.slow, c.good, when, slowReply*1000)},
				Fix:      askUpstream(g, advice.SlowUpstream, upstream, e.OutsideName, "A"),
			}
		})
	}
	return faults
}
