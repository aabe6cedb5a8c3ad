package host

import (
	"slices"

	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/pkg/parse"

	"github.com/loopguard/loopguard/internal/corefile"
)

// placeholder takes forward's place in the list of directives while loopguard runs forward's setup itself.
const placeholder = "forward (run by loopguard)"

// StepInIfNeeded takes note of a guarded block. If forward's setup would fail over one of its files, or use up
// one that is a pipe, it stops caddy from running that setup. It is then run with the guarded blocks' files hidden.
//
// This relies on caddy ranging over the very slice in dnsserver.Directives: TestStepIn.
func (l *Load) StepInIfNeeded(index int, block corefile.Block) {
	tokens, needed := slices.Clone(l.Blocks[index].Tokens["forward"]), false
	for _, directive := range block.Forwards {
		for _, target := range directive.To {
			if target.Kind != corefile.File {
				continue
			}
			needed = needed || target.IsPipe() || !hasServers(target.Text)
			for i, token := range tokens {
				if token.Text == target.Text && corefile.PositionOf(l.File, token) == directive.Position {
					tokens[i].Text = nowhere
				}
			}
		}
	}
	l.hidden[index] = tokens
	if needed && !l.steppedIn {
		l.steppedIn = true
		running := dnsserver.Directives
		dnsserver.Directives = slices.Clone(running)
		running[slices.Index(running, "forward")] = placeholder
	}
}

func hasServers(file string) bool {
	_, err := parse.HostPortOrFile(file)
	return err == nil
}

func (l *Load) setUpForwards() error {
	for index, block := range l.Blocks {
		tokens, guarded := l.hidden[index]
		if !guarded {
			tokens = block.Tokens["forward"]
		}
		if !l.steppedIn || tokens == nil {
			continue
		}
		c := l.controller
		c.ServerBlockIndex, c.ServerBlockKeys, c.Dispenser = index, block.Keys, caddyfile.NewDispenserTokens(l.File, tokens)
		if err := runForwardSetup(&c); err != nil {
			return err
		}
	}
	return nil
}
