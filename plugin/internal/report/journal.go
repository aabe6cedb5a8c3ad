// Package report turns snapshots into log lines and metrics.
package report

import (
	"maps"
	"slices"
	"time"
)

// RemindEvery is how often a lasting fault is logged again.
const RemindEvery = 5 * time.Minute

// Logger is the part of CoreDNS's logger that reports need.
type Logger interface {
	Info(...any)
	Warning(...any)
}

// Fault is something that is wrong now.
type Fault[K comparable] struct {
	Key   K
	Text  string
	Ended string // what to say when it is over; empty for nothing
}

type entry struct {
	text, ended   string
	since, logged time.Time
}

// Journal logs each fault when it starts or changes, and reminds of it while it lasts.
// Its zero value is ready, and it is not safe for concurrent use.
type Journal[K comparable] struct{ entries map[K]entry }

// Adopt takes over what other has logged, so that a reload does not repeat it.
func (j *Journal[K]) Adopt(other *Journal[K]) {
	if j.entries == nil {
		j.entries = map[K]entry{}
	}
	maps.Copy(j.entries, other.entries)
}

// Known returns the keys of the faults that have been logged and have not ended.
func (j *Journal[K]) Known() []K {
	return slices.Collect(maps.Keys(j.entries))
}

// Forget drops a fault without a word, because another one has taken its place.
func (j *Journal[K]) Forget(key K) { delete(j.entries, key) }

// Sync logs the faults that are new or changed, and any reminders that are due. It returns those that have ended.
func (j *Journal[K]) Sync(log Logger, faults []Fault[K], now time.Time) (ended []Fault[K]) {
	current := make(map[K]entry, len(faults))
	for _, fault := range faults {
		e, known := j.entries[fault.Key]
		if !known {
			e.since = now
		}
		switch {
		case e.text != fault.Text:
			log.Warning(fault.Text)
			e.logged = now
		case now.Sub(e.logged) >= RemindEvery:
			log.Warning(fault.Text + lasted(now.Sub(e.since)))
			e.logged = now
		}
		e.text, e.ended = fault.Text, fault.Ended
		current[fault.Key] = e
	}
	for key, e := range j.entries {
		if _, lasts := current[key]; !lasts && e.ended != "" {
			ended = append(ended, Fault[K]{key, e.text, e.ended})
		}
	}
	j.entries = current
	return ended
}

func lasted(d time.Duration) string { return " This has lasted " + d.Round(time.Second).String() + "." }
