package corefile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/plugin"

	"github.com/loopguard/loopguard/internal/dnsname"
)

// Forward is one forward directive. Its options are split but not checked: that is forward's job.
type Forward struct {
	Position
	Zone    string
	To      []Target
	Except  []string
	Options []Option

	// Fallbacks are set by ParseBlock: those that this forward may use.
	Fallbacks []Fallback
}

// forward reads exactly one word after these, so another option may follow on the same line.
var singleValueOptions = []string{
	"doh_method", "expire", "max_age", "max_concurrent", "max_connect_attempts", "max_fails",
	"max_idle_conns", "policy", "read_timeout", "source_address", "tls_servername",
}

// ParseForwards splits the forward tokens of one block.
func ParseForwards(mainFile string, tokens []caddyfile.Token) ([]Forward, error) {
	var forwards []Forward
	for _, d := range Split(mainFile, tokens) {
		if len(d.Args) < 2 {
			return nil, &Error{Position: d.Position, Message: "forward needs a zone and an upstream", Example: "forward . /etc/resolv.conf"}
		}
		zones := plugin.Host(d.Args[0]).NormalizeExact()
		if len(zones) == 0 {
			return nil, newError(d.Position, fmt.Sprintf("forward: %q is not a zone", d.Args[0]), "write a domain name, or . for all")
		}
		f := Forward{Position: d.Position, Zone: zones[0]}
		for _, to := range d.Args[1:] {
			f.To = append(f.To, ParseTarget(to, f.Position))
		}
		for _, line := range d.Options {
			f.addOptions(line)
		}
		for _, zone := range f.Values("except") {
			f.Except = append(f.Except, plugin.Host(zone).NormalizeExact()...)
		}
		forwards = append(forwards, f)
	}
	return forwards, nil
}

func (f *Forward) addOptions(line Option) {
	for len(line.Args) > 1 && slices.Contains(singleValueOptions, line.Name) {
		f.Options = append(f.Options, Option{line.Position, line.Name, line.Args[:1:1]})
		line.Name, line.Args = line.Args[1], line.Args[2:]
	}
	f.Options = append(f.Options, line)
}

// Matches reports whether forward would take a query for name.
func (f *Forward) Matches(name string) bool {
	return dnsname.Under(name, f.Zone) && (!dnsname.UnderAny(name, f.Except) || strings.EqualFold(name, f.Zone))
}

// keepsAll reports whether no query under zone gets past the forward to a later one.
func (f *Forward) keepsAll(zone string) bool {
	return f.Matches(zone) && !f.PassesOn() && !slices.ContainsFunc(f.Except, func(except string) bool { return dnsname.Under(except, zone) })
}

// Values returns the arguments of every option with this name.
func (f *Forward) Values(name string) []string {
	values, _ := optionArgs(f.Options, name)
	return values
}

// Last returns the argument of an option that takes one. As in forward, the last such option counts.
func (f *Forward) Last(name string) string {
	if values := f.Values(name); len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// Has reports whether the option is there.
func (f *Forward) Has(name string) bool {
	_, found := optionArgs(f.Options, name)
	return found
}

// PassesOn reports whether some answers send the query on to the next forward.
func (f *Forward) PassesOn() bool { return f.Has("next") || f.Has("next_on_nodata") }

// Encrypted reports whether any upstream is reached over TLS, HTTPS or QUIC.
func (f *Forward) Encrypted() bool { return slices.ContainsFunc(f.To, Target.Encrypted) }
