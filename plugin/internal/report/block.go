package report

import (
	"maps"
	"slices"
	"time"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/health"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/targets"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// State is a snapshot of a block's forwarding.
type State struct {
	Plans      route.Plans // that are in effect
	Files      map[string]targets.File
	Outages    map[verdict.Key]health.Failure // these two by keys with no zone or type
	Losses     map[verdict.Key]health.Loss
	Unusable   map[corefile.Target]error
	ApplyError error // why newer plans are not in effect
	Full       bool  // see verdict.Ledger.Full
}

// Block logs and exports the forwarding of one block. Only its counting is safe for concurrent use.
type Block struct {
	*loopMetrics
	out    Output
	around advice.Surroundings

	loops   journal[verdict.Key]
	outages journal[verdict.Key]
	flaps   flaps[verdict.Key]
	faults  journal[string]
	files   map[string]targets.File // as last logged
}

// AddBlock starts exporting a block, until Close.
func (c *Collector) AddBlock(site Site, around advice.Surroundings, out Output) *Block {
	return &Block{
		loopMetrics: c.addLoops(site), out: out, around: around,
		loops: journal[verdict.Key]{}, outages: journal[verdict.Key]{}, flaps: flaps[verdict.Key]{}, faults: journal[string]{}, files: map[string]targets.File{},
	}
}

// Adopt takes over what old has logged, so that a reload does not repeat it.
func (b *Block) Adopt(old *Block) {
	maps.Copy(b.loops, old.loops)
	maps.Copy(b.outages, old.outages)
	maps.Copy(b.faults, old.faults)
	maps.Copy(b.files, old.files)
}

// Sync brings the metrics and the log in line with state.
func (b *Block) Sync(now time.Time, state State) {
	b.state.Store(&State{Plans: state.Plans, Outages: state.Outages, Losses: state.Losses})
	for _, path := range slices.Sorted(maps.Keys(state.Files)) {
		before, known := b.files[path]
		logFileRead(b.out.Log, path, before, state.Files[path], !known)
	}
	b.files = maps.Clone(state.Files)
	b.syncLoops(now, state)
	b.syncOutages(now, state)

	faults := slices.Concat(unreadableFiles(state.Files), b.noUpstream(state), b.lossy(state), cannotProbe(state.Unusable))
	if state.Full {
		faults = append(faults, loopLimit())
	}
	if state.ApplyError != nil {
		faults = append(faults, notApplied(state.ApplyError))
	}
	for _, f := range b.faults.sync(b.out, faults, now) {
		b.out.recovery(f.ended)
	}
}
