package plugin

import (
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/plugin/internal/report"
)

// siteOf returns the block's server and view labels. They are known once the servers have been made.
func siteOf(c caddy.Controller) report.Site {
	site := report.Site{View: dnsserver.GetConfig(&c).ViewName}
	for c.ServerBlockKeyIndex = range c.ServerBlockKeys {
		config := dnsserver.GetConfig(&c)
		for _, host := range config.ListenHosts {
			address := net.JoinHostPort(host, config.Port)
			if resolved, err := net.ResolveTCPAddr("tcp", address); err == nil { // as CoreDNS spells it
				address = resolved.String()
			}
			if server := config.Transport + "://" + address; !slices.Contains(site.Servers, server) {
				site.Servers = append(site.Servers, server)
			}
		}
	}
	return site
}

func surroundings(config *dnsserver.Config) advice.Surroundings {
	var around advice.Surroundings
	around.APIService, _ = netip.ParseAddr(os.Getenv("KUBERNETES_SERVICE_HOST"))
	for _, host := range config.ListenHosts {
		if addr, err := netip.ParseAddr(host); err == nil && !addr.IsUnspecified() {
			around.Own = append(around.Own, addr)
			continue
		}
		local, _ := net.InterfaceAddrs() // without them, the advice is only more general
		for _, network := range local {
			if prefix, err := netip.ParsePrefix(network.String()); err == nil {
				around.Own = append(around.Own, prefix.Addr())
			}
		}
	}
	return around
}
