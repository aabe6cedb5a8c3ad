package doctor

import (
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

var (
	reloadFailed = regexp.MustCompile(`^\[ERROR\] (?:plugin/reload: Corefile changed but reload failed|Restart failed): `)
	// These start errors have checks of their own.
	otherStartError = regexp.MustCompile(`Unknown directive|no nameservers found|no valid upstream addresses|serviceaccount|in-cluster configuration`)
)

// corefileFaults finds what keeps the replica from starting with its Corefile, now or next time.
func (e exam) corefileFaults(r *survey.Replica) []finding.Finding {
	if errors.Is(r.Corefile.Err, survey.ErrNoCorefile) {
		return []finding.Finding{{
			Code: finding.CorefileInvalid, Severity: finding.Error, Object: e.serviceObject(),
			Message: fmt.Sprintf("No new replica can start, because %v.", r.Corefile.Err),
			Fix:     []string{finding.Note("Restore the ConfigMap from your manifests. Under kubeadm, run on a control-plane node: kubeadm init phase addon coredns")},
		}}
	}
	findings := slices.Concat(e.staticFaults(r), e.unknownDirectives(r))
	rejected := slices.ContainsFunc(findings, func(f finding.Finding) bool {
		return f.Severity == finding.Error && (f.Code == finding.CorefileInvalid || f.Code == finding.ImageCorefileMismatch)
	})
	if !rejected {
		findings = append(findings, e.failedStart(r)...)
	}
	return append(findings, e.failedReload(r)...)
}

// staticFaults runs check on the Corefile in the ConfigMap.
func (e exam) staticFaults(r *survey.Replica) []finding.Finding {
	config, server := r.Config(), r.Server(e.Snapshot)
	all := slices.Clone(config.Findings)
	if coreDNSVersion(r) == coremain.CoreVersion { // other releases have other options
		all = append(all, config.Rejected(server)...)
	}
	reportsItself := len(provenLoops(r)) > 0 || e.fatalLoop(r) != nil
	for _, f := range config.Forwarding(server) {
		// The files of a node cannot be read from here; logs and metrics stand in for them.
		if f.Code != finding.CheckSkipped && (f.Code != finding.ForwardLoop || !reportsItself) {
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
			f.Fix = append(slices.Clone(f.Fix), e.kubectlHere("edit", workload(r.Pod)))
		} else if f.Code != finding.CheckSkipped {
			f.Fix = append(slices.Clone(f.Fix), e.editCorefile(r, f.Object))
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

// editCorefile returns the command that edits the ConfigMap of a finding's object, or else the Corefile's.
func (e exam) editCorefile(r *survey.Replica, object string) string {
	file := r.Corefile.Value
	if file == nil {
		return e.kubectlHere("describe", "pod", r.Pod.Name)
	}
	name := file.ConfigMaps[file.Name]
	for key, configMap := range file.ConfigMaps {
		if strings.HasPrefix(object, key) {
			name = configMap
		}
	}
	if name == "" {
		return finding.Note("This Corefile comes from the chart's values: correct them and run helm upgrade, or undo the last upgrade with helm rollback.")
	}
	return e.kubectlHere("edit", "configmap", name)
}

func (e exam) failedStart(r *survey.Replica) []finding.Finding {
	line, found := crashLog(r).Last(startError)
	if found == nil || otherStartError.MatchString(line.Text) {
		return nil
	}
	f := finding.Finding{
		Code: finding.CorefileInvalid, Severity: finding.Error, Object: podObject(r.Pod),
		Message:  "CoreDNS exits at start, because it cannot apply its Corefile.",
		Evidence: []string{e.quoteLog(line)},
		Fix:      []string{finding.Note("Correct what the log line names, then recreate the pod."), e.editCorefile(r, ""), e.recreate(r)},
	}
	if changedSince(r, line.Time) {
		f.Evidence = append(f.Evidence, "the ConfigMap has changed since, so recreating the pod may be enough")
	}
	return []finding.Finding{f}
}

// lastFailedReload returns the failure that no later reload has made good.
func lastFailedReload(r *survey.Replica) (survey.Line, bool) {
	log, _ := sinceReload(r)
	line, found := log.Last(reloadFailed)
	return line, found != nil && r.Running()
}

func (e exam) failedReload(r *survey.Replica) []finding.Finding {
	f := finding.Finding{
		Code: finding.CorefileInvalid, Severity: finding.Error, Object: podObject(r.Pod),
		Message: "The last reload failed. The replica still serves the old Corefile, and will not come back from its next restart.",
		Fix:     []string{finding.Note("Correct what the log names. Do not restart the pods before that."), e.editCorefile(r, "")},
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
		f.Fix = []string{e.kubectlHere("logs", r.Pod.Name, "-c", r.Container.Name) + " | grep -i reload"}
	default:
		return nil
	}
	return []finding.Finding{f}
}

// directives returns every directive of the replica's Corefile.
func directives(config *check.Config) []check.Directive {
	var all []check.Directive
	for _, block := range config.Blocks {
		all = append(all, block.Directives...)
	}
	return all
}
