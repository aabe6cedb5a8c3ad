package guard

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/forward"
	"github.com/coredns/coredns/plugin/pkg/doh"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

// The property tests play random traffic and faults through a Guard, and through the real forward plugin as the control.

// fate is what becomes of one try.
type fate struct {
	delay time.Duration
	rcode int // or one of these:
}

const (
	lost = -1 - iota
	portClosed
	noData
)

// world is random traffic with no loop, and upstreams with random faults.
type world struct {
	seed        uint64
	forwards    string // with %[1]s for the upstreams' scheme
	readTimeout time.Duration
	limit       int
	delay       time.Duration
	rcodes      []int // by name
	loss        float64
	outages     [3]outage // by server
	asks        []asked
}

type outage struct {
	fate
	from, until time.Duration
}

type asked struct {
	at         time.Duration
	name       int
	option     byte
	tcp, upper bool
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

var servers = []string{primary, second, fallback}

func newWorld(seed uint64, policies ...string) world {
	random := rand.New(rand.NewPCG(seed, 9))
	w := world{
		seed: seed, readTimeout: pick(random, 2000*ms, 2000*ms, 510*ms, 4000*ms), limit: pick(random, 0, 0, 0, 25),
		delay: pick(random, ms, 30*ms, 300*ms, 1100*ms, 1800*ms), loss: pick(random, 0, 0, 0.05, 0.3),
	}
	common := fmt.Sprintf("max_fails 0\nread_timeout %v\n", w.readTimeout)
	w.forwards = "forward . %[1]s" + strings.Join(servers[:pick(random, 1, 1, 2, 3)], " %[1]s") + " {\n" + common + strings.Join([]string{
		fmt.Sprint("max_concurrent ", w.limit), "policy " + pick(random, policies...),
		pick(random, "", "", "max_connect_attempts 1", "max_connect_attempts 3", "max_connect_attempts 0"),
		pick(random, "", "", "failover SERVFAIL REFUSED", "failover NXDOMAIN"), pick(random, "", "", "next SERVFAIL", "next NXDOMAIN", "next_on_nodata"),
	}, "\n") + "\n}\n" + pick(random, "", "forward . %[1]s"+fallback+" {\n"+common+"}", "forward other.example %[1]s"+fallback)
	for i := range w.outages {
		if from := time.Duration(random.IntN(3000)) * ms; random.IntN(3) == 0 {
			bad := pick(random, fate{0, lost}, fate{0, lost}, fate{70 * ms, portClosed}, fate{ms, dns.RcodeRefused}, fate{410 * ms, dns.RcodeServerFailure})
			w.outages[i] = outage{bad, from, from + time.Duration(random.IntN(8000))*ms}
		}
	}
	for name := range 6 {
		w.rcodes = append(w.rcodes, pick(random, dns.RcodeSuccess, dns.RcodeSuccess, dns.RcodeNameError, noData, random.IntN(dns.RcodeNotZone+1)))
		gap, options, end := pick(random, 30*ms, 150*ms, 1000*ms, 8000*ms), pick(random, 1, 1, 3, 200), time.Duration(4+random.IntN(10))*sec
		for at := time.Duration(0); at < end; at += time.Duration(random.ExpFloat64() * float64(gap)) {
			w.asks = append(w.asks, asked{at + time.Duration(1+name), name, byte(random.IntN(options)), random.IntN(20) == 0, random.IntN(4) == 0})
		}
	}
	slices.SortFunc(w.asks, func(a, b asked) int { return cmp.Compare(a.at, b.at) })
	return w
}

func (w world) query(id int) *dns.Msg {
	a := w.asks[id]
	r := h.Query(fmt.Sprintf("host%d.example", a.name), dns.TypeA)
	if r.Id = uint16(id); a.upper {
		r.Question[0].Name = strings.ToUpper(r.Question[0].Name)
	}
	if a.option > 0 {
		r.SetEdns0(1232, a.option%2 == 0).IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: dns.EDNS0LOCALSTART, Data: []byte{a.option}}}
	}
	return r
}

// respond spells out all that was asked, so that a response for another kind of query cannot pass.
func respond(r *dns.Msg, rcode int) *dns.Msg {
	m := new(dns.Msg).SetRcode(r, max(rcode, 0))
	m.Ns = []dns.RR{&dns.TXT{Hdr: dns.RR_Header{Name: r.Question[0].Name, Rrtype: dns.TypeTXT, Class: dns.ClassINET}, Txt: []string{"text"}}}
	if opt := r.IsEdns0(); opt != nil {
		m.Extra = []dns.RR{dns.Copy(opt)}
	}
	if rcode == dns.RcodeSuccess {
		m.Answer = m.Ns
		m.Ns = nil
	}
	return m
}

