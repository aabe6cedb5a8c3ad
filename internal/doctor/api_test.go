package doctor

import (
	"errors"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/doctor/survey"
)

const (
	notReadyLine  = `[INFO] plugin/ready: Plugins not ready: "kubernetes"`
	forbiddenLine = `[ERROR] plugin/kubernetes: Failed to watch: failed to list *v1.EndpointSlice: endpointslices.discovery.k8s.io is forbidden: ` +
		`User "system:serviceaccount:kube-system:coredns" cannot list resource "endpointslices" in API group "discovery.k8s.io" at the cluster scope`
	expiredLine = `[ERROR] plugin/kubernetes: Failed to watch: failed to list *v1.Service: Unauthorized`
)

func (c cluster) answer(rcode int) {
	c.first.Answers.Value[0].Rcode, c.first.Answers.Value[0].Got = rcode, nil
}

func (c cluster) neverSync(lines ...string) {
	c.unready()
	c.answer(dns.RcodeServerFailure)
	c.log(time.Second, append(lines, notReadyLine)...)
}

func TestAPISync(t *testing.T) {
	unsynced, watchPods := []string{"error api-unsynced"}, []survey.Permission{{Verb: "watch", Resource: "pods"}}
	runScenarios(t, map[string]scenario{
		"no cause logged": {func(c cluster) { c.neverSync() }, unsynced, []string{"not logged", "other nodes (n2) are in sync", "spec.nodeName=n1"}},
		"a wrong CA": {func(c cluster) {
			c.neverSync(`E0102 12:00:00.0 1 reflector.go:1] Failed to watch *v1.Service: failed to list: tls: failed to verify certificate: x509: unknown authority`)
		}, unsynced, []string{"Cause: tls"}},
		"just started": {func(c cluster) {
			c.neverSync()
			c.Pods.Value[0].CreationTimestamp.Time, c.first.Status.State.Running.StartedAt.Time = now, now
		}, []string{"warning api-unsynced"}, nil},
		"just started, and cut off": {func(c cluster) {
			c.neverSync()
			c.first.Status.State.Running.StartedAt.Time = now
			c.metrics(`coredns_kubernetes_rest_client_requests_total{code="<error>",host="10.96.0.1:443"} 6`)
		}, unsynced, []string{"6 of its requests to 10.96.0.1:443 got no response"}},
		"no token": {func(c cluster) {
			c.crash("plugin/kubernetes: open /var/run/secrets/kubernetes.io/serviceaccount/token: no such file or directory")
		}, unsynced, []string{"automountServiceAccountToken"}},
		"slow to sync long ago":   {cause: func(c cluster) { c.log(time.Hour, notReadyLine, expiredLine, expiredLine) }},
		"one watch ended":         {cause: func(c cluster) { c.log(time.Second, expiredLine) }},
		"watches keep failing":    {func(c cluster) { c.log(time.Second, expiredLine, expiredLine) }, []string{"warning api-stale"}, []string{"Cause: unauthorized"}},
		"a refusal that is over":  {cause: func(c cluster) { c.log(time.Second, forbiddenLine, forbiddenLine) }},
		"a rule for next restart": {func(c cluster) { c.first.Denied.Value = watchPods }, []string{"error rbac-missing"}, []string{`watch pods in API group ""`, "--resource=pods "}},
		"a rule that only roles lack": {func(c cluster) {
			c.first.Denied = survey.Read[[]survey.Permission]{Value: watchPods, Err: survey.ErrUnconfirmed}
		},
			[]string{"warning rbac-missing"}, nil},
		"a rule from the log alone": {func(c cluster) {
			c.neverSync(forbiddenLine)
			c.first.Denied.Err = errors.New("subjectaccessreviews is forbidden")
		}, []string{"error rbac-missing", "error api-unsynced", "warning check-skipped"}, []string{"--resource=endpointslices.discovery.k8s.io"}},
		"ours, by the metrics": {func(c cluster) {
			c.runOurs()
			c.metrics(ourBuild, `coredns_loopguard_api_state{state="stale"} 1`, `coredns_loopguard_api_state{state="synced"} 0`,
				`coredns_loopguard_api_problem{resource="services",reason="throttled"} 1`)
		}, []string{"error api-stale"}, []string{"throttled for services", "flowschemas"}},
		"ours, on saved data": {func(c cluster) {
			c.runOurs()
			c.unready()
			c.metrics(ourBuild, `coredns_loopguard_api_state{state="syncing"} 1`, `coredns_loopguard_api_snapshot_active{zone="."} 1`,
				`coredns_loopguard_api_problem{resource="services",reason="timeout"} 1`)
			c.log(time.Minute, coded("Data that is 4m0s old. code=api-snapshot state=serving age=4m0s"))
		}, []string{"error api-unsynced"}, []string{"answers cluster names from saved data", "4m0s old", "A new pod would not have that data"}},
		"ours, by its second way": {func(c cluster) {
			c.runOurs()
			c.metrics(ourBuild, `coredns_loopguard_api_state{state="synced"} 1`, `coredns_loopguard_api_fallback_active{zone="."} 1`)
		}, []string{"warning api-fallback"}, []string{"Other pods on this node", "spec.nodeName=n1"}},
		"ours, a rule from the log alone": {func(c cluster) {
			c.runOurs()
			c.first.Metrics.Value, c.first.Denied.Err = nil, errors.New("subjectaccessreviews is forbidden")
			c.log(3*time.Minute, `[WARNING] plugin/loopguard: Kubernetes API https://10.96.0.1:443 is syncing: pods: forbidden (`+advice.MissingPermission("list and watch", "pods", "")+`). Grant it.`)
		}, []string{"error rbac-missing", "error api-unsynced", "warning check-skipped"}, []string{"--resource=pods "}},
		"ours, a rule from the log's fields": {func(c cluster) {
			c.runOurs()
			c.first.Metrics.Value, c.first.Denied.Err = nil, errors.New("subjectaccessreviews is forbidden")
			c.log(3*time.Minute, coded("Any words. code=api-sync state=syncing reasons=forbidden denied=watch:endpointslices.discovery.k8s.io"))
		}, []string{"error rbac-missing", "error api-unsynced", "warning check-skipped"}, []string{"--resource=endpointslices.discovery.k8s.io "}},
		"ours, by the log": {func(c cluster) {
			c.runOurs()
			c.first.Metrics.Value = nil
			c.log(time.Minute, `[WARNING] plugin/loopguard: Kubernetes API https://10.96.0.1:443 is stale: services, namespaces: refused (dial). Check it.`)
		}, []string{"error api-stale"}, []string{"Cause: refused"}},
	})
}

