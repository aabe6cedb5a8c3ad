package detect

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

const secondAddr = "192.0.2.2:53"

// resolver says how a server treats a query, and how long that takes.
type resolver func(q dns.Question, tcp bool) (advice.DownReason, time.Duration)

func always(reason advice.DownReason, after time.Duration) resolver {
	return func(dns.Question, bool) (advice.DownReason, time.Duration) { return reason, after }
}

var works, dead = always("", 10*ms), always(advice.DownTimeout, clientTimeout)

func byZone(zone string, inside, outside resolver) resolver {
	return func(q dns.Question, tcp bool) (advice.DownReason, time.Duration) {
		if dns.IsSubDomain(zone, q.Name) {
			return inside(q, tcp)
		}
		return outside(q, tcp)
	}
}

// site is one replica with its clients, as package guard runs it.
type site struct {
	*network
	d         *Detector
	resolvers map[string]resolver
	asked     map[string][]string // by checks
	changes   []string            // as the log would have them
	waiting   []func()
	results   map[string]int // who answered, or "failed"
	longest   time.Duration  // of the waits for an answer
	wake      time.Time
	overTCP   bool
}

func newSite(seed uint64, leaveOut bool, up resolver, options []corefile.Option, more ...corefile.Target) *site {
	s := &site{
		network: &network{random: rand.New(rand.NewPCG(seed, 9)), now: time.Unix(1e9, 0)}, d: New(30*time.Second, [32]byte{byte(seed)}),
		resolvers: map[string]resolver{upstreamAddr: up, secondAddr: works, fallbackAddr: works}, asked: map[string][]string{}, results: map[string]int{},
	}
	s.d.SetForwards(s.now, []route.Forward{{
		ID: "f", Zone: ".", Scopes: []string{"."}, Directive: corefile.Forward{Zone: ".", Options: options}, LeaveOutDown: leaveOut,
		Upstreams: append([]corefile.Target{target(upstreamAddr)}, more...), Fallbacks: []corefile.Fallback{{To: []corefile.Target{target(fallbackAddr)}}},
	}})
	s.d.Start(s.now)
	s.act()
	return s
}

func (s *site) send(to string, q dns.Question, tcp bool, done func(advice.DownReason)) {
	reason, took := s.resolvers[to](q, tcp)
	if s.random.Float64() < s.loss {
		reason, took = dead(q, tcp)
	}
	s.after(took, func() { done(reason); s.act() })
}

func (s *site) act() {
	actions, wake := s.d.Flush()
	for _, p := range actions.Send {
		s.send(p.Upstream, p.Name.Query(p.Type).Question[0], p.TCP, func(reason advice.DownReason) {
			s.d.Replied(s.now, p, map[advice.DownReason]probe.Reply{"": ownAnswer, advice.DownRefused: failure, advice.DownServFail: failure}[reason])
		})
	}
	for _, q := range actions.Ask {
		s.asked[q.Upstream] = append(s.asked[q.Upstream], strings.ToLower(q.Msg.Question[0].Name))
		s.send(q.Upstream, q.Msg.Question[0], q.TCP, func(reason advice.DownReason) { s.d.Responded(s.now, q, probe.Failure{Reason: reason}) })
	}
	if down := s.down(); !s.d.Searching() && down != slices.Concat([]string{""}, s.changes)[len(s.changes)] {
		s.changes = append(s.changes, down)
	}
	if !wake.Equal(s.wake) || wake.IsZero() {
		s.wake = wake
		s.after(max(0, wake.Sub(s.now)), func() {
			if s.wake.Equal(wake) {
				s.d.Tick(s.now)
				s.act()
			}
		})
	}
	waiting := s.waiting
	s.waiting = nil
	for _, look := range waiting {
		s.after(0, look)
	}
}

func (s *site) down() string {
	var all []string
	for _, o := range s.d.Plans()[0].Outages {
		all = append(all, o.Upstream+" "+string(o.Reason))
	}
	return strings.Join(all, ", ")
}

