package doctor

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/internal/logline"
)

func init() {
	register(analyzer{name: "CoreDNS's permissions", replica: exam.missingPermissions, uses: []*input{permissionsInput, corefileInput, logInput}})
}

// The API server's refusal, as client-go logs it.
var refusal = regexp.MustCompile(`cannot (list|watch) resource \\?"([a-z]+)\\?" in API group \\?"([a-z0-9.-]*)\\?"`)

// loggedRefusals are the permissions that the replica still complains of.
func (e exam) loggedRefusals(r *survey.Replica) (refused []survey.Permission) {
	if line, found := lastGuardLine(r.Log.Value, logline.APISync); found {
		for denied := range strings.SplitSeq(line.Get("denied"), ",") {
			if verb, name, ok := strings.Cut(denied, ":"); ok {
				resource, group, _ := strings.Cut(name, ".")
				refused = append(refused, survey.Permission{Verb: verb, Resource: resource, Group: group})
			}
		}
		return refused
	}
	for _, line := range r.Log.Value.Since(e.Now.Add(-retryWindow)) {
		if !clientGoLine.MatchString(line.Text) {
			continue
		}
		for _, groups := range refusal.FindAllStringSubmatch(line.Text, -1) {
			refused = appendNew(refused, survey.Permission{Verb: groups[1], Resource: groups[2], Group: groups[3]})
		}
	}
	return refused
}

func (e exam) missingPermissions(r *survey.Replica) []fault {
	denied, severity := r.Denied.Value, finding.Error
	proof := "the API server confirms it (SubjectAccessReview)"
	logged := e.loggedRefusals(r)
	switch unconfirmed := errors.Is(r.Denied.Err, survey.ErrUnconfirmed); {
	case unconfirmed && len(logged) > 0:
		proof = "no ClusterRoleBinding grants it, and the replica's log shows the refusal"
	case unconfirmed:
		severity, proof = finding.Warning, survey.ErrUnconfirmed.Error()
	case r.Denied.Err != nil || len(r.Config().Blocks) == 0:
		denied, proof = logged, "the replica's log shows the refusal"
	}
	if len(denied) == 0 {
		return nil
	}
	account := survey.ServiceAccount(r.Pod)
	var gaps, resources []string
	for _, p := range denied {
		gaps = append(gaps, advice.MissingPermission(p.Verb, p.Resource, p.Group))
		resources = appendNew(resources, strings.TrimSuffix(p.Resource+"."+p.Group, "."))
	}
	// A role of its own survives an upgrade that rewrites the distribution's, and works if that one is gone.
	var fix []string
	apply := " --dry-run=client -o yaml | " + e.kubectl("apply", "-f", "-")
	for _, resource := range resources {
		short, _, _ := strings.Cut(resource, ".")
		role := fmt.Sprintf("%s:%s:read-%s", e.Namespace, account, short)
		fix = append(fix,
			e.kubectl("create", "clusterrole", role, "--verb=list,watch", "--resource="+resource)+apply,
			e.kubectl("create", "clusterrolebinding", role, "--clusterrole="+role, "--serviceaccount="+e.Namespace+":"+account)+apply)
	}
	return []fault{same(finding.Finding{
		Code: finding.RBACMissing, Severity: severity, Object: "ServiceAccount " + e.Namespace + "/" + account,
		Message:  "The kubernetes plugin cannot sync, now or after its next restart: it has " + strings.Join(gaps, "; ") + ".",
		Evidence: []string{proof},
		Fix:      fix,
	})}
}
