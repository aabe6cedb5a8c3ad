package plugin

import (
	"slices"
	"sync"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	coreplugin "github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/dnstap"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarder"
	"github.com/loopguard/loopguard/plugin/internal/guard"
	"github.com/loopguard/loopguard/plugin/internal/report"
	"github.com/loopguard/loopguard/plugin/internal/upstreams"
)

// block is one guarded server block.
type block struct {
	controller caddy.Controller
	source     caddyfile.ServerBlock
	parsed     corefile.Block
	upstreams  *upstreams.Set
	ownsLoop   bool // its `loop` line, if any, is our alias

	tail coreplugin.Handler
	site func() report.Site // valid once the servers have been made

	mu    sync.Mutex // a signal can stop the server while it starts
	guard *guard.Guard
	api   apiWatch
}

// wire puts the block's handler directly before its forwards, wherever plugin.cfg has loopguard.
func (b *block) wire(inst *instance) error {
	if loop := b.source.Tokens["loop"]; loop != nil && !b.ownsLoop {
		log.Warningf("%s: stock loop can still exit the process when it finds a loop: remove that line, since loopguard replaces it",
			corefile.PositionOf(inst.source.File, loop[0]))
	}
	if err := b.upstreams.PinHostNames(forwarder.Pin); err != nil {
		return err
	}

	config := dnsserver.GetConfig(&b.controller)
	b.site = sync.OnceValue(func() report.Site { return siteOf(b.controller) })
	// CoreDNS calls these closures once for each listener, so they must start nothing.
	config.Plugin = slices.Insert(config.Plugin, max(0, len(config.Plugin)-len(b.parsed.Forwards)), func(next coreplugin.Handler) coreplugin.Handler {
		b.tail = forwarder.SkipStock(next)
		return handler{b}
	})
	if len(b.parsed.Forwards) > 0 {
		config.Plugin = slices.Insert(config.Plugin, 0, func(next coreplugin.Handler) coreplugin.Handler {
			return &entrance{b, next, b.source.Tokens["cache"] != nil}
		})
	}
	if b.source.Tokens["kubernetes"] != nil && b.parsed.Guard.APISync {
		b.wireAPI(config, inst)
	}
	b.controller.OnStartup(func() error {
		if err := b.start(config, inst.predecessors); err != nil {
			return coreplugin.Error(name, err)
		}
		return nil
	})
	return nil
}

func (b *block) start(config *dnsserver.Config, candidates []*block) error {
	tap, _ := config.Handler("dnstap").(*dnstap.Dnstap)
	settings := guard.Config{
		Forwarding: forwarder.Config{Block: b.parsed, Root: config.Root, Tail: b.tail, Tap: tap},
		Upstreams:  b.upstreams, Site: b.site(), Around: surroundings(config), Log: log, Metrics: collector,
	}
	for _, old := range candidates {
		if b.succeeds(old) {
			settings.Predecessors = append(settings.Predecessors, old.guard)
		}
	}
	started, err := guard.Start(settings)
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
}
