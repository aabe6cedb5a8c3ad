// Package check finds the faults of a Corefile and its resolv.conf, with no cluster and no network.
package check

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/finding"
)

// Server is what is known about the process that runs a Corefile. All of it is optional.
type Server struct {
	Place       advice.Place
	ResolvConf  *Source      // its /etc/resolv.conf; for a pod, the node's file that the kubelet makes that from
	Own         []netip.Addr // addresses, other than loopback, that lead to it
	DefaultPort string       // its -dns.port
	Observed    bool         // the caller has its log and metrics, so a resolv.conf that cannot be read needs no finding
}

func (s Server) portOf(key Key) string { return cmp.Or(key.Port, s.DefaultPort, "53") }

// Run checks a Corefile, or each Corefile in a manifest, for loopguard's own binary.
// resolvConf may be nil. An input that is over a limit is an error.
func Run(input Source, resolvConf *Source) ([]finding.Finding, error) {
	work := &budget{}
	corefiles, err := unpack(input, work)
	if err != nil {
		return nil, err
	}
	var findings []finding.Finding
	var unvalidated []Directive
	for i, corefile := range corefiles {
		config := load(corefile.source(), corefile.files, os.LookupEnv, work)
		server := Server{ResolvConf: resolvConf, Place: advice.InKubernetes}
		if !corefile.inManifest {
			server.Place = config.place()
		}
		findings = append(findings, slices.Concat(config.Findings, config.unknownDirectives(), config.Rejected(server), config.forwarding(server, work))...)
		if work.exceeded != nil {
			return nil, work.exceeded
		}
		if resolvConf != nil && i == 0 { // those of one manifest all run in pods
			_, lineFaults := server.systemResolvConf()
			findings = append(findings, lineFaults...)
		}
		unvalidated = config.unvalidated(unvalidated)
	}
	if len(unvalidated) > 0 {
		findings = append(findings, unvalidatedNote(unvalidated))
	}
	return finding.Sorted(findings), nil
}

// Rejected returns what this release of CoreDNS would refuse to start with, unknown directives apart.
func (c *Config) Rejected(server Server) []finding.Finding {
	var findings []finding.Finding
	for _, block := range c.Blocks {
		findings = append(append(findings, block.badOptions()...), block.repeats()...)
	}
	return append(findings, c.duplicateZones(server)...)
}

// Forwarding returns the faults of the forward lines and their upstreams.
func (c *Config) Forwarding(server Server) []finding.Finding {
	work := &budget{}
	findings := c.forwarding(server, work)
	return append(findings, work.skipped()...)
}

func (c *Config) forwarding(server Server, work *budget) []finding.Finding {
	routes := &routes{config: c, server: server, budget: work, files: map[string]upstreams{}, stops: map[stopKey]*stop{}}
	var findings []finding.Finding
	for _, block := range c.Blocks {
		for i := range block.Forwards {
			if work.exceeded != nil {
				return findings
			}
			forward := &block.Forwards[i]
			findings = append(findings, routes.unresolvable(forward)...)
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
