package corefile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/plugin"

	"github.com/loopguard/loopguard/internal/dnsname"
)

// Option is one setting inside a directive's braces.
type Option struct {
	Position
	Name string
	Args []string
}

// Forward is one forward directive. Its options are split but not checked: that is forward's job.
type Forward struct {
	Position
	Zone    string
	To      []Target
	Except  []string
	Options []Option

	// Fallbacks are set by ParseBlock: those that may stand in for this forward.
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
	d := caddyfile.NewDispenserTokens(mainFile, tokens)
	for d.Next() {
		f := Forward{Position: Position{d.File(), d.Line()}}
		args := d.RemainingArgs()
		if len(args) < 2 {
			return nil, &Error{f.Position, "forward needs a zone and an upstream, as in: forward . /etc/resolv.conf"}
		}
		zones := plugin.Host(args[0]).NormalizeExact()
		if len(zones) == 0 {
			return nil, &Error{f.Position, fmt.Sprintf("forward: %q is not a zone: write a domain name, or . for all", args[0])}
		}
		f.Zone = zones[0]
		for _, to := range args[1:] {
			f.To = append(f.To, ParseTarget(to, f.Position))
		}
		for d.NextBlock() {
			f.addOption(&d)
		}
		forwards = append(forwards, f)
	}
	return forwards, nil
}

func (f *Forward) addOption(d *caddyfile.Dispenser) {
	option := Option{Position: Position{d.File(), d.Line()}, Name: d.Val()}
	if !slices.Contains(singleValueOptions, option.Name) {
		option.Args = d.RemainingArgs()
	} else if d.NextArg() {
		option.Args = []string{d.Val()}
	}
	if option.Name == "except" {
		for _, zone := range option.Args {
			f.Except = append(f.Except, plugin.Host(zone).NormalizeExact()...)
		}
	}
	f.Options = append(f.Options, option)
}

// Matches reports whether forward would take a query for name.
func (f *Forward) Matches(name string) bool {
	return dnsname.Under(name, f.Zone) && (!dnsname.UnderAny(name, f.Except) || strings.EqualFold(name, f.Zone))
}

// Values returns the arguments of every option with this name.
func (f *Forward) Values(name string) []string {
	var values []string
	for _, option := range f.Options {
		if option.Name == name {
			values = append(values, option.Args...)
		}
	}
	return values
}

// Last returns the argument of an option that takes one. As in forward, the last such option counts.
func (f *Forward) Last(name string) string {
	if values := f.Values(name); len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// PassesOn reports whether some answers send the query on to the next forward.
func (f *Forward) PassesOn() bool {
	return slices.ContainsFunc(f.Options, func(o Option) bool { return o.Name == "next" || o.Name == "next_on_nodata" })
}

// PassesOnFailure reports whether SERVFAIL is such an answer.
func (f *Forward) PassesOnFailure() bool {
	return slices.ContainsFunc(f.Values("next"), func(rcode string) bool { return strings.EqualFold(rcode, "SERVFAIL") })
}

// PassesOnErrors reports whether some rcode other than NOERROR and NXDOMAIN is.
func (f *Forward) PassesOnErrors() bool {
	return slices.ContainsFunc(f.Values("next"), func(rcode string) bool {
		return !strings.EqualFold(rcode, "NXDOMAIN") && !strings.EqualFold(rcode, "NOERROR")
	})
}

// ReadTimeout returns how long forward waits for each response.
func (f *Forward) ReadTimeout() time.Duration {
	timeout, _ := time.ParseDuration(cmp.Or(f.Last("read_timeout"), "2s")) // forward checks it
	return timeout
}

// Encrypted reports whether any upstream is reached over TLS, HTTPS or QUIC.
func (f *Forward) Encrypted() bool { return slices.ContainsFunc(f.To, Target.Encrypted) }
