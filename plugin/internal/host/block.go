package host

import (
	"net"
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/dnstap"
	"github.com/coredns/coredns/plugin/forward"
)

// RunsBeforeForward reports whether this binary sets the directive up before forward.
func RunsBeforeForward(directive string) bool {
	at := slices.Index(dnsserver.Directives, "forward")
	return at >= 0 && slices.Index(dnsserver.Directives, directive) < at
}

// Block is a server block. CoreDNS calls the functions that its methods take once
// for each listener, so they must start nothing. TestBlockChain pins the chain's order.
type Block struct{ caddy.Controller }

// Config returns the configuration of the block's first key, whose plugins the other keys share.
func (b Block) Config() *dnsserver.Config { return dnsserver.GetConfig(&b.Controller) }

// ReplaceForwards puts a handler in the place of the block's count forwards, which stay in the chain but
// get no query. It must be called just after forward's setup, when those are the last plugins.
func (b Block) ReplaceForwards(count int, handler func(afterForwards plugin.Handler) plugin.Handler) {
	config := b.Config()
	config.Plugin = slices.Insert(config.Plugin, max(0, len(config.Plugin)-count), func(next plugin.Handler) plugin.Handler {
		for stock, ok := next.(*forward.Forward); ok; stock, ok = next.(*forward.Forward) {
			next = stock.Next
		}
		return handler(next)
	})
}

// Prepend puts a handler before all the block's plugins.
func (b Block) Prepend(handler plugin.Plugin) {
	b.Config().Plugin = slices.Insert(b.Config().Plugin, 0, handler)
}

// Interpose shows each of the block's handlers to before as CoreDNS builds the chain, which is before they start.
// before returns that handler, or another to put in front of it. Other plugins still find the first by its name.
func (b Block) Interpose(before plugin.Plugin) {
	var chain []plugin.Plugin
	for _, build := range b.Config().Plugin {
		chain = append(chain, before, build)
	}
	b.Config().Plugin = chain
}

// Dnstap returns the block's dnstap plugin or nil, once the servers have been made.
func (b Block) Dnstap() *dnstap.Dnstap {
	tap, _ := b.Config().Handler("dnstap").(*dnstap.Dnstap)
	return tap
}

// Servers returns the block's listeners as CoreDNS's server label spells them, once the servers have been made.
func (b Block) Servers() (servers []string) {
	for b.ServerBlockKeyIndex = range b.ServerBlockKeys {
		config := b.Config()
		for _, host := range config.ListenHosts {
			address := net.JoinHostPort(host, config.Port)
			if resolved, err := net.ResolveTCPAddr("tcp", address); err == nil {
				address = resolved.String()
			}
			if server := config.Transport + "://" + address; !slices.Contains(servers, server) {
				servers = append(servers, server)
			}
		}
	}
	return servers
}
