// Package finding is what doctor and check report, and how it is printed.
package finding

import (
	"cmp"
	"fmt"
	"slices"
)

// Code names a kind of finding. The values are a compatibility promise.
type Code string

// The codes.
const (
	ForwardLoop             Code = "forward-loop"
	NoUpstream              Code = "no-upstream"
	ForwardUnguarded        Code = "forward-unguarded"
	ForwardShadowed         Code = "forward-shadowed"
	ResolvConfLine          Code = "resolv-conf-line"
	CorefileInvalid         Code = "corefile-invalid"
	APIUnsynced             Code = "api-unsynced"
	APIStale                Code = "api-stale"
	APIFallback             Code = "api-fallback"
	RBACMissing             Code = "rbac-missing"
	StaleAnswer             Code = "stale-answer"
	NoEndpoints             Code = "no-endpoints"
	ReplicasColocated       Code = "replicas-colocated"
	NoDisruptionBudget      Code = "no-disruption-budget"
	DaemonSetUnscheduled    Code = "daemonset-unscheduled"
	NodeCannotResolve       Code = "node-cannot-resolve"
	ImageCorefileMismatch   Code = "image-corefile-mismatch"
	KubeadmUpgradeHazard    Code = "kubeadm-upgrade-hazard"
	SlowUpstream            Code = "slow-upstream"
	ClientPath              Code = "client-path"
	ServiceMisrouted        Code = "service-misrouted"
	NetworkPolicy           Code = "network-policy"
	DisruptionBudgetOverlap Code = "disruption-budget-overlap"
	OutOfMemory             Code = "out-of-memory"
	ClusterDomainMismatch   Code = "cluster-domain-mismatch"
	CheckSkipped            Code = "check-skipped"
)

// Codes lists every code, causes before their symptoms.
var Codes = []Code{
	CorefileInvalid, ImageCorefileMismatch, ForwardLoop, OutOfMemory, NetworkPolicy, NoUpstream, RBACMissing, APIUnsynced, APIStale, APIFallback,
	StaleAnswer, ClusterDomainMismatch, ServiceMisrouted, NoEndpoints, ClientPath, SlowUpstream,
	NodeCannotResolve, DaemonSetUnscheduled, ForwardShadowed, ResolvConfLine, ForwardUnguarded,
	ReplicasColocated, NoDisruptionBudget, DisruptionBudgetOverlap, KubeadmUpgradeHazard, CheckSkipped,
}

// Severity says how bad a finding is.
type Severity string

// The severities.
const (
	Error   Severity = "error"   // DNS is wrong or down now, or will be at the next restart
	Warning Severity = "warning" // DNS is at risk
	Info    Severity = "info"
)

// Severities lists them, worst first.
var Severities = []Severity{Error, Warning, Info}

// Finding is one fault. Its strings may hold any text: printing makes each of them one harmless line.
type Finding struct {
	Code     Code
	Severity Severity
	Object   string
	Message  string
	Evidence []string
	Fix      []string // lines of a shell script, made by Note and Command
}

// Note returns a line of a fix that is for the reader. As a comment, it can be pasted with the rest.
func Note(format string, args ...any) string { return "# " + fmt.Sprintf(format, args...) }

// Sorted returns the findings worst first, without repeats.
func Sorted(findings []Finding) []Finding {
	var unique []Finding
	seen := map[[3]string]bool{}
	for _, f := range findings {
		if key := [3]string{string(f.Code), f.Object, f.Message}; !seen[key] {
			seen[key] = true
			unique = append(unique, f)
		}
	}
	slices.SortStableFunc(unique, func(a, b Finding) int {
		return cmp.Or(
			slices.Index(Severities, a.Severity)-slices.Index(Severities, b.Severity),
			slices.Index(Codes, a.Code)-slices.Index(Codes, b.Code))
	})
	return unique
}

// HasError reports whether any finding is an error.
func HasError(findings []Finding) bool { return Reaches(findings, Error) }

// Reaches reports whether any finding has this severity or a worse one.
func Reaches(findings []Finding, severity Severity) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool {
		return slices.Index(Severities, f.Severity) <= slices.Index(Severities, severity)
	})
}
