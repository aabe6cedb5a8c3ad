package plugin

import (
	"fmt"
	"slices"
	"sync"

	"github.com/coredns/caddy/caddyfile"
	coreplugin "github.com/coredns/coredns/plugin"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/targets"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/upstream"
	"github.com/loopguard/loopguard/plugin/internal/guard"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/report"
)

// block is one guarded server block.
type block struct {
	host.Block
	source    caddyfile.ServerBlock
	parsed    corefile.Block
	upstreams *targets.Set
	ownsLoop  bool   // its `loop` line, if any, is our alias
	readiness *block // see decidesReadiness
	selfTest  *selfTest

	tail coreplugin.Handler
	site func() report.Site // valid once the servers have been made

	mu    sync.Mutex // a signal can stop the server while it starts
	guard *guard.Guard
	api   apiWatch
}

// wire puts the block's handler directly before its forwards, wherever plugin.cfg has loopguard.
func (b *block) wire(inst *instance) error {
	if loop := b.source.Tokens["loop"]; loop != nil && !b.ownsLoop {
		warn(corefile.PositionOf(inst.load.File, loop[0]), "stock loop can still exit the process when it finds a loop: remove that line, since loopguard replaces it")
	}
	if err := b.upstreams.Pin(pin); err != nil {
		return err
	}

	b.site = sync.OnceValue(func() report.Site { return report.Site{Servers: b.Servers(), View: b.Config().ViewName} })
	b.ReplaceForwards(len(b.parsed.Forwards), func(afterForwards coreplugin.Handler) coreplugin.Handler {
		b.tail = afterForwards
		return handler{b}
	})
	if len(b.parsed.Forwards) > 0 {
		host.RaiseFirstStack()
		b.Prepend(func(next coreplugin.Handler) coreplugin.Handler { return &entrance{b, next} })
	}
	if b.readiness = inst.decidesReadiness(); b.parsed.WatchesAPI() {
		b.wireAPI(inst)
	}
	b.OnStartup(func() error {
		if err := b.start(inst.predecessors); err != nil {
			return coreplugin.Error(name, err)
		}
		return nil
	})
	return nil
}

func pin(directive corefile.Forward, target corefile.Target) ([]corefile.Target, error) {
	pinned, unusable, err := host.Pin(directive, target)
	for _, address := range unusable {
		warn(target.Position, fmt.Sprintf("the upstream %q is skipped: write an IP address, with a port from 1 to 65535 if it needs one", address))
	}
	return pinned, err
}

func (b *block) start(candidates []*block) error {
	config := guard.Config{
		Block: b.parsed, Upstreams: b.upstreams, Tail: b.tail, Stale: expiredAnswers(),
		Connect: func(config host.ForwardConfig) (upstream.Wire, error) {
			config.Root, config.Tap = b.Config().Root, b.Dnstap()
			return host.StartForward(config)
		},
		Reporter: collector().AddBlock(b.site(), surroundings(b.site().Servers), b.output()),
	}
	for _, old := range candidates {
		if b.succeeds(old) {
			config.Predecessors = append(config.Predecessors, old.guard)
		}
	}
	started, err := guard.Start(config)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.guard = started
	return err
}

// succeeds reports whether b takes over some of old's queries.
func (b *block) succeeds(old *block) bool {
	overlap := func(a, b []string) bool {
		return slices.ContainsFunc(a, func(s string) bool { return slices.Contains(b, s) })
	}
	return b.site().View == old.site().View && overlap(b.site().Servers, old.site().Servers) && overlap(b.parsed.Zones, old.parsed.Zones)
}

func (b *block) stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.guard != nil {
		b.guard.Stop()
	}
	if b.api.stop != nil {
		b.api.stop()
	}
	if b.api.report != nil {
		b.api.report.Close()
	}
}
