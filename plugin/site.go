package plugin

import (
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/loopguard/loopguard/internal/advice"
)

// listenerOf returns the address in a server label.
func listenerOf(server string) netip.AddrPort {
	_, address, _ := strings.Cut(server, "://")
	if strings.HasPrefix(address, ":") {
		address = "0.0.0.0" + address
	}
	listener, _ := netip.ParseAddrPort(address)
	return listener
}

// surroundings describes a block with these listeners, for the choice of a fix.
func surroundings(servers []string) advice.Surroundings {
	var around advice.Surroundings
	apiService := os.Getenv("KUBERNETES_SERVICE_HOST") // which the kubelet sets in every pod
	if around.APIService, _ = netip.ParseAddr(apiService); apiService == "" {
		around.Place = advice.Elsewhere
	}
	for _, server := range servers {
		listener := listenerOf(server)
		if around.Listeners = append(around.Listeners, listener); !listener.Addr().IsUnspecified() {
			around.Own = append(around.Own, listener.Addr())
			continue
		}
		around.Own = append(around.Own, ownAddresses()...)
	}
	return around
}

// ownAddresses returns those of the machine or pod, or none if it cannot tell.
func ownAddresses() (own []netip.Addr) {
	local, _ := net.InterfaceAddrs()
	for _, network := range local {
		if prefix, err := netip.ParsePrefix(network.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own
}
