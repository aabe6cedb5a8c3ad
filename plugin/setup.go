// Package plugin is the loopguard directive. Import the module's root package to register it.
package plugin

import (
	"errors"
	"fmt"
	"os"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	coreplugin "github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/targets"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/report"
)

const name = "loopguard"

var log = clog.NewWithPlugin(name)

// warn is for a fault in the configuration that does not stop the start.
func warn(at corefile.Position, text string) { log.Warning(report.NoEffect(at, text).String()) }

// Setup is the directive's setup function, for CoreDNS's plugin.Register.
func Setup(c *caddy.Controller) error {
	if err := setup(c); err != nil {
		return coreplugin.Error(name, err)
	}
	return nil
}

// setup only reads and checks. The block is wired in once forward has been set up, and started when the server starts.
func setup(c *caddy.Controller) error {
	var tokens []caddyfile.Token
	for c.Next() {
		tokens = append(tokens, caddyfile.Token{File: c.File(), Line: c.Line(), Text: c.Val()})
	}
	own, err := corefile.ParseGuard("", tokens)
	if err != nil {
		return err
	}
	directive := tokens[0].Text
	if !host.RunsBeforeForward(directive) {
		return &corefile.Error{Position: own.Position,
			Message: fmt.Sprintf("this binary does not run %s before forward, so it could guard nothing", directive),
			Fix:     "put its line before forward's in plugin.cfg (COREDNS_PLUGINS puts it last) and rebuild"}
	}

	load, err := host.LoadOf(c, newInstance)
	if errors.Is(err, host.ErrNotRunning) {
		return nil
	} else if err != nil {
		return err
	}
	inst := load.Owner.(*instance)
	b := inst.blocks[c.ServerBlockIndex]
	if b == nil {
		if b, err = newBlock(c, inst); err != nil {
			return err
		}
		inst.blocks[c.ServerBlockIndex] = b
	}
	b.ownsLoop = b.ownsLoop || directive == "loop"
	return nil
}

func newBlock(c *caddy.Controller, inst *instance) (*block, error) {
	errChanged := errors.New("an imported file changed while the Corefile was being loaded: try again")
	if c.ServerBlockIndex >= len(inst.load.Blocks) {
		return nil, errChanged
	}
	source := inst.load.Blocks[c.ServerBlockIndex]
	parsed, err := corefile.ParseBlock(inst.load.File, source, os.Getenv)
	if err != nil {
		return nil, err
	}
	if parsed.Guard == nil {
		return nil, errChanged
	}
	for _, warning := range parsed.Warnings {
		warn(warning.Position, warning.Text())
	}
	if len(parsed.Forwards) > 0 && !host.CanTryOnce() {
		log.Warning(report.OldForward(parsed.Forwards[0].Position).String())
		parsed.Forwards = nil // which leaves them to serve by themselves
	}
	set, err := targets.Load(parsed, inst.inheritedFiles)
	if err != nil {
		return nil, err
	}
	inst.load.StepInIfNeeded(c.ServerBlockIndex, parsed)
	return &block{Block: host.Block{Controller: *c}, source: source, parsed: parsed, upstreams: set, selfTest: &inst.selfTest}, nil
}