type sent struct {
	at     time.Duration
	server int
	failed bool
}

type outcome struct {
	response string
	rcode    int
	limited  bool
	took     time.Duration
	tries    []sent
}

func (o outcome) answered() bool { return o.rcode == dns.RcodeSuccess || o.rcode == dns.RcodeNameError }

// run is a world being played. A query's try has the same fate in each run, if it goes to the same server at the same time.
type run struct {
	world
	began    time.Time
	mu       sync.Mutex
	outcomes []outcome
}

func (r *run) policy(server int) h.Policy {
	return h.If(h.FromClient, func(m *dns.Msg, _ string) *dns.Msg {
		r.mu.Lock()
		at, o := time.Since(r.began), &r.outcomes[m.Id]
		f := fate{r.delay, r.rcodes[r.asks[m.Id].name]}
		failed := r.delay > r.readTimeout
		if down := r.outages[server]; at >= down.from && at < down.until {
			f, failed = down.fate, true
		} else if rand.New(rand.NewPCG(r.seed, uint64(m.Id)<<48|uint64(at))).Float64() < r.loss {
			f.rcode, failed = lost, true
		}
		o.tries = append(o.tries, sent{at, server, failed})
		r.mu.Unlock()
		switch time.Sleep(f.delay); f.rcode {
		case lost:
			return nil
		case portClosed:
			return noListener
		}
		return respond(m, f.rcode)
	}, works)
}

type idKey struct{}

func (r *run) play(handler plugin.Handler) {
	r.began, r.outcomes = time.Now(), make([]outcome, len(r.asks))
	var clients sync.WaitGroup
	for id, a := range r.asks {
		time.Sleep(a.at - time.Since(r.began))
		clients.Go(func() {
			m, err := serve(context.WithValue(context.Background(), idKey{}, uint16(id)), handler, r.query(id), &test.ResponseWriter{TCP: a.tcp})
			r.mu.Lock()
			defer r.mu.Unlock()
			o := &r.outcomes[id]
			o.response, o.rcode, o.took, o.limited = m.String(), m.Rcode, time.Since(r.began)-a.at, strings.Contains(fmt.Sprint(err), "exceeded maximum")
		})
	}
	clients.Wait()
	time.Sleep(time.Minute)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// onStock plays the world through forward. DoH is the one transport of forward's that can do without sockets.
func (w world) onStock(t *testing.T) *run {
	r, c := &run{world: w}, caddy.NewTestController("dns", fmt.Sprintf(w.forwards, "https://"))
	setup, err := caddy.DirectiveAction("dns", "forward")
	require.NoError(t, err)
	require.NoError(t, setup(c))
	var handler plugin.Handler
	for _, link := range slices.Backward(dnsserver.GetConfig(c).Plugin) {
		handler = link(handler)
		for range 3 { // a whole round of round_robin, which leaves it where it was
			for _, proxy := range handler.(*forward.Forward).List() {
				policy := r.policy(slices.Index(servers, proxy.Addr()))
				proxy.SetHTTPClient(&http.Client{Transport: roundTripper(func(request *http.Request) (*http.Response, error) {
					query, _ := doh.RequestToMsg(request)
					query.Id = request.Context().Value(idKey{}).(uint16)
					response, err := tryAt(policy, query, true, w.readTimeout)
					if err != nil {
						return nil, err
					}
					wire, err := response.Pack()
					return &http.Response{Body: io.NopCloser(bytes.NewReader(wire))}, err
				})})
			}
			handler.(*forward.Forward).List()
		}
	}
	synctest.Test(t, func(*testing.T) { r.play(handler) })
	return r
}

func (w world) onOurs(t *testing.T, guard string) (r *run, sockets int) {
	r = &run{world: w}
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) })
		s := newSite(t, guard+"\n"+fmt.Sprintf(w.forwards, ""), r.policy(0), r.policy(1), r.policy(2))
		r.play(s.handler)
		sockets = s.sockets.peak
	})
	return r, sockets
}

func TestLoneQueriesGoAsOnStock(t *testing.T) {
	for seed := range uint64(60) {
		w := newWorld(seed, "sequential", "round_robin")
		stock := w.onStock(t)
		ours, _ := w.onOurs(t, "loopguard {\ncoalesce off\nresend off\n}")
		for id := range w.asks {
			require.Equal(t, stock.outcomes[id], ours.outcomes[id], "seed %d, query %d:\n%s", seed, id, w.forwards)
		}
	}
}

