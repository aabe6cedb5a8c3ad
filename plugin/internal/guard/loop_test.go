package guard

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coredns/coredns/plugin/cache"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

// hiddenLoop is replicas whose upstreams answer probes and checks, and send each client's query back to one of them.
type hiddenLoop struct {
	forward string
	round   time.Duration
	again   time.Duration // if set, each query comes back a second time, this much later
}

// returns gives the number of queries that come back for one client's query, or infinity past 100 for each replica.
func (l hiddenLoop) returns(t *testing.T, seed uint64, replicas int, cached bool, guard string) float64 {
	var mu sync.Mutex
	var returned atomic.Int64
	var cutOff atomic.Bool
	random, sites := rand.New(rand.NewPCG(seed, 3)), make([]*site, replicas)
	comeBack := func(r *dns.Msg, after time.Duration) *dns.Msg {
		mu.Lock()
		to, jitter := sites[random.IntN(replicas)], time.Duration(random.Int64N(int64(l.round/5)))
		mu.Unlock()
		if time.Sleep(after + jitter); returned.Add(1) > int64(100*replicas) {
			cutOff.Store(true)
			return nil
		}
		return to.comeBack(r, "udp")
	}
	policy := h.If(h.FromClient, func(r *dns.Msg, _ string) *dns.Msg {
		if l.again > 0 {
			go comeBack(r.Copy(), l.round+l.again)
		}
		return comeBack(r, l.round)
	}, works)
	for i := range sites {
		if sites[i] = newSite(t, guard+"\n"+l.forward, policy, policy); cached {
			front := cache.New()
			front.Next, sites[i].handler = sites[i].handler, front
		}
	}
	time.Sleep(sec)
	sites[0].ask(h.Unique("a"))
	for before := int64(-1); returned.Load() != before; time.Sleep(10 * sec) {
		before = returned.Load()
	}
	for _, s := range sites {
		require.LessOrEqual(t, s.sockets.peak, 12, "however long it lasts")
	}
	if cutOff.Load() {
		return math.Inf(1)
	}
	return float64(returned.Load())
}

// mean gives the returns for each replica.
func (l hiddenLoop) mean(t *testing.T, replicas int, cached bool, guard string) (each float64) {
	runs := min(10, 50/replicas)
	for seed := range uint64(runs) {
		synctest.Test(t, func(t *testing.T) {
			t.Cleanup(func() { time.Sleep(time.Hour) })
			each += l.returns(t, seed, replicas, cached, guard) / float64(runs*replicas)
		})
	}
	return each
}

// docs/performance.md has these figures.
func TestHiddenLoopDiesOut(t *testing.T) {
	for _, c := range []struct {
		name     string
		loop     hiddenLoop
		below    float64 // returns for each replica
		replicas [2]int  // up to which that holds, with a cache and without; past that, the loop only stays small
	}{
		{"1 ms a round", hiddenLoop{toPrimary, ms, 0}, 10, [2]int{50, 5}},
		{"50 ms", hiddenLoop{toPrimary, 50 * ms, 0}, 10, [2]int{50, 5}},
		{"500 ms", hiddenLoop{toPrimary, 500 * ms, 0}, 10, [2]int{50, 5}},
		{"1.5 s", hiddenLoop{toPrimary, 1500 * ms, 0}, 10, [2]int{10, 2}},
		{"two upstreams, 1 ms", hiddenLoop{toBoth, ms, 0}, 10, [2]int{50, 5}},
		{"two upstreams, 150 ms", hiddenLoop{toBoth, 150 * ms, 0}, 12, [2]int{50, 5}},
		{"each query twice", hiddenLoop{toPrimary, ms, 20 * ms}, 20, [2]int{50, 5}},
		{"retried after 2 s", hiddenLoop{toPrimary, ms, 2 * sec}, 20, [2]int{50, 2}},
	} {
		for i, cached := range []bool{true, false} {
			figures := ""
			for _, replicas := range []int{1, 2, 5, 10, 50} {
				// The second is what a loop comes to once it has used up the budget for resends.
				each := max(c.loop.mean(t, replicas, cached, "loopguard"), c.loop.mean(t, replicas, cached, "loopguard { resend off }"))
				require.True(t, each < c.below || replicas > c.replicas[i], "%s, cache %v, %d replicas: %.1f", c.name, cached, replicas, each)
				figures += fmt.Sprintf(" | %5.1f", each)
			}
			t.Logf("%-22s cache %-5v%s", c.name, cached, figures)
		}
	}
}

