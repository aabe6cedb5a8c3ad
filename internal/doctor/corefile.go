package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/coredns/coredns/coremain"

	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func init() {
	register(analyzer{
		name: "the Corefile", replica: exam.corefileFaults, uses: []*input{corefileInput, logInput, previousLogInput, metricsInput},
	})
}

var (
	reloadFailed = regexp.MustCompile(`^\[ERROR\] (?:plugin/reload: Corefile changed but reload failed|Restart failed): `)
	// These start errors have checks of their own.
	otherStartError = regexp.MustCompile(`Unknown directive|no nameservers found|no valid upstream addresses|serviceaccount|in-cluster configuration`)
)

// corefileFaults finds what keeps the replica from starting with its Corefile, now or next time.
func (e exam) corefileFaults(r *survey.Replica) (faults []fault) {
	if errors.Is(r.Corefile.Err, survey.ErrNoCorefile) {
		return []fault{same(finding.Finding{
			Code: finding.CorefileInvalid, Severity: finding.Error, Object: e.serviceObject(),
			Message: fmt.Sprintf("No new replica can start, because %v.", r.Corefile.Err),
			Fix:     []string{finding.Note("Restore the ConfigMap from your manifests. Under kubeadm, run on a control-plane node: kubeadm init phase addon coredns")},
		})}
	}
	if file := r.Corefile.Value; file != nil && len(file.Unread) > 0 {
		faults = append(faults, same(e.skippedRead("", "Imports of its Corefile could not be read, and were not checked.", errors.Join(file.Unread...), corefileInput.permission)))
	}
	for _, f := range e.staticFaults(r) {
		faults = append(faults, same(f))
	}
	faults = append(faults, e.unknownDirectives(r)...)
	rejected := slices.ContainsFunc(faults, func(found fault) bool {
		f := found(group{r})
		return f.Severity == finding.Error && (f.Code == finding.CorefileInvalid || f.Code == finding.ImageCorefileMismatch)
	})
	if !rejected {
		faults = append(faults, e.failedStart(r)...)
	}
	return append(faults, e.failedReload(r)...)
}

// staticFaults runs check on the Corefile in the ConfigMap.
func (e exam) staticFaults(r *survey.Replica) []finding.Finding {
	config, server := r.Config(), r.Server(e.Snapshot)
	all := slices.Clone(config.Findings)
	if coreDNSVersion(r) == coremain.CoreVersion { // other releases have other options
		all = append(all, config.Rejected(server)...)
	}
	_, exited := e.exitOverLoop(r)
	reportsItself := exited || len(provenLoops(r)) > 0
	for _, f := range config.Forwarding(server) {
		if f.Code != finding.ForwardLoop || !reportsItself {
			all = append(all, f)
		}
	}
	var findings []finding.Finding
	for _, f := range all {
		invalid, inEnv := f.Code == finding.CorefileInvalid, slices.Contains(corefile.Variables, f.Object)
		if invalid && f.Severity == finding.Error && startedWithCorefile(r) || inEnv && !hasLoopguard(r) {
			continue
		}
		if inEnv {
			f.Fix = slices.Concat(f.Fix, e.change(group{r}, "", "edit"))
		} else if f.Code != finding.CheckSkipped {
			f.Fix = slices.Concat(f.Fix, e.editCorefile(r, f.Object))
		}
		if f.Severity == finding.Error {
			f.Fix = append(e.rollBack(r), f.Fix...)
		}
		findings = append(findings, f)
	}
	return findings
}

// startedWithCorefile reports whether the replica runs with the ConfigMap as it is now, which proves that its binary accepts it.
func startedWithCorefile(r *survey.Replica) bool {
	_, failed := r.Log.Value.Last(reloadFailed)
	file, started := r.Corefile.Value, r.Pod.Status.StartTime
	return r.Running() && r.Ready() && failed == nil && file != nil && !file.Changed.IsZero() && started != nil && started.After(file.Changed)
}

