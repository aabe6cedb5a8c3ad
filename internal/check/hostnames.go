package check

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/parse"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/internal/finding"
)

// argsBeforeZones has the plugins that answer for zones from data of their own.
var argsBeforeZones = map[string]int{"auto": 0, "etcd": 0, "file": 1, "k8s_external": 0, "kubernetes": 0, "secondary": 0, "template": 2}

// privateNames are the names and zones that the server has a source of its own for, with the line that says so.
type privateNames struct{ names, zones map[string]corefile.Directive }

func (c *Config) privateNames() *privateNames {
	private := &privateNames{map[string]corefile.Directive{}, map[string]corefile.Directive{}}
	addZones := func(zones []string, d corefile.Directive) {
		for _, zone := range zones {
			if private.zones[zone].Name != "kubernetes" {
				private.zones[zone] = d
			}
		}
	}
	for _, block := range c.Blocks {
		for _, d := range block.Directives {
			if skip, serves := argsBeforeZones[d.Name]; serves && len(d.Args) <= skip {
				addZones(block.Zones, d.Directive)
			} else if serves {
				addZones(normalised(d.Args[skip:]), d.Directive)
			}
			if d.Name != "hosts" {
				continue
			}
			for _, entry := range d.Options {
				if net.ParseIP(entry.Name) != nil {
					for _, name := range normalised(entry.Args) {
						private.names[name] = d.Directive
					}
				}
			}
		}
		for _, forward := range block.Forwards {
			if !slices.ContainsFunc(forward.To, func(t corefile.Target) bool { return t.Kind != corefile.Address }) {
				addZones(block.Scopes(forward), corefile.Directive{Position: forward.Position, Name: "forward"})
			}
		}
	}
	return private
}

func normalised(names []string) []string {
	result := make([]string, len(names))
	for i, name := range names {
		result[i] = plugin.Name(name).Normalize()
	}
	return result
}

func (p *privateNames) sourceOf(name string) (corefile.Directive, bool) {
	d, found := p.names[name]
	for zone := name; !found && zone != "."; zone = dnsname.Parent(zone) {
		d, found = p.zones[zone]
	}
	return d, found
}

// nameToLookUp returns the name that forward asks DNS for, if there is one.
func nameToLookUp(target corefile.Target) (string, bool) {
	_, host := parse.Transport(target.Text)
	host, _, _ = strings.Cut(host, "%")
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	name := plugin.Name(host).Normalize()
	return name, target.Kind == corefile.HostName && !addressLike.MatchString(host) && len(name) <= 255 && name != "localhost."
}

// unresolvable finds upstream names that need this server: forward looks them up before it listens.
func (r *routes) unresolvable(forward *corefile.Forward) []finding.Finding {
	var findings []finding.Finding
	for _, target := range forward.To {
		name, lookedUp := nameToLookUp(target)
		if !lookedUp {
			continue
		}
		if r.private == nil {
			r.private = r.config.privateNames()
		}
		resolvers, chosen := r.resolvers(forward)
		if !r.budget.spend(forward.Position, cost{steps: len(forward.Options) + len(resolvers)*stepsPerKey}) {
			break
		}
		// Only addresses of this very process count: a Service's may lead to a replica that is running.
		self := Server{DefaultPort: r.server.DefaultPort}
		isOther := func(addr netip.AddrPort) bool {
			return r.server.mayBeDocker(addr) || len(r.serving(".", "dns", addr, self, forward.Position))+len(r.serving(name, "dns", addr, self, forward.Position)) == 0
		}
		source, private := r.private.sourceOf(name)
		severity, why := finding.Error, ""
		switch {
		case len(resolvers) > 0 && !slices.ContainsFunc(resolvers, isOther):
			why = "It asks only this server, so CoreDNS exits at start."
			if !chosen {
				why = "Its resolv.conf names only this server, so CoreDNS exits at start, unless /etc/hosts has the name."
			}
		case !private || chosen:
			continue
		case source.Name == "kubernetes" && r.server.Place == advice.InKubernetes && len(resolvers) > 0 && !slices.ContainsFunc(resolvers, isClusterDNS):
			why = fmt.Sprintf("Only the kubernetes at %s knows that name, so CoreDNS exits at start.", source.Position)
		default:
			severity, why = finding.Warning, fmt.Sprintf("The name belongs to the %s at %s, so CoreDNS exits at start unless another running server knows it too.", source.Name, source.Position)
		}
		findings = append(findings, report(finding.CorefileInvalid, severity, target.Position,
			fmt.Sprintf("forward looks up the upstream %s before this server runs. %s", name, why),
			"Write the upstream's IP address (for a Service, its cluster IP) instead of its name."))
	}
	return findings
}

// resolvers returns the servers that forward asks for the names of its upstreams, and whether its resolver option chose them.
func (r *routes) resolvers(forward *corefile.Forward) (addresses []netip.AddrPort, chosen bool) {
	for _, text := range forward.Values("resolver") {
		addresses = append(addresses, corefile.ParseTarget(text, forward.Position).Addr)
	}
	if len(addresses) > 0 || r.server.ResolvConf == nil {
		return addresses, len(addresses) > 0
	}
	for _, target := range r.resolve([]corefile.Target{corefile.ParseTarget(SystemResolvConf, forward.Position)}).known {
		addresses = append(addresses, target.Addr)
	}
	return addresses, false
}

func isClusterDNS(addr netip.AddrPort) bool {
	return addr.Port() == 53 && advice.CauseOf(addr, "", advice.Surroundings{}) == advice.ClusterDNS
}
