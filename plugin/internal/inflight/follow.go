package inflight

import (
	"context"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/reply"
)

const (
	// forward gives up after 5 s, so a copy that waits longer fares no better than it would have.
	longestWait = 5 * time.Second
	// watchedWait is short, so that the refusal unwinds the loop before forward retries into it.
	watchedWait = 250 * time.Millisecond
)

// follow serves a copy of the question of f. It is entered with b locked, and unlocks it.
func (t *Table) follow(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, b *bucket, f *flight) (int, error) {
	now, client := time.Now(), clientOf(w)
	c := t.gather(f, now)
	c.arrive(now, client != c.firstAsker, f.route.ReadTimeout())
	first := c.arrivals == 1

	var own <-chan outcome
	patience := max(longestWait, f.route.ReadTimeout()*5/2)
	v := variantOf(w, r, f.route)
	g := c.groups[v]
	switch {
	case c.isRerouted:
	case g == nil && len(c.groups) >= maxGroups:
		b.mu.Unlock()
		return f.route.ServeDNS(ctx, w, r)
	case g == nil && c.hasRoomFor(client):
		g = c.open(v, client)
		c.spend(now)
		own, patience = t.travel(b, f, g, tripFor(ctx, w, r).withMetadataOf(ctx), 0, false), 2*patience
	case c.watched:
		patience = watchedWait
	case g != nil && t.extras.allowed(now):
		if wait, ok := c.book(now); ok {
			g.trips++
			t.extras.start(now)
			own = t.travel(b, f, g, tripFor(ctx, w, r).withMetadataOf(ctx), wait, true)
		}
	}
	var done, vacancy, ended <-chan struct{}
	if g != nil {
		done = g.done
	} else {
		vacancy, ended = c.vacancy, c.ended
	}
	b.mu.Unlock()

	// The leader may have picked its route just before a swap, and joined the table just after the sweep for it.
	if first && f.route.Outdated(f.question) {
		t.Reroute()
	} else if first {
		t.host.Suspect(Suspicion{Repeated, f.route, f.question, isTCP(w)})
	}

	timeout := time.NewTimer(patience)
	defer timeout.Stop()
	select {
	case result := <-own:
		return result.deliver(ctx, w, r)
	case <-done:
		if g.result.abandoned || !g.result.answered() && f.route.Outdated(f.question) {
			return t.host.ServeDNS(ctx, w, r)
		}
		if own == nil && g.result.response != nil {
			t.host.Shared(ctx)
		}
		return g.result.deliver(ctx, w, r)
	case <-c.rerouted:
		return t.host.ServeDNS(ctx, w, r)
	case <-vacancy:
		return t.host.ServeDNS(ctx, w, r)
	case <-ctx.Done():
		return dns.RcodeServerFailure, ctx.Err()
	case <-ended:
	case <-timeout.C:
	}

	b.mu.Lock()
	retry := ended != nil && c.answered && len(c.groups) == 0 // the last group's answer closes both vacancy and ended
	c.refused = c.refused || !retry
	b.mu.Unlock()
	if retry {
		return t.host.ServeDNS(ctx, w, r)
	}
	t.host.Refused(ctx)
	return reply.Fail(w, r, "the same question is still unanswered upstream, which may be a forwarding loop")
}