// editCorefile says how to edit the ConfigMap of a finding's object, or else the Corefile's.
func (e exam) editCorefile(r *survey.Replica, object string) []string {
	return e.editCorefileFor(r, object, "")
}

// editCorefileFor takes the chart's value for the change.
func (e exam) editCorefileFor(r *survey.Replica, object, key string) []string {
	file := r.Corefile.Value
	if file == nil {
		return []string{e.kubectlHere("describe", workload(r.Pod))}
	}
	name := file.ConfigMaps[file.Name]
	for key, configMap := range file.ConfigMaps {
		if strings.HasPrefix(object, key) {
			name = configMap
		}
	}
	if name != "" {
		return append([]string{e.kubectlHere("edit", "configmap", name)}, ownerNote(file.Metadata[name], key)...)
	}
	where := "the chart's values"
	if d := e.deployment(workload(r.Pod)); d != nil {
		where = cmp.Or(source(d.ObjectMeta, key), where)
	}
	return []string{finding.Note("This Corefile is part of the pod, so change %s. After a bad helm upgrade, helm rollback undoes it.", where)}
}

func (e exam) failedStart(r *survey.Replica) []fault {
	line, found := crashLog(r).Last(startError)
	if found == nil || otherStartError.MatchString(line.Text) {
		return nil
	}
	evidence := []string{e.quoteLog(line)}
	if changedSince(r, line.Time) {
		evidence = append(evidence, "the ConfigMap has changed since, so recreating the pod may be enough")
	}
	return []fault{func(g group) finding.Finding {
		return finding.Finding{
			Code: finding.CorefileInvalid, Severity: finding.Error, Evidence: evidence,
			Message: "CoreDNS exits at start, because it cannot apply its Corefile.",
			Fix:     slices.Concat(e.rollBack(r), []string{finding.Note("Correct what the log line names, then recreate the pod.")}, e.editCorefile(r, ""), e.recreate(g)),
		}
	}}
}

// lastFailedReload returns the failure that no later reload has made good.
func lastFailedReload(r *survey.Replica) (survey.Line, bool) {
	log, _ := sinceReload(r)
	line, found := log.Last(reloadFailed)
	return line, found != nil && r.Running()
}

func (e exam) failedReload(r *survey.Replica) []fault {
	f := finding.Finding{
		Code: finding.CorefileInvalid, Severity: finding.Error,
		Message: "The last reload failed. The replica still serves the old Corefile, and will not come back from its next restart.",
		Fix:     append([]string{finding.Note("Correct what the log names. Do not restart the pods before that.")}, e.editCorefile(r, "")...),
	}
	line, failed := lastFailedReload(r)
	_, reloaded := sinceReload(r)
	counted := r.Metrics.Value.Raised("coredns_reload_failed_total")
	switch {
	case failed && changedSince(r, line.Time.Truncate(time.Second)):
		f.Severity, f.Evidence = finding.Warning, []string{e.quoteLog(line)}
		f.Message = "The last reload failed. The ConfigMap has changed since, and the replica has not loaded that yet."
		f.Fix = []string{finding.Note("Run doctor again in two minutes, when the change has reached the pod.")}
	case failed:
		f.Evidence = []string{e.quoteLog(line)}
	case len(counted) > 0 && !reloaded:
		f.Severity, f.Evidence = finding.Warning, []string{fmt.Sprintf("coredns_reload_failed_total is %g", counted[0].Value)}
		f.Message = "A reload has failed, and the log that could be read does not show whether a later one worked."
		return []fault{func(g group) finding.Finding {
			f := f
			f.Fix = []string{e.logsOf(g[0]) + " | grep -i reload"}
			return f
		}}
	default:
		return nil
	}
	return []fault{same(f)}
}

// directives returns every directive of the replica's Corefile.
func directives(config *check.Config) []check.Directive {
	var all []check.Directive
	for _, block := range config.Blocks {
		all = append(all, block.Directives...)
	}
	return all
}
