// Package forwarder runs a plan on real instances of CoreDNS's forward plugin.
// forward keeps its upstreams private, so each set of upstreams gets an instance
// of its own, made by forward's own setup. Every caddy trick is in this package.
package forwarder

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/forward"

	"github.com/loopguard/loopguard/internal/corefile"
)

const serverType = "dns"

// nowhere fills the place of an upstream in a forward that never gets a query.
const nowhere = "127.0.0.1:0"

// build runs forward's setup on a scratch configuration. The result is not started.
func build(root, zone string, to []string, options []corefile.Option) (*forward.Forward, error) {
	var tokens []caddyfile.Token
	addLine := func(line int, words ...string) {
		for _, word := range words {
			tokens = append(tokens, caddyfile.Token{Line: line, Text: word})
		}
	}
	addLine(1, slices.Concat([]string{"forward", zone}, to, []string{"{"})...)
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

// optionsFor returns the directive's options without those named in drop. The chain applies `except` itself.
func optionsFor(directive corefile.Forward, isFallback bool, drop ...string) []corefile.Option {
	drop = append(drop, "except")
	if isFallback {
		drop = append(drop, "tls", "tls_servername") // they describe another server
	}
	return slices.DeleteFunc(slices.Clone(directive.Options), func(o corefile.Option) bool { return slices.Contains(drop, o.Name) })
}

// probeOptions make a forward send once, to its one upstream, whatever that upstream's health.
func probeOptions(directive corefile.Forward, isFallback bool) []corefile.Option {
	return append(
		optionsFor(directive, isFallback, "next", "next_on_nodata", "failover", "max_concurrent", "max_age"),
		corefile.Option{Name: "max_fails", Args: []string{"0"}},
		corefile.Option{Name: "max_connect_attempts", Args: []string{"1"}},
		// A reused socket keeps its conntrack entry, and would always reach the same replica behind a VIP.
		corefile.Option{Name: "expire", Args: []string{"0s"}},
	)
}

// bridgeTo wraps a handler in a Forward that matches nothing, because `next` only passes queries to a Forward.
func bridgeTo(handler plugin.Handler) (*forward.Forward, error) {
	bridge, err := build("", "never.loopguard.invalid.", []string{nowhere}, nil)
	if err == nil {
		bridge.Next = handler
	}
	return bridge, err
}

// Pin looks a host-name upstream up as forward does. It is done once, since a later look-up might go round a loop.
func Pin(directive corefile.Forward, target corefile.Target) ([]corefile.Target, error) {
	var options []corefile.Option
	if resolvers := directive.Values("resolver"); len(resolvers) > 0 {
		options = []corefile.Option{{Name: "resolver", Args: resolvers}}
	}
	built, err := build("", ".", []string{target.Text}, append(options, corefile.Option{Name: "policy", Args: []string{"sequential"}}))
	if err != nil {
		return nil, &corefile.Error{Position: target.Position, Message: fmt.Sprintf("%v: correct the name, or use an IP address", err)}
	}
	var pinned []corefile.Target
	for _, proxy := range built.List() {
		addr, err := netip.ParseAddrPort(proxy.Addr())
		if err != nil {
			return nil, &corefile.Error{Position: target.Position, Message: fmt.Sprintf("bad upstream %q: write an address and a port number", target.Text)}
		}
		pinned = append(pinned, target.At(addr, target.Position))
	}
	return pinned, nil
}

// SkipStock returns the first handler after the stock forwards, which stay in the chain but get no query.
func SkipStock(next plugin.Handler) plugin.Handler {
	for {
		stock, ok := next.(*forward.Forward)
		if !ok {
			return next
		}
		next = stock.Next
	}
}
