package doctor

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/internal/logline"
)

func init() {
	register(analyzer{name: "unready replicas", replica: exam.notReady, unexplained: true, uses: append([]*input{eventsInput}, apiInputs...)})
}

// notReady keeps a replica that is down for any other reason from passing as healthy.
func (e exam) notReady(r *survey.Replica) []fault {
	if r.Ready() || e.apiStatus(r).state == syncing {
		return nil
	}
	f := finding.Finding{Code: finding.NoEndpoints, Severity: finding.Warning}
	says := "is not ready, so it is no endpoint of the DNS Service."
	waiting := r.Status.State.Waiting
	stuck := waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing"
	if e.age(r.Pod.CreationTimestamp.Time) < 30*time.Second && !stuck {
		f.Severity, says = finding.Info, "is new, and not ready yet."
	}
	for _, condition := range r.Pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			f.Evidence = append(f.Evidence, "it has no node: "+finding.Excerpt(condition.Message))
		}
	}
	if waiting != nil {
		f.Evidence = append(f.Evidence, strings.TrimSuffix("its container waits: "+waiting.Reason+": "+finding.Excerpt(waiting.Message), ": "))
	}
	if ended := r.Status.LastTerminationState.Terminated; ended != nil {
		f.Evidence = append(f.Evidence, fmt.Sprintf("its last container ended with %s (exit code %d)", ended.Reason, ended.ExitCode))
	}
	if line, failed := lastGuardLine(r.Log.Value, logline.SelfTest); failed && r.Running() {
		f.Evidence = append(f.Evidence, e.quoteLog(survey.Line{Time: line.time, Text: line.prefix + line.Text}))
	} else if log := crashLog(r); len(log) > 0 {
		f.Evidence = append(f.Evidence, e.quoteLog(log[len(log)-1]))
	}
	if event := lastEvent(e.Events.Value, func(event *corev1.Event) bool { return event.InvolvedObject.UID == r.Pod.UID }); event != nil {
		f.Evidence = append(f.Evidence, e.quoteEvent(event))
	}
	return []fault{func(g group) finding.Finding {
		f := f
		f.Message, f.Fix = g.subject()+" "+says, []string{e.kubectlHere(append([]string{"describe", "pod"}, g.pods()...)...)}
		if f.Severity != finding.Info {
			f.Fix = append(e.rollBack(r), f.Fix...)
		}
		return f
	}}
}
