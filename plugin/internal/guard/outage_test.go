package guard

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

var faults = map[string]h.Policy{"timeout": h.Drop, "unreachable": closedPort, "servfail": servfail, "refused": refuses}

func byZone(zone string, inside, outside h.Policy) h.Policy {
	return h.If(h.Under(zone), inside, outside)
}

func losing(seed uint64, share float64, policy h.Policy) h.Policy {
	var mu sync.Mutex
	dice := rand.New(rand.NewPCG(seed, 9))
	return h.If(func(dns.Question) bool {
		mu.Lock()
		defer mu.Unlock()
		return dice.Float64() < share
	}, h.Drop, policy)
}

// limited takes so many queries in each second.
func limited(perSecond int, policy, past h.Policy) h.Policy {
	var mu sync.Mutex
	used := map[int64]int{}
	return h.If(func(dns.Question) bool {
		mu.Lock()
		defer mu.Unlock()
		used[time.Now().Unix()]++
		return used[time.Now().Unix()] <= perSecond
	}, policy, past)
}

func TestOutageIsReportedAndRoutedRound(t *testing.T) {
	for reason, broken := range faults {
		for _, gap := range []time.Duration{10 * ms, 130 * ms, 2 * sec} {
			for _, guard := range []string{reporting, whenDown} {
				simulate(t, fmt.Sprint(reason, " ", gap, " ", guard == whenDown), func(t *testing.T) {
					s := newSite(t, guard+toPrimary)
					s.clients(4*sec, gap, "example.org")
					s.servers[primary].set(broken)
					got := s.clients(8*sec, gap, "example.org")
					require.Equal(t, []string{primary + " " + reason}, s.story())
					if guard == whenDown {
						require.Equal(t, tally{h.Fallback: int(8 * sec / gap)}, got)
						require.LessOrEqual(t, s.longest, map[bool]time.Duration{true: 1350 * ms, false: 20 * ms}[reason == "timeout"])
						s.clients(4*sec, gap, "example.org")
						require.LessOrEqual(t, s.longest, 60*ms, "a head start, and the fallback's own time")
					} else {
						require.Zero(t, got[h.Fallback])
					}
					s.clients(time.Minute, 10*gap, "example.org")
					s.servers[primary].set(works)
					require.Equal(t, tally{h.Primary: int(4 * sec / gap)}, s.clients(4*sec, gap, "example.org"), "from its first answer")
					require.Equal(t, []string{primary + " " + reason, primary + " ended"}, s.story())
				})
			}
		}
	}
}

func TestDeadFromTheStart(t *testing.T) {
	for name, broken := range map[string]h.Policy{"silent": h.Drop, "closed": closedPort, "refusing": refuses, "failing slowly": h.After(900*ms, servfail)} {
		for _, options := range []string{"policy sequential", "policy random", "max_connect_attempts 1", "max_connect_attempts 0"} {
			simulate(t, name+" "+options, func(t *testing.T) {
				s := newSite(t, whenDown+toBoth+" {\n"+options+"\n}", broken)
				require.Equal(t, tally{h.Second: 80}, s.clients(4*sec, 50*ms, "a"), "the other upstream serves before the fallback")
				require.Less(t, s.longest, 1900*ms)

				s = newSite(t, whenDown+toPrimary+" {\n"+options+"\n}", broken)
				require.Equal(t, tally{h.Fallback: 80}, s.clients(4*sec, 50*ms, "a"))
				require.Less(t, s.longest, 1900*ms)
			})
		}
	}
}

func TestBothUpstreamsDieAtOnce(t *testing.T) {
	for reason, broken := range faults {
		simulate(t, reason, func(t *testing.T) {
			s := newSite(t, whenDown+sequential)
			s.clients(sec, 50*ms, "a")
			s.servers[primary].set(broken)
			s.servers[second].set(broken)
			require.Equal(t, tally{h.Fallback: 80}, s.clients(4*sec, 50*ms, "a"))
			require.Less(t, s.longest, 1900*ms)
		})
	}
}

