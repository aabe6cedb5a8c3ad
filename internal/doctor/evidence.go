package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func (e exam) age(when time.Time) time.Duration { return max(0, e.Now.Sub(when)).Round(time.Second) }

func (e exam) quoteLog(line survey.Line) string {
	return fmt.Sprintf("log, %s ago: %s", e.age(line.Time), finding.Excerpt(line.Text))
}

func eventTime(event *corev1.Event) time.Time {
	times := []time.Time{event.CreationTimestamp.Time, event.LastTimestamp.Time, event.EventTime.Time}
	if event.Series != nil {
		times = append(times, event.Series.LastObservedTime.Time)
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

// lastEvent returns the newest event that matches, or nil.
func lastEvent(events []corev1.Event, matches func(*corev1.Event) bool) *corev1.Event {
	var last *corev1.Event
	for i := range events {
		if event := &events[i]; matches(event) && (last == nil || eventTime(event).After(eventTime(last))) {
			last = event
		}
	}
	return last
}

func (e exam) quoteEvent(event *corev1.Event) string {
	return fmt.Sprintf("event %s, %s ago: %s", event.Reason, e.age(eventTime(event)), finding.Excerpt(strings.Join(strings.Fields(event.Message), " ")))
}
