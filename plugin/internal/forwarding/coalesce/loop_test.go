package coalesce

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

// hiddenLoop is replicas whose every send comes back to one of them.
type hiddenLoop struct {
	replicas, upstreams int
	round               time.Duration
	again               time.Duration // if set, each send comes back a second time, this much later
}

// returns gives the number of queries that come back for one client query, or -1 if that does not end.
func (l hiddenLoop) returns(seed uint64) int {
	const storm = 100_000
	var mu sync.Mutex
	var all sync.WaitGroup
	var returned atomic.Int64
	random, began := rand.New(rand.NewPCG(seed, 3)), time.Now()
	groups := make([]*Group, l.replicas)
	for i := range groups {
		groups[i] = NewGroup(0, true)
	}
	m := &model{upstreams: l.upstreams, readTimeout: 2 * time.Second}
	comeBack := func(r *dns.Msg, after time.Duration) {
		mu.Lock()
		to, jitter := groups[random.IntN(len(groups))], time.Duration(random.Int64N(int64(l.round/5)))
		mu.Unlock()
		all.Go(func() {
			time.Sleep(after + jitter)
			if n := returned.Add(1); n > storm || time.Since(began) > 30*time.Minute {
				returned.Add(storm)
			} else {
				ask(to, m, overUDP, r)
			}
		})
	}
	m.fate = func(r *dns.Msg, _, _ int) fate {
		if comeBack(r, l.round); l.again > 0 {
			comeBack(r, l.round+l.again)
		}
		return lost
	}
	ask(groups[0], m, overUDP, query(0, "a.", 0))
	time.Sleep(time.Hour)
	all.Wait()
	m.running.Wait()
	if returned.Load() > storm {
		return -1
	}
	return int(returned.Load())
}

func (l hiddenLoop) returnsForEachReplica(t *testing.T) float64 {
	const runs = 10
	total := 0
	for seed := range uint64(runs) {
		synctest.Test(t, func(t *testing.T) {
			returns := l.returns(seed)
			require.Positive(t, returns, "seed %d: %+v does not die out", seed, l)
			total += returns
		})
	}
	return float64(total) / runs / float64(l.replicas)
}

// docs/performance.md has these figures.
func TestHiddenLoopDiesOut(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		loop     hiddenLoop
		replicas []int
		below    float64
	}{
		{hiddenLoop{upstreams: 1, round: ms}, []int{1, 2, 5, 10, 50}, 10},
		{hiddenLoop{upstreams: 1, round: 50 * ms}, []int{1, 2, 5, 10, 50}, 10},
		{hiddenLoop{upstreams: 1, round: 500 * ms}, []int{1, 2, 5, 10, 50}, 10},
		{hiddenLoop{upstreams: 1, round: 1500 * ms}, []int{1, 2}, 10},
		{hiddenLoop{upstreams: 2, round: ms}, []int{1, 2, 5}, 10},
		{hiddenLoop{upstreams: 2, round: 150 * ms}, []int{1, 2, 5}, 10},
		// Here each send returns twice: a middle box duplicates it, or retries it as stock CoreDNS does.
		{hiddenLoop{upstreams: 1, round: ms, again: 20 * ms}, []int{1, 2, 5, 10, 50}, 2 * 10},
		{hiddenLoop{upstreams: 1, round: ms, again: 2000 * ms}, []int{1, 2}, 2 * 10},
	} {
		figures := ""
		for _, c.loop.replicas = range c.replicas {
			each := c.loop.returnsForEachReplica(t)
			require.Less(t, each, c.below, "%+v", c.loop)
			figures += fmt.Sprintf(" %d: %.1f", c.loop.replicas, each)
		}
		t.Logf("%d upstreams, round %v, again %v:%s", c.loop.upstreams, c.loop.round, c.loop.again, figures)
	}
}

func TestLoopThatChangesItsOptionsIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, m := NewGroup(0, true), &model{upstreams: 1, readTimeout: 2 * time.Second}
		m.fate = func(r *dns.Msg, _, _ int) fate {
			again := query(0, "a.", 0).SetEdns0(r.IsEdns0().UDPSize()+1, false)
			return fate{rcode: responseCode(ask(g, m, overUDP, again))}
		}
		require.Equal(t, dns.RcodeRefused, responseCode(ask(g, m, overUDP, query(0, "a.", 0).SetEdns0(512, false))))
		require.Equal(t, maxCallsPerQuestion, m.sends)
	})
}

func responseCode(result reply.Result) int {
	if result.Msg != nil {
		return result.Msg.Rcode
	}
	return result.Rcode
}
