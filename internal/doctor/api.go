package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/internal/logline"
)

// apiInputs are what apiStatus reads.
var apiInputs = []*input{logInput, previousLogInput, metricsInput, answersInput, permissionsInput, corefileInput}

// apiState is empty if it is not known.
type apiState string

const (
	syncing apiState = "syncing"
	synced  apiState = "synced"
	stale   apiState = "stale"
	unused  apiState = "-"
)

// retryWindow is longer than client-go's longest pause between two tries.
const retryWindow = 70 * time.Second

type apiStatus struct {
	state    apiState
	reasons  []advice.APIReason
	evidence []string
	guessed  bool // only log lines suggest it
	saved    bool // it answers from saved data
	cutOff   bool // its requests have failed, though it logs no reason
}

var (
	waitingLine    = regexp.MustCompile(`(Still waiting on|Plugins not ready): ".*kubernetes|waiting for Kubernetes API|unsynced Kubernetes API`)
	unsyncedLine   = regexp.MustCompile(`unsynced Kubernetes API`)
	clientGoLine   = regexp.MustCompile(`^(?:\[\w+\] plugin/kubernetes: |[EWI]\d{4} ).*(?i:failed to (?:list|watch)|ended with)`)
	noCredentials  = regexp.MustCompile(`^plugin/kubernetes: .*(serviceaccount|in-cluster configuration)`)
	clientGoCauses = []struct {
		reason  advice.APIReason
		pattern *regexp.Regexp
	}{
		{advice.Forbidden, regexp.MustCompile(`is forbidden`)},
		{advice.Unauthorized, regexp.MustCompile(`Unauthorized|provide credentials`)},
		{advice.TLS, regexp.MustCompile(`x509:|tls:`)},
		{advice.Refused, regexp.MustCompile(`connection refused`)},
		{advice.Unreachable, regexp.MustCompile(`no route to host|unreachable`)},
		{advice.Timeout, regexp.MustCompile(`(?i)timeout|timed out|deadline exceeded|connection lost`)},
		{advice.NotFound, regexp.MustCompile(`could not find the requested resource`)},
		{advice.Throttled, regexp.MustCompile(`(?i)too many requests`)},
		{advice.ServerError, regexp.MustCompile(`Internal error|unable to handle the request|error on the server`)},
	}
)

func (e exam) apiStatus(r *survey.Replica) apiStatus {
	if r.Container == nil {
		return apiStatus{}
	}
	if line, found := crashLog(r).Last(noCredentials); found != nil {
		return apiStatus{state: syncing, reasons: []advice.APIReason{advice.Unauthorized},
			evidence: []string{e.quoteLog(line), "the pod has no ServiceAccount token: check automountServiceAccountToken"}}
	}
	config := r.Config()
	if !r.Running() || len(config.Blocks) > 0 && !slices.ContainsFunc(directives(config), func(d check.Directive) bool { return d.Name == "kubernetes" }) {
		return apiStatus{state: unused}
	}
	if status := e.reportedAPIStatus(r); status.state != "" {
		return status
	}
	return e.inferredAPIStatus(r)
}

