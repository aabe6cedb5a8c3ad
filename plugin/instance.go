package plugin

import (
	"maps"
	"slices"
	"sync"

	"github.com/coredns/caddy"
	coreplugin "github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarder"
	"github.com/loopguard/loopguard/plugin/internal/report"
	"github.com/loopguard/loopguard/plugin/internal/upstreams"
)

// instance is one load of the Corefile.
type instance struct {
	context caddy.Context
	source  *forwarder.Source
	blocks  map[int]*block // by server block index

	// Both are nil except during a reload.
	predecessors   []*block
	inheritedFiles map[string]upstreams.File
}

type instanceKey struct{}

// caddy's callbacks carry no state from one load to the next, so the hand-over is kept here.
var process struct {
	sync.Mutex
	loading   *instance // set up, but not yet listening
	replacing *instance // the running one, during a reload
}

var collector = report.NewCollector()

var registerOnce = sync.OnceFunc(func() {
	forwarder.AfterForward(wireLoading)
	if err := prometheus.Register(collector); err != nil {
		log.Warningf("running without metrics: %v", err)
	}
})

// instanceOf returns the instance that c belongs to, and makes it at the first guarded block.
func instanceOf(c *caddy.Controller) (*instance, error) {
	if inst, ok := c.Get(instanceKey{}).(*instance); ok {
		return inst, nil
	}
	source, err := forwarder.ReadSource(c)
	if err != nil {
		return nil, err
	}
	registerOnce()
	// SIGUSR1 removes every event hook, so once is not enough for this one.
	if !slices.Contains(caddy.ListPlugins()["event_hooks"], name) {
		caddy.RegisterEventHook(name, onEvent)
	}
	abandonLoading()

	inst := &instance{context: c.Context(), source: source, blocks: map[int]*block{}}
	process.Lock()
	process.loading = inst
	old := process.replacing
	process.Unlock()
	if old != nil {
		inst.predecessors, inst.inheritedFiles = slices.Collect(maps.Values(old.blocks)), map[string]upstreams.File{}
		for _, b := range inst.predecessors {
			maps.Copy(inst.inheritedFiles, b.guard.Files())
		}
	}

	c.Set(instanceKey{}, inst)
	c.OnRestart(func() error { setReplacing(inst); return nil })
	// A load that fails never gets its own OnShutdown.
	c.OnRestartFailed(func() error { setReplacing(nil); abandonLoading(); return nil })
	c.OnShutdown(func() error { setReplacing(nil); inst.stop(); return nil })
	return inst, nil
}

func setReplacing(inst *instance) {
	process.Lock()
	defer process.Unlock()
	process.replacing = inst
}

func takeLoading() *instance {
	process.Lock()
	defer process.Unlock()
	inst := process.loading
	process.loading = nil
	return inst
}

func abandonLoading() {
	if inst := takeLoading(); inst != nil {
		inst.stop()
	}
}

// wireLoading runs after forward's setup, for every load, whether or not it has loopguard.
func wireLoading(context caddy.Context) error {
	process.Lock()
	inst := process.loading
	process.Unlock()
	if inst == nil || inst.context != context {
		abandonLoading()
		return nil
	}
	err := inst.source.FinishForward(func(index int) []corefile.Forward {
		if b := inst.blocks[index]; b != nil {
			return b.parsed.Forwards
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, index := range slices.Sorted(maps.Keys(inst.blocks)) {
		if err := inst.blocks[index].wire(inst); err != nil {
			return coreplugin.Error(name, err)
		}
	}
	return nil
}

func onEvent(event caddy.EventName, _ any) error {
	if event != caddy.InstanceStartupEvent {
		return nil
	}
	if inst := takeLoading(); inst != nil {
		inst.predecessors, inst.inheritedFiles = nil, nil // else every past load would stay in memory
		for _, b := range inst.blocks {
			b.guard.Listening()
		}
	}
	return nil
}

func (inst *instance) stop() {
	for _, b := range inst.blocks {
		b.stop()
	}
}