func TestNoFalseAlarm(t *testing.T) {
	noTCP := func(r *dns.Msg, network string) *dns.Msg {
		return map[string]h.Policy{"tcp": h.Drop, "udp": works}[network](r, network)
	}
	for name, c := range map[string]struct {
		up          h.Policy
		first, then string // the zones that clients ask for
		loss        float64
		options     string
		tcp         bool
	}{
		"slow":                            {up: h.After(1500*ms, works), first: "a", then: "a"},
		"slow, as read_timeout allows":    {up: h.After(3500*ms, works), first: "a", then: "a", options: "read_timeout 5s"},
		"slow for one zone":               {up: byZone("far.", h.After(1800*ms, works), works), first: "a", then: "far"},
		"lossy":                           {up: works, first: "a", then: "a", loss: 0.2},
		"lossy and slow":                  {up: h.After(600*ms, works), first: "a", then: "a", loss: 0.1},
		"a silent zone":                   {up: byZone("lame.", h.Drop, works), first: "lame", then: "lame"},
		"a failing zone, and loss":        {up: byZone("lame.", servfail, works), first: "lame", then: "lame", loss: 0.2},
		"a failing top-level name":        {up: byZone("com.", servfail, works), first: "com", then: "com"},
		"inside only":                     {up: byZone("corp.", works, refuses), first: "corp", then: "a"},
		"inside only, and silent":         {up: byZone("corp.", works, h.Drop), first: "corp", then: "a"},
		"only its own hosts":              {up: h.If(func(q dns.Question) bool { return h.FromClient(q) && h.Under("corp.")(q) }, works, refuses), first: "corp", then: "a"},
		"TCP is blocked for a TCP client": {up: noTCP, first: "a", then: "a", tcp: true},
	} {
		for seed := range uint64(9) {
			simulate(t, fmt.Sprint(name, " ", seed), func(t *testing.T) {
				gap := []time.Duration{100 * ms, 700 * ms, 5 * sec}[seed%3]
				s := newSite(t, []string{reporting, whenDown, remembering}[seed/3]+toPrimary+" {\n"+c.options+"\n}", c.up)
				s.overTCP = c.tcp
				s.clients(gap, gap, c.first)
				s.servers[primary].set(losing(seed, c.loss, c.up))
				require.Zero(t, s.clients(3*time.Minute, gap, c.then)[h.Fallback])
				require.NotContains(t, fmt.Sprint(s.lines()), "upstream-down")
				require.True(t, c.loss > 0 || len(s.lines()) == 0, s.lines())
			})
		}
	}
}

// docs/upstream-down.md states this bound.
func TestOwnTrafficIsBounded(t *testing.T) {
	const minutes = 4
	for name, up := range map[string]func(perSecond int) h.Policy{
		"healthy":          func(int) h.Policy { return works },
		"far":              func(int) h.Policy { return h.After(600*ms, works) },
		"slow for clients": func(int) h.Policy { return h.If(h.FromClient, h.After(1800*ms, works), works) },
		"lame":             func(int) h.Policy { return h.If(h.FromClient, servfail, works) },
		"lame and silent":  func(int) h.Policy { return h.If(h.FromClient, h.Drop, works) },
		"half lame":        func(int) h.Policy { return byZone("b.", servfail, works) },
		"lossy":            func(int) h.Policy { return losing(1, 0.3, works) },
		"dead":             func(int) h.Policy { return h.Drop },
		"inside only":      func(int) h.Policy { return byZone("a.", works, h.Drop) },
		"limit, refuses":   func(n int) h.Policy { return limited(n*3/4, works, refuses) },
		"limit, drops":     func(n int) h.Policy { return limited(n*3/4, works, h.Drop) },
	} {
		for _, perSecond := range []int{4, 25} {
			for _, guard := range []string{reporting, whenDown} {
				simulate(t, fmt.Sprint(name, " ", perSecond, " ", guard == whenDown), func(t *testing.T) {
					s := newSite(t, guard+toPrimary, up(perSecond))
					time.Sleep(sec)
					s.clients(minutes*time.Minute, sec/time.Duration(perSecond), "a", "b")
					got := s.servers[primary].got()
					checks, probes := len(got.checks), len(got.probes)
					queries, own := minutes*60*perSecond, checks+probes-(2*minutes+1)
					t.Logf("%s, %d queries: %d checks and %d probes, %.1f%% beyond the routine probe", name, queries, checks, probes, 100*float64(own)/float64(queries))
					if name == "healthy" || name == "far" {
						require.LessOrEqual(t, own, 1)
					}
					require.LessOrEqual(t, own, 40+10*minutes+queries*3/100)
				})
			}
		}
	}
}

func TestUpstreamThatIsNearItsLimitLosesNothing(t *testing.T) {
	for _, guard := range []string{reporting, whenDown} {
		simulate(t, fmt.Sprint(guard == whenDown), func(t *testing.T) {
			s := newSite(t, guard+toPrimary, limited(5, h.After(300*ms, works), refuses))
			require.Equal(t, tally{h.Primary: 240}, s.clients(time.Minute, 250*ms, "a"))
		})
	}
}

