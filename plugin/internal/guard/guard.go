// Package guard runs loopguard for one server block: it hands each query to its forward's exchange,
// and has one goroutine that drives the loop detector, publishes the routing and writes the report.
//
// No query waits on that goroutine: TestNoQueryWaitsOnTheGuard. A query reads the routing that was
// published last, and what it has to tell is dropped if the goroutine is behind.
package guard

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coredns/coredns/plugin"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/exchange"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/stale"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/targets"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/upstream"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/loops/detect"
	"github.com/loopguard/loopguard/plugin/internal/report"
)

const (
	// reviewEvery paces the log's reminders, and the retries of a change that could not be made.
	reviewEvery = 5 * time.Second
	// maxEvents absorbs a burst of suspect queries. Further ones are dropped, as their allowance would drop them.
	maxEvents = 256
	// maxRelaying caps others' probes that wait here for a reply, each of which holds a socket.
	maxRelaying = 256
)

// Config is what a Guard is started with.
type Config struct {
	Block        corefile.Block
	Upstreams    *targets.Set
	Connect      func(host.ForwardConfig) (upstream.Wire, error)
	Stale        *stale.Store
	Tail         plugin.Handler // after the last forward; may be nil
	Reporter     *report.Block
	Predecessors []*Guard // of the same block, before a reload
}

// Guard is safe for concurrent use.
type Guard struct {
	Config
	pool      *upstream.Pool
	forwards  []*exchange.Forward
	shelves   map[string]*stale.Shelf // by what a forward is
	returners atomic.Pointer[map[netip.Addr]time.Time]
	relaying  chan struct{}

	events  chan func(now time.Time)
	ctx     context.Context // ends at Stop
	cancel  context.CancelFunc
	stopped chan struct{}

	mu       sync.Mutex // is held only while the detector thinks, which needs no I/O
	detector *detect.Detector

	// Only run's goroutine uses these, and Upstreams, and changes the pool.
	applyError        error
	retry, unreported bool
}

