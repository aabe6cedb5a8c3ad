package loopalias

import (
	"os"
	"sync"

	"github.com/coredns/caddy"
	clog "github.com/coredns/coredns/plugin/pkg/log"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/report"
)

// A Corefile with no guard calls no setup function of ours, so this goes by caddy's own event.
func init() {
	var once sync.Once
	caddy.RegisterEventHook("loopguard-unused", func(event caddy.EventName, info any) error {
		if instance, ok := info.(*caddy.Instance); ok && event == caddy.InstanceStartupEvent {
			once.Do(func() { warnOfUnused(instance) })
		}
		return nil
	})
}

// warnOfUnused says nothing about a Corefile that it cannot read, since it could only guess.
func warnOfUnused(instance *caddy.Instance) {
	file, sources, err := host.CorefileOf(instance)
	blocks := make([]corefile.Block, len(sources))
	for i := 0; i < len(sources) && err == nil; i++ {
		blocks[i], err = corefile.ParseBlock(file, sources[i], os.Getenv)
	}
	if err != nil {
		return
	}
	for _, warning := range corefile.Unused(file, blocks, os.Environ()) {
		clog.NewWithPlugin("loopguard").Warning(report.NoEffect(warning.Position, warning.Text()).String())
	}
}
