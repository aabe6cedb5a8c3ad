package coalesce

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

// world is random traffic with no loop, and an upstream with random faults.
type world struct {
	seed        uint64
	upstreams   int
	readTimeout time.Duration
	limit       int
	delay       time.Duration
	rcodes      []int // by name
	loss        float64
	outage      fate
	from, until time.Duration // of the outage
	asks        []asked
}

type asked struct {
	at     time.Duration
	name   int
	option byte
	tcp    bool
	upper  bool
}

func (a asked) sharesWith(b asked) bool {
	return a.name == b.name && a.option == b.option && a.tcp == b.tcp
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func newWorld(seed uint64) world {
	const ms = time.Millisecond
	random := rand.New(rand.NewPCG(seed, 9))
	w := world{
		seed: seed, upstreams: pick(random, 1, 1, 2, 3), readTimeout: pick(random, 2000*ms, 2000*ms, 500*ms, 4000*ms), limit: pick(random, 0, 0, 0, 25),
		delay: pick(random, ms, 30*ms, 300*ms, 1000*ms, 1800*ms), loss: pick(random, 0, 0, 0.05, 0.3),
	}
	if random.IntN(2) == 0 {
		w.outage = pick(random, lost, lost, fate{ms / 10, portClosed}, fate{ms, dns.RcodeRefused}, fate{400 * ms, dns.RcodeServerFailure})
		w.from = time.Duration(random.IntN(3000)) * ms
		w.until = w.from + time.Duration(random.IntN(8000))*ms
	}
	for name := range 6 {
		w.rcodes = append(w.rcodes, pick(random, dns.RcodeSuccess, dns.RcodeSuccess, dns.RcodeNameError, random.IntN(dns.RcodeNotZone+1)))
		gap, options, end := pick(random, 15*ms, 150*ms, 1000*ms, 8000*ms), pick(random, 1, 1, 3, 200), time.Duration(4+random.IntN(10))*time.Second
		for at := time.Duration(0); at < end; at += time.Duration(random.ExpFloat64() * float64(gap)) {
			w.asks = append(w.asks, asked{at + time.Duration(name), name, byte(random.IntN(options)), random.IntN(20) == 0, random.IntN(4) == 0})
		}
	}
	slices.SortFunc(w.asks, func(a, b asked) int { return cmp.Compare(a.at, b.at) })
	return w
}

type outcome struct {
	reply.Result
	took time.Duration
}

func (o outcome) String() string { return fmt.Sprint(o.Rcode, o.Err, o.Msg) }

type run struct {
	outcomes []outcome
	sends    int
	held     time.Duration // all queries' times together
	peak     int
	patience time.Duration
}

// play sends the world's traffic through a Group, or straight to forward if that is nil. A try has the same fate either way.
func (w world) play(g *Group) run {
	began := time.Now()
	m := &model{upstreams: w.upstreams, readTimeout: w.readTimeout, fate: func(r *dns.Msg, _, try int) fate {
		switch at := time.Since(began); {
		case at >= w.from && at < w.until:
			return w.outage
		case rand.New(rand.NewPCG(w.seed, uint64(r.Id)<<8|uint64(try))).Float64() < w.loss:
			return lost
		}
		return fate{w.delay, w.rcodes[w.asks[r.Id].name]}
	}}
	result := run{outcomes: make([]outcome, len(w.asks)), patience: m.Patience()}
	var clients sync.WaitGroup
	var inForward atomic.Int64
	for id, a := range w.asks {
		time.Sleep(a.at - time.Since(began))
		clients.Go(func() {
			r, o := w.query(id), &result.outcomes[id]
			switch {
			case g != nil && a.tcp:
				o.Result = ask(g, m, overTCP, r)
			case g != nil:
				o.Result = ask(g, m, overUDP, r)
			default:
				if o.Result = rejected; int(inForward.Add(1)) <= w.limit || w.limit == 0 {
					o.Result = m.forward(r, func(string) bool { return true })
				}
				inForward.Add(-1)
			}
			o.took = time.Since(began) - a.at
		})
	}
	clients.Wait()
	m.running.Wait()

	result.sends = m.sends
	var ends []time.Duration
	for id, o := range result.outcomes {
		result.held += o.took
		ends = slices.DeleteFunc(append(ends, w.asks[id].at+o.took), func(end time.Duration) bool { return end <= w.asks[id].at })
		result.peak = max(result.peak, len(ends))
	}
	return result
}

func (w world) query(id int) *dns.Msg {
	name := fmt.Sprintf("name%d.example.", w.asks[id].name)
	if w.asks[id].upper {
		name = strings.ToUpper(name)
	}
	return query(id, name, w.asks[id].option)
}

// neighbours counts the other queries that could share with this one, and were asked this long before or after it.
func (w world) neighbours(id int, before, after time.Duration) (count int) {
	for other, a := range w.asks {
		if other != id && a.sharesWith(w.asks[id]) && a.at >= w.asks[id].at-before && a.at <= w.asks[id].at+after {
			count++
		}
	}
	return count
}

// docs/how-it-works.md lists where coalescing differs from stock. This holds it to that list.
func TestNoWorseThanPlainForwarding(t *testing.T) {
	var worse, better, total int
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(seed)
			g := NewGroup(w.limit, true)
			plain, ours := w.play(nil), w.play(g)
			steady := w.loss == 0 && w.until == 0 && w.limit == 0
			for id, got := range ours.outcomes {
				want, a := plain.outcomes[id], w.asks[id]
				where := lazy(func() string {
					return fmt.Sprintf("seed %d, query %d %+v: got %v after %v, want %v after %v", seed, id, a, got, got.took, want, want.took)
				})
				if got.Msg != nil {
					require.Equal(t, respond(w.query(id), got.Msg.Rcode).String(), got.Msg.String(), "its own ID, case and options: %v", where)
				}
				require.LessOrEqual(t, got.took, plain.patience, "nobody waits longer than forward can: %v", where)
				if steady {
					require.Equal(t, want.String(), got.String(), where)
					require.LessOrEqual(t, got.took, want.took, where)
				}
				if want.Answered() && !got.Answered() {
					worse++
				} else if got.Answered() && !want.Answered() {
					better++
				}
				if !want.Answered() || w.limit > 0 {
					continue
				}
				copies := 1 + w.neighbours(id, rememberFor, rememberFor)
				if tries := int(plain.patience / w.readTimeout); copies == 1 || copies <= promptAttempts && copies*tries <= freeSends {
					require.True(t, got.Answered() && got.took <= want.took, "a query and one copy are sent as in stock: %v", where)
				}
				if w.loss == 0 && a.at >= w.until && w.neighbours(id, plain.patience, 0) == 0 {
					require.True(t, got.Answered() && got.took <= want.took, "a past outage costs a new query nothing: %v", where)
				}
				if w.loss == 0 && a.at >= w.until+plain.patience {
					require.True(t, got.Answered(), "an outage leaves nothing behind: %v", where)
				}
			}
			total += len(w.asks)
			if w.limit > 0 {
				require.LessOrEqual(t, ours.peak, w.limit, "seed %d: waiting queries count against max_concurrent", seed)
			} else {
				margin := 1.1
				if w.loss > 0 { // a query that waits for a lost packet misses a quick failure of its own
					margin = 1.5
				}
				require.LessOrEqual(t, ours.sends, plain.sends, "seed %d: load on the upstream", seed)
				require.LessOrEqual(t, float64(ours.held), margin*float64(plain.held), "seed %d: time that queries are held", seed)
				require.LessOrEqual(t, float64(ours.peak), margin*float64(plain.peak)+5, "seed %d: queries held at once", seed)
			}
			require.Empty(t, g.questions)
			require.Empty(t, g.queries)
		})
	}
	t.Logf("of %d queries, %d are answered only with coalescing, and %d only without", total, better, worse)
	require.Greater(t, better, 2*worse)
}

type lazy func() string

func (l lazy) String() string { return l() }

func TestOffIsPlainForwarding(t *testing.T) {
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(seed)
			require.Equal(t, w.play(nil), w.play(NewGroup(w.limit, false)), "seed %d", seed)
		})
	}
}
