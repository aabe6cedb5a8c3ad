package inflight

import (
	"time"

	"github.com/loopguard/loopguard/plugin/internal/reply"
)

const (
	tickLength = 25 * time.Millisecond
	slowTicks  = 2
	stuckTicks = 16
)

// keepSweeping starts the sweep if it is idle. A looping query does not always meet its
// copy: behind a VIP, the copy may reach another replica and then be merged by a dnsmasq.
func (t *Table) keepSweeping() {
	if !t.sweeping.Load() && t.sweeping.CompareAndSwap(false, true) {
		time.AfterFunc(tickLength, t.sweep)
	}
}

type candidateKey struct {
	route Route
	sign  Sign
}

type candidate struct {
	Suspicion
	hash uint64
	rank uint32
}

// sweep offers the host, for each route and sign, the query that is most likely to be looping.
func (t *Table) sweep() {
	t.sweeping.Store(false) // before the scan, so that a flight which the scan misses starts the next one
	tick := t.ticks.Add(1)
	busy, outdated := false, false
	candidates := map[candidateKey]candidate{}
	t.each(func(_ *bucket, f *flight) {
		busy = true
		age, sign := tick-f.startTick, Slow
		if age >= stuckTicks {
			sign = Stuck
		}
		if age < slowTicks || f.crowd != nil && f.crowd.isRerouted {
			return
		}
		outdated = outdated || age == slowTicks && f.route.Outdated(f.question)
		rank := age
		if f.crowd != nil {
			rank += 1 << 16
		}
		if key := (candidateKey{f.route, sign}); !f.probed[sign] && rank > candidates[key].rank {
			tcp := f.crowd != nil && f.crowd.tcp || f.crowd == nil && isTCP(f.ResponseWriter)
			candidates[key] = candidate{Suspicion{sign, f.route, f.question, tcp}, f.hash, rank}
		}
	})
	if outdated {
		t.Reroute()
	}
	for _, c := range candidates {
		if t.host.Suspect(c.Suspicion) {
			t.markProbed(c)
		}
	}
	if busy {
		t.keepSweeping()
	}
}

func (t *Table) markProbed(c candidate) {
	b := &t.buckets[c.hash%bucketCount]
	b.mu.Lock()
	defer b.mu.Unlock()
	for f := b.head; f != nil; f = f.next {
		if f.hash == c.hash && f.route == c.Route {
			f.probed[c.Sign] = true
		}
	}
}

// Reroute moves the queries whose route is outdated onto the current one. It does not wait for them.
func (t *Table) Reroute() {
	now := time.Now()
	t.each(func(b *bucket, f *flight) {
		if f.crowd != nil && f.crowd.isRerouted || !f.route.Outdated(f.question) {
			return
		}
		c := t.gather(f, now)
		c.isRerouted = true
		close(c.rerouted)
		if !c.leaderLanded {
			go t.rescue(b, f, tripFor(f.ctx, f.ResponseWriter, f.request))
		}
	})
}

// rescue answers a leader's client while the leader is still blocked inside forward, which cannot be interrupted.
func (t *Table) rescue(b *bucket, f *flight, tr trip) {
	result := tr.run(t.host.ServeDNS)
	written := make(chan struct{})
	defer close(written)

	b.mu.Lock()
	claimed := result.response != nil && !f.crowd.leaderLanded
	if claimed {
		f.crowd.rescueWritten = written
	}
	b.mu.Unlock()
	if claimed {
		// The server's own recovery does not reach this goroutine, and the writers belong to other plugins.
		defer func() { _ = recover() }()
		_, _ = reply.Write(f.ResponseWriter, result.response)
	}
}
