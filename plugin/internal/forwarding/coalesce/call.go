package coalesce

import (
	"slices"
	"time"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

const (
	// promptAttempts go upstream at once, so that a burst of copies does not depend on a single packet.
	promptAttempts = 2
	// spacing separates later attempts. A loop's copy returns sooner than this, so it waits and the loop ends.
	spacing = 100 * time.Millisecond
	// After freeAttempts, each send makes one later copy wait, which ends a loop that is slower than
	// spacing too. With more, such a loop would bring a query back over 10 times.
	freeAttempts = 5
	// freeSends bounds forward's retries: it covers the prompt attempts' three tries each.
	freeSends = 6
)

// call is the queries in flight that can share a response, and their attempts. Group.mu guards it.
type call struct {
	group            *Group
	key              callKey
	waiters, joined  int // now, and in all
	started, ended   int // attempts
	sends, skipsOwed int
	lastSend         time.Time
	remembered       bool // its question has lately failed with copies, as in a loop

	closed           bool // an upstream has responded, so later queries start a new call
	latest, answered *attempt
	sleeping         []signal // for when an attempt ends
	first            attempt  // here to spare most queries an allocation
}

// attempt is one run of forward, which may try several times.
type attempt struct {
	call           *call
	index          int
	began, lastTry time.Time
	tried          []string

	ended, cut bool // cut: before forward itself gave up
	result     reply.Result
	patience   time.Duration // how long forward took to fail, or would have
}

// wantsAttempt decides whether a query that joins now goes upstream itself.
func (c *call) wantsAttempt(now time.Time) bool {
	switch {
	case c.started < promptAttempts:
		return true
	case now.Sub(c.lastSend) < spacing:
		return false
	case c.skipsOwed > 0:
		c.skipsOwed--
		return false
	}
	return true
}

func (c *call) start(now time.Time) {
	a := &c.first
	if c.started > 0 {
		a = new(attempt)
	}
	*a = attempt{call: c, index: c.started, began: now, lastTry: now, tried: a.tried[:0]}
	c.latest = a
	c.started++
	c.key.running++
	c.countSend(now)
}

func (c *call) countSend(now time.Time) {
	if c.sends, c.lastSend = c.sends+1, now; c.started >= freeAttempts || c.remembered {
		c.skipsOwed++
	}
}

// MaySend decides on each of forward's tries. In a loop, every retry comes back too.
func (a *attempt) MaySend(upstream string) bool {
	c := a.call
	c.group.mu.Lock()
	defer c.group.mu.Unlock()
	untried := !slices.Contains(a.tried, upstream)
	if len(a.tried) > 0 && !a.mayGoOn(time.Now(), untried) {
		return false
	}
	if untried {
		a.tried = append(a.tried, upstream)
	}
	if !slices.Contains(c.key.sentTo, upstream) {
		c.key.sentTo = append(c.key.sentTo, upstream)
	}
	return true
}

func (a *attempt) mayGoOn(now time.Time, untried bool) bool {
	c, waited := a.call, now.Sub(a.lastTry)
	// The first attempt is left as it is in stock. Later, the oldest may still try the other upstreams, so that someone does.
	first, oldest := a.index == 0 && !c.remembered, a.index <= c.ended
	switch a.lastTry = now; {
	case c.waiters == 0:
		return false
	case waited < spacing: // a try that failed at once is not circling anywhere
		return true
	case c.sends < freeSends || first || oldest && untried:
		c.countSend(now)
		return true
	}
	a.cut, a.patience = true, c.key.route.Patience()
	return false
}

// Finish takes the attempt's result.
func (a *attempt) Finish(result reply.Result) {
	c := a.call
	c.group.mu.Lock()
	defer c.group.mu.Unlock()
	a.ended, a.result = true, result
	c.ended++
	c.key.running--
	if !result.Answered() {
		a.patience = max(a.patience, time.Since(a.began))
	} else if c.answered == nil {
		c.answered = a
	}
	if result.Err == nil {
		c.group.close(c)
	}
	for _, wake := range c.sleeping {
		wake.send()
	}
	c.sleeping = c.sleeping[:0]
}
