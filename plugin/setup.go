// Package plugin is the loopguard directive. Import the module's root package to register it.
package plugin

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	coreplugin "github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarder"
	"github.com/loopguard/loopguard/plugin/internal/upstreams"
)

const name = "loopguard"

var log = clog.NewWithPlugin(name)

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
	if at := slices.Index(dnsserver.Directives, "forward"); at < 0 || slices.Index(dnsserver.Directives, directive) > at {
		return &corefile.Error{Position: own.Position, Message: fmt.Sprintf(
			"this binary does not run %s before forward, so it could guard nothing: put its line before forward's in plugin.cfg "+
				"(COREDNS_PLUGINS puts it last) and rebuild", directive)}
	}

	inst, err := instanceOf(c)
	if errors.Is(err, forwarder.ErrNotRunning) {
		return nil
	} else if err != nil {
		return err
	}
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
	if c.ServerBlockIndex >= len(inst.source.Blocks) {
		return nil, errChanged
	}
	source := inst.source.Blocks[c.ServerBlockIndex]
	parsed, err := corefile.ParseBlock(inst.source.File, source, os.Getenv(corefile.FallbackEnv))
	if err != nil {
		return nil, err
	}
	if parsed.Guard == nil {
		return nil, errChanged
	}
	for _, warning := range parsed.Warnings {
		log.Warning(warning.Error())
	}
	set, err := upstreams.Load(parsed, inst.inheritedFiles)
	if err != nil {
		return nil, err
	}
	inst.source.StepInIfNeeded(parsed)
	return &block{controller: *c, source: source, parsed: parsed, upstreams: set}, nil
}