func TestLoopThatChangesItsOptionsIsCutOff(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		var s *site
		s = newSite(t, "loopguard\n"+toPrimary, h.If(h.FromClient, func(r *dns.Msg, network string) *dns.Msg {
			r.IsEdns0().SetUDPSize(r.IsEdns0().UDPSize() + 1)
			return s.comeBack(r, network)
		}, works))
		response, _ := serve(context.Background(), s.handler, h.Query("host.a", dns.TypeA).SetEdns0(512, false), &test.ResponseWriter{})
		require.Equal(t, dns.RcodeRefused, response.Rcode)
		require.InDelta(t, 2000, len(s.servers[primary].got().tries), 10, "and the resends that a new budget allows")
	})
}

func plainly(policy h.Policy) h.Policy { return policy }

// merging has a query wait for the same name's response, as dnsmasq does.
func merging(policy h.Policy) h.Policy {
	var responses sync.Map
	return func(r *dns.Msg, network string) *dns.Msg {
		type shared struct {
			done chan struct{}
			m    *dns.Msg
		}
		found, known := responses.LoadOrStore(r.Question[0].Name, &shared{done: make(chan struct{})})
		response := found.(*shared)
		if !known {
			response.m = policy(r, network)
			close(response.done)
		}
		if <-response.done; response.m == nil {
			return nil
		}
		return response.m.Copy()
	}
}

func TestHiddenLoopIsRoutedRound(t *testing.T) {
	for name, own := range map[string]func(*site) h.Policy{
		"our names dropped": func(*site) h.Policy { return h.Drop },
		"our names refused": func(*site) h.Policy { return refuses },
		"only probes dropped": func(s *site) h.Policy {
			return h.If(func(q dns.Question) bool { return s.pool.IsOwnCheck(q.Name) }, s.comeBack, h.Drop)
		},
	} {
		for round, through := range map[time.Duration]func(h.Policy) h.Policy{ms: merging, 2 * ms: plainly, 300 * ms: plainly} {
			for _, healthyFor := range []time.Duration{0, sec} {
				simulate(t, fmt.Sprint(name, " ", round, " ", healthyFor), func(t *testing.T) {
					s := newSite(t, whenDown+toPrimary, map[bool]h.Policy{true: h.Drop}[healthyFor == 0])
					time.Sleep(healthyFor + ms)
					s.servers[primary].set(h.If(h.FromClient, through(h.After(round, s.comeBack)), own(s)))
					require.Equal(t, tally{h.Fallback: 1000}, s.clients(100*sec, 100*ms, "a"))
					require.Len(t, s.story(), 1, "it gets no answer from us that would bring it back")
					time.Sleep(time.Minute)
					require.Less(t, len(s.servers[primary].got().tries), 2100, "each query goes round twice at most")
				})
			}
		}
	}
}

func TestCopyThatAKnownLoopSendsBackIsRefused(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		s := newSite(t, "loopguard\n"+toPrimary)
		s.servers[primary].set(byZone("lan.", h.After(5*ms, h.AnswerAs(h.Private)), s.comeBack))
		s.ask("host.a")
		time.Sleep(5 * sec)
		s.servers[primary].got()
		refused := s.metric("queries_total", "refused")
		require.Equal(t, h.ServFail, s.ask("host.b"))
		require.Len(t, s.servers[primary].got().tries, 1)
		require.Equal(t, refused+1, s.metric("queries_total", "refused"))

		go s.ask("nas.lan")
		synctest.Wait()
		require.Equal(t, h.Private, h.Identify(s.comeBack(h.Query("nas.lan", dns.TypeA), "udp")), "unless the answer is just arriving")
	})
}
