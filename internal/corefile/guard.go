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
	Snapshot         Snapshot
	Coalesce         bool
	Resend           bool
	ServeStale       ServeStale
	FairShare        bool
	Events           bool
	SelfTestPort     uint16 // 0 for no self-test
}

// ParseGuard reads the loopguard (or loop) tokens of one block. An error is an *Error.
func ParseGuard(mainFile string, tokens []caddyfile.Token) (*Guard, error) {
	uses := Split(mainFile, tokens)
	if err := misshapen(uses); err != nil {
		return nil, err
	}
	guard := &Guard{Position: uses[0].Position, Interval: DefaultInterval, APISync: true, Coalesce: true, Resend: true}
	for _, option := range uses[0].Options {
		if err := guard.apply(option); err != nil {
			return nil, err
		}
	}
	return guard, nil
}

// misshapen finds anything but one directive, with at most one pair of braces after its name.
func misshapen(uses []Directive) error {
	d := uses[0]
	var stray *Directive
	if len(d.Args) > 0 { // which is also how a snippet's line looks if it is imported twice
		stray = &Directive{Position: d.Position, Name: d.Args[0]}
	} else if len(uses) > 1 {
		stray = &uses[1]
	}
	switch {
	case stray != nil && stray.Name == d.Name:
		return newError(stray.Position, fmt.Sprintf("a second %s in this block", d.Name), "merge it with the one at "+d.String())
	case d.Name == "loop" && (stray != nil || d.Braced):
		return newError(d.Position, "loop takes no options", "write loopguard instead")
	case stray != nil:
		return newError(stray.Position, fmt.Sprintf("unexpected %q", stray.Name), "loopguard takes no arguments, and its options go inside braces")
	}
	for _, o := range d.Options {
		if o.Name == "{" || slices.Contains(o.Args, "{") {
			return newError(o.Position, `unexpected "{"`, "no option of loopguard takes braces")
		}
	}
	return nil
}

func (g *Guard) apply(o Option) error {
	switch o.Name {
	case "fallback":
		if len(o.Args) == 0 {
			return &Error{Position: o.Position, Message: "fallback needs an address or a file", Example: "fallback 192.0.2.53"}
		}
		return g.addFallback("", o.Args, o.Position)
	case "fallback_for":
		return g.addZoneFallback(o)
	case "host_resolvers":
		if len(o.Args) > 0 {
			return newError(o.Position, "host_resolvers takes no value", "name other files with fallback, or leave the line out to turn it off")
		}
		g.HostResolvers = hostResolverFiles(o.Position)
	case "fallback_when_down":
		if len(o.Args) > 0 {
			return newError(o.Position, "fallback_when_down takes no value", "name the servers with fallback, or leave the line out to turn it off")
		}
		g.FallbackWhenDown = true
	case "interval":
		interval, err := time.ParseDuration(strings.Join(o.Args, " "))
		if err != nil || interval < MinInterval {
			return &Error{o.Position, fmt.Sprintf("bad interval %q", strings.Join(o.Args, " ")), "write a duration of 1s or more", "interval 30s"}
		}
		g.Interval = interval
	case "allow_plaintext":
		if len(o.Args) > 0 {
			return newError(o.Position, "allow_plaintext takes no value", "remove the value, or leave the line out to turn it off")
		}
		g.AllowPlaintext = true
	case "api_sync":
		if !slices.Equal(o.Args, []string{"off"}) {
			return &Error{Position: o.Position, Fix: "write api_sync off, or leave the line out to have API sync reported"}
		}
		g.APISync = false
	case "api_fallback":
		return g.APIFallback.add(o.Args, o.Position)
	case "snapshot":
		return g.Snapshot.set(o.Args, o.Position)
	case "events":
		if len(o.Args) > 0 {
			return newError(o.Position, "events takes no value", "remove the value, or leave the line out to turn Events off")
		}
		g.Events = true
	case "fair_share":
		if len(o.Args) > 0 {
			return newError(o.Position, "fair_share takes no value", "remove the value, since it finds the rate itself, or leave the line out to turn it off")
		}
		g.FairShare = true
	case "coalesce":
		if !slices.Equal(o.Args, []string{"off"}) {
			return &Error{Position: o.Position, Fix: "write coalesce off, or leave the line out to have copies of a query share an answer"}
		}
		g.Coalesce = false
	case "resend":
		if !slices.Equal(o.Args, []string{"off"}) {
			return &Error{Position: o.Position, Fix: "write resend off, or leave the line out to have a late query sent again"}
		}
		g.Resend = false
	case "serve_stale":
		return g.ServeStale.set(strings.Join(o.Args, " "), o.Position)
	default:
		return newError(o.Position, fmt.Sprintf("unknown option %q", o.Name),
			"use fallback, fallback_for, host_resolvers, fallback_when_down, serve_stale, resend, fair_share, interval, allow_plaintext, coalesce, api_sync, api_fallback, snapshot or events")
	}
	return nil
}

func (g *Guard) addZoneFallback(o Option) error {
	const example = "fallback_for corp.example 192.0.2.53"
	if len(o.Args) < 2 {
		return &Error{Position: o.Position, Message: "fallback_for needs a zone and an address or a file", Example: example}
	}
	zones := plugin.Host(o.Args[0]).NormalizeExact()
	if len(zones) == 0 || ParseTarget(o.Args[0], o.Position).Kind == Address {
		return &Error{o.Position, fmt.Sprintf("%q is not a zone", o.Args[0]), "write the zone first", example}
	}
	for _, zone := range zones {
		if err := g.addFallback(zone, o.Args[1:], o.Position); err != nil {
			return err
		}
	}
	return nil
}