// query goes to the first server of its route, as under policy sequential.
func (s *site) query(name string) {
	msg, began, ended, to := new(dns.Msg).SetQuestion(name, dns.TypeA), s.now, false, ""
	failed := map[string]bool{}
	suspect := func(sign Sign) {
		s.d.Suspect(s.now, Suspect{Sign: sign, SentTo: []string{to}, Question: msg.Question[0], TCP: s.overTCP})
	}
	var look func()
	look = func() {
		rule := s.d.Plans()[0].Rule(name, dns.TypeA)
		if rule.First != nil && !failed[rule.First.To[0].Spec()] {
			rule = rule.First
		}
		switch next := rule.To[0].Spec(); {
		case ended:
			return
		case next != to && !failed[next]:
			to = next
			s.send(next, msg.Question[0], s.overTCP, func(reason advice.DownReason) {
				switch {
				case ended || to != next:
				case reason == "":
					ended, s.longest = true, max(s.longest, s.now.Sub(began))
					s.results[to]++
					s.d.Answered(s.now, 0, to, Query{msg, s.overTCP})
				default:
					failed[to] = true
					suspect(Failed)
				}
			})
			for wait := 200 * ms; wait < clientTimeout; wait *= 2 {
				s.after(wait, func() {
					if !ended && to == next && !failed[to] {
						suspect(Slow)
						s.act()
					}
				})
			}
		case failed[to] && (!rule.Replaceable || !s.d.Checking(0, to)):
			ended = true
			s.results["failed"]++
			return
		}
		s.waiting = append(s.waiting, look)
	}
	look()
}

// clients ask for new names under each zone in turn, and it returns who answered.
func (s *site) clients(duration, gap time.Duration, zones ...string) map[string]int {
	s.results, s.longest = map[string]int{}, 0
	for i := range int(duration / gap) {
		s.query(fmt.Sprintf("host%d.%s", s.random.Uint32(), zones[i%len(zones)]))
		s.run(gap)
	}
	return s.results
}

func TestOutageIsReportedAndLeftOut(t *testing.T) {
	for _, reason := range advice.DownReasons {
		broken := always(reason, ms)
		if reason == advice.DownTimeout {
			broken = dead
		}
		for _, gap := range []time.Duration{10 * ms, 130 * ms, 2 * time.Second} {
			for _, leaveOut := range []bool{false, true} {
				t.Run(fmt.Sprint(reason, " ", gap, " ", leaveOut), func(t *testing.T) {
					s := newSite(1, leaveOut, works, nil)
					s.clients(4*time.Second, gap, "example.org.")
					s.resolvers[upstreamAddr] = broken
					got := s.clients(4*time.Second, gap, "example.org.")
					require.Equal(t, []string{upstreamAddr + " " + string(reason)}, s.changes)
					if leaveOut {
						require.Zero(t, got["failed"])
						require.InDelta(t, int(4*time.Second/gap), got[fallbackAddr], 1)
						require.Less(t, s.longest, 1500*ms)
					} else {
						require.Zero(t, got[fallbackAddr])
					}
					s.clients(time.Minute, 10*gap, "example.org.")
					s.resolvers[upstreamAddr] = works
					s.clients(6*time.Second, gap, "example.org.")
					require.Equal(t, []string{upstreamAddr + " " + string(reason), ""}, s.changes)
				})
			}
		}
	}
}

func TestDeadFromTheStart(t *testing.T) {
	for _, broken := range []resolver{dead, always(advice.DownUnreachable, 0), always(advice.DownRefused, ms), always(advice.DownServFail, 900*ms)} {
		s := newSite(1, true, broken, nil, target(secondAddr))
		got := s.clients(4*time.Second, 50*ms, "example.org.")
		require.Len(t, got, 1)
		require.Positive(t, got[secondAddr], "the other upstream serves before the fallback")
		require.Less(t, s.longest, 1800*ms)
	}
}