// Start returns a Guard that is ready for queries. It sends routine probes only after Listening.
func Start(config Config) (*Guard, error) {
	var seed [32]byte
	rand.Read(seed[:])
	g := &Guard{
		Config: config, detector: detect.New(config.Block.Guard.Interval, seed), relaying: make(chan struct{}, maxRelaying),
		events: make(chan func(time.Time), maxEvents), stopped: make(chan struct{}), shelves: map[string]*stale.Shelf{},
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.pool = upstream.NewPool(g.ctx, g.Connect, g.healthChanged)
	g.returners.Store(new(map[netip.Addr]time.Time))
	shared := &exchange.Block{Pool: g.pool, Suspect: g.suspect, IsReturner: g.isReturner, Count: g.Reporter.CountQuery, After: g.serveFrom}
	for i, forward := range g.Upstreams.Forwards() {
		g.forwards = append(g.forwards, shared.Forward(i, forward, g.shelf(forward)))
	}
	for _, old := range g.Predecessors {
		old.call(func(time.Time) {
			g.detector.Adopt(old.detector)
			g.pool.Adopt(old.pool)
			g.Reporter.Adopt(old.Reporter)
		})
	}
	g.Predecessors = nil // else every past load would stay in memory

	if g.step(func(now time.Time) { g.detector.SetForwards(now, g.Upstreams.Forwards()) }); g.applyError != nil {
		g.cancel()
		g.Reporter.Close()
		return nil, g.applyError
	}
	for path, file := range g.Upstreams.Files() {
		go targets.Watch(g.ctx, path, file, func(changed targets.File) {
			g.call(func(now time.Time) {
				g.Upstreams.Update(path, changed)
				g.detector.SetForwards(now, g.Upstreams.Forwards())
			})
		})
	}
	go g.run()
	return g, nil
}

// shelf returns a forward's expired answers. They survive a reload that leaves its zone and its upstreams as they were written.
func (g *Guard) shelf(forward route.Forward) *stale.Shelf {
	if forward.Options.ServeStale == 0 {
		return nil
	}
	key := forward.ID
	for _, to := range forward.Directive.To {
		key += " " + to.Text
	}
	var before *stale.Shelf
	for _, old := range g.Predecessors {
		before = cmp.Or(before, old.shelves[key])
	}
	g.shelves[key] = g.Stale.Shelf(before, forward.Options.ServeStale, g.Block.ClusterZones)
	return g.shelves[key]
}

// Listening starts the routine probes.
func (g *Guard) Listening() { g.call(g.detector.Start) }

// Stop ends the probes and removes the block's metrics. Queries are still served, by the last routing.
func (g *Guard) Stop() {
	g.cancel()
	<-g.stopped
}

// Files returns the last good state of the block's resolv.conf files.
func (g *Guard) Files() (files map[string]targets.File) {
	g.call(func(time.Time) { files = maps.Clone(g.Upstreams.Files()) })
	return files
}

// Shortages returns, for each of the block's forwards, what max_concurrent has refused since the last call.
func (g *Guard) Shortages() (all []report.Shortage) {
	for i, plan := range g.pool.Routing().Plans {
		if plan.Options.MaxConcurrent > 0 {
			all = append(all, g.Reporter.OfSlots(plan.Forward, g.forwards[i].Shortage()))
		}
	}
	return all
}

// post gives run an event, unless it is busy.
func (g *Guard) post(event func(now time.Time)) {
	select {
	case g.events <- event:
	default:
	}
}

// call gives run an event and waits until it has been handled, or the guard has stopped. It is not for queries.
func (g *Guard) call(event func(now time.Time)) {
	done := make(chan struct{})
	select {
	case g.events <- func(now time.Time) { defer close(done); event(now) }:
	case <-g.stopped:
	}
	select {
	case <-done:
	case <-g.stopped:
	}
}

func (g *Guard) run() {
	defer close(g.stopped)
	defer g.Reporter.Close()
	defer g.pool.Stop()
	tick, review := time.NewTimer(0), time.NewTicker(reviewEvery)
	defer review.Stop()
	for {
		event := g.detector.Tick
		select {
		case <-g.ctx.Done():
			return
		case <-tick.C:
		case <-review.C:
			event = func(time.Time) { g.unreported, g.retry = true, g.applyError != nil }
		case event = <-g.events:
		}
		func() {
			wake := time.Now().Add(reviewEvery)
			defer func() { tick.Reset(time.Until(wake)) }()
			defer host.Recover(func() {})
			wake = g.step(event)
		}()
	}
}

func (g *Guard) withDetector(event func(now time.Time)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	event(time.Now())
}

// step handles an event, carries out what the detector has decided, and returns when that next needs a tick.
func (g *Guard) step(event func(now time.Time)) (wake time.Time) {
	var actions detect.Actions
	var state report.State
	var searching bool
	g.withDetector(func(now time.Time) {
		event(now)
		actions, wake = g.detector.Flush()
		state.Plans, state.Full, searching = g.detector.Plans(), g.detector.Full(), g.detector.Searching()
	})
	if actions.Returners != nil {
		g.returners.Store(&actions.Returners)
	}
	if actions.Replan || g.retry {
		g.applyError, g.retry, g.unreported = g.pool.Apply(state.Plans), false, true
		g.interrupt()
	}
	routing := g.pool.Routing()
	if routing.Plans == nil && g.applyError != nil {
		return wake
	}
	for _, p := range actions.Send {
		go func() {
			defer host.Recover(func() {})
			reply := g.send(p)
			g.call(func(now time.Time) { g.detector.Replied(now, p, reply) })
		}()
	}
	for _, ended := range actions.Ended {
		g.Reporter.CountProbe(routing.Plans, ended.Key, ended.Looped, ended.Replied)
	}
	if g.unreported && !searching {
		var settled bool
		if state.Outages, state.Losses, settled = routing.Verdicts(); settled {
			state.Plans, state.Files, state.Unusable, state.ApplyError = routing.Plans, g.Upstreams.Files(), routing.Unusable, g.applyError
			g.unreported = false
			g.Reporter.Sync(time.Now(), state)
		}
	}
	return wake
}

func (g *Guard) interrupt() {
	for _, forward := range g.forwards {
		forward.Interrupt()
	}
}

func (g *Guard) healthChanged() {
	if g.Block.Guard.FallbackWhenDown || len(g.shelves) > 0 {
		g.interrupt()
	}
	g.post(func(time.Time) { g.unreported = true })
}
