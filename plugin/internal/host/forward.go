package host

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/dnstap"
	"github.com/coredns/coredns/plugin/forward"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/corefile"
)

// nowhere fills the place of an upstream in a forward that never gets a query.
const nowhere = "127.0.0.1:0"

// errPassedOn comes out of a forward whose option `next` applies.
var errPassedOn = errors.New("passed on")

// Upstream is one address, with the options that forward is to have for it.
type Upstream struct {
	Spec    string
	Options []corefile.Option
}

// Forward is a running instance of the forward plugin, for any name. forward keeps its
// upstreams private, so each set of upstreams needs an instance of its own.
type Forward struct {
	plugin   *forward.Forward
	patience time.Duration
}

// ForwardConfig is what StartForward needs.
type ForwardConfig struct {
	To      []Upstream // the first one's options are also those of the whole, such as policy
	Root    string     // for relative TLS file names
	Tap     *dnstap.Dnstap
	HasNext bool // another forward follows
}

// StartForward has forward's own setup build each upstream, and joins them. So there may be more
// than the 15 that one line takes, and each may have a TLS name of its own: TestForwardJoinsUpstreams.
func StartForward(config ForwardConfig) (*Forward, error) {
	parts := make([]*forward.Forward, len(config.To))
	for i, to := range config.To {
		var err error
		if parts[i], err = build(config.Root, ".", to.Spec, to.Options); err != nil {
			return nil, err
		}
	}
	whole := parts[0]
	if config.HasNext {
		// `next` only passes a query to a Forward, so this is one that takes no name: TestNextIsReported.
		bridge, err := build("", "never.loopguard.invalid.", nowhere, nil)
		if err != nil {
			return nil, err
		}
		bridge.Next = plugin.HandlerFunc(func(context.Context, dns.ResponseWriter, *dns.Msg) (int, error) { return 0, errPassedOn })
		whole.Next = bridge
	}
	if config.Tap != nil {
		whole.SetTapPlugin(config.Tap)
	}
	if err := whole.OnStartup(); err != nil {
		return nil, err
	}
	for _, part := range parts[1:] {
		whole.SetProxy(part.List()[0]) // which starts it
	}
	return &Forward{whole, patience(corefile.Forward{Options: config.To[0].Options}, len(parts))}, nil
}

// Patience returns how long forward takes to give up on upstreams that say nothing.
func (f *Forward) Patience() time.Duration { return f.patience }

// patience has forward's own defaults: TestPatienceIsForwards.
func patience(directive corefile.Forward, upstreams int) time.Duration {
	const lastTryBefore = 5 * time.Second
	timeout := directive.ReadTimeout()
	tries, _ := strconv.Atoi(cmp.Or(directive.Last("max_connect_attempts"), strconv.Itoa(2*upstreams))) // forward has checked it
	fit := int((lastTryBefore + timeout - 1) / timeout)
	return time.Duration(min(cmp.Or(tries, fit), fit)) * timeout
}

// Stop ends the health checks. forward closes its sockets when it is garbage collected.
func (f *Forward) Stop() { _ = f.plugin.OnShutdown() }

// build runs forward's setup on a scratch configuration. The result is not started.
func build(root, zone, to string, options []corefile.Option) (*forward.Forward, error) {
	var tokens []caddyfile.Token
	addLine := func(line int, words ...string) {
		for _, word := range words {
			tokens = append(tokens, caddyfile.Token{Line: line, Text: word})
		}
	}
	addLine(1, "forward", zone, to, "{")
	for i, option := range options {
		addLine(2+i, append([]string{option.Name}, option.Args...)...)
	}
	addLine(2+len(options), "}")

	c := caddy.NewTestController(serverType, "")
	c.Dispenser = caddyfile.NewDispenserTokens("forward", tokens)
	config := dnsserver.GetConfig(c)
	config.Root = root
	if err := runForwardSetup(c); err != nil {
		return nil, err
	}
	if len(config.Plugin) == 1 {
		if built, ok := config.Plugin[0](nil).(*forward.Forward); ok {
			return built, nil
		}
	}
	return nil, errors.New("this CoreDNS version's forward plugin is not the one loopguard knows")
}

func runForwardSetup(c *caddy.Controller) error {
	setup, err := caddy.DirectiveAction(serverType, "forward")
	if err != nil {
		return err
	}
	return setup(c)
}

// Pin has forward resolve an upstream that is no plain address. It is done once, since a later look-up might go round a loop.
// Like forward, it puts up with an address that can never be dialled; such a one is returned in unusable.
func Pin(directive corefile.Forward, target corefile.Target) (pinned []corefile.Target, unusable []string, err error) {
	options := slices.DeleteFunc(slices.Clone(directive.Options), func(o corefile.Option) bool { return o.Name != "resolver" })
	built, err := build("", ".", target.Text, append(options, corefile.Option{Name: "policy", Args: []string{"sequential"}}))
	if err != nil {
		return nil, nil, &corefile.Error{Position: target.Position, Message: err.Error(), Fix: "correct the name, or use an IP address"}
	}
	for _, proxy := range built.List() {
		ip, service, _ := net.SplitHostPort(proxy.Addr())
		addr, addrErr := netip.ParseAddr(ip)
		port, portErr := net.LookupPort("udp", service) // as in 192.0.2.53:domain
		if addrErr != nil || portErr != nil {
			unusable = append(unusable, proxy.Addr())
			continue
		}
		pinned = append(pinned, target.At(netip.AddrPortFrom(addr.Unmap(), uint16(port)), target.Position))
	}
	return pinned, unusable, nil
}
