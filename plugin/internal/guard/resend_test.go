package guard

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	h "github.com/loopguard/loopguard/test/harness"
)

const plain = "loopguard\n"

// resolverMix answers four queries in five from its cache, and the rest in 20 to 300 ms.
func resolverMix() h.Policy {
	var mu sync.Mutex
	dice := rand.New(rand.NewPCG(1, 5))
	return func(r *dns.Msg, network string) *dns.Msg {
		mu.Lock()
		delay := 5 * ms
		if dice.IntN(5) == 0 {
			delay = 20*ms + time.Duration(dice.IntN(280))*ms
		}
		mu.Unlock()
		return h.After(delay, h.AnswerAs(h.Primary))(r, network)
	}
}

func TestLostQueryIsSentAgain(t *testing.T) {
	for name, c := range map[string]struct {
		up           h.Policy
		share        float64
		within       time.Duration
		triesPerCent int
	}{
		"no loss":          {works, 1, 10 * ms, 100},
		"5% loss":          {losing(1, 0.05, works), 0.99, 40 * ms, 107},
		"20% loss":         {losing(1, 0.2, works), 0.995, 130 * ms, 128},
		"a mix":            {resolverMix(), 1, 300 * ms, 105},
		"a mix, 5% loss":   {losing(1, 0.05, resolverMix()), 0.995, sec, 110},
		"slow":             {h.After(500*ms, works), 1, 510 * ms, 100},
		"a few slow names": {byZone("b.", h.After(900*ms, works), losing(1, 0.05, works)), 0.99, 910 * ms, 116},
	} {
		simulate(t, name, func(t *testing.T) {
			s := newSite(t, plain+toPrimary, c.up)
			time.Sleep(sec)
			got := s.clients(30*sec, 10*ms, append(strings.Fields(strings.Repeat("a ", 29)), "b")...)
			require.LessOrEqual(t, s.wait(c.share), c.within)
			// At 20% about one query loses all its tries, and how many depends on the order of the goroutines.
			require.LessOrEqual(t, 3000-got[h.Primary], max(3, map[string]int{"20% loss": 10}[name]))
			require.LessOrEqual(t, len(s.servers[primary].got().tries), 30*c.triesPerCent)
			require.Equal(t, strings.Contains(name, "% loss") || name == "a few slow names", s.metric("queries_total", "resent") > 100)
		})
	}
}

func TestUselessResendsAreATenth(t *testing.T) {
	for name, c := range map[string]struct {
		up      h.Policy
		onStock int // tries
	}{
		"dead":             {h.Drop, 4000},
		"lame":             {h.If(h.FromClient, h.Drop, works), 4000},
		"a few slow names": {byZone("b.", h.After(sec, works), works), 2000},
		"failing slowly":   {h.After(sec, servfail), 2000},
	} {
		simulate(t, name, func(t *testing.T) {
			s := newSite(t, plain+toPrimary)
			s.clients(sec, 50*ms, "a")
			s.servers[primary].set(c.up)
			s.servers[primary].got()
			s.clients(100*sec, 50*ms, append(strings.Fields(strings.Repeat("a ", 24)), "b")...)
			require.LessOrEqual(t, len(s.servers[primary].got().tries), c.onStock*11/10+12)
		})
	}
}

func TestResendGoesOnlyWhereForwardMight(t *testing.T) {
	for name, c := range map[string]struct {
		body   string
		others bool
	}{
		"random": {reporting + toBoth, true}, "round_robin": {reporting + toBoth + " {\npolicy round_robin\n}", true},
		"sequential": {reporting + sequential, false}, "a fallback": {whenDown + toPrimary, false},
		"off": {"loopguard { resend off }\n" + toBoth, false},
	} {
		simulate(t, name, func(t *testing.T) {
			s := newSite(t, c.body)
			s.clients(sec, 10*ms, "a")
			s.servers[primary].set(h.If(h.FromClient, h.Drop, works))
			got := s.clients(3*sec, 10*ms, "a")
			require.Equal(t, c.others, s.longest < 100*ms, "%v after %v", got, s.longest)
			require.Equal(t, c.others, s.wait(0.99) <= 40*ms)
			require.Empty(t, s.servers[fallback].got().tries)
		})
	}
}

