package host

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/forward"

	"github.com/loopguard/loopguard/internal/corefile"
)

// nowhere fills the place of an upstream in a forward that never gets a query.
const nowhere = "127.0.0.1:0"

// CanTryOnce reports whether this CoreDNS has the options that make forward try once, for a given time. 1.14.5 is the first.
var CanTryOnce = sync.OnceValue(func() bool {
	_, err := build("", nowhere, options{}.with("max_connect_attempts", "1").with("read_timeout", "1s"))
	return err == nil
})

type options []corefile.Option

func (o options) without(names ...string) options {
	return slices.DeleteFunc(slices.Clone(o), func(option corefile.Option) bool { return slices.Contains(names, option.Name) })
}

func (o options) with(name, value string) options {
	return append(o.without(name), corefile.Option{Name: name, Args: []string{value}})
}

// build runs forward's setup on a scratch configuration. The result is not started.
func build(root, to string, lines options) (*forward.Forward, error) {
	var tokens []caddyfile.Token
	addLine := func(line int, words ...string) {
		for _, word := range words {
			tokens = append(tokens, caddyfile.Token{Line: line, Text: word})
		}
	}
	addLine(1, "forward", ".", to, "{")
	for i, option := range lines {
		addLine(2+i, append([]string{option.Name}, option.Args...)...)
	}
	addLine(2+len(lines), "}")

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
	resolver := slices.DeleteFunc(slices.Clone(directive.Options), func(o corefile.Option) bool { return o.Name != "resolver" })
	built, err := build("", target.Text, options(resolver).with("policy", "sequential"))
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
