package guard

import (
	"time"

	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/plugin/internal/probe"
	"github.com/loopguard/loopguard/plugin/internal/report"
	"github.com/loopguard/loopguard/plugin/internal/verdict"
)

const (
	// maxPending leaves room for 100 forwards of 15 upstreams, each probed every second.
	maxPending = 8192
	// A probe that was sent this recently is probably still on its way back.
	freshFor = 500 * time.Millisecond
	fewHops  = 8

	// The search through a name's ancestors waits this long, or three times as long as the first proof took.
	leastSearchDelay = 5 * time.Millisecond
	// Among replicas, one probe's trip says little about the next one's.
	leastRelayedSearchDelay = 150 * time.Millisecond
)

// purpose says what should follow if a probe comes back.
type purpose int

const (
	scheduled purpose = iota // a routine probe, or the check of a verdict
	checking                 // a step in a search
	searching                // a probe under a suspect name: the loop may start anywhere above it
)

type pendingProbe struct {
	key     verdict.Key
	to      string // for metrics
	tcp     bool
	purpose purpose
	sent    time.Time
	reply   verdict.Reply
	looped  bool
}

// send starts one probe. Like all in this file, it needs mu.
func (g *Guard) send(key verdict.Key, tcp bool, why purpose) {
	if !g.exists(key) || len(g.pending) >= maxPending {
		return
	}
	index := g.indexOf[key.Forward]
	target, _, _ := g.forwards[index].Find(key.Upstream)
	upstream, err := g.router.Prober(index, key.Upstream)
	if err != nil {
		g.metrics.CountProbe(target.Addr.String(), report.Unanswered)
		return
	}
	name := probe.NewName(key.Zone, probe.TagOf(key.Upstream), g.router.Chain().Plans[index].HasAlternative(key))
	p := &pendingProbe{key: key, to: target.Addr.String(), tcp: tcp, purpose: why, sent: time.Now()}
	g.pending[name.Nonce], g.latest[key] = p, p

	go func() {
		reply := probe.Send(g.ctx, upstream, name, key.Type, tcp)
		g.locked(func() {
			if p.reply = reply; !p.looped {
				g.scheduleAfterReply(key, reply)
			}
		})
	}()
	// A reply does not end the wait: another replica answers at once, and relays afterwards.
	g.after(probe.Window, func() { g.expire(name.Nonce, p) })
}

// sendIfNew probes what is neither proved nor just being tested.
func (g *Guard) sendIfNew(key verdict.Key, tcp bool, why purpose) {
	// A search cannot count on a scheduled probe, which may have left just before the loop began.
	p := g.latest[key]
	underWay := p != nil && time.Since(p.sent) < freshFor && (p.purpose != scheduled || why != checking)
	if !underWay && !g.ledger.Covers(key) {
		g.send(key, tcp, why)
	}
}

func (g *Guard) expire(nonce probe.Nonce, p *pendingProbe) {
	delete(g.pending, nonce)
	if g.latest[p.key] == p {
		delete(g.latest, p.key)
	}
	if p.looped {
		return
	}
	result := report.Answered
	if p.reply == verdict.Silence {
		result = report.Unanswered
	}
	g.metrics.CountProbe(p.to, result)
	if g.ledger.Observe(p.key, p.reply, p.sent, time.Now()) {
		g.replan()
		g.report()
	}
}

// cameBack takes one of our own probes as proof.
func (g *Guard) cameBack(p *pendingProbe, hops int) {
	// If the upstream has already answered and no guard has relayed it, this is a replay by something that logs queries.
	if p.looped || hops == 0 && p.reply == verdict.Clean || !g.exists(p.key) {
		return
	}
	p.looped = true
	g.metrics.CountProbe(p.to, report.Looped)

	scope, _ := g.forwards[g.indexOf[p.key.Forward]].ScopeOf(p.key.Zone)
	wasFull := g.ledger.Full()
	changed := g.ledger.Convict(verdict.Proof{Key: p.key, TCP: p.tcp, WholeZone: p.key.Zone == scope}, time.Now())
	if changed {
		g.replan()
		if g.ledger.Covers(p.key.With(scope, verdict.AllTypes)) {
			g.report()
		}
		g.reportSoon()
		if p.key.Zone == scope && p.key.Type != verdict.ControlType && hops < fewHops {
			g.alertReplicas(p.key, p.tcp)
		}
		g.after(quickRetest, func() { g.widenAgain(p, scope) })
		g.after(2*quickRetest, func() { g.widenAgain(p, scope) })
	}
	g.scheduleAfterProof(p.key, hops)

	_, isVerdict := g.ledger.TestedBy(p.key)
	switch {
	case p.purpose == searching && p.key.Zone != scope && (changed || wasFull):
		g.search(p, scope, hops)
	case isVerdict:
		g.checkOtherTypes(p.key, p.tcp)
	}
}

// search looks for the shortest suffix that loops. The whole zone comes first, since it is the usual answer.
func (g *Guard) search(p *pendingProbe, scope string, hops int) {
	g.sendIfNew(p.key.With(scope, p.key.Type), p.tcp, checking)
	delay := max(3*time.Since(p.sent), leastSearchDelay)
	if hops > 0 {
		delay = max(delay, leastRelayedSearchDelay)
	}
	g.after(min(delay, probe.Window), func() {
		for zone := dnsname.Parent(p.key.Zone); len(zone) > len(scope); zone = dnsname.Parent(zone) {
			g.sendIfNew(p.key.With(zone, p.key.Type), p.tcp, checking)
		}
		if _, isVerdict := g.ledger.TestedBy(p.key); isVerdict {
			g.checkOtherTypes(p.key, p.tcp)
		}
	})
}

// widenAgain repeats the steps that matter most, since among replicas a few probes in a hundred never find their way home.
func (g *Guard) widenAgain(p *pendingProbe, scope string) {
	if _, isVerdict := g.ledger.TestedBy(p.key); isVerdict {
		g.sendIfNew(p.key.With(scope, p.key.Type), p.tcp, checking)
		g.checkOtherTypes(p.key, p.tcp)
	}
}

// checkOtherTypes finds out whether a loop that is proved for one type holds for all.
func (g *Guard) checkOtherTypes(key verdict.Key, tcp bool) {
	g.sendIfNew(key.With(key.Zone, verdict.RoutineType), tcp, checking)
	g.sendIfNew(key.With(key.Zone, verdict.ControlType), tcp, checking)
}
