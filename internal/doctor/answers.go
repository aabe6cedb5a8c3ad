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

func init() {
	register(analyzer{name: "stale answers", replica: exam.staleAnswers, needs: []*input{answersInput, servicesInput, corefileInput}})
}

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

func refusesPortForward(r *survey.Replica) bool {
	return len(r.Answers.Value) > 0 && !slices.ContainsFunc(r.Answers.Value, func(a survey.Answer) bool { return a.Rcode != dns.RcodeRefused })
}

func answersOnlyErrors(r *survey.Replica) bool {
	return len(r.Answers.Value) > 0 && !slices.ContainsFunc(r.Answers.Value, func(a survey.Answer) bool { return a.Rcode != dns.RcodeServerFailure })
}

func (e exam) staleAnswers(r *survey.Replica) []fault {
	answers := r.Answers.Value
	if !r.Ready() {
		return nil
	}
	if refusesPortForward(r) {
		return []fault{same(skipped("", "Its answers were not compared with the API's Services: it refuses queries from a port-forward.",
			finding.Note("Allow 127.0.0.1 in the Corefile's acl or view.")))}
	}
	wrong := slices.DeleteFunc(slices.Clone(answers), func(a survey.Answer) bool { return !differs(r, a) })
	if len(wrong) == 0 {
		return nil
	}
	severity, evidence := finding.Warning, []string{fmt.Sprintf("they differ for %d of %s asked", len(wrong), finding.Count(len(answers), "Service"))}
	fix := func(group) []string {
		return append([]string{finding.Note("If that is not intended, change the Corefile.")}, e.editCorefile(r, "")...)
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
			severity, fix = finding.Error, e.retireStale
		case swallows(d, a.Name) && len(a.Got) == 0:
			severity, fix = finding.Error, func(group) []string {
				return append([]string{finding.Note("Add fallthrough to the hosts at %s: without it, no query reaches the kubernetes plugin.", check.Object(d.Position))}, e.editCorefile(r, d.File)...)
			}
		default:
			line += fmt.Sprintf("; the %s at %s may do that on purpose", d.Name, check.Object(d.Position))
		}
		if i < shown {
			evidence = append(evidence, line)
		}
	}
	return []fault{func(g group) finding.Finding {
		return finding.Finding{
			Code: finding.StaleAnswer, Severity: severity, Evidence: evidence, Fix: fix(g),
			Message: g.subject() + " is Ready, but its answers differ from the API.",
		}
	}}
}

// retireStale takes one replica at a time, since its successor stays unready and the others get its load.
func (e exam) retireStale(g group) []string {
	if e.servingBesides(g) == "" {
		return []string{finding.Note("Do not delete or restart it: no replica is known to be in sync, old answers are better than none, " +
			"and a new pod stays unready while it cannot reach the API. Restore the way to the API, and it catches up.")}
	}
	return append([]string{finding.Note("Restore its way to the API, and it catches up. Deleting the pod stops its wrong answers now, but the new one may stay unready until then.")}, e.recreate(g[:1])...)
}