// alike returns the queries that could share with this one, itself among them.
func (w world) alike(id int) (found []int) {
	for other, a := range w.asks {
		if own := w.asks[id]; a.name == own.name && a.option == own.option && a.tcp == own.tcp {
			found = append(found, other)
		}
	}
	return found
}

func (r *run) overlap(a, b int) bool {
	return a != b && r.asks[a].at <= r.asks[b].at+r.outcomes[b].took && r.asks[b].at <= r.asks[a].at+r.outcomes[a].took
}

// docs/how-it-works.md lists where coalescing differs from stock. This holds every query to that list.
func TestCoalescingIsNoWorseThanStock(t *testing.T) {
	var worse, better, total, lone int
	for seed := range uint64(80) {
		w := newWorld(seed, "sequential")
		stock := w.onStock(t)
		ours, sockets := w.onOurs(t, "loopguard { resend off }")
		var stockSends, ourSends int
		for id, got := range ours.outcomes {
			want, alike := stock.outcomes[id], w.alike(id)
			where := fmt.Sprint("seed ", seed, ", query ", id)
			stockSends, ourSends = stockSends+len(want.tries), ourSends+len(got.tries)
			if got.answered() {
				rcode := map[bool]int{true: noData, false: got.rcode}[w.rcodes[w.asks[id].name] == noData]
				require.Equal(t, respond(w.query(id), rcode).String(), got.response, "its own ID, case and options: %s", where)
			}
			require.LessOrEqual(t, got.took, 2*(5*sec+w.readTimeout), "nobody waits longer than two forwards can: %s", where)
			switch {
			case got.limited || want.limited:
				require.Positive(t, w.limit, where)
			case !slices.ContainsFunc(alike, func(other int) bool { return ours.overlap(id, other) }):
				lone++
				require.Equal(t, want, got, "a query that meets no copy goes as on stock, whatever went before: %s", where)
			case w.loss == 0 && w.outages == [3]outage{}:
				require.Equal(t, want.response, got.response, "a steady upstream gives the same: %s", where)
				require.LessOrEqual(t, got.took, want.took, "and no later: %s", where)
			case want.answered() && !got.answered():
				failedNear := func(s sent) bool { return s.failed && (s.at-w.asks[id].at).Abs() <= 5*sec+w.readTimeout }
				require.True(t, slices.ContainsFunc(alike, func(other int) bool { return slices.ContainsFunc(ours.outcomes[other].tries, failedNear) }),
					"it fails only with a try that has: %s", where)
			}
			if total++; want.answered() && !got.answered() {
				worse++
			} else if got.answered() && !want.answered() {
				better++
			}
		}
		if w.limit > 0 {
			require.LessOrEqual(t, sockets, w.limit, "seed %d", seed)
		} else {
			require.LessOrEqual(t, ourSends, stockSends, "seed %d: load on the upstreams", seed)
		}
	}
	t.Logf("of %d queries, %d meet no copy, %d are answered only with coalescing, and %d only without", total, lone, better, worse)
	require.Greater(t, better, 2*worse)
}

func TestLoneQueryKeepsItsRetryAfterCopiesHaveFailed(t *testing.T) {
	for reason, broken := range faults {
		simulate(t, reason, func(t *testing.T) {
			s := newSite(t, "loopguard\n"+toPrimary, h.If(h.FromClient, h.After(100*ms, broken), works))
			for range 5 {
				h.Tally(4, 20*ms, func() h.Who { return s.ask("host.a") })
			}
			time.AfterFunc(sec, func() { s.servers[primary].set(works) })
			s.servers[primary].set(h.Drop)
			require.Equal(t, h.Primary, s.ask("host.a"))
		})
	}
}

func TestClientThatLeavesTakesNobodysAnswer(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		s := newSite(t, "loopguard\n"+toPrimary, h.After(sec, works))
		ctx, leave := context.WithTimeout(t.Context(), 10*ms)
		defer leave()
		began := time.Now()
		for range 2 {
			go func() {
				_, err := serve(ctx, s.handler, h.Query("host.a", dns.TypeA), &test.ResponseWriter{})
				if err == nil || time.Since(began) != 10*ms {
					t.Errorf("a client that has left ends after %v with %v", time.Since(began), err)
				}
			}()
		}
		synctest.Wait()
		require.Equal(t, h.Primary, s.ask("host.a"))
		require.Len(t, s.servers[primary].got().tries, 2)
	})
}
