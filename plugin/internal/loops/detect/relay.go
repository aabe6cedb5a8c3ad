package detect

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// Anyone can send a query that looks like a probe, so all that is done for one is bounded.
const (
	// A probe passes each other replica about once before chance brings it home, and more often than this in 1 case of 8,000.
	maxRelaysPerNonce = 12
	relaysPerSecond   = 200  // a small share of what one core forwards
	relayBurst        = 2000 // 50 replicas that start together need about 500
	maxReturners      = 256  // one for each replica and middle box of a large cluster
	// returnerIntervals lets an address miss a few rounds of probes, as a replica does by chance.
	returnerIntervals = 4
)

// Arrival is a query with a probe's name that has reached the block's forwards.
type Arrival struct {
	Name probe.Name
	Type uint16
	TCP  bool
	From netip.Addr
}

// Handling says what to do with an Arrival.
type Handling int

// The handlings.
const (
	Forward Handling = iota // like any other query
	Mark                    // it is our own: answer it with the mark
	Deny                    // it has been round often enough: answer NXDOMAIN
	Relay                   // send the Probe that comes with this, and answer as its reply says
)

// Arrived takes our own probe as having come back, and helps another's to find its way home.
func (d *Detector) Arrived(now time.Time, a Arrival) (Handling, Probe) {
	if p := d.find(a.Name.Nonce); p != nil {
		if !p.matches(a.Name, a.Type) {
			return Forward, Probe{}
		}
		if p.cameBack.IsZero() {
			p.cameBack, p.Name = now, a.Name
			d.judge(now, p)
		}
		d.addReturner(now, a.From)
		return Mark, Probe{}
	}

	key, ok := d.relayTarget(a)
	if !ok {
		return Forward, Probe{}
	}
	handling, again := d.relays.admit(now, a.Name)
	// A probe that was sent to our own upstream, or that we see again, points to a loop here. That only earns a probe
	// of our own, and only of a whole zone: following every step of every replica's search would swamp them all.
	if handling == Relay && (again || probe.TagOf(key.Upstream) == a.Name.Upstream) {
		d.addReturner(now, a.From)
		if slices.Contains(d.forwardOf(key).Scopes, key.Zone) {
			d.suspect(now, hinted, key, a.TCP, 0)
		}
	}
	a.Name.Hops++
	return handling, Probe{Key: key, Name: a.Name, TCP: a.TCP}
}

// alertReplicas sends a probe that nobody owns. Our own may have come straight home, and a replica
// that none has passed sees no sign of the loop once the others answer its queries.
func (d *Detector) alertReplicas(key verdict.Key, tcp bool) {
	alert := d.newProbe(key, tcp)
	alert.Name.Hops = probe.MaxHops - maxRelaysPerNonce // which ends its walk
	d.actions.Send = append(d.actions.Send, alert)
}

// relayTarget picks the upstream for another's probe: the one that it tests, if we have that too.
//
// Going round a loop that this server has already left out keeps it visible to the others: else
// the first replica to divert would hide it from the rest, and two servers that point at each other
// would flap. But a sender with nowhere else to go is better off using this server, which works.
func (d *Detector) relayTarget(a Arrival) (verdict.Key, bool) {
	name := a.Name.String()
	keyFor := func(index int, target corefile.Target) verdict.Key {
		return verdict.Key{Forward: d.plans[index].ID, Upstream: target.Spec(), Zone: a.Name.Zone, Type: a.Type}
	}
	first := d.plans.Taker(0, name)
	if first < 0 {
		return verdict.Key{}, false
	}
	for i := first; i >= 0; i = d.plans.Taker(i+1, name) {
		rule := d.plans[i].Rule(name, a.Type)
		for _, target := range slices.Concat(rule.Looping, rule.To) {
			if probe.TagOf(target.Spec()) == a.Name.Upstream && !d.plans.Withholds(i, rule.Source, name) {
				return keyFor(i, target), true
			}
		}
		if !d.plans[i].Directive.PassesOn() {
			break
		}
	}

	rule := d.plans[first].Rule(name, a.Type)
	choices := rule.To
	switch {
	case rule.Source == route.Nobody:
		return verdict.Key{}, false
	case len(rule.Looping) > 0 && a.Name.HasAlternative && a.Name.Zone == rule.Zone: // a longer name is a client's, which they were not sent
		choices = rule.Looping
	case d.plans[first].Options.Policy == route.Sequential:
		choices = choices[:1]
	}
	return keyFor(first, choices[d.random.Uint64()%uint64(len(choices))]), true
}

type sighting struct{ relays, hopsSent int }

// relays remembers the latest nonces by number, not by age: a late replay of one must not start its walk afresh.
type relays struct {
	limiter         *rate.Limiter
	recent, earlier map[probe.Nonce]sighting
}

func (r *relays) remember(nonce probe.Nonce, seen sighting) {
	if r.recent == nil || len(r.recent) >= relayBurst {
		r.recent, r.earlier = map[probe.Nonce]sighting{}, r.recent
	}
	r.recent[nonce] = seen
}

func (r *relays) admit(now time.Time, name probe.Name) (handling Handling, again bool) {
	seen, again := r.recent[name.Nonce]
	if !again {
		seen, again = r.earlier[name.Nonce]
	}
	switch {
	case seen.relays >= maxRelaysPerNonce || name.Hops >= probe.MaxHops:
		return Deny, again
	case name.Hops < seen.hopsSent: // a duplicate or a replay, which must not fork the walk
		return Deny, again
	case !r.limiter.AllowN(now, 1):
		return Forward, again
	}
	r.remember(name.Nonce, sighting{seen.relays + 1, name.Hops + 1})
	return Relay, again
}

func (d *Detector) addReturner(now time.Time, from netip.Addr) {
	_, known := d.returners[from]
	if known || len(d.returners) < maxReturners {
		if d.returners[from] = now; !known {
			d.actions.Returners = maps.Clone(d.returners)
		}
	}
}

// forgetReturners is needed because a pod's address soon belongs to another pod, which may be a client.
func (d *Detector) forgetReturners(now time.Time) {
	before := len(d.returners)
	maps.DeleteFunc(d.returners, func(_ netip.Addr, seen time.Time) bool { return now.Sub(seen) > returnerIntervals*d.interval })
	if len(d.returners) < before {
		d.actions.Returners = maps.Clone(d.returners)
	}
}
