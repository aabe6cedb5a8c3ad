package doctor

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/loopguard/loopguard/internal/doctor/survey"
)

const metricPrefix = "coredns_loopguard_"

var (
	startLine   = regexp.MustCompile(`^CoreDNS-(\S+)( loopguard-\S+)?`)
	reloadBegun = regexp.MustCompile(`^\[INFO\] Reloading$`)
	reloadDone  = regexp.MustCompile(`^\[INFO\] Reloading complete`)
)

// isOurBinary goes by the start-up line, which only loopguard's own build changes.
func isOurBinary(r *survey.Replica) bool {
	_, start := r.Log.Value.Last(startLine)
	return start != nil && start[2] != ""
}

// hasLoopguard also holds for someone else's build with the plugin.
func hasLoopguard(r *survey.Replica) bool {
	_, logged := r.Log.Value.Last(guardPrefix)
	return isOurBinary(r) || logged != nil || len(r.Metrics.Value[metricPrefix+"build_info"]) > 0
}

// coreDNSVersion is empty if the replica has not said it.
func coreDNSVersion(r *survey.Replica) string {
	for _, sample := range r.Metrics.Value["coredns_build_info"] {
		return sample.Labels["version"]
	}
	if _, start := r.Log.Value.Last(startLine); start != nil {
		return start[1]
	}
	return ""
}

// crashLog is the log of the container whose exit keeps the replica down, if there is one.
func crashLog(r *survey.Replica) survey.Log {
	if !r.Running() {
		return r.Log.Value
	}
	// In a crash loop the status says "running" for a moment after each exit.
	if last := r.Log.Value; !r.Ready() && len(last) > 0 && isStartError(last[len(last)-1].Text) {
		return last
	}
	if !r.Ready() && len(r.Log.Value) == 0 {
		return r.Previous.Value
	}
	return nil
}

// hasOpenPorts is false for a replica that is down or going down. That has a finding already, and a failed port-forward adds nothing.
func hasOpenPorts(r *survey.Replica) bool {
	log := r.Log.Value
	return r.Ready() && (len(log) == 0 || !isStartError(log[len(log)-1].Text) && !strings.HasPrefix(log[len(log)-1].Text, "[FATAL] ")) || survey.IsForbidden(r.Metrics.Err)
}

var startError = regexp.MustCompile(`^(plugin/\w+: |\S+:\d+ - |cannot serve |error inspecting server blocks|loading Caddyfile|Listen: )`)

// isStartError recognises what CoreDNS prints, with no level, as it gives up at start.
func isStartError(text string) bool { return startError.MatchString(text) }

// sinceReload is the part of the log that is about the Corefile now in force.
func sinceReload(r *survey.Replica) (log survey.Log, reloaded bool) {
	if line, found := r.Log.Value.Last(reloadDone); found != nil {
		return r.Log.Value.Since(line.Time), true
	}
	return r.Log.Value, false
}

// changedSince reports whether the replica's ConfigMap was written after a time.
func changedSince(r *survey.Replica, when time.Time) bool {
	return r.Corefile.Value != nil && r.Corefile.Value.Changed.After(when)
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// justStarted reports whether a running container may simply not be done starting or reloading.
func (e exam) justStarted(r *survey.Replica) bool {
	const startUp = 15 * time.Second
	_, reloading := r.Log.Value.Since(e.Now.Add(-startUp)).Last(reloadBegun)
	return r.Running() && (reloading != nil || e.age(r.Status.State.Running.StartedAt.Time) < startUp)
}