func TestNoFalseAlarm(t *testing.T) {
	refuses, servfails := always(advice.DownRefused, ms), always(advice.DownServFail, 30*ms)
	noTCP := func(q dns.Question, tcp bool) (advice.DownReason, time.Duration) {
		return map[bool]resolver{true: dead, false: works}[tcp](q, tcp)
	}
	for name, c := range map[string]struct {
		up          resolver
		first, then string // the zones that clients ask for
		loss        float64
		readTimeout string
		tcp         bool
	}{
		"slow":                           {up: always("", 1500*ms), first: "a.", then: "a."},
		"slow, as read_timeout allows":   {up: always("", 3500*ms), first: "a.", then: "a.", readTimeout: "5s"},
		"lossy":                          {up: works, first: "a.", then: "a.", loss: 0.2},
		"lossy both ways":                {up: works, first: "a.", then: "a.", loss: 0.36},
		"lossy and slow":                 {up: always("", 600*ms), first: "a.", then: "a.", loss: 0.2},
		"a silent zone":                  {up: byZone("lame.", dead, works), first: "lame.", then: "lame."},
		"a failing zone, and loss":       {up: byZone("lame.", servfails, works), first: "lame.", then: "lame.", loss: 0.2},
		"a failing top-level name":       {up: byZone("com.", servfails, works), first: "com.", then: "com."},
		"inside only":                    {up: byZone("corp.", works, refuses), first: "corp.", then: "a."},
		"inside only, silent, and lossy": {up: byZone("corp.", works, dead), first: "corp.", then: "a.", loss: 0.2},
		"TCP is blocked":                 {up: noTCP, first: "a.", then: "a.", tcp: true},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(12) {
				gap := []time.Duration{100 * ms, 700 * ms, 5 * time.Second}[seed%3]
				var options []corefile.Option
				if c.readTimeout != "" {
					options = []corefile.Option{{Name: "read_timeout", Args: []string{c.readTimeout}}}
				}
				s := newSite(seed, seed%4 != 0, c.up, options)
				s.overTCP = c.tcp
				s.clients(gap, gap, c.first)
				s.loss = c.loss
				got := s.clients(3*time.Minute, gap, c.then)
				require.Empty(t, s.changes, "seed %d", seed)
				require.Zero(t, got[fallbackAddr])
			}
		})
	}
}

func TestZoneThatGoesLameIsNoOutage(t *testing.T) {
	s := newSite(1, true, works, nil)
	s.clients(time.Second, 50*ms, "lame.")
	s.resolvers[upstreamAddr] = byZone("lame.", dead, works)
	s.clients(time.Minute, 50*ms, "lame.")
	require.Empty(t, s.changes)
}

func TestChecksCostLittle(t *testing.T) {
	for leaveOut, perSecond := range map[bool]int{false: 1, true: 5} {
		s := newSite(1, leaveOut, byZone("lame.", always(advice.DownServFail, ms), works), nil)
		s.clients(time.Minute, 50*ms, "a.")
		require.Empty(t, s.asked, "healthy traffic")
		s.clients(time.Minute, 100*ms, "lame.")
		require.LessOrEqual(t, len(s.asked[upstreamAddr]), 60*perSecond+checkBurst)
		require.Empty(t, s.asked[fallbackAddr])
	}
}

func TestOnlyFallbacksAreJudgedUnasked(t *testing.T) {
	s := newSite(1, true, dead, nil)
	s.run(time.Hour)
	require.Empty(t, s.changes)

	s.resolvers[fallbackAddr] = always(advice.DownRefused, ms)
	s.run(40 * time.Second)
	s.asked = map[string][]string{}
	s.run(10 * time.Minute)
	require.InDelta(t, 20, len(s.asked[fallbackAddr]), 3, "one question in each interval")
	s.resolvers[fallbackAddr] = works
	s.run(40 * time.Second)
	require.Equal(t, []string{fallbackAddr + " refused", ""}, s.changes)
}

func TestAllSilentIsOneReport(t *testing.T) {
	for _, leaveOut := range []bool{false, true} {
		s := newSite(1, leaveOut, works, nil, target(secondAddr))
		s.clients(time.Second, 50*ms, "a.")
		s.resolvers = map[string]resolver{upstreamAddr: dead, secondAddr: dead, fallbackAddr: dead}
		s.clients(4*time.Second, 50*ms, "a.")
		require.Equal(t, []string{upstreamAddr + " timeout, " + secondAddr + " timeout, " + fallbackAddr + " timeout"}, s.changes)
		require.Equal(t, route.Own, s.d.Plans()[0].Rules[0].Source, "they stay in use")
	}
}