func TestAnotherUpstreamsDenialDoesNotBeatALateAnswer(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		s := newSite(t, plain+toBoth+" {\npolicy round_robin\n}", byZone("corp.", h.After(300*ms, works), works), denies)
		for range 5 {
			s.clients(2*sec, 10*ms, "a")
			require.Equal(t, tally{h.Primary: 1, h.NXDomain: 1}, s.clients(2*sec, sec, "corp"), "as on stock")
		}
	})
}

func TestOnlyAResendsAnswerCounts(t *testing.T) {
	for option, other := range map[string]h.Policy{"next SERVFAIL": servfail, "failover NXDOMAIN": denies, "max_connect_attempts 1": closedPort} {
		simulate(t, option, func(t *testing.T) {
			s := newSite(t, plain+"forward . "+second+" "+primary+" {\npolicy round_robin\n"+option+"\n}\nforward . "+fallback,
				h.If(h.FromClient, h.After(600*ms, works), works), h.If(h.FromClient, other, works))
			time.Sleep(sec)
			require.Equal(t, h.Primary, s.ask("host.a"))
			require.NotEmpty(t, s.servers[second].got().tries)
		})
	}
}

func TestOnlyPlainQueriesAreResent(t *testing.T) {
	for name, c := range map[string]struct {
		query *dns.Msg
		tries int
	}{
		"a query":   {h.Query("host.a", dns.TypeA), 3},
		"an update": {new(dns.Msg).SetUpdate("host.a."), 1},
		"a notify":  {new(dns.Msg).SetNotify("host.a."), 1},
		"AXFR":      {new(dns.Msg).SetAxfr("host.a."), 1},
		"IXFR":      {h.Query("host.a", dns.TypeIXFR), 1},
		"TSIG":      {h.Query("host.a", dns.TypeA).SetTsig("key.", dns.HmacSHA256, 300, 1), 1},
	} {
		simulate(t, name, func(t *testing.T) {
			s := newSite(t, plain+toPrimary, h.If(h.FromClient, h.After(sec, works), works))
			time.Sleep(sec)
			_, err := serve(t.Context(), s.handler, c.query, &test.ResponseWriter{})
			require.NoError(t, err)
			require.Len(t, s.servers[primary].got().tries, c.tries)
		})
	}
}

func TestResendsMakeNoCopyRide(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		s := newSite(t, plain+toPrimary)
		s.clients(3*sec, 10*ms, "a") // which earns every resend
		s.servers[primary].set(h.Drop)
		for range 3 {
			go s.ask("host.a")
		}
		time.Sleep(2500 * ms)
		s.servers[primary].set(works)
		require.Equal(t, h.Primary, s.ask("host.a"), "asked after the outage")
	})
}

// A query's tries as on stock keep their fates here, and each resend has one of its own.
func TestResendsOnlyHelp(t *testing.T) {
	better := 0
	for seed := range uint64(40) {
		w := newWorld(seed, "sequential")
		w.limit, w.forwards = 0, strings.Replace(w.forwards, "max_concurrent 25", "", 1)
		stock := w.onStock(t)
		ours, _ := w.onOurs(t, "loopguard { coalesce off }")
		for id, got := range ours.outcomes {
			want, where := stock.outcomes[id], fmt.Sprint("seed ", seed, ", query ", id)
			if got.took == want.took {
				require.Equal(t, want.response, got.response, where)
				continue
			}
			// An earlier response may be one that `next` passes on, to a forward that then takes its own time.
			require.True(t, got.answered() && got.took < want.took || strings.Contains(w.forwards, "next"), "%s: %+v, on stock %+v", where, got, want)
			better++
		}
	}
	require.Greater(t, better, 100)
}

