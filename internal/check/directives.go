package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/finding"
)

// IsStock reports whether the CoreDNS release that loopguard is built on has the directive.
func IsStock(name string) bool {
	return name != "loopguard" && slices.Contains(corefile.Directives, name)
}

func (c *Config) unknownDirectives() []finding.Finding {
	var findings []finding.Finding
	for _, block := range c.Blocks {
		for _, d := range block.Directives {
			if !slices.Contains(corefile.Directives, d.Name) {
				problem := newFault(d.Position, fmt.Sprintf("unknown directive %.60q", d.Name), UnknownDirectiveCure(d.Name))
				findings = append(findings, problem.finding())
			}
		}
	}
	return findings
}

// UnknownDirectiveCure says what to do about a directive that the binary lacks.
func UnknownDirectiveCure(name string) string {
	return advice.UnknownDirective(name, corefile.Directives)
}

const notValidated = "The arguments and options of these directives were not checked, so CoreDNS may still refuse them: "

// unvalidated returns the first use of each known directive whose options are not checked, added to those in known.
func (c *Config) unvalidated(known []Directive) []Directive {
	for _, block := range c.Blocks {
		for _, d := range block.Directives {
			if !block.validates(d) && !isGuard(d.Name) && slices.Contains(corefile.Directives, d.Name) &&
				!slices.ContainsFunc(known, func(other Directive) bool { return other.Name == d.Name }) {
				known = append(known, d)
			}
		}
	}
	return known
}

func unvalidatedNote(directives []Directive) finding.Finding {
	var names []string
	for _, d := range directives {
		names = append(names, d.Name)
	}
	return report(finding.CheckSkipped, finding.Info, directives[0].Position, notValidated+strings.Join(names, ", ")+".",
		"Compare them with https://coredns.io/plugins/, or start a test server with this Corefile first.")
}
