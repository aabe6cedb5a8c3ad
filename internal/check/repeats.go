package check

import (
	"fmt"
	"slices"

	"github.com/loopguard/loopguard/internal/finding"
)

// onceOnly are the plugins whose setup refuses a second use in a block: TestCheckKnowsWhichPluginsMayAppearOnce.
// The shared parser reports a second loop or loopguard.
var onceOnly = []string{
	"cache", "dnssec", "dynupdate", "errors", "geoip", "grpc", "hosts", "kubernetes", "metadata", "multisocket",
	"nsid", "pprof", "prometheus", "ready", "shed", "tsig", "view",
}

// repeats finds directives that a block has too often.
func (b *Block) repeats() []finding.Finding {
	var findings []finding.Finding
	last := map[string]*Directive{}
	for i := range b.Directives {
		d := &b.Directives[i]
		earlier, once := last[d.Name], slices.Contains(onceOnly, d.Name)
		last[d.Name] = d
		const importOnce = "import it only once in this block"
		switch {
		case earlier == nil || isGuard(d.Name):
		case earlier.Position == d.Position && !d.Braced:
			// Plugins tell lines apart by their numbers. Those that are validated say themselves whether they refuse the result.
			problem := newFault(d.Position, fmt.Sprintf("the block at %s imports this line twice, and %.60s takes the second for more arguments", b.Position, d.Name), importOnce)
			if d.Name == "forward" || once && !slices.Contains(validated, d.Name) {
				findings = append(findings, problem.finding())
			} else {
				findings = append(findings, problem.warning(finding.CorefileInvalid))
			}
		case once:
			fix := "merge it with the one at " + earlier.String()
			if earlier.Position == d.Position {
				fix = importOnce
			}
			findings = append(findings, newFault(d.Position, fmt.Sprintf("%s can only be used once in the block at %s", d.Name, b.Position), fix).finding())
		}
	}
	return findings
}

func isGuard(name string) bool { return name == "loop" || name == "loopguard" }
