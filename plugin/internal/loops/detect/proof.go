package detect

import (
	"slices"
	"time"

	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// replyPatience is how long a probe that came back waits for its reply before it is sent
// again. A slow upstream has mostly answered by then, and a client that waits 2 s can still be served.
const replyPatience = time.Second

type purpose int

const (
	scheduled purpose = iota
	suspected
	widening // a step in the search for a loop's extent
)

// pending is a probe that may still come back. A reply does not end that: an older
// release, in another replica, answers at once and relays afterwards.
type pending struct {
	Probe
	purpose       purpose
	sent, expires time.Time

	reply    probe.Reply
	replied  bool      // or given up on, in which case reply is silence
	cameBack time.Time // zero if it has not
	again    bool      // it has been sent a second time
	proved   bool

	news bool          // its search began with a new verdict
	then []verdict.Key // to widen from, if this probe proves nothing
}

func (d *Detector) find(nonce probe.Nonce) *pending {
	if i := slices.IndexFunc(d.pending, func(p *pending) bool { return p.Name.Nonce == nonce }); i >= 0 {
		return d.pending[i]
	}
	return nil
}

func (d *Detector) newProbe(key verdict.Key, tcp bool) Probe {
	name := probe.Name{Zone: key.Zone, Upstream: probe.TagOf(key.Upstream), HasAlternative: d.plans[d.plans.Index(key.Forward)].HasAlternative(key)}
	_, _ = d.random.Read(name.Nonce[:]) // it cannot fail
	return Probe{Key: key, Name: name, TCP: tcp}
}

func (d *Detector) send(now time.Time, key verdict.Key, tcp bool, why purpose) *pending {
	if len(d.pending) >= maxPending {
		return nil
	}
	p := &pending{Probe: d.newProbe(key, tcp), purpose: why, sent: now, expires: now.Add(probe.Window)}
	p.Routine = why == scheduled && !d.ledger.Covers(key)
	d.pending, d.actions.Send = append(d.pending, p), append(d.actions.Send, p.Probe)
	d.wakeAt(p.expires)
	return p
}

// asking returns the probe for key that waits for its reply, if any. A scheduled
// one does not count, since it may have left just before the loop began.
func (d *Detector) asking(key verdict.Key) *pending {
	if i := slices.IndexFunc(d.pending, func(p *pending) bool { return p.Key == key && p.purpose != scheduled && !p.replied }); i >= 0 {
		return d.pending[i]
	}
	return nil
}

// Replied is the end of the exchange for a probe from Actions.Send.
func (d *Detector) Replied(now time.Time, sent Probe, reply probe.Reply) {
	p := d.find(sent.Name.Nonce)
	if p == nil || p.proved {
		return
	}
	if !p.replied || reply.Marked || reply.Own {
		p.reply, p.replied = reply, true
	}
	d.judge(now, p)
	if p.proved {
		return
	}
	d.goOn(now, p)
	if tested, convicted := d.ledger.TestedBy(p.Key); convicted && reply.Kind == verdict.Clean && !d.ledger.HeldDown(tested, now) {
		d.bringForward(p.Key, now.Add(quickRetest))
	}
}

// Seen is a probe at the front of the block, where no cache has had the chance to answer it.
func (d *Detector) Seen(now time.Time, name probe.Name, qtype uint16) {
	if p := d.find(name.Nonce); p != nil && p.matches(name, qtype) && p.again && !p.reply.Own {
		d.prove(now, p)
	}
}

// matches is false after a rewrite that changes the zone or type, which may send the query another way.
func (p *pending) matches(name probe.Name, qtype uint16) bool {
	return p.Zone == name.Zone && p.Type == qtype
}

// judge tells a loop from an appliance that looks up each name that it sees, since both bring a probe back.
//
// In a loop, the upstream's reply is the answer that we gave. Where the reply does not show
// that, the name is sent again just as it came back: an appliance has seen it, but a loop returns it.
func (d *Detector) judge(now time.Time, p *pending) {
	switch patience := p.cameBack.Add(replyPatience); {
	case p.cameBack.IsZero() || p.proved || p.reply.Own:
	case p.reply.Marked:
		d.prove(now, p)
	case p.again:
	case p.replied || !now.Before(patience):
		p.again, p.expires = true, now.Add(probe.Window)
		d.actions.Send = append(d.actions.Send, p.Probe)
	default:
		d.wakeAt(patience)
	}
}

func (d *Detector) prove(now time.Time, p *pending) {
	if p.proved || !d.exists(p.Key) {
		return
	}
	p.proved, p.replied = true, true
	d.actions.Ended = append(d.actions.Ended, Outcome{Key: p.Key, Looped: true})

	scope, _ := d.forwardOf(p.Key).ScopeOf(p.Zone)
	changed := d.ledger.Convict(verdict.Proof{Key: p.Key, TCP: p.TCP, WholeZone: p.Zone == scope}, now)
	if changed {
		d.replan(now)
		clear(d.allowance) // suspicion has proved right, so it has not used up the allowance for noise
		if d.ledger.Covers(p.With(scope, verdict.AllTypes)) {
			d.alertReplicas(p.With(p.Zone, verdict.ControlType), p.TCP)
		} else {
			d.bringForward(p.Key, now.Add(quickRetest)) // its check repeats the search, in case a step gets lost
		}
	}
	p.news = p.news || changed
	if p.purpose == widening {
		if changed {
			d.widen(now, p.Key, p)
		}
		return
	}
	// The whole zone is the usual answer, so it is tried alone before the names between.
	if whole := d.step(now, p.With(scope, p.Type), p); whole != nil {
		whole.then = append(whole.then, p.Key)
	} else {
		d.widen(now, p.Key, p)
	}
}

// goOn continues the searches that waited for a probe of the whole zone, which has not proved a loop.
func (d *Detector) goOn(now time.Time, p *pending) {
	for _, found := range p.then {
		d.widen(now, found, p)
	}
	p.then = nil
}

// widen tries the claims that are one step wider than one that is proved. Each of those that is proved is widened in turn.
func (d *Detector) widen(now time.Time, found verdict.Key, cause *pending) {
	parent := dnsname.Parent(found.Zone)
	d.step(now, found.With(parent, found.Type), cause)
	d.step(now, found.With(found.Zone, verdict.RoutineType), cause)
	d.step(now, found.With(found.Zone, verdict.ControlType), cause)
	if parent == "." && d.exists(found.With(parent, found.Type)) {
		for _, witness := range verdict.Witnesses {
			d.step(now, found.With(witness, found.Type), cause)
		}
	}
}

// step returns the probe that will decide key, or nil if there is nothing to decide.
func (d *Detector) step(now time.Time, key verdict.Key, cause *pending) *pending {
	if !d.exists(key) || d.ledger.Covers(key) {
		return nil
	}
	p := d.asking(key)
	if p == nil {
		p = d.send(now, key, cause.TCP, widening)
	}
	if p != nil {
		p.news = p.news || cause.news
	}
	return p
}

// Searching reports whether a new verdict may be about to give way to a wider one.
// One loop makes one log line, however slow its path, if the log waits until this is false.
func (d *Detector) Searching() bool {
	return slices.ContainsFunc(d.pending, func(p *pending) bool { return p.news && !p.proved && !p.reply.Own && !d.ledger.Covers(p.Key) })
}

func (d *Detector) checkPending(now time.Time) {
	var expired []*pending
	d.pending = slices.DeleteFunc(d.pending, func(p *pending) bool {
		if d.judge(now, p); now.Before(p.expires) {
			d.wakeAt(p.expires)
			return false
		}
		d.relays.remember(p.Name.Nonce, sighting{relays: maxRelaysPerNonce}) // so that it is not taken for another's
		if !p.proved {
			expired = append(expired, p)
		}
		return true
	})
	for _, p := range expired {
		d.actions.Ended = append(d.actions.Ended, Outcome{Key: p.Key, Replied: p.reply.Kind != verdict.Silence})
		if d.ledger.Observe(p.Key, p.reply.Kind, p.sent, now) {
			d.replan(now)
		}
		d.goOn(now, p)
	}
}
