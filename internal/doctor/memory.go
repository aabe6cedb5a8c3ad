package doctor

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func init() {
	register(analyzer{
		name: "out-of-memory kills", replica: exam.outOfMemory,
		uses: []*input{servicesInput, endpointCountInput, logInput, previousLogInput, metricsInput},
	})
}

func (e exam) outOfMemory(r *survey.Replica) []fault {
	ended := r.OutOfMemory()
	if ended == nil {
		return nil
	}
	const mib = 1 << 20
	f := finding.Finding{Code: finding.OutOfMemory, Severity: finding.Warning}
	if !r.Ready() || e.age(ended.FinishedAt.Time) < time.Hour {
		f.Severity = finding.Error
	}
	services, endpoints := len(e.Services.Value), e.EndpointCount.Value
	request, limit := advice.MemoryMiB(services, endpoints)
	f.Evidence = []string{
		fmt.Sprintf("killed %s ago; %s", e.age(ended.FinishedAt.Time), finding.Count(int(r.Status.RestartCount), "restart")),
		fmt.Sprintf("a limit of %dMi fits this cluster's %s and %s", limit, finding.Count(services, "Service"), finding.Count(endpoints, "endpoint")),
	}
	resources := r.Container.Resources
	had, cause := resources.Limits.Memory(), "It had no memory limit, so its node ran out."
	request = max(request, int(resources.Requests.Memory().Value()/mib))
	settings := []string{"-c", r.Container.Name, fmt.Sprintf("--requests=memory=%dMi", request)}
	if !had.IsZero() {
		if cause = fmt.Sprintf("Its limit is %s.", had); had.Value() >= int64(limit)*mib {
			limit = int(2 * had.Value() / mib)
			f.Evidence = append(f.Evidence, "so something else took the memory, such as a large cache, pods verified, or queries that wait for an upstream")
		}
		settings = append(settings, fmt.Sprintf("--limits=memory=%dMi", limit))
	}
	storm := len(e.stormEvidence(r)) > 0
	return []fault{func(g group) finding.Finding {
		f := f
		f.Message = fmt.Sprintf("%s ran out of memory (OOMKilled). %s", g.subject(), cause)
		if f.Fix = e.change(g, "resources", "set resources", settings...); storm {
			f.Fix = append([]string{finding.Note("A storm of queries takes any amount of memory, so end that first. If it is still killed then:")}, proposed(f.Fix...)...)
		}
		if slices.ContainsFunc(r.Container.Env, func(v corev1.EnvVar) bool { return v.Name == "GOMEMLIMIT" && v.Value != "" }) {
			f.Fix = append(f.Fix, finding.Note("Raise GOMEMLIMIT with it, to nine tenths of the limit. loopguard's chart does that itself."))
		}
		return f
	}}
}
