package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func skipped(object, message string, fix ...string) finding.Finding {
	return finding.Finding{Code: finding.CheckSkipped, Severity: finding.Warning, Object: object, Message: message, Fix: fix}
}

func asInfo(f finding.Finding) finding.Finding {
	f.Severity = finding.Info
	return f
}

// skippedRead names the permission if that is what is missing.
func (e exam) skippedRead(object, message string, err error, p permission) finding.Finding {
	f := skipped(object, message, finding.Note("If that has passed, run doctor again. For a slow cluster, raise --request-timeout and --timeout."))
	f.Evidence = []string{finding.Excerpt(err.Error())}
	switch {
	case errors.Is(err, survey.ErrTruncated):
		f.Fix = []string{finding.Note("Check the others yourself.")}
	case errors.Is(err, survey.ErrNoMetrics):
		f.Severity, f.Fix = finding.Info, []string{finding.Note("While the replicas are healthy, add this line to the Corefile: prometheus :9153")}
	case survey.IsForbidden(err):
		f.Fix = []string{finding.Note("Ask for the permission to %s in %s. docs/troubleshooting.md has roles with all that doctor needs.", p.action, cmp.Or(p.scope, "namespace "+e.Namespace))}
	}
	return f
}

// skippedChecks says what each failed read has cost, so that silence never passes for health.
func (e exam) skippedChecks() []finding.Finding {
	var findings []finding.Finding
	var sightings []sighting
	for _, in := range inputs {
		if in.clusterErr != nil {
			if err := in.clusterErr(e.Snapshot); err != nil {
				findings = append(findings, e.skippedRead(e.serviceObject(), in.cost(e), err, in.permission))
			}
			continue
		}
		for _, r := range e.inspected() {
			// Answers fail with the list of Services, which has its own finding.
			if err := in.replicaErr(r); err != nil && !errors.Is(err, e.Services.Err) {
				sightings = append(sightings, sighting{same(e.skippedRead("", in.cost(e), err, in.permission)), r})
			}
		}
	}
	for _, r := range e.Replicas {
		if r.Container == nil {
			sightings = append(sightings, sighting{same(skipped("", "No container looks like CoreDNS, so none was checked.",
				finding.Note("If CoreDNS is behind another Service, name that with --service."))), r})
		}
	}
	if left := len(e.Pods.Value) - len(e.Replicas); left > 0 {
		findings = append(findings, asInfo(skipped(e.serviceObject(), fmt.Sprintf("Only %d of the %d replicas were looked into, those in trouble first.", len(e.Replicas), len(e.Pods.Value)),
			finding.Note("Run doctor with --max-replicas=%d.", len(e.Pods.Value)))))
	}
	return append(findings, merge(sightings)...)
}

// cost follows from the analyzers' declarations.
func (in *input) cost(e exam) string {
	var none, partly []string
	for _, a := range analyzers {
		switch {
		case slices.Contains(a.needs, in) && (in.replicaErr != nil || in.isMissing(e.Snapshot)), in == podsInput && a.replica != nil:
			none = append(none, a.name)
		case slices.Contains(a.needs, in) || slices.Contains(a.uses, in):
			partly = append(partly, a.name)
		}
	}
	text := in.what + " could not be read."
	if len(none) > 0 {
		text += " Not checked: " + strings.Join(none, ", ") + "."
	}
	if len(partly) > 0 {
		text += " Checked only in part: " + strings.Join(partly, ", ") + "."
	}
	return text
}
