package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

// analyzer is one check: a pure function of a snapshot that holds only the inputs which it declares.
// Each registers itself, in a file of its own.
type analyzer struct {
	name  string   // what it looks for, to say what a failed read has cost
	needs []*input // it does not run if one of these has no value
	uses  []*input // it sees less without these

	// It has one of these, or both.
	cluster func(exam) []finding.Finding
	replica func(exam, *survey.Replica) []fault

	// unexplained limits replica to those in which no other analyzer has found an error.
	unexplained bool
}

var analyzers []analyzer

func register(a analyzer) { analyzers = append(analyzers, a) }

// fault is a finding that is not yet worded for any replica, so that all which share it can have one.
// An empty Object means those replicas.
type fault func(group) finding.Finding

// same is a fault whose words do not depend on the replicas.
func same(f finding.Finding) fault { return func(group) finding.Finding { return f } }

// sighting is a fault in one replica.
type sighting struct {
	fault
	replica *survey.Replica
}

// analyze words no finding before every replica is judged, since what is safe to do to one depends on the others.
func analyze(e exam) []finding.Finding {
	var sightings []sighting
	ailing := map[string]bool{}
	for _, unexplained := range []bool{false, true} {
		for _, a := range analyzers {
			if a.replica == nil || a.unexplained != unexplained || !a.canRun(e) {
				continue
			}
			view := a.view(e)
			for _, r := range slices.DeleteFunc(view.inspected(), func(r *survey.Replica) bool { return unexplained && ailing[r.Pod.Name] }) {
				for _, fault := range a.replica(view, r) {
					sightings = append(sightings, sighting{fault, r})
					ailing[r.Pod.Name] = ailing[r.Pod.Name] || fault(group{r}).Severity == finding.Error
				}
			}
		}
	}
	for _, r := range e.inspected() {
		e.serving[r.Pod.Name] = r.Ready() && !ailing[r.Pod.Name] && len(e.cutOffFrom(r, udp)) == 0
	}
	findings := merge(sightings)
	for _, a := range analyzers {
		if a.cluster != nil && a.canRun(e) {
			findings = append(findings, a.cluster(a.view(e))...)
		}
	}
	return findings
}

func (a analyzer) canRun(e exam) bool {
	return !slices.ContainsFunc(a.needs, func(in *input) bool { return in.isMissing(e.Snapshot) })
}

// view hides what the analyzer has not declared, so that a declaration cannot fall behind the code.
func (a analyzer) view(e exam) exam {
	view := *e.Snapshot
	view.Replicas = nil
	for _, r := range e.Replicas {
		view.Replicas = append(view.Replicas, new(*r))
	}
	for _, in := range inputs {
		if !in.forFixes && !slices.Contains(a.needs, in) && !slices.Contains(a.uses, in) {
			in.hide(&view)
		}
	}
	e.Snapshot = &view
	return e
}

// merge makes one finding of the faults that read the same, evidence aside, when worded for the same replica.
func merge(sightings []sighting) []finding.Finding {
	var faults []fault
	var groups []group
	index := map[string]int{}
	for _, s := range sightings {
		f := s.fault(group{sightings[0].replica})
		key := fmt.Sprintf("%q", append([]string{string(f.Code), string(f.Severity), f.Object, f.Message}, f.Fix...))
		i, seen := index[key]
		if !seen {
			i, index[key], faults, groups = len(faults), len(faults), append(faults, s.fault), append(groups, nil)
		}
		groups[i] = appendNew(groups[i], s.replica)
	}
	var findings []finding.Finding
	for i, g := range groups {
		f := faults[i](g)
		if f.Object == "" {
			if f.Object = g.object(); len(g) > 1 {
				f.Evidence = append([]string{fmt.Sprintf("pods %s; the details are those of the first", strings.Join(g.pods(), ", "))}, f.Evidence...)
			}
		}
		findings = append(findings, f)
	}
	return findings
}
