package guard

import (
	"math/rand/v2"
	"time"

	"github.com/loopguard/loopguard/plugin/internal/verdict"
)

const (
	// quickRetest follows a probe that may mean healing, and the first ones that get no reply.
	quickRetest = time.Second
	// perHop spaces out the probes that pass many replicas, so that the load on each does not grow with their number.
	perHop = 100 * time.Millisecond
)

// appointment is the next routine probe of an upstream, or the next check of a verdict.
type appointment struct {
	timer *time.Timer
	due   time.Time
	// backoff is the wait after a silent probe, until the upstream has replied once.
	backoff time.Duration
}

// syncSchedule gives every upstream and every verdict an appointment, and nothing else. Like all in this file, it needs mu.
func (g *Guard) syncSchedule() {
	if !g.listening {
		return
	}
	wanted := map[verdict.Key]bool{}
	want := func(key verdict.Key, wait, backoff time.Duration) {
		wanted[key] = true
		if g.schedule[key] == nil {
			g.schedule[key] = &appointment{g.after(wait, func() { g.keepAppointment(key) }), time.Now().Add(wait), backoff}
		}
	}
	for i := range g.forwards {
		for _, key := range g.forwards[i].RoutineProbes() {
			want(key, 0, quickRetest)
		}
	}
	for _, key := range g.ledger.Keys() {
		want(key.Test(), g.interval(0), 0)
	}
	for key, a := range g.schedule {
		if !wanted[key] {
			a.timer.Stop()
			delete(g.schedule, key)
		}
	}
}

// interval has a tenth of jitter, so that replicas do not probe in step.
func (g *Guard) interval(atLeast time.Duration) time.Duration {
	base := max(g.block.Guard.Interval, atLeast)
	return base - base/10 + rand.N(base/5)
}

func (g *Guard) keepAppointment(key verdict.Key) {
	if a := g.schedule[key]; a != nil {
		a.moveTo(g.interval(0))
		tested, _ := g.ledger.TestedBy(key)
		g.send(key, g.ledger.OverTCP(tested), scheduled)
	}
}

func (a *appointment) moveTo(wait time.Duration) {
	a.due = time.Now().Add(wait)
	a.timer.Reset(wait)
}

func (a *appointment) bringForward(wait time.Duration) {
	if time.Until(a.due) > wait {
		a.moveTo(wait)
	}
}

func (g *Guard) scheduleAfterReply(key verdict.Key, reply verdict.Reply) {
	a := g.schedule[key]
	if a == nil {
		return
	}
	if reply == verdict.Silence {
		if a.backoff > 0 && a.backoff < g.block.Guard.Interval {
			a.bringForward(a.backoff)
			a.backoff *= 2
		}
		return
	}
	a.backoff = 0
	if tested, convicted := g.ledger.TestedBy(key); convicted && reply == verdict.Clean && !g.ledger.HeldDown(tested, time.Now()) {
		a.bringForward(quickRetest)
	}
}

func (g *Guard) scheduleAfterProof(key verdict.Key, hops int) {
	if a := g.schedule[key]; a != nil {
		a.backoff = 0
		a.moveTo(g.interval(min(time.Duration(hops)*perHop, 30*time.Second)))
	}
}