func TestOutageIsFoundAmidALameZone(t *testing.T) {
	for reason, broken := range faults {
		simulate(t, reason, func(t *testing.T) {
			s := newSite(t, whenDown+toPrimary, byZone("lame.", servfail, works))
			s.clients(time.Minute, 10*ms, "a", "b", "lame")
			s.servers[primary].set(broken)
			require.GreaterOrEqual(t, s.clients(2*sec, 10*ms, "a")[h.Fallback], 197)
			require.Less(t, s.longest, 1500*ms)
		})
	}
}

func TestResolverThatHasLostItsUplink(t *testing.T) {
	for reason, broken := range faults {
		for _, insideTakes := range []time.Duration{ms, 300 * ms} {
			simulate(t, fmt.Sprint(reason, " ", insideTakes), func(t *testing.T) {
				s := newSite(t, whenDown+toPrimary, nil, nil, byZone("corp.", denies, h.AnswerAs(h.Fallback)))
				s.clients(sec, 50*ms, "a")
				s.servers[primary].set(byZone("corp.", h.After(insideTakes, works), broken))
				require.Equal(t, tally{h.Fallback: 100}, s.clients(5*sec, 50*ms, "a"))
				require.Equal(t, tally{h.Primary: 3000, h.Fallback: 1000}, s.clients(200*sec, 50*ms, "corp", "corp", "corp", "a"))
				require.Equal(t, []string{primary + " " + reason}, s.story())

				s.servers[primary].set(works)
				require.Equal(t, tally{h.Primary: 400}, s.clients(20*sec, 50*ms, "a"))
				require.Equal(t, []string{primary + " " + reason, primary + " ended"}, s.story())
			})
		}
	}
}

func TestPauseIsForgivenAtOnce(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		s := newSite(t, whenDown+toPrimary, nil, nil, denies)
		for range 10 {
			require.Equal(t, tally{h.Primary: 40}, s.clients(4*sec, 100*ms, "corp"))
			resumes := time.Now().Add(1500 * ms)
			s.servers[primary].set(func(r *dns.Msg, network string) *dns.Msg { return h.After(time.Until(resumes), works)(r, network) })
			s.clients(1500*ms, 100*ms, "corp")
			require.Zero(t, s.metric("upstream_down"))
		}
	})
}

func TestOnlyFallbacksAreJudgedUnasked(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		s := newSite(t, whenDown+toPrimary, h.Drop)
		time.Sleep(time.Hour)
		require.Empty(t, s.story())

		s.servers[fallback].set(refuses)
		time.Sleep(40 * sec)
		s.servers[fallback].got()
		time.Sleep(10 * time.Minute)
		require.Empty(t, s.servers[fallback].got().checks, "nothing is sent to find out if it is up")
		s.servers[fallback].set(works)
		time.Sleep(40 * sec)
		story := s.story()
		require.Equal(t, []string{fallback + " refused", fallback + " ended"}, []string{story[0], story[len(story)-1]})
	})
}

func TestAllSilentIsOneReport(t *testing.T) {
	for _, guard := range []string{reporting, whenDown} {
		simulate(t, fmt.Sprint(guard == whenDown), func(t *testing.T) {
			s := newSite(t, guard+sequential)
			s.clients(sec, 50*ms, "a")
			for _, server := range s.servers {
				server.set(h.Drop)
			}
			s.clients(8*sec, 50*ms, "a")
			require.Equal(t, []string{primary + " timeout", second + " timeout", fallback + " timeout"}, s.story())
			for _, line := range s.lines() {
				require.Equal(t, "own-way-out", line.Get("cause"))
			}
			s.servers[second].set(h.AnswerAs(h.Second))
			require.Equal(t, h.Second, s.ask("a"), "they stay in use")
		})
	}
}

func TestStandbyThatKnowsOnlyInsideNames(t *testing.T) {
	for standby, forward := range map[string]string{second: sequential, fallback: toPrimary} {
		simulate(t, standby, func(t *testing.T) {
			inside := map[string]h.Policy{standby: byZone("corp.", h.AnswerAs(h.Private), refuses)}
			s := newSite(t, whenDown+forward, nil, inside[second], inside[fallback])
			s.clients(5*sec, 50*ms, "corp")
			s.servers[primary].set(h.Drop)
			require.Equal(t, tally{h.Private: 100}, s.clients(5*sec, 50*ms, "corp"))
			require.EqualValues(t, 1, s.metric("upstream_down"))
		})
	}
	simulate(t, "is not called down while nobody asks it", func(t *testing.T) {
		s := newSite(t, reporting+toBoth+" {\npolicy sequential\nmax_connect_attempts 1\n}", h.Drop, refuses)
		s.clients(10*sec, 200*ms, "a")
		require.NotEmpty(t, s.servers[second].got().checks)
		require.Equal(t, []string{primary + " timeout"}, s.story())
	})
}

