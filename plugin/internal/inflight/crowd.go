package inflight

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"
)

const (
	// maxGroups caps the variants of one question that are tracked. Past it, they are forwarded untracked.
	maxGroups = 4096
	// maxClientGroups ends a loop that changes each copy: all of those come from the middle box's address.
	maxClientGroups = 256
	// A loop that is already suspected gets only room for the change that a middle box makes to a query.
	maxWatchedGroups = 2
)

// group is the askers of one variant of a question.
type group struct {
	variant variant
	opener  netip.Addr
	trips   int           // under way
	done    chan struct{} // closed once result is set
	result  outcome
}

// crowd is the state of a flight that has met a copy, or needs a rescue.
type crowd struct {
	budget
	firstAsker  netip.Addr
	tcp         bool
	watched     bool // there is evidence of a loop for this question
	groups      map[variant]*group
	opened      map[netip.Addr]int // groups, by opener
	leaderGroup *group

	vacancy  chan struct{} // closed and replaced when a group gets its answer
	ended    chan struct{} // closed when the flight ends
	rerouted chan struct{} // closed when the route is outdated

	answered, timedOut, refused, isRerouted bool

	leaderLanded  bool
	rescueWritten chan struct{} // set once a rescue has claimed the leader's client
}

// gather returns the flight's crowd. The bucket is locked, and if there is no crowd yet the leader has not landed.
func (t *Table) gather(f *flight, now time.Time) *crowd {
	if f.crowd == nil {
		age := time.Duration(t.ticks.Load()-f.startTick) * tickLength
		f.crowd = &crowd{
			budget: newBudget(now.Add(-age)), firstAsker: clientOf(f.ResponseWriter), tcp: isTCP(f.ResponseWriter),
			watched: t.evidence.covers(f.question.Name, now), groups: map[variant]*group{}, opened: map[netip.Addr]int{},
			vacancy: make(chan struct{}), ended: make(chan struct{}), rerouted: make(chan struct{}),
		}
		f.crowd.leaderGroup = f.crowd.open(variantOf(f.ResponseWriter, f.request, f.route), f.crowd.firstAsker)
	}
	return f.crowd
}

func (c *crowd) open(v variant, opener netip.Addr) *group {
	g := &group{variant: v, opener: opener, trips: 1, done: make(chan struct{})}
	c.groups[v] = g
	c.opened[opener]++
	return g
}

func (c *crowd) hasRoomFor(client netip.Addr) bool {
	return len(c.groups) < maxWatchedGroups || !c.watched && c.opened[client] < maxClientGroups
}

func clientOf(w dns.ResponseWriter) netip.Addr {
	switch addr := w.RemoteAddr().(type) {
	case *net.UDPAddr:
		return addr.AddrPort().Addr().Unmap()
	case *net.TCPAddr:
		return addr.AddrPort().Addr().Unmap()
	}
	return netip.Addr{}
}

// settle records the end of one trip. A failure is shared only if no other trip can do better.
func (t *Table) settle(b *bucket, f *flight, g *group, result outcome) {
	b.mu.Lock()
	c := f.crowd
	g.trips--
	c.timedOut = c.timedOut || result.timedOut()
	if c.groups[g.variant] != g || g.trips > 0 && !result.answered() {
		b.mu.Unlock()
		return
	}
	g.result = result
	close(g.done)
	delete(c.groups, g.variant)
	if c.opened[g.opener]--; c.opened[g.opener] == 0 {
		delete(c.opened, g.opener)
	}
	if result.answered() {
		c.answered = true
		t.extras.answered()
		close(c.vacancy)
		c.vacancy = make(chan struct{})
	}
	if len(c.groups) > 0 {
		b.mu.Unlock()
		return
	}
	b.unlink(f)
	close(c.ended)
	final := *c
	b.mu.Unlock()
	t.weigh(f, &final)
}

func (t *Table) weigh(f *flight, c *crowd) {
	weight := c.weight()
	if c.refused && c.watched && !c.timedOut {
		weight = max(weight, suggestive) // our own refusal came back as the upstream's answer
	}
	switch {
	case c.isRerouted:
	case c.answered:
		if c.watched {
			t.evidence.forgive(f.question.Name)
		}
	case weight > 0 && (c.timedOut || c.refused):
		if zone, enough := t.evidence.add(f.question.Name, weight, time.Now()); enough {
			t.host.Unproved(f.route, zone)
		}
	}
}

// travel takes a copy upstream after wait. The channel gets a response that the group did not take.
// Only a group's first trip may retry as forward does: in a loop, every retry comes back too.
func (t *Table) travel(b *bucket, f *flight, g *group, tr trip, wait time.Duration, extra bool) <-chan outcome {
	own := make(chan outcome, 1)
	rerouted := f.crowd.rerouted
	go func() {
		ctx, cancel := context.WithCancel(tr.ctx)
		defer cancel()
		tr.ctx = ctx
		if extra {
			defer t.extras.end()
			timeout := f.route.ReadTimeout()
			defer time.AfterFunc(wait+timeout-timeout/50, cancel).Stop()
		}
		result := outcome{abandoned: true}
		if pause(wait, g.done, rerouted) {
			result = tr.run(f.route.ServeDNS)
		}
		t.settle(b, f, g, result)
		if result.response != nil {
			own <- result
		}
	}()
	return own
}

// pause reports whether the wait ran its course.
func pause(wait time.Duration, done, rerouted <-chan struct{}) bool {
	if wait == 0 {
		return true
	}
	select {
	case <-time.After(wait):
		return true
	case <-done:
	case <-rerouted:
	}
	return false
}
