package check

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/parse"
	"github.com/coredns/coredns/plugin/pkg/transport"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/internal/finding"
)

// Key is one zone of a server block, with where it is served.
type Key struct {
	Transport string
	Zone      string
	Port      string // a number, or a variable whose value is not known; empty for the server's -dns.port
}

var defaultPorts = map[string]string{
	transport.TLS: transport.TLSPort, transport.QUIC: transport.QUICPort, transport.GRPC: transport.GRPCPort,
	transport.HTTPS: transport.HTTPSPort, transport.HTTPS3: transport.HTTPSPort,
}

func (b *Block) addKey(w word) *fault {
	scheme, address := parse.Transport(strings.TrimSuffix(w.Text, ","))
	unknownPort := ""
	if w.unresolved {
		address, unknownPort, _ = strings.Cut(address, ":")
		if variable.MatchString(address) {
			b.unresolved = true
			return nil
		}
	}
	const fix, example = "write a zone and an optional port, then a space and {", ".:53 {"
	zones, port, err := plugin.SplitHostPort(address)
	for _, zone := range zones {
		if err == nil {
			_, _, err = plugin.SplitHostPort(dns.Fqdn(zone))
		}
	}
	if err != nil {
		return newFault(w.position(), fmt.Sprintf("%.60q does not start a server block (%s)", w.Text, finding.Excerpt(err.Error())), fix).withExample(example)
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil && port != "" {
		return newFault(w.position(), fmt.Sprintf("%s is not a port", port), fix).withExample(example)
	}
	for _, zone := range zones {
		b.Keys = append(b.Keys, Key{scheme, plugin.Name(zone).Normalize(), cmp.Or(unknownPort, port, defaultPorts[scheme])})
	}
	return nil
}

func (b *Block) zones() []string {
	var zones []string
	for _, key := range b.Keys {
		zones = append(zones, key.Zone)
	}
	return zones
}

// bound returns the addresses and interfaces of the block's bind lines. None means all.
func (b *Block) bound() []string {
	var hosts []string
	for _, d := range b.Directives {
		if d.Name != "bind" {
			continue
		}
		except := map[string]bool{}
		excepted, _ := d.Option("except")
		for _, host := range excepted {
			except[host] = true
		}
		for _, host := range d.Args {
			expanded := []string{host}
			if host == "lo" {
				expanded = []string{"127.0.0.1", "::1"}
			}
			hosts = append(hosts, slices.DeleteFunc(expanded, func(h string) bool { return except[h] })...)
		}
	}
	return hosts
}

// accepts reports whether a packet that the server sends to addr can reach the block.
func (b *Block) accepts(addr netip.Addr, own []netip.Addr) bool {
	switch addr {
	case netip.IPv4Unspecified():
		addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case netip.IPv6Unspecified():
		addr = netip.IPv6Loopback()
	}
	local := addr.IsLoopback() || slices.Contains(own, addr)
	if !b.binds {
		return local
	}
	return slices.ContainsFunc(b.hosts, func(host string) bool {
		bound, err := netip.ParseAddr(host)
		return err == nil && (bound.Unmap() == addr || bound.IsUnspecified() && local)
	})
}

// Serving returns the blocks that may get a query for name which the server itself sends to an
// address: those with the longest matching zone. There are several only where views choose.
func (c *Config) Serving(name, scheme string, to netip.AddrPort, server Server) []*Block {
	blocks, _ := c.serving(name, scheme, to, server)
	return blocks
}

func (c *Config) serving(name, scheme string, to netip.AddrPort, server Server) (blocks []*Block, steps int) {
	ports := []string{strconv.Itoa(int(to.Port())), ""}
	if server.portOf(Key{}) != ports[0] {
		ports = ports[:1]
	}
	for zone := strings.ToLower(name); ; zone = dnsname.Parent(zone) {
		steps += stepsPerKey
		for _, port := range ports {
			for _, block := range c.byKey[Key{scheme, zone, port}] {
				if steps += 1 + len(block.hosts); block.accepts(to.Addr(), server.Own) {
					blocks = append(blocks, block)
				}
			}
		}
		if len(blocks) > 0 || zone == "." {
			return blocks, steps
		}
	}
}

func (c *Config) duplicateZones(server Server) []finding.Finding {
	type listener struct {
		Key
		host string
	}
	var findings []finding.Finding
	taken := map[listener]*Block{}
	for _, block := range c.Blocks {
		if bind := block.Find("bind"); block.Find("view") != nil || bind != nil && bind.unresolved {
			continue
		}
		hosts := block.hosts
		if len(hosts) == 0 {
			hosts = []string{""}
		}
		for _, key := range block.Keys {
			key.Port = server.portOf(key)
			for _, host := range hosts {
				if first := taken[listener{key, host}]; first != nil {
					problem := newFault(block.Position, fmt.Sprintf("the zone %q on port %s is already defined at %s", key.Zone, key.Port, first.Position), "merge the two into one block")
					findings = append(findings, problem.finding())
				}
				taken[listener{key, host}] = block
			}
		}
	}
	return findings
}
