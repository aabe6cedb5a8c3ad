package forwarder

import (
	"bytes"
	"errors"
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/pkg/parse"

	"github.com/loopguard/loopguard/internal/corefile"
)

// standIn takes forward's place in the list of directives while loopguard runs forward's setup itself.
const standIn = "forward (run by loopguard)"

// ErrNotRunning means that the controller belongs to a validation run or a test, not to a server.
var ErrNotRunning = errors.New("no running instance")

type markKey struct{}

// Source is the whole Corefile that is being loaded. A controller only shows a plugin its own directive.
type Source struct {
	File   string
	Blocks []caddyfile.ServerBlock

	controller caddy.Controller
	steppedIn  bool
}

// ReadSource parses the Corefile of c's instance again.
func ReadSource(c *caddy.Controller) (*Source, error) {
	source := &Source{controller: *c}
	c.Set(markKey{}, source)
	for _, instance := range caddy.Instances() {
		instance.StorageMu.RLock()
		marked := instance.Storage[markKey{}] == source
		instance.StorageMu.RUnlock()
		if marked {
			var err error
			source.File = instance.Caddyfile().Path()
			source.Blocks, err = caddyfile.Parse(source.File, bytes.NewReader(instance.Caddyfile().Body()), nil)
			return source, err
		}
	}
	return nil, ErrNotRunning
}

// AfterForward calls done each time that a load of a Corefile has set up all its forwards. Call it once.
func AfterForward(done func(caddy.Context) error) {
	caddy.RegisterParsingCallback(serverType, "forward", done)
	caddy.RegisterParsingCallback(serverType, standIn, done)
}

// StepInIfNeeded stops caddy from running forward's setup if that would fail over a
// resolv.conf without a nameserver. FinishForward then runs it instead.
//
// This relies on caddy ranging over the very slice in dnsserver.Directives. It is used
// only where stock CoreDNS would not start, and TestEmptyResolvConf pins it.
func (s *Source) StepInIfNeeded(block corefile.Block) {
	if s.steppedIn || !slices.ContainsFunc(block.Forwards, hasUnusableFile) {
		return
	}
	s.steppedIn = true
	running := dnsserver.Directives
	dnsserver.Directives = slices.Clone(running)
	running[slices.Index(running, "forward")] = standIn
}

func hasUnusableFile(directive corefile.Forward) bool {
	return slices.ContainsFunc(directive.To, func(target corefile.Target) bool {
		if target.Kind != corefile.File {
			return false
		}
		_, err := parse.HostPortOrFile(target.Text)
		return err != nil
	})
}

// FinishForward runs forward's setup for every block, if loopguard stepped in.
// In the guarded blocks, given by index, it hides the files from forward.
func (s *Source) FinishForward(guarded func(index int) []corefile.Forward) error {
	if !s.steppedIn {
		return nil
	}
	for index, block := range s.Blocks {
		tokens := slices.Clone(block.Tokens["forward"])
		if tokens == nil {
			continue
		}
		for _, directive := range guarded(index) {
			for i, token := range tokens {
				isFile := func(t corefile.Target) bool { return t.Kind == corefile.File && t.Text == token.Text }
				if corefile.PositionOf(s.File, token) == directive.Position && slices.ContainsFunc(directive.To, isFile) {
					tokens[i].Text = nowhere
				}
			}
		}
		c := s.controller
		c.ServerBlockIndex, c.ServerBlockKeys, c.Dispenser = index, block.Keys, caddyfile.NewDispenserTokens(s.File, tokens)
		if err := runForwardSetup(&c); err != nil {
			return err
		}
	}
	return nil
}
