// Package check finds the faults of a Corefile and its resolv.conf, with no cluster and no network.
package check

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/loopguard/loopguard/internal/finding"
)

// Server is what is known about the process that runs a Corefile. All of it is optional.
type Server struct {
	ResolvConf  *Source      // its /etc/resolv.conf
	Own         []netip.Addr // addresses, other than loopback, that lead to it
	DefaultPort string       // its -dns.port
}

func (s Server) portOf(key Key) string { return cmp.Or(key.Port, s.DefaultPort, "53") }

// Run checks a Corefile, or each Corefile in a manifest, for loopguard's own binary.
// resolvConf may be nil.
func Run(input Source, resolvConf *Source) ([]finding.Finding, error) {
	corefiles, err := unpack(input)
	if err != nil {
		return nil, err
	}
	server := Server{ResolvConf: resolvConf}
	var findings []finding.Finding
	for _, corefile := range corefiles {
		config := Load(corefile.source, corefile.files, os.LookupEnv)
		findings = slices.Concat(findings, config.Findings, config.unknownDirectives(), config.Rejected(server), config.Forwarding(server))
	}
	if resolvConf != nil {
		findings = append(findings, skippedLines(*resolvConf)...)
	}
	return finding.Sorted(findings), nil
}

// Rejected returns what this release of CoreDNS would refuse to start with, unknown directives apart.
func (c *Config) Rejected(server Server) []finding.Finding {
	return append(c.badOptions(), c.duplicateZones(server)...)
}

// Forwarding returns the faults of the forward lines and their upstreams.
func (c *Config) Forwarding(server Server) []finding.Finding {
	routes := &routes{config: c, server: server, files: map[string]upstreams{}}
	var findings []finding.Finding
	for _, block := range c.Blocks {
		for i := range block.Forwards {
			forward := &block.Forwards[i]
			if earlier, shadowed := block.ShadowedBy(i); shadowed {
				findings = append(findings, report(finding.ForwardShadowed, finding.Warning, forward.Position,
					fmt.Sprintf("This forward for %q never gets a query: the forward for %q at %s comes first and takes them all.", forward.Zone, earlier.Zone, earlier.Position),
					fmt.Sprintf("Move it above %s, or remove one of the two.", earlier.Position)))
				continue
			}
			if len(block.Scopes(*forward)) == 0 && !block.unresolved && block.Find("rewrite") == nil {
				findings = append(findings, report(finding.ForwardShadowed, finding.Warning, forward.Position,
					fmt.Sprintf("This forward for %q never gets a query: its block serves only %s.", forward.Zone, finding.List(block.Zones)),
					"Move it to a block that serves its zone, or remove it."))
				continue
			}
			if block.Guard == nil && !c.partial {
				findings = append(findings, report(finding.ForwardUnguarded, finding.Warning, forward.Position,
					"Nothing guards this forward: if an upstream leads back here, each query becomes a storm.",
					fmt.Sprintf("Add the line loopguard (on stock CoreDNS: loop) to the block at %s.", block.Position)))
			}
			findings = append(findings, routes.faults(block, forward)...)
		}
	}
	return append(findings, routes.fileFindings...)
}

func folderOf(source Source) string { return filepath.Dir(source.Path) }