func TestInsideNamesStayInsideAfterAColdStart(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		s := newSite(t, whenDown+toPrimary, byZone("corp.", works, refuses))
		s.clients(10*sec, 50*ms, "a")
		require.Equal(t, []string{primary + " refused"}, s.story(), "so far, it is like one that refuses everything")
		require.Equal(t, tally{h.Primary: 20}, s.clients(sec, 50*ms, "corp"))
		require.Zero(t, s.clients(time.Minute, 50*ms, "a")[h.Fallback])
		require.Len(t, s.story(), 2)
	})
}

func TestUpstreamThatComesBackDroppingMadeUpNames(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		s := newSite(t, whenDown+toPrimary)
		s.clients(sec, 50*ms, "a")
		s.servers[primary].set(h.Drop)
		s.clients(5*sec, 50*ms, "a")
		s.servers[primary].set(h.If(h.FromClient, works, h.Drop))
		require.Equal(t, tally{h.Primary: 700}, s.clients(70*sec, 100*ms, "a"))
		require.Equal(t, []string{primary + " timeout", primary + " ended"}, s.story())
	})
}

func TestRoutineProbeHidesNoOutage(t *testing.T) {
	isRoutine := func(q dns.Question) bool { return dns.CountLabel(q.Name) == 2 && strings.Contains(q.Name, ".lg") }
	for name, probes := range map[string]h.Policy{"denied from a cache": denies, "always refused": refuses} {
		simulate(t, name, func(t *testing.T) {
			s := newSite(t, reporting+toPrimary, h.If(isRoutine, probes, works))
			s.clients(sec, 50*ms, "example.org")
			s.servers[primary].set(h.If(isRoutine, probes, servfail))
			s.clients(2*time.Minute, 50*ms, "example.org")
			require.Equal(t, []string{primary + " servfail"}, s.story())
		})
	}
}

func TestReasonFollowsTheFault(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		s := newSite(t, whenDown+toPrimary, h.Drop)
		s.clients(5*sec, 50*ms, "a")
		s.servers[primary].set(refuses)
		s.clients(5*sec, 50*ms, "a")
		require.Equal(t, []string{primary + " timeout", primary + " refused"}, s.story())
	})
}

func TestFlappingUpstreamCostsNoQueryAndFewLines(t *testing.T) {
	for _, up := range []time.Duration{sec, 4 * sec, 20 * sec} {
		simulate(t, fmt.Sprint(up), func(t *testing.T) {
			s := newSite(t, whenDown+toPrimary)
			for range 10 * time.Minute / (up + 4*sec) {
				s.servers[primary].set(works)
				require.Equal(t, tally{h.Primary: int(up / (200 * ms))}, s.clients(up, 200*ms, "a"))
				s.servers[primary].set(h.Drop)
				require.Equal(t, tally{h.Fallback: 20}, s.clients(4*sec, 200*ms, "a"))
				require.Less(t, s.longest, 1500*ms)
				require.EqualValues(t, 1, s.metric("upstream_down"))
			}
			require.LessOrEqual(t, len(s.story()), 2*(4+11))
		})
	}
}

func TestChecksTellNoServerAnotherOnesNames(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		s := newSite(t, whenDown+sequential, nil, h.Drop, h.Drop)
		s.clients(sec, 100*ms, "corp")
		s.servers[primary].set(byZone("corp.", h.After(1200*ms, works), h.Drop)) // slow enough to have its stand-ins checked
		s.clients(time.Minute, 3*sec, "corp")
		for _, other := range []traffic{s.servers[second].got(), s.servers[fallback].got()} {
			require.NotEmpty(t, other.checks)
			require.NotContains(t, fmt.Sprint(other), "corp.")
		}
	})
}

func TestOutageSurvivesAReloadAndYieldsToAProof(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		s := newSite(t, reporting+toPrimary, h.Drop)
		s.clients(8*sec, 50*ms, "a")
		s.load(whenDown + toPrimary)
		require.Equal(t, tally{h.Fallback: 2}, s.clients(sec, 500*ms, "a"))
		require.LessOrEqual(t, s.longest, 60*ms)

		s.servers[primary].set(s.comeBack)
		s.clients(5*sec, 50*ms, "a")
		require.Zero(t, s.metric("upstream_down"))
		require.Contains(t, s.lines()[len(s.lines())-1].Text, "has turned out to lead back")
	})
}

