package corefile

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/plugin"
)

// The limits of the interval option.
const (
	DefaultInterval = 30 * time.Second
	MinInterval     = time.Second
)

// Guard is the loopguard directive.
type Guard struct {
	Position
	Fallbacks        []Fallback
	HostResolvers    []Target // the files of the option host_resolvers
	FallbackWhenDown bool
	Interval         time.Duration
	AllowPlaintext   bool
	APISync          bool
	APIFallback      APIFallback
	Coalesce         bool
	Events           bool
}

// ParseGuard reads the loopguard (or loop) tokens of one block. An error is an *Error.
func ParseGuard(mainFile string, tokens []caddyfile.Token) (*Guard, error) {
	options, err := splitOptions(mainFile, tokens)
	if err != nil {
		return nil, err
	}
	guard := &Guard{Position: PositionOf(mainFile, tokens[0]), Interval: DefaultInterval, APISync: true, Coalesce: true}
	for _, option := range options {
		if problem := guard.apply(option); problem != "" {
			return nil, &Error{option.Position, problem}
		}
	}
	return guard, nil
}

// splitOptions does not use the Dispenser, which takes the brace of `{ fallback A }` for an argument.
func splitOptions(mainFile string, tokens []caddyfile.Token) ([]Option, error) {
	name, start := tokens[0].Text, PositionOf(mainFile, tokens[0])
	var options []Option
	open, closed := false, false
	for i, token := range tokens[1:] {
		at := PositionOf(mainFile, token)
		sameLine := at == PositionOf(mainFile, tokens[i])
		switch {
		case !open && token.Text == name && (closed || !sameLine || at == start):
			return nil, &Error{at, fmt.Sprintf("a second %s in this block: merge it with the one at %s", name, start)}
		case name == "loop":
			return nil, &Error{at, "loop takes no options: write loopguard instead"}
		case !open && !closed && token.Text == "{":
			open = true
		case !open:
			return nil, &Error{at, fmt.Sprintf("unexpected %q: loopguard takes no arguments, and its options go inside braces", token.Text)}
		case token.Text == "}":
			open, closed = false, true
		case token.Text == "{":
			return nil, &Error{at, `unexpected "{": no option of loopguard takes braces`}
		case sameLine && len(options) > 0:
			last := &options[len(options)-1]
			last.Args = append(last.Args, token.Text)
		default:
			options = append(options, Option{Position: at, Name: token.Text})
		}
	}
	return options, nil
}

// apply returns what is wrong with the option, if anything.
func (g *Guard) apply(o Option) string {
	switch o.Name {
	case "fallback":
		if len(o.Args) == 0 {
			return "fallback needs an address or a file, as in: fallback 192.0.2.53"
		}
		return g.addFallback("", o.Args, o.Position)
	case "fallback_for":
		return g.addZoneFallback(o)
	case "host_resolvers":
		if len(o.Args) > 0 {
			return "host_resolvers takes no value: name other files with fallback, or leave the line out to turn it off"
		}
		g.HostResolvers = hostResolverFiles(o.Position)
	case "fallback_when_down":
		if len(o.Args) > 0 {
			return "fallback_when_down takes no value: name the servers with fallback, or leave the line out to turn it off"
		}
		g.FallbackWhenDown = true
	case "interval":
		interval, err := time.ParseDuration(strings.Join(o.Args, " "))
		if err != nil || interval < MinInterval {
			return fmt.Sprintf("bad interval %q: write a duration of 1s or more, as in: interval 30s", strings.Join(o.Args, " "))
		}
		g.Interval = interval
	case "allow_plaintext":
		if len(o.Args) > 0 {
			return "allow_plaintext takes no value: remove it"
		}
		g.AllowPlaintext = true
	case "api_sync":
		if !slices.Equal(o.Args, []string{"off"}) {
			return "write api_sync off, or leave the line out to have API sync reported"
		}
		g.APISync = false
	case "api_fallback":
		return g.APIFallback.add(o.Args, o.Position)
	case "events":
		if len(o.Args) > 0 {
			return "events takes no value: remove it, or leave the line out to turn Events off"
		}
		g.Events = true
	case "coalesce":
		if !slices.Equal(o.Args, []string{"off"}) {
			return "write coalesce off, or leave the line out to have copies of a query share an answer"
		}
		g.Coalesce = false
	default:
		return fmt.Sprintf("unknown option %q: use fallback, fallback_for, host_resolvers, fallback_when_down, interval, allow_plaintext, coalesce, api_sync, api_fallback or events", o.Name)
	}
	return ""
}

func (g *Guard) addZoneFallback(o Option) string {
	const example = "as in: fallback_for corp.example 192.0.2.53"
	if len(o.Args) < 2 {
		return "fallback_for needs a zone and an address or a file, " + example
	}
	zones := plugin.Host(o.Args[0]).NormalizeExact()
	if len(zones) == 0 || ParseTarget(o.Args[0], o.Position).Kind == Address {
		return fmt.Sprintf("%q is not a zone: write the zone first, %s", o.Args[0], example)
	}
	for _, zone := range zones {
		if problem := g.addFallback(zone, o.Args[1:], o.Position); problem != "" {
			return problem
		}
	}
	return ""
}