func TestStandbyThatRefusesMadeUpNamesStaysUsable(t *testing.T) {
	for _, standby := range []string{secondAddr, fallbackAddr} {
		s := newSite(1, true, works, nil, map[string][]corefile.Target{secondAddr: {target(secondAddr)}}[standby]...)
		s.resolvers[standby] = byZone("corp.", works, always(advice.DownRefused, ms))
		s.clients(5*time.Second, 50*ms, "corp.")
		s.resolvers[upstreamAddr] = dead
		got := s.clients(5*time.Second, 50*ms, "corp.")
		require.Equal(t, map[string]int{standby: 100}, got)
		require.Equal(t, upstreamAddr+" timeout", s.down())
	}
}

func TestStandbyThatNobodyAsksMayRefuse(t *testing.T) {
	s := newSite(1, false, dead, nil, target(secondAddr))
	s.resolvers[secondAddr] = always(advice.DownRefused, ms)
	s.clients(10*time.Second, 200*ms, "a.")
	require.NotEmpty(t, s.asked[secondAddr])
	require.Equal(t, []string{upstreamAddr + " timeout"}, s.changes)
}

func TestInsideNamesStayInsideAfterAColdStart(t *testing.T) {
	s := newSite(1, true, byZone("corp.", works, always(advice.DownRefused, ms)), nil)
	s.clients(10*time.Second, 50*ms, "a.")
	require.Equal(t, upstreamAddr+" refused", s.down(), "so far, it is like one that refuses everything")
	require.Equal(t, map[string]int{upstreamAddr: 20}, s.clients(time.Second, 50*ms, "corp."))
	require.Zero(t, s.clients(time.Minute, 50*ms, "a.")[fallbackAddr])
	require.Len(t, s.changes, 2)
}

func TestUpstreamThatDropsMadeUpNamesReturns(t *testing.T) {
	s := newSite(1, true, dead, nil)
	s.clients(5*time.Second, 50*ms, "gone.")
	s.resolvers[upstreamAddr] = byZone("a.", works, dead)
	s.clients(5*time.Second, 50*ms, "a.")
	require.Equal(t, []string{upstreamAddr + " timeout", ""}, s.changes)
}

func TestCachedRootDenialsHideNoOutage(t *testing.T) {
	s := newSite(1, false, func(q dns.Question, _ bool) (advice.DownReason, time.Duration) {
		if labels := dns.SplitDomainName(q.Name); !slices.Contains(verdict.Witnesses, labels[len(labels)-1]+".") {
			return "", ms
		}
		return advice.DownServFail, ms
	}, nil)
	s.clients(2*time.Minute, 50*ms, "example.org.")
	require.Equal(t, []string{upstreamAddr + " servfail"}, s.changes)
}

func TestQuestionThatComesBackIsRefused(t *testing.T) {
	var s *site
	s = newSite(1, true, func(q dns.Question, tcp bool) (advice.DownReason, time.Duration) {
		if !probe.MayBeChecking(q.Name) {
			require.False(t, s.d.Returned(q), "a client's query for the same name")
			return dead(q, tcp)
		}
		require.True(t, s.d.Returned(q))
		return advice.DownRefused, ms
	}, nil)
	s.clients(time.Minute, 50*ms, "a.")
	require.Equal(t, []string{upstreamAddr + " timeout"}, s.changes, "the refusal is ours")
	require.Nil(t, s.d.Plans()[0].Rules[0].First)
}

// caches answers each name that it has answered before.
func caches(uplink *resolver) resolver {
	known := map[string]bool{}
	return func(q dns.Question, tcp bool) (advice.DownReason, time.Duration) {
		name := strings.ToLower(q.Name)
		if known[name] {
			return "", ms
		}
		reason, took := (*uplink)(q, tcp)
		known[name] = reason == ""
		return reason, took
	}
}

