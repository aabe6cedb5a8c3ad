package exchange

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/health"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/upstream"
	"github.com/loopguard/loopguard/plugin/internal/host"
)

// lastTryBefore is forward's: no try starts later than this after the first.
const lastTryBefore = 5 * time.Second

// walk is how far a query has got among a list of servers, in forward's own terms.
type walk struct {
	servers  []*upstream.Upstream // in the policy's order
	turns    int                  // that servers have had, or missed
	last     *try
	deadline time.Time

	errors, maxErrors int // tries without a response
	failovers         int
	allUnhealthy      bool
	inOrder           bool // the later servers are standbys
}

func (f *Forward) newWalk(servers []*upstream.Upstream, targets []corefile.Target, number uint64) walk {
	order, policy := servers, f.options.PolicyFor(targets)
	switch {
	case len(servers) < 2 || policy == route.Sequential:
	case policy == route.RoundRobin:
		first := number % uint64(len(servers))
		order = slices.Concat(servers[first:first+1], servers[:first], servers[first+1:])
	default:
		order = slices.Clone(servers)
		rand.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	}
	return walk{servers: order, maxErrors: f.options.MaxAttempts(len(servers)), inOrder: policy == route.Sequential}
}

func (e *exchange) walkOf(t *try) *walk {
	if t.spare {
		return &e.spare
	}
	return &e.own
}

func (w *walk) inFirstPass() bool { return w.turns < len(w.servers) }

// pick returns the next server that has not failed forward's health check. If all have, forward tries any one, once.
func (w *walk) pick(failfast bool, passOver func(*upstream.Upstream) bool) *upstream.Upstream {
	unhealthy := 0
	for range w.servers {
		u := w.servers[w.turns%len(w.servers)]
		if w.turns++; u.Unhealthy() {
			unhealthy++
			u.Doubt(health.Query{Sent: time.Now()}) // it gets no more queries that could show it
		} else if !passOver(u) {
			return u
		}
	}
	if unhealthy < len(w.servers) {
		return nil
	}
	if !w.allUnhealthy {
		w.allUnhealthy = true
		host.CountAllUnhealthy()
	}
	if u := w.servers[rand.IntN(len(w.servers))]; !failfast && !passOver(u) {
		return u
	}
	return nil
}

// hopes reports whether some server is worth waiting for, or works and has not been asked yet.
func (w *walk) hopes(awaits func(*upstream.Upstream) (has, worthIt bool)) bool {
	for i, u := range w.servers {
		if has, worthIt := awaits(u); worthIt || !has && i >= w.turns && works(u) {
			return true
		}
	}
	return false
}

// count takes in a try that has ended.
func (w *walk) count(t *try, failover []int) {
	if t.result.Msg == nil {
		w.errors++
	} else if slices.Contains(failover, t.result.Msg.Rcode) {
		w.failovers++
		t.failsOver = w.failovers < len(w.servers)
	}
}
