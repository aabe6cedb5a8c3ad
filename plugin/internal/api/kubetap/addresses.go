package kubetap

import (
	"net"
	"strconv"

	"github.com/coredns/coredns/plugin/kubernetes/object"
)

// OwnAddresses returns the endpoints of the kubernetes Service, from the plugin's cache.
func (t *Tap) OwnAddresses() (addresses []string) {
	for _, slice := range t.plugin.APIConn.EpIndex(object.EndpointsKey("kubernetes", "default")) {
		for _, subset := range slice.Subsets {
			for _, port := range subset.Ports {
				for _, address := range subset.Addresses {
					if port.Name == "https" {
						addresses = append(addresses, net.JoinHostPort(address.IP, strconv.Itoa(int(port.Port))))
					}
				}
			}
		}
	}
	return addresses
}
