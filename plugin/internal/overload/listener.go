package overload

import (
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// TickEvery is how often a Listener is to look at its sockets.
	TickEvery = 100 * time.Millisecond
	// One query in sampleEvery is counted while nothing is dropped, which is enough to tell who sent a burst.
	sampleEvery = 8
	// leastSamples keeps chance from naming a client.
	leastSamples = 8
)

// Sockets are the UDP sockets of one address.
type Sockets interface {
	// Dropped returns how many packets were dropped since the last call, for want of room or by the filter.
	Dropped() (int, error)
	// Waiting returns the sender of the next packet of each socket that has one.
	Waiting() []netip.Addr
	// Filter lets in only a share of these clients' packets. With none, it removes the filter.
	Filter(pass map[netip.Addr]float64) error
}

// Listener watches the UDP sockets of one address. It is safe for concurrent use, and outlives a reload.
type Listener struct {
	dropping atomic.Bool

	counting sync.Mutex // is all that a query takes, and is not held over I/O
	tick     traffic
	pass     map[netip.Addr]float64 // as filtered now

	mu       sync.Mutex
	sockets  Sockets // nil while closed
	fair     *fairShare
	ticked   time.Time
	lossy    traffic // of the ticks with drops, since the last Shortage
	shortage Shortage
}

// traffic is the queries that came to the sockets. Those that the filter has dropped are estimated.
type traffic struct {
	read    float64 // without those
	clients tally[netip.Addr]
	domains tally[string]
}

// Count takes note of a query that has been read from the sockets.
func (l *Listener) Count(client netip.Addr, name string) {
	weight := 1.0
	if !l.dropping.Load() {
		if weight = sampleEvery; rand.Uint32()%sampleEvery != 0 {
			return
		}
	}
	client, domain := client.WithZone(""), domainOf(name)
	l.counting.Lock()
	defer l.counting.Unlock()
	l.tick.read += weight
	if pass, filtered := l.pass[client]; filtered {
		weight /= pass
	}
	l.tick.clients.add(client, weight)
	l.tick.domains.add(domain, weight)
}

// Open starts the watch. With fair, it filters the sockets while they overflow, and goes on from where it was at Close.
func (l *Listener) Open(sockets Sockets, fair bool, now time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sockets, l.ticked = sockets, now
	l.endTick()
	if !fair {
		l.fair = nil
		return nil
	} else if l.fair == nil {
		l.fair = new(fairShare)
	}
	return l.filter(l.fair.pass)
}

// Close removes any filter, since the sockets may go on to a Corefile that would not.
func (l *Listener) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.filter(nil) // which fails only for a socket that is being closed
	l.sockets = nil
}

// Tick looks at the sockets. An error means that they cannot be filtered, which is then not tried until the next Open.
func (l *Listener) Tick(now time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sockets == nil {
		return nil
	}
	dropped, err := l.sockets.Dropped()
	if err != nil {
		return nil // a reload has closed them, and Close follows
	}
	tick, seconds := l.endTick(), now.Sub(l.ticked).Seconds()
	l.ticked = now
	if l.dropping.Store(dropped > 0); dropped > 0 {
		l.lossy.clients.merge(tick.clients)
		l.lossy.domains.merge(tick.domains)
		l.shortage.Lost += dropped
		l.shortage.Filtered = len(l.pass) > 0
	}
	if l.fair == nil {
		return nil
	}
	l.fair.adjust(tick, float64(dropped), seconds, l.sockets.Waiting)
	return l.filter(l.fair.pass)
}

func (l *Listener) endTick() (tick traffic) {
	l.counting.Lock()
	defer l.counting.Unlock()
	tick, l.tick = l.tick, traffic{}
	return tick
}

func (l *Listener) filter(pass map[netip.Addr]float64) error {
	if len(pass) == 0 && len(l.pass) == 0 {
		return nil
	}
	err := l.sockets.Filter(pass)
	if err != nil {
		l.fair, pass = nil, nil
		_ = l.sockets.Filter(nil) // the last one must not stay for good
	}
	l.counting.Lock()
	defer l.counting.Unlock()
	l.pass = pass
	return err
}

// Shortage returns the drops since the last call.
func (l *Listener) Shortage() Shortage {
	l.mu.Lock()
	defer l.mu.Unlock()
	shortage := l.shortage
	shortage.Clients = heaviest(l.lossy.clients.counts, l.lossy.clients.total, leastSamples*sampleEvery)
	shortage.Domains = heaviest(l.lossy.domains.counts, l.lossy.domains.total, leastSamples*sampleEvery)
	l.shortage, l.lossy = Shortage{}, traffic{}
	return shortage
}
