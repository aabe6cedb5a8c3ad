package corefile

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/loopguard/loopguard/internal/finding"
)

// otherVariable matches what the kubelet sets for a Service named loopguard, and the settings of the tests.
var otherVariable = regexp.MustCompile(`_SERVICE_HOST$|_PORT(_|$)|^LOOPGUARD_TEST_`)

// need is what a block must have for something to apply to it.
type need struct {
	words string
	line  func(Block) (Position, bool)
}

var (
	needForward = need{"a forward line", func(b Block) (Position, bool) {
		if len(b.Forwards) == 0 {
			return Position{}, false
		}
		return b.Forwards[0].Position, true
	}}
	needRootForward = need{`a forward for the zone "."`, func(b Block) (Position, bool) {
		if i := slices.IndexFunc(b.Forwards, b.CoversAll); i >= 0 && b.isRoot() {
			return b.Forwards[i].Position, true
		}
		return Position{}, false
	}}
	needKubernetes = need{"a kubernetes line, without api_sync off", func(b Block) (Position, bool) {
		return b.Kubernetes, b.Kubernetes != Position{} && (b.Guard == nil || b.Guard.APISync)
	}}
	needEither = need{"a forward or kubernetes line", func(b Block) (Position, bool) {
		if at, ok := needForward.line(b); ok {
			return at, true
		}
		return needKubernetes.line(b)
	}}

	needs = map[string]need{
		FallbackEnv: needRootForward, HostResolversEnv: needRootForward, FallbackWhenDownEnv: needForward,
		CoalesceEnv: needForward, APIFallbackEnv: needKubernetes, SnapshotEnv: needKubernetes, EventsEnv: needEither, ResendEnv: needForward,
		FairShareEnv: needEither, SelfTestEnv: needEither,
		ServeStaleEnv: needEither, // the chart sets it for any Corefile
	}
)

// Unused returns a warning if no block is guarded, and otherwise one for each variable in environ that applies to no block.
func Unused(mainFile string, blocks []Block, environ []string) (warnings []Error) {
	var set []string
	for _, entry := range slices.Sorted(slices.Values(environ)) {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "LOOPGUARD_") && len(envList(value)) > 0 && !otherVariable.MatchString(name) {
			set = append(set, name)
		}
	}
	// A loop line where there is nothing to guard is as its author wants it.
	deliberate := slices.ContainsFunc(blocks, func(b Block) bool { return b.Guard != nil }) &&
		!slices.ContainsFunc(blocks, func(b Block) bool { _, has := needEither.line(b); return has })
	if fix := howToApply("", needEither, blocks); fix != "" && !deliberate {
		effect := "this server guards nothing, and behaves as stock CoreDNS does without loop"
		if len(set) > 0 {
			effect = "this server guards nothing, and ignores " + finding.List(set)
		}
		return []Error{*newError(Position{File: mainFile}, effect, fix)}
	}
	for _, name := range set {
		if need, known := needs[name]; !known {
			warnings = append(warnings, *newError(Position{File: name}, "there is no such variable", "use one of "+strings.Join(Variables, ", ")))
		} else if fix := howToApply(name, need, blocks); fix != "" {
			warnings = append(warnings, *newError(Position{File: name}, "this variable applies to no block", fix))
		}
	}
	return warnings
}

// howToApply returns nothing if some guarded block has what is needed, and leaves the option to the variable.
func howToApply(variable string, need need, blocks []Block) string {
	fix, forRoot := "it needs a block with "+need.words+", and the line loop beside that", false
	for _, b := range slices.Backward(blocks) {
		at, has := need.line(b)
		if !has {
			continue
		}
		// Not the word loopguard, with which the stock image would not start, and kubeadm would not upgrade.
		blockFix := fmt.Sprintf("add the line loop above %s, or take the # off one in that block. In this binary loop never exits, "+
			"but in stock CoreDNS it does, so first let every server that shares the Corefile run this binary", at)
		if b.Guard != nil {
			own, overrides := b.Guard.overrides(variable)
			if !overrides {
				return ""
			}
			blockFix = fmt.Sprintf("%s sets the same option, so remove that line or the variable", own)
		}
		if b.isRoot() || !forRoot {
			fix, forRoot = blockFix, b.isRoot()
		}
	}
	return fix
}

// overrides returns the line that is used in place of a variable's list.
func (g *Guard) overrides(variable string) (Position, bool) {
	var at Position
	if i := g.fallbackIndex(""); variable == FallbackEnv && i >= 0 {
		at = g.Fallbacks[i].To[0].Position
	} else if variable == APIFallbackEnv {
		at = g.APIFallback.Position
	}
	return at, at.Line > 0
}
