// Package guard runs loopguard for one server block: it serves the forwards' queries, and
// has one goroutine that feeds the detector and carries out what that decides.
package guard

import (
	"context"
	"crypto/rand"
	"maps"
	"net/netip"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/coredns/coredns/plugin"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/coalesce"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/targets"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/upstream"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/loops/detect"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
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
	Router       *upstream.Router
	Tail         plugin.Handler // after the last forward; may be nil
	Reporter     *report.Block
	Predecessors []*Guard // of the same block, before a reload
}

// Guard is safe for concurrent use.
type Guard struct {
	Config
	groups    []*coalesce.Group // by forward
	returners atomic.Pointer[map[netip.Addr]time.Time]
	relaying  chan struct{}

	started     time.Time
	answerTimes atomic.Pointer[answerTimes]
	asking      atomic.Int32 // questions of checks that are under way

	events  chan func(now time.Time)
	ctx     context.Context // ends at Stop
	cancel  context.CancelFunc
	stopped chan struct{}

	// Only run's goroutine uses these, and Upstreams, and changes Router.
	detector   *detect.Detector
	awaited    map[server]chan struct{} // see awaitCheck
	applyError error
	unreported bool
}

// Start returns a Guard that is ready for queries. It sends routine probes only after Listening.
func Start(config Config) (*Guard, error) {
	var seed [32]byte
	rand.Read(seed[:])
	g := &Guard{
		Config: config, detector: detect.New(config.Block.Guard.Interval, seed), relaying: make(chan struct{}, maxRelaying),
		events: make(chan func(time.Time), maxEvents), stopped: make(chan struct{}),
		started: time.Now(), awaited: map[server]chan struct{}{},
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.returners.Store(new(map[netip.Addr]time.Time))
	for _, directive := range g.Block.Forwards {
		limit, _ := strconv.Atoi(directive.Last("max_concurrent")) // forward has checked it
		g.groups = append(g.groups, coalesce.NewGroup(limit, g.Block.Guard.Coalesce))
	}
	for _, old := range g.Predecessors {
		old.call(func(time.Time) {
			g.detector.Adopt(old.detector)
			g.Reporter.Adopt(old.Reporter)
		})
	}
	g.Predecessors = nil // else every past load would stay in memory

	now := time.Now()
	g.detector.SetForwards(now, g.Upstreams.Forwards())
	if g.act(now); g.applyError != nil {
		g.Router.Stop()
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

// post gives run an event, unless it is busy.
func (g *Guard) post(event func(now time.Time)) {
	select {
	case g.events <- event:
	default:
	}
}

// call gives run an event and waits until it has been handled, or the guard has stopped.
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
	defer g.Router.Stop()
	tick, review := time.NewTimer(0), time.NewTicker(reviewEvery)
	defer review.Stop()
	for {
		event := g.detector.Tick
		select {
		case <-g.ctx.Done():
			return
		case <-tick.C:
		case <-review.C:
			event = g.review
		case event = <-g.events:
		}
		func() {
			wake := time.Now().Add(reviewEvery)
			defer func() { tick.Reset(time.Until(wake)) }()
			defer host.Recover(func() {})
			now := time.Now()
			event(now)
			wake = g.act(now)
		}()
	}
}

func (g *Guard) review(time.Time) {
	if g.unreported = true; g.applyError != nil {
		g.apply()
	}
}

func (g *Guard) apply() {
	g.answerTimes.Store(newAnswerTimes(g.detector.Plans()))
	g.applyError, g.unreported = g.Router.Apply(g.detector.Plans()), true
	for _, group := range g.groups {
		group.Interrupt()
	}
}

// act carries out what the detector has decided, and returns when it next needs a tick.
func (g *Guard) act(now time.Time) time.Time {
	actions, wake := g.detector.Flush()
	if actions.Returners != nil {
		g.returners.Store(&actions.Returners)
	}
	if actions.Replan {
		g.apply()
	}
	chain := g.Router.Chain()
	if chain == nil {
		return wake
	}
	for _, p := range actions.Send {
		go func() {
			reply := g.send(p)
			g.call(func(now time.Time) { g.detector.Replied(now, p, reply) })
		}()
	}
	for _, q := range actions.Ask {
		go g.ask(q)
	}
	g.releaseChecked()
	for _, ended := range actions.Ended {
		g.Reporter.CountProbe(chain.Plans, ended.Key, ended.Looped, ended.Replied)
	}
	if g.unreported && !g.detector.Searching() {
		g.unreported = false
		g.Reporter.Sync(now, report.State{
			Plans: chain.Plans, Files: g.Upstreams.Files(), ProberErrors: chain.ProberErrors, ApplyError: g.applyError, Full: g.detector.Full(),
		})
	}
	return wake
}

func (g *Guard) send(p detect.Probe) probe.Reply {
	prober := g.Router.Chain().Prober(p.Key)
	if prober == nil {
		return probe.Read(nil)
	}
	ctx, cancel := context.WithTimeout(g.ctx, probe.Window)
	defer cancel()
	response, _ := prober.Ask(ctx, p.Name.Query(p.Type), p.TCP)
	return probe.Read(response)
}