func TestResolverWithOnlyItsCacheLeft(t *testing.T) {
	uplink := works
	s := newSite(1, true, caches(&uplink), nil)
	s.query("printer.lan.")
	s.clients(time.Second, 50*ms, "a.")
	uplink = always(advice.DownServFail, ms)
	got := s.clients(time.Minute, 50*ms, "a.")
	require.Equal(t, []string{upstreamAddr + " servfail"}, s.changes)
	require.Zero(t, got["failed"])
	s.query("printer.lan.")
	s.run(time.Second)
	require.Equal(t, 1, s.results[upstreamAddr], "it keeps the names that it knows")
	uplink = works
	s.clients(5*time.Second, 50*ms, "a.")
	require.Len(t, s.changes, 2)

	s.clients(time.Second, 50*ms, "corp.")
	uplink = byZone("corp.", works, dead)
	s.clients(time.Minute, 50*ms, "a.")
	require.Len(t, s.changes, 2, "it can still resolve inside names")
}

func TestFlappingUpstreamStaysOut(t *testing.T) {
	for _, up := range []time.Duration{time.Second, 4 * time.Second, 20 * time.Second} {
		for _, leaveOut := range []bool{false, true} {
			s := newSite(1, leaveOut, works, nil)
			for range 10 * time.Minute / (up + 4*time.Second) {
				s.resolvers[upstreamAddr] = works
				before := s.clients(up, 200*ms, "a.")
				s.resolvers[upstreamAddr] = dead
				during := s.clients(4*time.Second, 200*ms, "a.")
				require.True(t, !leaveOut || before["failed"]+during["failed"] == 0)
				require.Nil(t, s.d.Plans()[0].Rules[0].First)
			}
			require.LessOrEqual(t, len(s.changes), 9, "up for %v", up)
			s.resolvers[upstreamAddr] = works
			s.clients(time.Minute, 200*ms, "a.")
			require.Empty(t, s.down())
		}
	}
}

func TestHeldDownServerIsBetterThanADeadOne(t *testing.T) {
	s := newSite(1, true, dead, nil)
	for range 4 {
		s.resolvers[fallbackAddr] = works
		s.clients(30*time.Second, 200*ms, "a.")
		s.resolvers[fallbackAddr] = dead
		s.clients(5*time.Second, 200*ms, "a.")
	}
	s.resolvers[fallbackAddr] = works
	s.clients(5*time.Second, 200*ms, "a.")
	require.Contains(t, s.down(), fallbackAddr)
	require.Equal(t, map[string]int{fallbackAddr: 10}, s.clients(2*time.Second, 200*ms, "a."))
}

func TestChecksTellNoServerAnotherOnesNames(t *testing.T) {
	s := newSite(1, true, works, nil, target(secondAddr))
	s.resolvers[secondAddr], s.resolvers[fallbackAddr] = dead, dead
	s.resolvers[upstreamAddr] = byZone("corp.", always("", 900*ms), dead) // slow enough to have its stand-ins checked
	s.clients(time.Minute, 3*time.Second, "corp.")
	for _, other := range []string{secondAddr, fallbackAddr} {
		require.NotEmpty(t, s.asked[other])
		require.NotContains(t, strings.Join(s.asked[other], " "), "corp.")
	}
}

func TestPausedProcessConvictsNobody(t *testing.T) {
	s := newSite(1, true, always("", 300*ms), nil)
	s.query("a.")
	s.run(250 * ms)
	require.True(t, s.d.Checking(0, upstreamAddr))
	s.d.Tick(s.now.Add(time.Minute))
	require.Empty(t, s.down())
}

func TestOutageSurvivesAReloadAndYieldsToAProof(t *testing.T) {
	s := newSite(1, true, dead, nil)
	s.clients(3*time.Second, 50*ms, "a.")
	next := New(time.Second, [32]byte{})
	next.Adopt(s.d)
	next.SetForwards(s.now, s.d.forwards)
	require.Equal(t, route.GeneralFallback, next.Plans()[0].Rules[0].Source)

	next.Tick(s.now)
	actions, _ := next.Flush()
	require.NotEmpty(t, actions.Ask, "the reload may be the fix")

	next.ledger.Convict(verdict.Proof{Key: wholeLoop[0], WholeZone: true}, s.now)
	next.replan(s.now)
	require.Empty(t, next.Plans()[0].Outages)
	require.NotEmpty(t, s.down(), "the old detector is untouched")
}
