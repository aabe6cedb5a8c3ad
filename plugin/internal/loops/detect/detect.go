// Package detect decides which upstreams loop, and which probes to send to find out. It is a state
// machine with no clock, socket or goroutine: each method is an event, and Flush returns what to do.
package detect

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"net/netip"
	"time"

	"golang.org/x/time/rate"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

const (
	// tickGap keeps a block with many upstreams from scanning its tables for each of their timers.
	tickGap = 100 * time.Millisecond
	// quickRetest is for a verdict that may be about to grow or be lifted, which should not take whole intervals.
	quickRetest = time.Second
	// maxPending leaves room for 100 forwards of 15 upstreams, each probed every second.
	maxPending = 8192
)

// Probe is a query to send to one upstream. Its reply belongs in Replied.
type Probe struct {
	verdict.Key
	Name probe.Name
	TCP  bool
	// Routine: it is the one of each interval, to an upstream that is not known to loop there.
	Routine bool
}

// Outcome is how a probe ended.
type Outcome struct {
	verdict.Key
	Looped, Replied bool
}

// Actions are what the events since the last Flush call for.
type Actions struct {
	Replan bool // Plans has changed, and must be in effect before the probes are sent
	Send   []Probe
	Ended  []Outcome
	// Returners, unless nil, is the new set of addresses that probes come back from.
	Returners map[netip.Addr]time.Time
}

// nextProbe is a routine probe of an upstream, or the check of a verdict.
type nextProbe struct {
	key verdict.Key
	at  time.Time
}

// Detector is the detection of one server block. It is not safe for concurrent use.
type Detector struct {
	interval time.Duration
	random   *rand.ChaCha8
	forwards []route.Forward
	ledger   *verdict.Ledger
	plans    route.Plans

	// Slices, unlike maps, keep the order of actions the same for one seed.
	started   bool
	schedule  []*nextProbe
	pending   []*pending
	allowance map[source]allowance
	relays    relays
	returners map[netip.Addr]time.Time // when each was last seen

	actions Actions
	wake    time.Time
}

// New returns a Detector with no forwards. Nonces come from seed, so outside tests it must be secret.
func New(interval time.Duration, seed [32]byte) *Detector {
	return &Detector{
		interval: interval, random: rand.NewChaCha8(seed), ledger: verdict.NewLedger(),
		allowance: map[source]allowance{}, returners: map[netip.Addr]time.Time{},
		relays: relays{limiter: rate.NewLimiter(relaysPerSecond, relayBurst)},
	}
}

// Adopt copies what the Detector from before a reload knows. Call it before SetForwards.
func (d *Detector) Adopt(old *Detector) {
	d.ledger.Adopt(old.ledger)
	d.plans = append(d.plans, old.plans...)
	maps.Copy(d.returners, old.returners)
	d.actions.Returners = maps.Clone(d.returners)
}

// SetForwards takes in the block's present upstreams.
func (d *Detector) SetForwards(now time.Time, forwards []route.Forward) {
	d.forwards = forwards
	d.ledger.Retain(d.exists)
	d.replan(now)
}

// Start begins the routine probes. Before the listeners are bound, a probe could not come back.
func (d *Detector) Start(now time.Time) {
	d.started = true
	d.reschedule(now)
}

// Plans returns the routing that follows from the verdicts. The caller must not change it.
func (d *Detector) Plans() route.Plans { return d.plans }

// Full reports whether further loops for single suffixes or types are being turned away.
func (d *Detector) Full() bool { return d.ledger.Full() }

// Flush returns the actions that have gathered, and when Tick is due.
func (d *Detector) Flush() (actions Actions, wake time.Time) {
	actions, d.actions = d.actions, Actions{}
	return actions, d.wake
}

// Tick is the passing of time.
func (d *Detector) Tick(now time.Time) {
	d.wake = now.Add(d.interval)
	d.checkPending(now)
	for _, next := range d.schedule {
		if !now.Before(next.at) {
			next.at = d.nextInterval(now)
			tested, _ := d.ledger.TestedBy(next.key)
			d.send(now, next.key, d.ledger.OverTCP(tested), scheduled)
		}
		d.wakeAt(next.at)
	}
	if soonest := now.Add(tickGap); d.wake.Before(soonest) {
		d.wake = soonest
	}
	d.forgetReturners(now)
}

func (d *Detector) wakeAt(at time.Time) {
	if at.Before(d.wake) {
		d.wake = at
	}
}

func (d *Detector) bringForward(key verdict.Key, to time.Time) {
	for _, next := range d.schedule {
		if next.key == key && to.Before(next.at) {
			next.at = to
			d.wakeAt(to)
		}
	}
}

// nextInterval has a tenth of jitter, so that replicas do not probe in step.
func (d *Detector) nextInterval(now time.Time) time.Time {
	return now.Add(d.interval - d.interval/10 + time.Duration(d.random.Uint64()%uint64(d.interval/5)))
}

func (d *Detector) forwardOf(key verdict.Key) *route.Forward {
	for i := range d.forwards {
		if d.forwards[i].ID == key.Forward {
			return &d.forwards[i]
		}
	}
	return &route.Forward{}
}

// exists reports whether the key is still about a forward, upstream and zone of this block.
func (d *Detector) exists(key verdict.Key) bool {
	_, _, found := d.forwardOf(key).Find(key.Upstream)
	_, inScope := d.forwardOf(key).ScopeOf(key.Zone)
	return found && inScope
}

func (d *Detector) replan(now time.Time) {
	verdicts, plans := d.ledger.Keys(), make(route.Plans, len(d.forwards))
	for i, forward := range d.forwards {
		plans[i] = route.Compile(forward, verdicts)
	}
	plans.KeepRecent(d.plans)
	d.plans, d.actions.Replan = plans, true
	d.reschedule(now)
}

// reschedule gives every upstream and every verdict a next probe, and nothing else.
func (d *Detector) reschedule(now time.Time) {
	if !d.started {
		return
	}
	before := map[verdict.Key]*nextProbe{}
	for _, next := range d.schedule {
		before[next.key] = next
	}
	d.schedule = nil
	wanted := map[verdict.Key]bool{}
	want := func(key verdict.Key, at time.Time) {
		if !wanted[key] {
			next := cmp.Or(before[key], &nextProbe{key, at})
			wanted[key], d.schedule = true, append(d.schedule, next)
			d.wakeAt(next.at)
		}
	}
	for i := range d.forwards {
		for _, key := range d.forwards[i].RoutineProbes() {
			want(key, now)
		}
	}
	for _, key := range d.ledger.Keys() {
		want(d.ledger.Test(key), d.nextInterval(now))
	}
}