func TestLossIsReportedOnce(t *testing.T) {
	for _, forward := range []string{plain + toPrimary, plain + toBoth, "loopguard { resend off }\n" + toPrimary} {
		for _, share := range []float64{0.04, 0.2} {
			simulate(t, fmt.Sprint(forward, " ", share), func(t *testing.T) {
				s := newSite(t, forward)
				s.clients(10*sec, 100*ms, "a")
				s.clients(10*sec, 20*ms, "a")
				s.servers[primary].set(losing(1, share, works))
				s.clients(4*time.Minute, 20*ms, "a")
				require.Equal(t, []string{primary + " upstream-lossy"}, s.story())
				require.NotContains(t, s.lines()[0].Text, "rate limit")
				require.EqualValues(t, 1, s.metric("upstream_lossy", primary))

				s.clients(100*sec, 20*ms, "a")
				var loss float64
				_, err := fmt.Sscanf(s.lines()[1].Get("loss"), "%f%%", &loss)
				require.NoError(t, err)
				require.InEpsilon(t, 100*share, loss, 0.35, "in the reminder")

				s.servers[primary].set(works)
				time.Sleep(2 * time.Minute)
				require.Equal(t, primary+" ended upstream-lossy", s.story()[2], "with no client to show it")
				require.Zero(t, s.metric("upstream_lossy"))
			})
		}
	}
}

func TestLossAboveARatePointsToALimit(t *testing.T) {
	for _, guard := range []string{plain, remembering, whenDown} {
		for _, gap := range []time.Duration{4300 * time.Microsecond, 2900 * time.Microsecond} {
			simulate(t, fmt.Sprint(guard, gap), func(t *testing.T) {
				s := newSite(t, guard+toPrimary, throttled(193)) // a round rate would be in step with our timers
				s.clients(10*sec, 20*ms, "a")
				s.clients(20*sec, gap, "a")
				require.Equal(t, []string{primary + " upstream-lossy"}, s.story())
				require.Contains(t, s.lines()[0].Text, "rate limit, such as AWS's 1,024 packets", s.lines()[0].Get("loss"))
			})
		}
	}
}

// throttled drops what exceeds a rate, as a cloud's resolver does.
func throttled(perSecond rate.Limit) h.Policy {
	limiter := rate.NewLimiter(perSecond, 10)
	return h.If(func(dns.Question) bool { return limiter.Allow() }, works, h.Drop)
}

func TestWhatIsNotLoss(t *testing.T) {
	for name, up := range map[string]func() h.Policy{
		"slow names":             func() h.Policy { return byZone("b.", h.After(1900*ms, works), works) },
		"names past the timeout": func() h.Policy { return byZone("b.", cachingAfter(2050*ms), works) },
		"a silent zone":          func() h.Policy { return byZone("b.", h.Drop, works) },
		"a failing zone":         func() h.Policy { return byZone("b.", h.After(100*ms, servfail), works) },
		"half a percent":         func() h.Policy { return losing(1, 0.005, works) },
		"one blip": func() h.Policy {
			from := time.Now().Add(10 * sec)
			return h.If(func(dns.Question) bool { return time.Since(from).Abs() < 200*ms }, h.Drop, works)
		},
	} {
		for _, forward := range []string{toPrimary, toBoth} {
			simulate(t, name+" "+forward, func(t *testing.T) {
				s := newSite(t, plain+forward, up())
				s.clients(time.Minute, 20*ms, append(strings.Fields(strings.Repeat("a ", 24)), "b")...)
				require.Empty(t, s.story())
			})
		}
	}
}

// cachingAfter answers every query for a name once that long has passed since the first.
func cachingAfter(delay time.Duration) h.Policy {
	var first sync.Map
	return func(r *dns.Msg, network string) *dns.Msg {
		ready, _ := first.LoadOrStore(r.Question[0].Name, time.Now().Add(delay))
		return h.After(time.Until(ready.(time.Time)), works)(r, network)
	}
}
