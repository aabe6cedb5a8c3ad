package coalesce

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
	"github.com/loopguard/loopguard/plugin/internal/overload"
)

const (
	// The first promptQueries are sent at once, so that a burst of copies does not depend on a single packet.
	promptQueries = 2
	// spacing separates later sends to one upstream. A loop's copy returns sooner than this, so it rides and the loop ends.
	spacing = 100 * time.Millisecond
	// After freeSends, each send makes one later copy ride, which ends a loop that is slower than spacing too.
	freeSends = 5
)

// call is the queries in flight that can share a response.
type call struct {
	question         *question
	variant          variant
	joined, members  int
	sends, ridesOwed int
	latest           []*Try // to each upstream
	oneTry           [1]*Try

	closed bool // a response has been given out, so later queries start a new call
	answer atomic.Pointer[reply.Result]
}

// Try is one send of a query to one upstream.
type Try struct {
	sent   time.Time
	to     string
	call   *call
	owner  *Query        // nil once that has ended
	slot   overload.Slot // that its end frees, unless its query still needs that
	ended  atomic.Bool
	result *reply.Result
	took   time.Duration
}

// Result returns how the try has ended and how long that took, or nil while it is open. The caller must not change it.
func (t *Try) Result() (*reply.Result, time.Duration) {
	if !t.ended.Load() {
		return nil, 0
	}
	return t.result, t.took
}

// Echoed reports whether the try's question has been asked more than once, as it is if a loop sends it back.
func (t *Try) Echoed() bool { return t.call.question.repeated.Load() }

// End takes the result of a try that Query.Send has let go.
func (g *Group) End(t *Try, result *reply.Result, took time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	t.result, t.took = result, took
	t.ended.Store(true)
	asked := t.call.question
	asked.open = slices.DeleteFunc(asked.open, func(other *Try) bool { return other == t })
	if t.owner != nil {
		t.owner.open--
	}
	if t.owner == nil || t.owner.open > 0 {
		g.freeSlot(t.slot)
	}
	t.owner = nil
	t.call.wake()
	g.forget(asked)
}

func (c *call) wake() {
	for _, q := range c.question.queries {
		if q.call == c {
			q.wake.send()
		}
	}
}

// rideFor returns the try that a query is to ride on, or nil if it is to be sent itself.
func (c *call) rideFor(q *Query, to string, now time.Time) *Try {
	i := slices.IndexFunc(c.latest, func(t *Try) bool { return t.to == to })
	if i < 0 || q.order == 0 || q.order < promptQueries && !q.sent {
		return nil
	}
	switch last := c.latest[i]; {
	case last.result != nil && last.result.Err != nil && last.took < spacing: // it has failed at once, so nothing is circling
		return nil
	case q.rode, now.Sub(last.sent) < spacing:
		return last
	case q.sent && c.sends > freeSends: // in a loop, every retry comes back too
		return last
	case !q.sent && c.ridesOwed > 0:
		c.ridesOwed--
		return last
	}
	return nil
}

func (c *call) count(t *Try, resend bool) {
	c.latest = append(slices.DeleteFunc(c.latest, func(old *Try) bool { return old.to == t.to }), t)
	if resend { // it must not cost a later client its own try
		return
	}
	if c.sends++; c.sends >= freeSends {
		c.ridesOwed++
	}
}
