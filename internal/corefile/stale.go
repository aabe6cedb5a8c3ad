package corefile

import (
	"fmt"
	"time"

	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/plugin"

	"github.com/loopguard/loopguard/internal/dnsname"
)

// ServeStale is the option serve_stale.
type ServeStale struct {
	Position               // zero if it is not set
	For      time.Duration // past a response's TTL; 0 for off
}

func (s *ServeStale) set(value string, at Position) error {
	duration, err := time.ParseDuration(value)
	if on, isSwitch := switches[value]; (err != nil || duration < 0) && (on || !isSwitch) {
		return newError(at, fmt.Sprintf("bad serve_stale %q", value), "write only a duration, such as 1h, or off")
	}
	*s = ServeStale{at, duration}
	return nil
}

// clusterZones returns the usual cluster domain, and those of a block's kubernetes directive but for reverse zones, which it shares.
func clusterZones(mainFile string, source caddyfile.ServerBlock) []string {
	zones := []string{"cluster.local."}
	for _, d := range Split(mainFile, source.Tokens["kubernetes"]) {
		for _, zone := range plugin.OriginsFromArgsOrServerBlock(d.Args, source.Keys) {
			if zone != "." && !dnsname.UnderAny(zone, []string{"in-addr.arpa.", "ip6.arpa."}) {
				zones = append(zones, zone)
			}
		}
	}
	return zones
}
