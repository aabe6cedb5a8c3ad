package detect

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"sort"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

const (
	upstreamAddr = "10.96.0.10:53"
	fallbackAddr = "192.0.2.53:53"
	ms           = time.Millisecond
)

var (
	ownAnswer = probe.Reply{Kind: verdict.Clean, Own: true}
	bare      = probe.Reply{Kind: verdict.Clean}
	failure   = probe.Reply{Kind: verdict.Failure}
	wholeLoop = []verdict.Key{{Forward: "f", Upstream: upstreamAddr, Zone: "."}}
)

// upstream deals with a probe, and may call respond.
type upstream func(n *network, p Probe, respond func(probe.Reply))

func answers(reply probe.Reply, after time.Duration) upstream {
	return func(n *network, _ Probe, respond func(probe.Reply)) { n.after(after, func() { respond(reply) }) }
}

func silent(*network, Probe, func(probe.Reply)) {}

// sendsBack gives the probe to any replica, as a Service address does.
func sendsBack(n *network, p Probe, respond func(probe.Reply)) {
	n.replicas[n.random.IntN(len(n.replicas))].arrive(p, respond)
}

type event struct {
	at time.Time
	do func()
}

// network is replicas with one upstream, on a clock of its own. It loses and delays packets as its seed says.
type network struct {
	random   *rand.Rand
	now      time.Time
	queue    []event
	replicas []*replica
	upstream upstream
	loss     float64
	delay    time.Duration // of a packet, on average
	sent     []Probe
}

type replica struct {
	*Detector
	net     *network
	wake    time.Time
	queries uint64
	// firstRelease answers another's probe at once, and relays it afterwards.
	firstRelease bool
	// reports are the sets of verdicts that the log would have shown.
	reports    [][]verdict.Key
	unreported bool
}

func target(addr string) corefile.Target { return corefile.ParseTarget(addr, corefile.Position{}) }

func newNetwork(seed uint64, replicas int, up upstream, more ...corefile.Target) *network {
	n := &network{random: rand.New(rand.NewPCG(seed, 7)), now: time.Unix(1e9, 0), upstream: up, delay: ms / 5}
	for i := range replicas {
		r := &replica{Detector: New(30*time.Second, [32]byte{byte(i), byte(seed), byte(seed >> 8)}), net: n}
		n.replicas = append(n.replicas, r)
		n.after(time.Duration(n.random.IntN(200))*ms, func() {
			r.Start(n.now)
			r.act()
		})
		r.SetForwards(n.now, []route.Forward{{
			ID: "f", Zone: ".", Scopes: []string{"."}, Directive: corefile.Forward{Zone: "."},
			Upstreams: append([]corefile.Target{target(upstreamAddr)}, more...), Fallbacks: []corefile.Fallback{{To: []corefile.Target{target(fallbackAddr)}}},
		}})
	}
	return n
}

func (n *network) after(wait time.Duration, do func()) {
	at := n.now.Add(wait)
	n.queue = slices.Insert(n.queue, sort.Search(len(n.queue), func(i int) bool { return n.queue[i].at.After(at) }), event{at, do})
}

func (n *network) run(duration time.Duration) {
	end := n.now.Add(duration)
	for len(n.queue) > 0 && !n.queue[0].at.After(end) {
		next := n.queue[0]
		n.now, n.queue = next.at, n.queue[1:]
		next.do()
	}
	n.now = end
}

func (n *network) packet(arrive func()) {
	if n.random.Float64() >= n.loss {
		n.after(n.delay/2+time.Duration(n.random.Int64N(int64(n.delay))), arrive)
	}
}

// exchange calls done once: with the reply, or with silence.
func (n *network) exchange(p Probe, done func(probe.Reply)) {
	n.sent = append(n.sent, p)
	ended := false
	end := func(reply probe.Reply) {
		if !ended {
			ended = true
			done(reply)
		}
	}
	n.after(probe.Window, func() { end(probe.Reply{}) })
	up := n.upstream
	if p.Upstream != upstreamAddr {
		up = answers(ownAnswer, 0)
	}
	n.packet(func() { up(n, p, func(reply probe.Reply) { n.packet(func() { end(reply) }) }) })
}

// traffic has each replica that still uses the upstream suspect a new name under zone, five times a second, among 200 queries a second.
func (n *network) traffic(duration time.Duration, zone string, qtype uint16) {
	for range duration / (200 * ms) {
		for _, r := range n.replicas {
			q := dns.Question{Name: "host" + string(rune('a'+n.random.IntN(26))) + "." + zone, Qtype: qtype}
			if len(r.Plans()[0].Rule(q.Name, qtype).Looping) == 0 {
				r.queries += queriesPerProbe / 5
				r.Suspect(n.now, Suspect{Sign: Slow, Forward: "f", Upstream: upstreamAddr, Question: q, Queries: r.queries})
				r.act()
			}
		}
		n.run(200 * ms)
	}
}

// act and arrive do as package guard does.
func (r *replica) act() {
	actions, wake := r.Flush()
	for _, p := range actions.Send {
		r.net.exchange(p, func(reply probe.Reply) {
			r.Replied(r.net.now, p, reply)
			r.act()
		})
	}
	if r.unreported = r.unreported || actions.Replan; r.unreported && !r.Searching() {
		if r.unreported = false; len(r.reports) > 0 || len(r.verdicts()) > 0 {
			r.reports = append(r.reports, r.verdicts())
		}
	}
	if !wake.Equal(r.wake) || wake.IsZero() {
		r.wake = wake
		r.net.after(max(0, wake.Sub(r.net.now)), func() {
			if r.wake.Equal(wake) {
				r.Tick(r.net.now)
				r.act()
			}
		})
	}
}

func (r *replica) arrive(p Probe, respond func(probe.Reply)) {
	r.Seen(r.net.now, p.Name, p.Type)
	handling, relayed := r.Arrived(r.net.now, Arrival{Name: p.Name, Type: p.Type, From: netip.MustParseAddr("10.0.0.1")})
	r.act()
	switch {
	case handling == Forward:
		r.net.exchange(p, respond)
	case handling == Relay && r.firstRelease:
		respond(bare)
		r.net.exchange(relayed, func(probe.Reply) {})
	case handling == Relay:
		r.net.exchange(relayed, func(reply probe.Reply) { respond(probe.Read(probe.Answer(p.Name.Query(p.Type), reply))) })
	default:
		respond(probe.Reply{Kind: verdict.Clean, Marked: handling == Mark})
	}
}

func (r *replica) verdicts() []verdict.Key { return r.Plans()[0].Verdicts }
