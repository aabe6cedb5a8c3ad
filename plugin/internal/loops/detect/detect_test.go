package detect

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// seeds runs fewer of the large networks, which have more replicas to go wrong in each.
func seeds(t *testing.T, sizes []int, test func(t *testing.T, seed uint64, replicas int)) {
	for _, replicas := range sizes {
		for seed := range uint64(max(3, 40/replicas)) {
			t.Run(fmt.Sprintf("%d replicas seed %d", replicas, seed), func(t *testing.T) { test(t, seed, replicas) })
		}
	}
}

func requireVerdicts(t *testing.T, n *network, want []verdict.Key) {
	t.Helper()
	for i, r := range n.replicas {
		if !r.firstRelease {
			require.Equal(t, want, r.verdicts(), "replica %d", i)
		}
	}
}

func only(test func(Probe) bool, then, otherwise upstream) upstream {
	return func(n *network, p Probe, respond func(probe.Reply)) {
		if test(p) {
			then(n, p, respond)
		} else {
			otherwise(n, p, respond)
		}
	}
}

func under(zone string) func(Probe) bool {
	return func(p Probe) bool { return dnsname.Under(p.Zone, zone) }
}

func TestLoopIsProvedAndLifted(t *testing.T) {
	seeds(t, []int{1, 2, 3, 5, 10, 20, 50}, func(t *testing.T, seed uint64, replicas int) {
		n := newNetwork(seed, replicas, answers(ownAnswer, 0))
		n.loss = []float64{0, 0.2 / float64(replicas)}[seed%2] // which ends about a third of all walks
		n.run(5 * time.Second)
		requireVerdicts(t, n, nil)

		n.upstream = sendsBack
		n.traffic(time.Second+time.Duration(seed%2)*10*time.Second, "example.org.", dns.TypeA)
		for _, r := range n.replicas {
			require.NotEmpty(t, r.Plans()[0].Rule("hosta.example.org.", dns.TypeA).Looping, "clients have the fallback")
		}
		n.run(5 * time.Minute)
		requireVerdicts(t, n, wholeLoop)
		for _, r := range n.replicas {
			require.LessOrEqual(t, len(r.reports), 4, r.reports)
		}

		n.upstream = silent
		n.run(5 * time.Minute)
		requireVerdicts(t, n, wholeLoop)

		n.upstream, n.loss = answers(ownAnswer, 0), 0
		n.run(45 * time.Second)
		requireVerdicts(t, n, nil)
	})
}

func TestOneSuspectQueryAlertsEveryReplica(t *testing.T) {
	for seed := range uint64(100) {
		n := newNetwork(seed, 2+int(seed%4), answers(ownAnswer, 0))
		n.run(5 * time.Second)
		n.upstream = sendsBack
		n.replicas[0].Suspect(n.now, Suspect{Forward: "f", Upstream: upstreamAddr, Question: dns.Question{Name: "example.org.", Qtype: dns.TypeA}})
		n.replicas[0].act()
		n.run(2 * time.Second)
		requireVerdicts(t, n, wholeLoop)
	}
}

func TestLoopsThatLoseTheMark(t *testing.T) {
	for name, back := range map[string]upstream{
		"the middle box strips it": func(n *network, p Probe, respond func(probe.Reply)) {
			sendsBack(n, p, func(probe.Reply) { respond(bare) })
		},
		"replies are lost": func(n *network, p Probe, _ func(probe.Reply)) { sendsBack(n, p, func(probe.Reply) {}) },
	} {
		t.Run(name, func(t *testing.T) {
			seeds(t, []int{1, 3, 10}, func(t *testing.T, seed uint64, replicas int) {
				n := newNetwork(seed, replicas, back)
				n.traffic(5*time.Second, "example.org.", dns.TypeA)
				n.run(2 * time.Minute)
				requireVerdicts(t, n, wholeLoop)
			})
		})
	}
}

func TestAmongReplicasOfTheFirstRelease(t *testing.T) {
	seeds(t, []int{2, 5, 10}, func(t *testing.T, seed uint64, replicas int) {
		n := newNetwork(seed, replicas, sendsBack)
		for _, r := range n.replicas[1:] {
			r.firstRelease = true
		}
		n.traffic(3*time.Second, "example.org.", dns.TypeA)
		require.NotEmpty(t, n.replicas[0].verdicts())
		n.run(2 * time.Minute)
		requireVerdicts(t, n, wholeLoop)
	})
}

// replays adds an appliance that looks up each name through the replicas.
func replays(after time.Duration, onlyNew bool, up upstream) upstream {
	known := map[probe.Name]bool{}
	return func(n *network, p Probe, respond func(probe.Reply)) {
		if !known[p.Name] {
			known[p.Name] = onlyNew
			n.after(after, func() { sendsBack(n, p, func(probe.Reply) {}) })
		}
		up(n, p, respond)
	}
}

func TestReplayConvictsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		up      upstream
		onlyNew bool
	}{
		"healthy": {answers(ownAnswer, 15*ms), true}, "slow": {answers(ownAnswer, 1800*ms), true}, "no SOA": {answers(bare, 15*ms), true},
		"failing": {answers(failure, 15*ms), true}, "dead": {silent, true}, "every packet replayed": {answers(ownAnswer, 15*ms), false},
	} {
		for _, after := range []time.Duration{ms, 300 * ms, 2 * time.Second, 20 * time.Second} {
			for _, replicas := range []int{1, 2, 10} {
				n := newNetwork(uint64(replicas), replicas, replays(after, c.onlyNew, c.up))
				n.traffic(5*time.Second, "example.org.", dns.TypeA)
				n.run(10 * time.Minute)
				n.sent = nil
				n.run(5 * time.Minute)
				for _, r := range n.replicas {
					require.Empty(t, r.reports, "%s, replayed after %v among %d", name, after, replicas)
				}
				// Each of 10 rounds has a routine probe of the fallback, and a routine and a hinted one that pass the replicas.
				require.Less(t, len(n.sent), 10*replicas*(2+4*replicas), "%s, replayed after %v among %d: probes feed on each other", name, after, replicas)
			}
		}
	}
}

func TestOneLoopMakesOneReportHoweverSlow(t *testing.T) {
	for _, zone := range []string{".", "corp.example.", strings.Repeat("a.", 6) + "ip6.arpa."} {
		for _, path := range []time.Duration{ms, 300 * ms, 1500 * ms, 2500 * ms} {
			n := newNetwork(1, 1, answers(ownAnswer, 0))
			n.run(5 * time.Second)
			slowly := func(n *network, p Probe, respond func(probe.Reply)) {
				n.after(path, func() { sendsBack(n, p, respond) })
			}
			n.upstream = only(under(zone), slowly, answers(ownAnswer, 0))
			n.traffic(20*time.Second, dns.Fqdn("a.b."+strings.TrimPrefix(zone, ".")), dns.TypePTR)
			n.run(2 * time.Minute)
			require.Equal(t, [][]verdict.Key{{wholeLoop[0].With(zone, verdict.AllTypes)}}, n.replicas[0].reports, "%s with %v on the path", zone, path)
		}
	}
}

func TestLoopBehindAggressiveNSEC(t *testing.T) {
	seeds(t, []int{1, 5}, func(t *testing.T, seed uint64, replicas int) {
		n := newNetwork(seed, replicas, only(func(p Probe) bool { return p.Zone == "." }, answers(ownAnswer, 0), sendsBack))
		n.traffic(time.Second, "example.test.", dns.TypeAAAA)
		n.run(10 * time.Minute)
		requireVerdicts(t, n, wholeLoop)
		for _, r := range n.replicas {
			require.NotContains(t, r.reports, []verdict.Key(nil), "the root probe's replies must not lift it")
		}
		n.upstream = answers(ownAnswer, 0)
		n.run(45 * time.Second)
		requireVerdicts(t, n, nil)
	})
}

func TestNameGoesOnlyWhereItWasSent(t *testing.T) {
	n := newNetwork(1, 3, only(under("corp.example."), sendsBack, answers(ownAnswer, 0)), target("192.0.2.1"))
	n.traffic(5*time.Second, "payroll.corp.example.", dns.TypeA)
	n.run(2 * time.Minute)
	requireVerdicts(t, n, []verdict.Key{wholeLoop[0].With("corp.example.", verdict.AllTypes)})
	for _, p := range n.sent {
		require.True(t, p.Upstream == upstreamAddr || p.Zone == ".", "%+v", p.Key)
	}
}

func TestHealthyUpstreamCostsLittle(t *testing.T) {
	n := newNetwork(1, 1, answers(ownAnswer, 300*ms))
	n.run(5 * time.Minute)
	require.InDelta(t, 2*11, len(n.sent), 2, "one probe for the upstream and the fallback at each interval")
	n.sent = nil
	n.traffic(time.Minute, "example.org.", dns.TypeA)
	require.InDelta(t, suspectBurst+60+2*2, len(n.sent), 3)
	n.run(probe.Window + time.Second)
	require.LessOrEqual(t, len(n.replicas[0].pending), 2)
}

func TestWorkForOthersProbesIsBounded(t *testing.T) {
	n := newNetwork(1, 1, silent)
	d, name := n.replicas[0], probe.Name{Zone: "example.org."}
	handle := func(at time.Duration) Handling {
		handling, _ := d.Arrived(n.now.Add(at), Arrival{Name: name, Type: dns.TypeA, From: netip.AddrFrom16(name.Nonce)})
		return handling
	}
	require.Equal(t, []Handling{Relay, Deny}, []Handling{handle(0), handle(0)}, "the second is a duplicate")
	var walk []Handling
	for range maxRelaysPerNonce {
		name.Hops += 3
		walk = append(walk, handle(0))
	}
	require.Equal(t, append(slices.Repeat([]Handling{Relay}, maxRelaysPerNonce-1), Deny), walk)

	relayed := 0
	name.Upstream = probe.TagOf(upstreamAddr)
	for i := range 60_000 { // a flood, for a minute
		if copy(name.Nonce[:], fmt.Sprint(i)); handle(time.Duration(i)*ms) == Relay {
			relayed++
		}
	}
	require.InDelta(t, relayBurst+60*relaysPerSecond, relayed, 50)
	require.LessOrEqual(t, len(d.relays.recent)+len(d.relays.earlier), 2*relayBurst)
	require.Len(t, d.returners, maxReturners)
	d.Tick(n.now.Add(time.Hour))
	require.Empty(t, d.returners)
}
