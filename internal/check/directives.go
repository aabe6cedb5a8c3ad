package check

import (
	"fmt"
	"slices"
	"strings"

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
	switch {
	case name == "proxy":
		return "write forward, which has replaced proxy"
	case strings.HasSuffix(name, "{") || strings.HasSuffix(name, "}"):
		return "put a space between the name and the brace"
	}
	for _, known := range corefile.Directives {
		if name != known && differsByOneTypo(strings.ToLower(name), known) {
			return fmt.Sprintf("write %s, if that is what was meant", known)
		}
	}
	return "remove the line, or run a CoreDNS that is built with that plugin"
}

// differsByOneTypo allows one letter to be added, dropped, changed or swapped with the next.
func differsByOneTypo(a, b string) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return len(a) <= 1 && len(b) <= 1 || len(a) == 2 && b == string([]byte{a[1], a[0]})
}
