package guard

import (
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarder"
	"github.com/loopguard/loopguard/plugin/internal/probe"
	"github.com/loopguard/loopguard/plugin/internal/verdict"
)

// maxRelaying caps the relayed probes that wait for a reply, each of which holds a socket.
const maxRelaying = 256

// takeProbe deals with a query that has a probe's name. If it returns false, the query is an ordinary one.
func (g *Guard) takeProbe(name probe.Name, w dns.ResponseWriter, q dns.Question) (taken bool) {
	g.locked(func() {
		if p := g.pending[name.Nonce]; p != nil {
			// A rewrite that changes the zone or type may send it another way, so that is no proof.
			if taken = p.key.Zone == name.Zone && p.key.Type == q.Qtype; taken {
				g.cameBack(p, name.Hops)
			}
			return
		}
		_, tcp := w.RemoteAddr().(*net.TCPAddr)
		taken = g.relay(name, q, tcp)
	})
	return taken
}

// relay passes on another server's probe, so that it can find its way home through any number of replicas.
func (g *Guard) relay(name probe.Name, q dns.Question, tcp bool) bool {
	first := g.router.Chain().Pick(q.Name, q.Qtype)
	if first == nil || q.Qclass != dns.ClassINET || g.relaying >= maxRelaying {
		return false
	}
	leg, target, ok := relayTarget(first.Path(q), name)
	if !ok {
		return false
	}
	index := g.indexOf[leg.Plan.ID]
	upstream, err := g.router.Prober(index, target.Spec())
	if err != nil {
		return false
	}
	decision := g.relays.Decide(name, time.Now())
	if decision == probe.Ordinary || decision == probe.AnswerOnly {
		return decision == probe.AnswerOnly
	}
	// A probe that was sent to our own upstream and came here is as good a hint as one that we see twice.
	if decision == probe.RelayAndTest || probe.TagOf(target.Spec()) == name.Upstream {
		g.takeHint(index, verdict.Key{Forward: leg.Plan.ID, Upstream: target.Spec(), Zone: name.Zone, Type: q.Qtype}, tcp)
	}
	name.Hops++
	g.release(upstream, name, q.Qtype, tcp)
	return true
}

// release sends a probe that this server does not wait for.
func (g *Guard) release(upstream plugin.Handler, name probe.Name, qtype uint16, tcp bool) {
	g.relaying++
	go func() {
		probe.Send(g.ctx, upstream, name, qtype, tcp)
		g.locked(func() { g.relaying-- })
	}()
}

// alertReplicas is for a proof that came home so soon that it may have missed the other replicas.
// A probe that nobody owns goes round until the limit on relays stops it, and gives each of them a hint.
func (g *Guard) alertReplicas(key verdict.Key, tcp bool) {
	if upstream, err := g.router.Prober(g.indexOf[key.Forward], key.Upstream); err == nil {
		g.release(upstream, probe.NewName(key.Zone, probe.TagOf(key.Upstream), true), key.Type, tcp)
	}
}

// relayTarget picks the upstream for a relayed probe.
//
// Going round a loop that this server has already left out keeps it visible to the others: else
// the first replica to divert would hide it from the rest, and two servers that point at each other
// would flap. But a sender with nowhere else to go is better off using this server, which works.
func relayTarget(path []*forwarder.Leg, name probe.Name) (*forwarder.Leg, corefile.Target, bool) {
	for _, leg := range path {
		for _, target := range slices.Concat(leg.Looping, leg.To) {
			if probe.TagOf(target.Spec()) == name.Upstream {
				return leg, target, true
			}
		}
	}
	leg := path[0]
	choices := leg.To
	if len(leg.Looping) > 0 && (name.HasAlternative || len(leg.To) == 0) {
		choices = leg.Looping
	} else if len(choices) > 0 && leg.Sequential() {
		choices = choices[:1]
	}
	if len(choices) == 0 {
		return nil, corefile.Target{}, false
	}
	return leg, choices[rand.N(len(choices))], true
}
