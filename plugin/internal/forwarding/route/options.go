package route

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/corefile"
)

// The values of forward's option policy, besides the default, random.
const (
	Sequential = "sequential"
	RoundRobin = "round_robin"
)

// Options are those of a forward that loopguard carries out itself, and its own that bear on them.
// TestOptionsActAsOnStock holds each of forward's to stock CoreDNS.
type Options struct {
	Policy              string
	Failover, Next      []int // rcodes
	NextOnNodata        bool
	Failfast            bool
	MaxConcurrent       int
	ReadTimeout         time.Duration
	ForceTCP, PreferUDP bool
	HealthCheck         bool
	maxAttempts         *int

	Coalesce, Resend, FallbackWhenDown bool
	ServeStale                         time.Duration
}

// OptionsOf leaves it to forward to check them.
func OptionsOf(directive corefile.Forward, guard *corefile.Guard) Options {
	number := func(name string) *int {
		if n, err := strconv.Atoi(directive.Last(name)); err == nil {
			return &n
		}
		return nil
	}
	rcodes := func(name string) (all []int) {
		for _, word := range directive.Values(name) {
			all = append(all, dns.StringToRcode[strings.ToUpper(word)])
		}
		return all
	}
	timeout, _ := time.ParseDuration(cmp.Or(directive.Last("read_timeout"), "2s"))
	return Options{
		Policy: directive.Last("policy"), Failover: rcodes("failover"), Next: rcodes("next"), NextOnNodata: directive.Has("next_on_nodata"),
		Failfast: directive.Has("failfast_all_unhealthy_upstreams"), MaxConcurrent: *cmp.Or(number("max_concurrent"), new(0)),
		ReadTimeout: timeout, ForceTCP: directive.Has("force_tcp"), PreferUDP: directive.Has("prefer_udp"),
		HealthCheck: *cmp.Or(number("max_fails"), new(2)) > 0, maxAttempts: number("max_connect_attempts"),
		Coalesce: guard.Coalesce, Resend: guard.Resend, FallbackWhenDown: guard.FallbackWhenDown, ServeStale: guard.ServeStale.For,
	}
}

// ActsOnOutages reports whether waiting clients gain from the verdict that an upstream is down.
func (o *Options) ActsOnOutages() bool { return o.FallbackWhenDown || o.ServeStale > 0 }

// MaxAttempts returns how many tries among this many upstreams may end without a response.
func (o *Options) MaxAttempts(upstreams int) int {
	if o.maxAttempts == nil {
		return 2 * upstreams
	}
	return cmp.Or(*o.maxAttempts, math.MaxInt)
}

// PolicyFor returns the order in which these servers are tried. The host's resolvers always come before the other fallbacks.
func (o *Options) PolicyFor(servers []corefile.Target) string {
	if len(servers) > 0 && servers[0].OfHost {
		return Sequential
	}
	return o.Policy
}

// OverTCP reports whether plain DNS goes upstream over TCP, for a client that does or does not use it.
func (o *Options) OverTCP(clientTCP bool) bool { return o.ForceTCP || clientTCP && !o.PreferUDP }

// PassesOn reports whether a response, which may be nil, gives the query to the following forward.
func (o *Options) PassesOn(m *dns.Msg) bool {
	return m != nil && (slices.Contains(o.Next, m.Rcode) || o.NextOnNodata && m.Rcode == dns.RcodeSuccess && len(m.Answer) == 0)
}
