package doctor

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/loopguard/loopguard/internal/doctor/survey"
)

const upstreamA, upstreamB = "192.0.2.1:53", "192.0.2.2:53"

func replies(to, rcode string, count int) string {
	return fmt.Sprintf(`coredns_proxy_request_duration_seconds{to=%q,rcode=%q} %d`, to, rcode, count)
}

func failedChecks(to string, count int) string {
	return fmt.Sprintf(`%s{to=%q} %d`, survey.HealthCheckFailures, to, count)
}

func timedReplies(quick, all int) []string {
	const name, labels = "coredns_proxy_request_duration_seconds", `to="` + upstreamA + `",rcode="NOERROR"`
	return []string{"# TYPE " + name + " histogram", fmt.Sprintf(`%s_bucket{%s,le="0.256"} %d`, name, labels, quick), fmt.Sprintf(`%s_count{%s} %d`, name, labels, all)}
}

// trial gives the first replica its metrics before and after one.
func (c cluster) trial(tally survey.Tally, before, after []string) {
	c.metrics(slices.Concat(after, []string{dialled})...)
	c.first.Trial.Value = &survey.Trial{Metrics: c.first.Metrics.Value, Zones: map[string]*survey.Tally{"example.com.": &tally}}
	c.metrics(slices.Concat(before, []string{dialled})...)
}

func TestUpstreamsAreJudgedByWhatTheyDoNow(t *testing.T) {
	lost, answered, unasked := survey.Tally{Asked: 7, Lost: 7, Symptom: "SERVFAIL"}, survey.Tally{Asked: 7}, survey.Tally{}
	long := replies(upstreamA, "NOERROR", 90000)
	trial := func(tally survey.Tally, before []string, after ...string) func(cluster) {
		return func(c cluster) { c.trial(tally, before, after) }
	}
	down, atRisk := []string{"error no-upstream"}, []string{"warning no-upstream"}
	runScenarios(t, map[string]scenario{
		"SERVFAIL after days of answers": {trial(lost, []string{long, replies(upstreamA, "SERVFAIL", 1)}, long, replies(upstreamA, "SERVFAIL", 8)), down, []string{"all of its last 7 replies", "--outside-name"}},
		"it has recovered":               {cause: trial(answered, []string{long, replies(upstreamA, "REFUSED", 500)}, replies(upstreamA, "NOERROR", 90007), replies(upstreamA, "REFUSED", 500))},
		"dead":                           {trial(lost, []string{long, failedChecks(upstreamA, 4)}, long, failedChecks(upstreamA, 6)), down, []string{"health checks"}},
		"dead, while a loop is suspected": {func(c cluster) {
			c.trial(unasked, []string{long, failedChecks(upstreamA, 4)}, []string{long, failedChecks(upstreamA, 6)})
			c.log(0, overflow)
		}, []string{"error no-upstream", "warning forward-loop"}, nil},
		"it only lacks TCP": {cause: func(c cluster) {
			c.trial(lost, []string{long, failedChecks(upstreamA, 4)}, []string{long, failedChecks(upstreamA, 4)})
			c.log(0, slices.Repeat([]string{timedOut(survey.OwnLabel+"x.example.com.", upstreamA)}, 14)...)
		}},
		"one of two is dead": {trial(answered, []string{long, failedChecks(upstreamA, 4)}, long, failedChecks(upstreamA, 6), replies(upstreamB, "NXDOMAIN", 7)), atRisk, []string{"!relief"}},
		"after a reload": {func(c cluster) {
			c.trial(lost, []string{long}, []string{long, replies(upstreamA, "REFUSED", 7)})
			c.log(time.Hour, "[INFO] Reloading complete")
		}, down, nil},
		"dead, with no metrics": {func(c cluster) {
			c.first.Metrics.Value, c.first.Trial.Value = nil, &survey.Trial{Zones: map[string]*survey.Tally{"example.com.": &lost}}
			c.log(0, timedOut("a.test.", upstreamA))
		}, down, nil},
		"slow now":      {trial(answered, timedReplies(9000, 9001), timedReplies(9000, 9008)...), []string{"warning slow-upstream"}, []string{"7 of its 7 answers just now took over 256 ms"}},
		"slow long ago": {cause: trial(answered, timedReplies(0, 9000), timedReplies(7, 9007)...)},
	})
}

func TestOutsideQueriesOnlyWhereTheyAreSafeAndOfUse(t *testing.T) {
	troubled := func(c cluster) {
		c.metrics(dialled, replies(upstreamA, "NOERROR", 9), replies(upstreamA, "SERVFAIL", 1))
	}
	asks, watches := map[string][]string{"a": {"example.com."}}, map[string][]string{"a": nil}
	for name, s := range map[string]struct {
		cause  func(cluster)
		trials map[string][]string
		why    string
	}{
		"no sign of trouble": {cause: func(c cluster) { c.metrics(dialled, replies(upstreamA, "NOERROR", 9)) }},
		"a sign":             {troubled, asks, ""},
		"a stub domain": {func(c cluster) {
			c.setCorefile(corefileWith("loop") + "corp.example {\nloop\nforward . " + upstreamA + "\n}")
			troubled(c)
		}, map[string][]string{"a": {"corp.example."}}, ""},
		"a storm in another replica": {func(c cluster) {
			troubled(c)
			c.first = c.Replicas[1]
			c.log(0, overflow)
		}, watches, "suspected"},
		"a log that cannot be read": {func(c cluster) {
			troubled(c)
			c.Replicas[1].Log = survey.Read[survey.Log]{Err: errors.New("timeout")}
		}, watches, "cannot be ruled out"},
		"unguarded and untried": {func(c cluster) { c.setCorefile(corefileWith("errors")) }, nil, "cannot be ruled out"},
		"unguarded, with answers": {func(c cluster) {
			c.setCorefile(corefileWith("errors"))
			c.everyReplica(func(c cluster) { c.metrics(replies(upstreamA, "NOERROR", 1)) })
		}, nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			c := healthy(t)
			s.cause(c)
			plan := Plan(c.Snapshot)
			assert.Equal(t, fmt.Sprint(s.trials), fmt.Sprint(plan.Trials))
			assert.Contains(t, plan.NoOutside, s.why)
			assert.Equal(t, s.why == "", plan.NoOutside == "", plan.NoOutside)
		})
	}
}
