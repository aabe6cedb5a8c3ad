package doctor

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func skipped(object, message string, fix ...string) finding.Finding {
	return finding.Finding{Code: finding.CheckSkipped, Severity: finding.Warning, Object: object, Message: message, Fix: fix}
}

// skippedRead names the permission if that is what is missing. An empty namespace means all of them.
func (e exam) skippedRead(object, consequence string, err error, verb, resource, namespace string) finding.Finding {
	f := skipped(object, fmt.Sprintf("%s: %s.", consequence, strings.TrimSuffix(finding.Excerpt(err.Error()), ".")),
		finding.Note("Run doctor again, if need be with a longer --request-timeout. Logs, metrics and answers need a working kubelet on the replica's node."))
	if errors.Is(err, survey.ErrTruncated) {
		f.Fix = []string{finding.Note("Check the other %s yourself.", resource)}
	}
	if apierrors.IsForbidden(err) || strings.Contains(err.Error(), "is forbidden") { // a refused port-forward has no status
		scope := "the whole cluster"
		if namespace != "" {
			scope = "namespace " + namespace
		}
		f.Fix = []string{finding.Note("Ask for the permission to %s %s in %s. docs/troubleshooting.md has a role with all that doctor needs.", verb, resource, scope)}
	}
	return f
}

// skippedReads says what each failed read has cost, so that silence never passes for health.
func (e exam) skippedReads() []finding.Finding {
	serviceErr := e.Service.Err
	if apierrors.IsNotFound(serviceErr) {
		serviceErr = nil
	}
	var findings []finding.Finding
	for _, read := range []struct {
		err                                    error
		consequence, verb, resource, namespace string
	}{
		{serviceErr, "The DNS Service was not checked, and pods with " + survey.DNSLabel + " were taken for its replicas", "get", "services", e.Namespace},
		{e.Pods.Err, "No replica was checked", "list", "pods", e.Namespace},
		{e.Endpoints.Err, "The endpoints were not checked", "list", "endpointslices", e.Namespace},
		{e.Events.Err, "Events were not read", "list", "events", e.Namespace},
		{e.Deployments.Err, "Deployments were not read", "list", "deployments", e.Namespace},
		{e.Budgets.Err, "The disruption budget was not checked", "list", "poddisruptionbudgets", e.Namespace},
		{e.DaemonSets.Err, "DaemonSets were not checked", "list", "daemonsets", e.Namespace},
		{e.Kubeadm.Err, "kubeadm's next upgrade was not checked", "read", "configmaps and deployments", "kube-system"},
		{e.Nodes.Err, "The placement of replicas and DaemonSets was not checked", "list", "nodes", ""},
		{e.Services.Err, "Answers were not compared with the API's Services", "list", "services", ""},
		{e.Volumes.Err, "PersistentVolumes were not checked", "list", "persistentvolumes", ""},
		{e.PendingPods.Err, "The volumes of pending pods were not checked", "list", "pods", ""},
		{e.MountEvents.Err, "Failed mounts were not looked for", "list", "events", ""},
	} {
		if read.err != nil {
			findings = append(findings, e.skippedRead(e.serviceObject(), read.consequence, read.err, read.verb, read.resource, read.namespace))
		}
	}
	if left := len(e.Pods.Value) - len(e.Replicas); left > 0 {
		f := skipped(e.serviceObject(), fmt.Sprintf("Only %d of the %d replicas were looked into, those in trouble first.", len(e.Replicas), len(e.Pods.Value)),
			finding.Note("Run doctor with --max-replicas=%d.", len(e.Pods.Value)))
		f.Severity = finding.Info
		findings = append(findings, f)
	}
	if e.Service.Value != nil && len(e.Service.Value.Spec.Selector) == 0 && len(e.Pods.Value) == 0 {
		findings = append(findings, skipped(e.serviceObject(), "No replica was checked: the Service has no selector.", finding.Note("Name a Service that selects the DNS pods, with --service.")))
	}
	for _, node := range slices.Sorted(maps.Keys(e.unreadKubelets)) {
		findings = append(findings, e.skippedRead("Node "+node, "The kubelet's resolvConf was not read", e.unreadKubelets[node], "get", "nodes/proxy", ""))
	}
	var inReplicas []finding.Finding
	for _, r := range e.Replicas {
		inReplicas = append(inReplicas, e.skippedInReplica(r)...)
	}
	return append(findings, mergeAlike(inReplicas)...)
}

// mergeAlike makes one finding of those that differ only in the name of their pod.
func mergeAlike(findings []finding.Finding) []finding.Finding {
	var merged []finding.Finding
	first, others := map[string]int{}, map[int][]string{}
	for _, f := range finding.Sorted(findings) {
		name := path.Base(f.Object)
		key := strings.ReplaceAll(f.Message, strconv.Quote(name), "")
		if i, seen := first[key]; seen {
			others[i] = append(others[i], name)
			merged[i].Evidence = []string{"the same for " + finding.List(others[i])}
		} else {
			first[key], merged = len(merged), append(merged, f)
		}
	}
	return merged
}

func (e exam) skippedInReplica(r *survey.Replica) []finding.Finding {
	object := podObject(r.Pod)
	if r.Container == nil {
		return []finding.Finding{skipped(object, "This replica was not checked: no container of it looks like CoreDNS.", finding.Note("If CoreDNS is behind another Service, name that with --service."))}
	}
	var findings []finding.Finding
	add := func(err error, consequence, verb, resource string) {
		if err != nil {
			findings = append(findings, e.skippedRead(object, consequence, err, verb, resource, e.Namespace))
		}
	}
	if !errors.Is(r.Corefile.Err, survey.ErrNoCorefile) {
		add(r.Corefile.Err, "Its Corefile, permissions and answers were not checked", "get", "configmaps")
	}
	if r.Corefile.Value != nil {
		add(errors.Join(r.Corefile.Value.Unread...), "Imports of its Corefile were not checked", "get", "configmaps")
	}
	add(r.Log.Err, "Its log was not checked for loops, failed reloads and API errors", "get", "pods/log")
	// The kubelet soon discards the log of an ended container.
	if r.Log.Err == nil && !r.Ready() {
		add(r.Previous.Err, "The log of its previous container was not checked", "get", "pods/log")
	}
	if r.Denied.Err != nil && !errors.Is(r.Denied.Err, survey.ErrUnconfirmed) {
		findings = append(findings, e.skippedRead("ServiceAccount "+e.Namespace+"/"+survey.ServiceAccount(r.Pod), "Its permissions were not checked", r.Denied.Err, "create", "subjectaccessreviews", ""))
	}
	// A replica that is down has a finding already, and no port to reach.
	if !r.Ready() && crashLog(r) != nil {
		return findings
	}
	if errors.Is(r.Metrics.Err, survey.ErrNoMetrics) {
		f := skipped(object, "Only its log was checked, not its metrics: "+survey.ErrNoMetrics.Error()+".", finding.Note("Add the line: prometheus :9153"), e.editCorefile(r, ""))
		f.Severity = finding.Info
		findings = append(findings, f)
	} else {
		add(r.Metrics.Err, "Its metrics were not checked", "create", "pods/portforward")
	}
	if r.Ready() && !errors.Is(r.Answers.Err, e.Services.Err) {
		add(r.Answers.Err, "Its answers were not compared with the API's Services", "create", "pods/portforward")
	}
	return findings
}
