package inflight

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/loopguard/loopguard/internal/dnsname"
)

const (
	convincing = 9
	suggestive = 3
	// EvidenceLasts is how long a loop stays suspected without a new sign of it.
	EvidenceLasts = 30 * time.Second
	maxNames      = 64
)

// evidence remembers the flights that ended as they would in a loop that hides the probes.
// Copies of such questions are then cut short. First askers never are, so recovery is immediate.
type evidence struct {
	mu    sync.RWMutex
	names []string // the latest; watching them stops a question from circling between replicas
	zone  string   // the common suffix of all that added to score
	score int
	last  time.Time
}

// add returns the suspected zone, once the evidence is enough to speak of one.
func (e *evidence) add(name string, weight int, now time.Time) (string, bool) {
	name = strings.ToLower(name)
	e.mu.Lock()
	defer e.mu.Unlock()
	if now.Sub(e.last) > EvidenceLasts {
		e.names, e.score = nil, 0
	}
	if e.score == 0 {
		e.zone = name
	}
	if !slices.Contains(e.names, name) {
		e.names = append(e.names[max(0, len(e.names)-maxNames+1):], name)
	}
	e.zone, e.score, e.last = dnsname.Common(e.zone, name), min(e.score+weight, 2*convincing), now
	return e.zone, e.score >= convincing
}

// addSilence counts a query that timed out and never came back, which speaks for a dead upstream.
func (e *evidence) addSilence() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.score = max(0, e.score-1)
}

func (e *evidence) covers(name string, now time.Time) bool {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return now.Sub(e.last) <= EvidenceLasts &&
		(e.score >= convincing && dnsname.Under(name, e.zone) || slices.Contains(e.names, strings.ToLower(name)))
}

// forgive is for a watched question that got an answer after all.
func (e *evidence) forgive(name string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.score = 0
	e.names = slices.DeleteFunc(e.names, func(n string) bool { return strings.EqualFold(n, name) })
}