// reportedAPIStatus is what loopguard says: the worst state among the replica's blocks.
func (e exam) reportedAPIStatus(r *survey.Replica) apiStatus {
	var status apiStatus
	line, logged := lastGuardLine(r.Log.Value, logline.APISync)
	for _, state := range []apiState{synced, stale, syncing} {
		if slices.ContainsFunc(r.Metrics.Value.Raised(metricPrefix+"api_state"), func(s survey.Sample) bool { return s.Labels["state"] == string(state) }) {
			status.state = state
		}
	}
	resources := map[advice.APIReason][]string{}
	for _, sample := range r.Metrics.Value.Raised(metricPrefix + "api_problem") {
		reason := advice.APIReason(sample.Labels["reason"])
		status.reasons, resources[reason] = appendNew(status.reasons, reason), appendNew(resources[reason], sample.Labels["resource"])
	}
	for _, reason := range status.reasons {
		status.evidence = append(status.evidence, fmt.Sprintf("%sapi_problem: %s for %s", metricPrefix, reason, finding.List(resources[reason])))
	}
	status.saved = len(r.Metrics.Value.Raised(metricPrefix+"api_snapshot_active")) > 0
	if saved, found := lastGuardLine(r.Log.Value, logline.APISnapshot); found && saved.Get("state") == logline.SnapshotServing && (status.saved || r.Metrics.Value == nil) {
		status.saved, status.evidence = true, append(status.evidence, e.quoteLog(saved.quote()))
	}
	if !logged {
		return status
	}
	if r.Metrics.Value == nil {
		status.state = apiState(line.Get("state"))
		for name := range strings.SplitSeq(line.Get("reasons"), ",") {
			if reason := advice.APIReason(name); slices.Contains(advice.APIReasons, reason) {
				status.reasons = appendNew(status.reasons, reason)
			}
		}
	}
	if apiState(line.Get("state")) == status.state {
		status.evidence = append(status.evidence, e.quoteLog(line.quote()))
	}
	return status
}

// inferredAPIStatus works out what stock CoreDNS does not say, from its readiness, answers and client-go's errors.
func (e exam) inferredAPIStatus(r *survey.Replica) apiStatus {
	var status apiStatus
	answers := r.Answers.Value
	failsAll := answersOnlyErrors(r)
	knowsAll := len(answers) > 0 && !slices.ContainsFunc(answers, func(a survey.Answer) bool { return !a.Right() })
	waiting, waited := r.Log.Value.Last(waitingLine)
	_, gaveUp := r.Log.Value.Last(unsyncedLine)
	log, _ := sinceReload(r)
	recent := log.Since(e.Now.Add(-retryWindow))
	_, stillWaiting := recent.Last(waitingLine)
	failure, failing := recent.Last(clientGoLine)
	reason := clientGoReason(failure.Text)
	// An error that the last check contradicts is over.
	if reason == advice.Forbidden && r.Denied.Err == nil && len(r.Denied.Value) == 0 && r.Corefile.Value != nil {
		failing = nil
	}
	switch {
	case !r.Ready() && stillWaiting != nil && (failing != nil || !knowsAll || len(r.Denied.Value) > 0), failsAll && (gaveUp != nil || !r.Ready()):
		status.state = syncing
		if waited != nil {
			status.evidence = []string{e.quoteLog(waiting)}
		}
	case !r.Ready():
		return status
	case slices.ContainsFunc(answers, func(a survey.Answer) bool { return isStale(r, a) }):
		status.state, status.evidence = stale, []string{"it lacks Services that the API has"}
	case failing != nil && countMatches(recent, clientGoLine) > 1:
		status.state, status.guessed = stale, true
	case knowsAll:
		return apiStatus{state: synced}
	default:
		return status
	}
	if failing != nil {
		status.reasons, status.evidence = []advice.APIReason{reason}, append(status.evidence, e.quoteLog(failure))
	} else if len(r.Denied.Value) > 0 {
		status.reasons = []advice.APIReason{advice.Forbidden}
	}
	for _, sample := range r.Metrics.Value.Raised("coredns_kubernetes_rest_client_requests_total") {
		if sample.Labels["code"] == "<error>" {
			status.cutOff = true
			status.evidence = append(status.evidence, fmt.Sprintf("%g of its requests to %s got no response", sample.Value, sample.Labels["host"]))
		}
	}
	return status
}

func clientGoReason(text string) advice.APIReason {
	for _, cause := range clientGoCauses {
		if cause.pattern.MatchString(text) {
			return cause.reason
		}
	}
	return advice.Other
}

func countMatches(log survey.Log, pattern *regexp.Regexp) int {
	return len(slices.DeleteFunc(slices.Clone(log), func(line survey.Line) bool { return !pattern.MatchString(line.Text) }))
}
