package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

// isStale reports whether only old data explains the answer.
func isStale(r *survey.Replica, a survey.Answer) bool {
	return differs(r, a) && overriddenBy(r, a) == nil && a.Rcode != dns.RcodeServerFailure
}

func differs(r *survey.Replica, a survey.Answer) bool {
	if a.Right() || a.Rcode == dns.RcodeRefused {
		return false
	}
	block, _ := survey.ClusterZone(r.Config())
	_, hidesEmpty := block.Find("kubernetes").Option("ignore")
	return len(a.Got) > 0 || !hidesEmpty
}

// overriddenBy returns a directive that may answer in place of the kubernetes plugin, or nil.
func overriddenBy(r *survey.Replica, a survey.Answer) *check.Directive {
	block, zone := survey.ClusterZone(r.Config())
	for i := range block.Directives {
		if d := &block.Directives[i]; mayOverride(d, a, strings.TrimSuffix(zone, ".")) {
			return d
		}
	}
	for _, other := range r.Config().Blocks {
		if view := other.Find("view"); view != nil && dnsname.UnderAny(a.Name, other.Zones) {
			return view
		}
	}
	return nil
}

func mayOverride(d *check.Directive, a survey.Answer, domain string) bool {
	named := d.Mentions(a.Service.Name + "." + a.Service.Namespace)
	switch d.Name {
	case "acl":
		return len(a.Got) == 0 && d.Mentions("filter")
	case "hosts":
		return named || swallows(d, a.Name)
	case "rewrite":
		return named || d.Mentions(domain) && slices.ContainsFunc([]string{"regex", "suffix", "substring", "prefix"}, d.Mentions)
	case "template":
		qtype := "A"
		if a.Want.Is6() {
			qtype = "AAAA"
		}
		return len(d.Args) < 2 || (d.Args[1] == "ANY" || d.Args[1] == qtype) && covers(d.Args[2:], a.Name)
	}
	return false
}

// swallows reports whether a hosts directive ends the query for a name that it does not list.
func swallows(d *check.Directive, name string) bool {
	zones, fallsThrough := d.Option("fallthrough")
	return d.Name == "hosts" && covers(d.Args[min(1, len(d.Args)):], name) && (!fallsThrough || !covers(zones, name))
}

// covers takes no zones to mean all, as plugins do.
func covers(zones []string, name string) bool {
	return len(zones) == 0 || slices.ContainsFunc(zones, func(zone string) bool { return dnsname.Under(name, dns.Fqdn(zone)) })
}

func (e exam) staleAnswers(r *survey.Replica) []finding.Finding {
	answers := r.Answers.Value
	if !r.Ready() || len(answers) == 0 {
		return nil
	}
	if !slices.ContainsFunc(answers, func(a survey.Answer) bool { return a.Rcode != dns.RcodeRefused }) {
		return []finding.Finding{skipped(podObject(r.Pod), "Its answers were not compared with the API's Services: it refuses queries from a port-forward.",
			finding.Note("Allow 127.0.0.1 in the Corefile's acl or view."))}
	}
	wrong := slices.DeleteFunc(slices.Clone(answers), func(a survey.Answer) bool { return !differs(r, a) })
	if len(wrong) == 0 {
		return nil
	}
	f := finding.Finding{
		Code: finding.StaleAnswer, Severity: finding.Warning, Object: podObject(r.Pod),
		Message: fmt.Sprintf("The replica on node %s is Ready, but its answers differ from the API for %d of %s asked.", r.Pod.Spec.NodeName, len(wrong), finding.Count(len(answers), "Service")),
		Fix:     []string{finding.Note("If that is not intended, change the Corefile."), e.editCorefile(r, "")},
	}
	const shown = 3
	for i, a := range wrong {
		got := dns.RcodeToString[a.Rcode]
		if len(a.Got) > 0 {
			got = a.Got[0].String()
		} else if a.Rcode == dns.RcodeSuccess {
			got = "no address"
		}
		line := fmt.Sprintf("%s: it answers %s, and the API says %s (Service created %s ago)", a.Name, got, a.Want, e.age(a.Service.CreationTimestamp.Time))
		switch d := overriddenBy(r, a); {
		case d == nil:
			f.Severity = finding.Error
			f.Fix = []string{finding.Note("Restore its way to the API, and it catches up. Recreating it stops the wrong answers now, but the new pod stays unready until then."), e.recreate(r)}
		case swallows(d, a.Name) && len(a.Got) == 0:
			f.Severity = finding.Error
			f.Fix = []string{finding.Note("Add fallthrough to the hosts at %s: without it, no query reaches the kubernetes plugin.", check.Object(d.Position)), e.editCorefile(r, d.File)}
		default:
			line += fmt.Sprintf("; the %s at %s may do that on purpose", d.Name, check.Object(d.Position))
		}
		if i < shown {
			f.Evidence = append(f.Evidence, line)
		}
	}
	return []finding.Finding{f}
}
