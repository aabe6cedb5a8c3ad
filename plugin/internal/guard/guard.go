// Package guard runs loopguard for one server block: it sends the probes, keeps the
// verdicts, and publishes the routing that follows from them.
package guard

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarder"
	"github.com/loopguard/loopguard/plugin/internal/inflight"
	"github.com/loopguard/loopguard/plugin/internal/probe"
	"github.com/loopguard/loopguard/plugin/internal/report"
	"github.com/loopguard/loopguard/plugin/internal/route"
	"github.com/loopguard/loopguard/plugin/internal/upstreams"
	"github.com/loopguard/loopguard/plugin/internal/verdict"
)

const (
	// housekeepingEvery paces reminders, the end of a suspicion, and retries of a failed change.
	housekeepingEvery = 5 * time.Second
	// settleTime lets the search for a loop's extent finish, so that one loop makes one log line.
	settleTime = 250 * time.Millisecond
)

// Config is what a Guard is started with.
type Config struct {
	Forwarding   forwarder.Config
	Upstreams    *upstreams.Set
	Site         report.Site
	Around       advice.Surroundings
	Log          report.Logger
	Metrics      *report.Collector
	Predecessors []*Guard // of the same block, before a reload
}

// Guard is safe for concurrent use. An ordinary query reads the router's snapshot and never takes mu.
type Guard struct {
	block   corefile.Block
	log     report.Logger
	router  *forwarder.Router
	table   *inflight.Table
	metrics *report.LoopMetrics
	ctx     context.Context // ends at Stop
	cancel  context.CancelFunc

	mu         sync.Mutex // guards all below, and changes to router
	upstreams  *upstreams.Set
	forwards   []route.Forward
	indexOf    map[string]int // by route.Forward.ID
	ledger     *verdict.Ledger
	applyError error

	listening bool
	pending   map[probe.Nonce]*pendingProbe
	latest    map[verdict.Key]*pendingProbe
	schedule  map[verdict.Key]*appointment
	relays    probe.Relays
	relaying  int
	limits    []*limits // by forward

	loops     report.Loops
	faults    report.Journal[string]
	suspected map[string]suspicion // by route.Forward.ID
	settling  bool
}