func TestLimitBoundsSockets(t *testing.T) {
	for _, guard := range []string{reporting, whenDown} {
		simulate(t, fmt.Sprint(guard == whenDown), func(t *testing.T) {
			s := newSite(t, guard+toPrimary+" {\nmax_concurrent 50\n}")
			s.clients(sec, 50*ms, "a")
			s.servers[primary].set(h.Drop)
			s.clients(4*sec, 3*ms, "a")
			if got := s.clients(9*sec, 3*ms, "a"); guard == whenDown {
				require.Equal(t, tally{h.Fallback: 3000}, got, "head starts leave room")
			}
			require.Equal(t, 50, s.sockets.peak)
		})
	}
}

func TestQueriesThatWaitForASlotAreRescued(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		s := newSite(t, whenDown+toPrimary+" {\nmax_concurrent 1000\n}")
		s.clients(sec, 50*ms, "a")
		s.servers[primary].set(h.Drop)
		got := s.clients(3*sec, 1500*time.Microsecond, "a")
		require.Equal(t, tally{h.Fallback: 2000 - got["REFUSED"], "REFUSED": got["REFUSED"]}, got)
		require.Less(t, got["REFUSED"], 50, "only while the waiting queries move")
		require.Less(t, s.longest, 1500*ms)
		require.Equal(t, 1000, s.sockets.peak)
	})
}

func TestFailuresThatWaitForACheckFillNoSlots(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		s := newSite(t, whenDown+toPrimary+" {\nmax_concurrent 50\n}", h.If(h.FromClient, byZone("lame.", servfail, works), h.After(150*ms, works)))
		time.Sleep(sec)
		require.Equal(t, tally{h.ServFail: 4000, h.Primary: 1000}, s.clients(5*sec, ms, "lame", "lame", "lame", "lame", "a"))
	})
}

func TestNoQueryWaitsOnTheGuard(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		s := newSite(t, whenDown+toPrimary)
		s.clients(sec, 50*ms, "a")
		s.mu.Lock()
		s.stalled = make(chan struct{}) // as when nobody reads the log's pipe
		s.mu.Unlock()
		defer close(s.stalled)
		for range 2 {
			s.servers[primary].set(h.Drop)
			require.Equal(t, tally{h.Fallback: 1000}, s.clients(10*sec, 10*ms, "a"))
			s.servers[primary].set(works)
			require.Equal(t, tally{h.Primary: 1000}, s.clients(10*sec, 10*ms, "a"))
			require.Equal(t, h.NXDomain, s.ask(fmt.Sprintf("lg%032x-00000000.example.org.", time.Now().Unix())), "another replica's probe")
		}
		require.Len(t, s.story(), 1, "the guard is still writing its first line")
	})
}

// The log and the gauge must say what clients see, whatever the options.
func TestOutlookIsTrue(t *testing.T) {
	for reason, broken := range faults {
		for _, guard := range []string{reporting, whenDown, "loopguard\n"} {
			for _, forwards := range []string{
				toPrimary, toBoth, sequential,
				"forward . " + second + " " + primary + " {\npolicy round_robin\nfailover SERVFAIL\n}",
				toBoth + " {\npolicy sequential\nfailover REFUSED\n}",
				toBoth + " {\npolicy sequential\nmax_fails 0\nmax_connect_attempts 1\n}",
				toPrimary + " {\nnext SERVFAIL\n}\nforward . " + second,
				"forward a " + primary + " {\nnext SERVFAIL REFUSED\n}\nforward . " + second,
				toPrimary + " {\nnext SERVFAIL\n}",
			} {
				simulate(t, fmt.Sprint(reason, " ", guard, forwards), func(t *testing.T) {
					s := newSite(t, guard+forwards, broken)
					s.clients(20*sec, 100*ms, "a")
					got := s.clients(10*sec, 100*ms, "a")
					answered := got[h.Second] + got[h.Fallback]
					require.Equal(t, []string{primary + " " + reason}, s.story())
					line := s.lines()[0]
					require.Equal(t, map[bool]string{true: "answered", false: "failing"}[answered == 100], line.Get("clients"), "%v: %s", got, line)
					require.Equal(t, answered > 0, s.metric("usable_upstreams", line.Get("zone")) > 0, got)
					require.Equal(t, got[h.Fallback] > 0, s.metric("fallback_active") > 0, got)
					require.Equal(t, got[h.Second] > 0, strings.Contains(line.Get("using"), second), line)
					if answered == 100 {
						require.NotRegexp(t, "not moved|ueries fail", line.Text)
					}
				})
			}
		}
	}
}
