package plugin

import (
	"maps"
	"slices"
	"sync"

	coreplugin "github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/loopguard/loopguard/internal/logline"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/stale"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/targets"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/report"
)

// instance is the guarded blocks of one load of the Corefile.
type instance struct {
	load      *host.Load
	blocks    map[int]*block // by server block index
	snapshots []string       // their files
	selfTest  selfTest

	// Both are nil except during a reload.
	predecessors   []*block
	inheritedFiles map[string]targets.File
}

var collector = sync.OnceValue(func() *report.Collector {
	c := report.NewCollector()
	if err := prometheus.Register(c); err != nil {
		log.Warning(logline.New(logline.Configuration, "running without metrics: "+err.Error()).String())
	}
	return c
})

// maxExpiredBytes holds about 10,000 names, as many as the cache plugin does, and as many denials.
const maxExpiredBytes = 8 << 20

var expiredAnswers = sync.OnceValue(func() *stale.Store { return stale.NewStore(maxExpiredBytes) })

func newInstance(load *host.Load, previous host.Owner) host.Owner {
	inst := &instance{load: load, blocks: map[int]*block{}, selfTest: selfTest{load: load}}
	if old, ok := previous.(*instance); ok {
		inst.predecessors, inst.inheritedFiles = slices.Collect(maps.Values(old.blocks)), map[string]targets.File{}
		for _, b := range inst.predecessors {
			maps.Copy(inst.inheritedFiles, b.guard.Files())
		}
	}
	return inst
}

func (inst *instance) Wire() error {
	// First, so that it runs after a block's entrance has grown the stack.
	for index := range inst.load.Blocks {
		inst.load.Block(index).Prepend(func(next coreplugin.Handler) coreplugin.Handler { return counter{floods(), next} })
	}
	for _, index := range slices.Sorted(maps.Keys(inst.blocks)) {
		if err := inst.blocks[index].wire(inst); err != nil {
			return coreplugin.Error(name, err)
		}
	}
	return nil
}

func (inst *instance) Listening() {
	inst.predecessors, inst.inheritedFiles = nil, nil // else every past load would stay in memory
	for _, b := range inst.blocks {
		b.guard.Listening()
		b.api.shareWithEvents()
	}
	floods().start(inst)
	inst.selfTest.listening.Store(true)
}

func (inst *instance) Stop() {
	floods().stop(inst)
	for _, b := range inst.blocks {
		b.stop()
	}
}