// Start returns a Guard that is ready for queries. It sends routine probes only after Listening.
func Start(config Config) (*Guard, error) {
	g := &Guard{
		block: config.Forwarding.Block, log: config.Log, upstreams: config.Upstreams, ledger: verdict.NewLedger(),
		indexOf: map[string]int{}, pending: map[probe.Nonce]*pendingProbe{}, latest: map[verdict.Key]*pendingProbe{},
		schedule: map[verdict.Key]*appointment{}, suspected: map[string]suspicion{}, loops: report.Loops{Around: config.Around},
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	config.Forwarding.Passed = g.countRouted
	g.router, g.table = forwarder.NewRouter(config.Forwarding), inflight.NewTable(tableHost{g})
	g.limits = make([]*limits, len(g.block.Forwards))
	g.metrics = config.Metrics.AddLoops(config.Site)

	before := map[string]upstreams.File{}
	for _, old := range config.Predecessors {
		old.mu.Lock()
		g.ledger.Adopt(old.ledger)
		g.loops.Adopt(&old.loops)
		g.faults.Adopt(&old.faults)
		maps.Copy(before, old.upstreams.Files())
		old.mu.Unlock()
	}

	g.mu.Lock()
	for path, file := range g.upstreams.Files() {
		_, known := before[path]
		report.FileRead(g.log, path, before[path], file, !known)
		go upstreams.Watch(g.ctx, path, file, func(changed upstreams.File) { g.locked(func() { g.fileChanged(path, changed) }) })
	}
	g.upstreamsChanged()
	err := g.applyError
	if err == nil {
		g.report()
	}
	g.mu.Unlock()
	if err != nil {
		g.Stop()
		return nil, err
	}
	return g, nil
}

// Listening starts the routine probes. Before the listeners are bound, a probe could not come back.
func (g *Guard) Listening() {
	g.locked(func() {
		g.listening = true
		g.syncSchedule()
		g.housekeeping()
	})
}

// Stop ends the probes and removes the block's metrics. Queries in flight finish.
func (g *Guard) Stop() {
	g.locked(func() {
		g.cancel()
		for _, a := range g.schedule {
			a.timer.Stop()
		}
		g.router.Stop()
		g.metrics.Close()
	})
}

// Files returns the last good state of the block's resolv.conf files.
func (g *Guard) Files() map[string]upstreams.File {
	g.mu.Lock()
	defer g.mu.Unlock()
	return maps.Clone(g.upstreams.Files())
}

// locked runs f with mu held, unless the guard has stopped.
func (g *Guard) locked(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() == nil {
		f()
	}
}

// after runs f later, as locked does.
func (g *Guard) after(wait time.Duration, f func()) *time.Timer {
	return time.AfterFunc(wait, func() { g.locked(f) })
}

func (g *Guard) housekeeping() {
	if g.applyError != nil {
		g.replan()
	}
	if !g.settling {
		g.report()
	}
	g.after(housekeepingEvery, g.housekeeping)
}

func (g *Guard) fileChanged(path string, file upstreams.File) {
	report.FileRead(g.log, path, g.upstreams.Files()[path], file, false)
	g.upstreams.Update(path, file)
	g.upstreamsChanged()
	g.report()
}

func (g *Guard) upstreamsChanged() {
	g.forwards = g.upstreams.Forwards()
	for i, forward := range g.forwards {
		g.indexOf[forward.ID] = i
	}
	g.ledger.Retain(g.exists)
	g.replan()
}

// exists reports whether the key is still about a forward, upstream and zone of this block.
func (g *Guard) exists(key verdict.Key) bool {
	index, ok := g.indexOf[key.Forward]
	if !ok {
		return false
	}
	_, _, found := g.forwards[index].Find(key.Upstream)
	_, inScope := g.forwards[index].ScopeOf(key.Zone)
	return found && inScope
}

// replan puts the present upstreams and verdicts into effect.
func (g *Guard) replan() {
	verdicts := g.ledger.Keys()
	plans := make([]route.Plan, len(g.forwards))
	for i, forward := range g.forwards {
		plans[i] = route.Compile(forward, verdicts)
	}
	if g.applyError = g.router.Apply(plans); g.applyError == nil {
		g.table.Reroute()
	}
	g.syncSchedule()
}

// reportSoon is for a verdict that a wider one may be about to replace. The routing has already changed.
func (g *Guard) reportSoon() {
	if g.settling {
		return
	}
	g.settling = true
	g.after(settleTime, func() {
		g.settling = false
		g.report()
		clear(g.limits) // suspicion has proved right, so it has not used up the allowance for noise
	})
}

// report brings the log and the metrics in line with the routing that is in effect.
func (g *Guard) report() {
	now, plans := time.Now(), g.router.Chain().Plans
	g.metrics.Publish(plans)
	for _, upstream := range g.loops.Sync(g.log, plans, now) {
		g.metrics.CountLoop(upstream.Addr.String())
	}

	faults := append(report.UnreadableFiles(g.upstreams.Files()), report.NoUpstream(g.block, plans)...)
	maps.DeleteFunc(g.suspected, func(_ string, s suspicion) bool { return now.Sub(s.last) > inflight.EvidenceLasts })
	for _, s := range g.suspected {
		faults = append(faults, s.fault)
	}
	if g.ledger.Full() {
		faults = append(faults, report.LedgerFull())
	}
	if g.applyError != nil {
		faults = append(faults, report.NotApplied(g.applyError))
	}
	for _, ended := range g.faults.Sync(g.log, faults, now) {
		g.log.Info(ended.Ended)
	}
}
