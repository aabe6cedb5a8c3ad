package doctor

import (
	"fmt"
	"slices"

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

// overriddenBy returns a directive that may change the answer on purpose, or nil.
func overriddenBy(r *survey.Replica, a survey.Answer) *check.Directive {
	block, zone := survey.ClusterZone(r.Config())
	for i, d := range block.Directives {
		named := d.Mentions(a.Service.Name + "." + a.Service.Namespace)
		wide := d.Mentions("regex") || d.Mentions("suffix") || d.Mentions("substring") || d.Mentions("prefix")
		if d.Name == "view" || d.Name == "acl" && len(a.Got) == 0 && d.Mentions("filter") ||
			d.Name == "hosts" && named ||
			d.Name == "rewrite" && (named || wide && d.Mentions(zone[:len(zone)-1])) ||
			d.Name == "template" && (len(d.Args) < 3 || slices.ContainsFunc(d.Args[2:], func(z string) bool { return dnsname.Under(a.Name, dns.Fqdn(z)) })) {
			return &block.Directives[i]
		}
	}
	return nil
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
		if d := overriddenBy(r, a); d != nil {
			line += fmt.Sprintf("; the %s at %s may do that on purpose", d.Name, check.Object(d.Position))
		} else {
			f.Severity = finding.Error
		}
		if i < shown {
			f.Evidence = append(f.Evidence, line)
		}
	}
	f.Fix = []string{finding.Note("If that is not intended, change the Corefile."), e.editCorefile(r, "")}
	if f.Severity == finding.Error {
		f.Fix = []string{finding.Note("Restore its way to the API, and it catches up. Recreating it stops the wrong answers now, but the new pod stays unready until then."), e.recreate(r)}
	}
	return []finding.Finding{f}
}
