package check

import (
	"net/netip"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
)

// place is InKubernetes if a kubernetes plugin uses the credentials that only a pod has.
func (c *Config) place() advice.Place {
	for _, block := range c.Blocks {
		if d := block.Find("kubernetes"); d != nil {
			_, endpoint := d.Option("endpoint")
			if _, kubeconfig := d.Option("kubeconfig"); !endpoint && !kubeconfig {
				return advice.InKubernetes
			}
		}
	}
	return advice.Elsewhere
}

// placeOfFix is InKubernetes only for an upstream that the kubelet supplies.
func (s Server) placeOfFix(target corefile.Target) advice.Place {
	if isSystemResolvConf(target) {
		return s.Place
	}
	return advice.Elsewhere
}

// mayBeDocker reports whether Docker may redirect the address to its own resolver, which it never does in a pod.
func (s Server) mayBeDocker(addr netip.AddrPort) bool {
	return s.Place == advice.Elsewhere && addr == netip.AddrPortFrom(advice.DockerAddr, 53)
}