func TestAnswers(t *testing.T) {
	missing := func(corefile string) func(cluster) {
		return func(c cluster) {
			c.setCorefile(corefile)
			c.answer(dns.RcodeNameError)
		}
	}
	stale := []string{"error api-stale", "error stale-answer"}
	runScenarios(t, map[string]scenario{
		"missing":                    {missing(corefileWith("loop")), stale, []string{"it answers NXDOMAIN, and the API says 10.96.7.7"}},
		"beside another rewrite":     {missing(corefileWith("loop", "rewrite name a.test web.data.svc.cluster.local")), stale, nil},
		"rewritten":                  {missing(corefileWith("loop", "rewrite name nfs.data.svc.cluster.local a.test")), []string{"warning stale-answer"}, []string{"on purpose"}},
		"beside a template for AAAA": {missing(corefileWith("loop", "template ANY AAAA {", "rcode NOERROR", "}")), stale, nil},
		"beside hosts":               {missing(corefileWith("loop", "hosts /etc/coredns/NodeHosts {", "fallthrough", "}")), stale, nil},
		"swallowed by hosts":         {missing(corefileWith("loop", "hosts {", "192.0.2.1 a.test", "}")), []string{"error stale-answer"}, []string{"Add fallthrough"}},
		"hidden while it's empty":    {cause: missing(". {\nkubernetes cluster.local {\nignore empty_service\n}\n}")},
		"refused":                    {func(c cluster) { c.answer(dns.RcodeRefused) }, []string{"warning check-skipped"}, nil},
	})
}
