// Package report turns snapshots into log lines and metrics.
package report

import (
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/loopguard/loopguard/internal/logline"
)

const (
	// RemindEvery is how often a lasting fault is logged again, so that the end of a rotated log still has it.
	RemindEvery = 5 * time.Minute
	// A fault whose details keep changing is logged for its first few changes, and then once a minute.
	changeBurst = 4
	changeEvery = time.Minute
)

// fault is something that is wrong now.
type fault[K comparable] struct {
	key   K
	line  logline.Line
	ended logline.Line // what to say when it is over
}

// gist is what must change for a fault to be logged before its reminder. A loss, an age or a share changes all the time.
func (f fault[K]) gist() string {
	if f.line.Get("loss") != "" || f.line.Get("age") != "" {
		return f.ended.String()
	} else if f.line.Code == logline.Overload {
		return strings.Join(f.line.Fields, " ")
	}
	return f.line.String()
}

type entry[K comparable] struct {
	fault[K]
	said          string
	since, logged time.Time
	changes       *rate.Limiter
}

// journal logs each fault when it starts or changes, and reminds of it while it lasts.
type journal[K comparable] map[K]entry[K]

// sync logs the faults that are new or changed, and any reminders that are due. It returns those that have ended.
func (j journal[K]) sync(out Output, faults []fault[K], now time.Time) (ended []fault[K]) {
	before := maps.Clone(j)
	for _, f := range faults {
		e, known := j[f.key]
		if !known {
			e.since, e.changes = now, rate.NewLimiter(rate.Every(changeEvery), changeBurst)
		}
		switch text := f.gist(); {
		case text != e.said && e.changes.AllowN(now, 1):
			out.fault(f.line, 0)
			e.said, e.logged = text, now
		case now.Sub(e.logged) >= RemindEvery:
			out.fault(f.line, now.Sub(e.since))
			e.logged = now
		}
		e.fault = f
		j[f.key] = e
		delete(before, f.key)
	}
	for key, e := range before {
		e.ended = e.ended.With("state", logline.Ended)
		ended = append(ended, e.fault)
		delete(j, key)
	}
	slices.SortFunc(ended, func(a, b fault[K]) int { return strings.Compare(a.ended.Text, b.ended.Text) })
	return ended
}

// flaps keeps a fault that comes again and again to a few lines, and then two a minute. The gauge has every one.
type flaps[K comparable] map[K]*rate.Limiter

// damp returns the faults that have been logged, or may be now.
func (f flaps[K]) damp(faults []fault[K], logged journal[K], now time.Time) []fault[K] {
	maps.DeleteFunc(f, func(_ K, starts *rate.Limiter) bool { return starts.TokensAt(now) >= changeBurst })
	return slices.DeleteFunc(faults, func(next fault[K]) bool {
		if _, known := logged[next.key]; known {
			return false
		}
		if f[next.key] == nil {
			f[next.key] = rate.NewLimiter(rate.Every(changeEvery), changeBurst)
		}
		return !f[next.key].AllowN(now, 1)
	})
}
