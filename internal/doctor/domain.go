package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func init() {
	register(analyzer{name: "the cluster domain", replica: exam.domainMismatch, needs: []*input{kubeletsInput, corefileInput}})
}

func (e exam) domainMismatch(r *survey.Replica) (faults []fault) {
	block, served := survey.ClusterZone(r.Config())
	if block == nil {
		return nil
	}
	var domains []string
	sources := map[string][]string{}
	for _, kubelet := range e.Kubelets.Value {
		if domain := dns.CanonicalName(kubelet.ClusterDomain); domain != "." && !mayServe(r.Config(), domain) {
			domains, sources[domain] = appendNew(domains, domain), append(sources[domain], cmp.Or(kubelet.Node, "kubeadm's ConfigMap kubelet-config"))
		}
	}
	at := check.Object(block.Find("kubernetes").Position)
	for _, domain := range domains {
		wanted, served := strings.TrimSuffix(domain, "."), strings.TrimSuffix(served, ".")
		faults = append(faults, func(g group) finding.Finding {
			return finding.Finding{
				Code: finding.ClusterDomainMismatch, Severity: finding.Error,
				Message:  fmt.Sprintf("%s serves Services under %s, but the kubelets tell pods to search %s, so their names fail.", g.subject(), served, wanted),
				Evidence: []string{fmt.Sprintf("clusterDomain is %s in: %s", wanted, finding.List(sources[domain]))},
				Fix: slices.Concat([]string{finding.Note("Add %s to the zones of kubernetes at %s, and of its block unless that is the root. Keep %s while any client uses it.", wanted, at, served)},
					e.editCorefileFor(r, at, "clusterDomain")),
			}
		})
	}
	return faults
}

// mayServe reports whether the Corefile does anything with a domain on purpose.
func mayServe(config *check.Config, domain string) bool {
	for _, block := range config.Blocks {
		if !dnsname.UnderAny("svc."+domain, block.Zones) {
			continue
		}
		for _, d := range block.Directives {
			named := d.Mentions(strings.TrimSuffix(domain, ".")) || slices.Contains(block.Zones, domain)
			unknown := slices.ContainsFunc(d.Args, func(arg string) bool { return strings.Contains(arg, "{$") })
			if d.Name == "kubernetes" && (unknown || slices.Contains(plugin.OriginsFromArgsOrServerBlock(slices.Clone(d.Args), block.Zones), domain)) ||
				(d.Name == "rewrite" || d.Name == "forward") && named {
				return true
			}
		}
	}
	return false
}
