package doctor

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	fatalLine = `[FATAL] plugin/loop: Loop (127.0.0.1:55953 -> :53) detected for zone ".", see https://coredns.io/plugins/loop#troubleshooting. Query: "HINFO 45.67."`
	overflow  = `[ERROR] plugin/errors: 5 www.example.test. A: concurrent queries exceeded maximum 1000`
	// These two are as the first release wrote them.
	stubLoopLine = `[WARNING] plugin/loopguard: forwarding loop: upstream 127.0.0.53:53 (/etc/resolv.conf line 3) leads back to this server for zone ".". Using fallback 192.0.2.53:53. That address is the stub.`
	stubGoneLine = `[INFO] plugin/loopguard: loop gone: upstream 127.0.0.53:53 (/etc/resolv.conf line 3) was removed or has stopped leading back to this server for zone ".". Using upstream 127.0.0.53:53.`
	dialled      = `coredns_proxy_conn_cache_misses_total{to="192.0.2.1:53"} 3`
	stubLooping  = `coredns_loopguard_upstream_looping{zone=".",type="",to="127.0.0.53:53"} 1`
)

func timedOut(name, upstream string) string {
	return "[ERROR] plugin/errors: 2 " + name + " A: read udp 10.244.1.2:40000->" + upstream + ": i/o timeout"
}

func TestLoopsOnStock(t *testing.T) {
	loopError, loopWarning := []string{"error forward-loop"}, []string{"warning forward-loop"}
	runScenarios(t, map[string]scenario{
		"none": {cause: func(cluster) {}, says: []string{"a        n1    yes    synced  /etc/resolv.conf  -\n", "No problems found."}},
		"fatal": {func(c cluster) { c.crash(stockStart, fatalLine) }, loopError,
			[]string{"is /etc/resolv.conf; it should be /run/systemd/resolve/resolv.conf", "kubectl -n kube-system delete pod a\n"}},
		"fatal, with resolvConf already right": {func(c cluster) {
			c.crash(fatalLine)
			c.Kubelets.Value[0].ResolvConf = new("/run/systemd/resolve/resolv.conf")
		}, loopError, []string{"as it should be", "Take the looping address out"}},
		"fatal, halfway through the fix": {func(c cluster) {
			c.crash(fatalLine)
			c.Kubelets.Value[0].ResolvConf, c.Kubelets.Value[0].Started = new("/run/systemd/resolve/resolv.conf"), now
		}, loopError, []string{"Fix:\n    # Recreate the pod. If the new one loops too, run doctor again.\n    kubectl -n kube-system delete pod a\n\n"}},
		"fatal, and the kubelet is out of reach": {func(c cluster) {
			c.crash(fatalLine)
			c.Kubelets.Value, c.Kubelets.Err = nil, errors.New("nodes is forbidden")
		}, []string{"error forward-loop", "warning check-skipped"}, []string{"get nodes/proxy"}},
		"fatal, by the Corefile": {func(c cluster) {
			c.setCorefile(".:53 {\nloop\nforward . 192.0.2.1\n}")
			c.crash(strings.Replace(fatalLine, "127.0.0.1", "192.0.2.1", 1))
		}, loopError, []string{"named in ConfigMap kube-system/coredns[Corefile]:3", "edit configmap coredns"}},
		"fatal once, then lucky":      {func(c cluster) { c.first.Previous.Value = logged(time.Minute, fatalLine) }, loopWarning, []string{"may still be there"}},
		"fatal before a Corefile fix": {cause: func(c cluster) { c.first.Previous.Value = logged(2*time.Hour, fatalLine) }},
		"a client asks for the fatal line": {cause: func(c cluster) {
			c.log(0, `[INFO] 10.244.1.9:5 - 1 "A IN `+fatalLine+` udp 30 false 512" NXDOMAIN qr 100 0.001s`)
		}},
		"the cluster address": {func(c cluster) { c.log(time.Hour, timedOut("a.test.", "10.96.0.10:53")) }, loopError, []string{"grep -vwF -e 10.96.0.10 /etc/resolv.conf"}},
		"the cluster address before a reload": {cause: func(c cluster) {
			c.metrics(`coredns_proxy_conn_cache_misses_total{to="10.96.0.10:53"} 9`)
			c.log(time.Hour, timedOut("a.test.", "10.96.0.10:53"))
			c.log(time.Minute, "[INFO] Reloading complete")
		}},
		"a sidecar on loopback": {cause: func(c cluster) { c.metrics(`coredns_proxy_conn_cache_misses_total{to="127.0.0.1:5353"} 9`) }},
		"dnsPolicy":             {func(c cluster) { c.first.Pod.Spec.DNSPolicy = corev1.DNSClusterFirst }, loopError, []string{`patch deployment/coredns -p '{"spec":{"template":{"spec":{"dnsPolicy":"Default"}}}}'`}},
		"dnsPolicy on the host network": {cause: func(c cluster) {
			c.first.Pod.Spec.DNSPolicy, c.first.Pod.Spec.HostNetwork = corev1.DNSClusterFirst, true
		}},
		"a storm":      {func(c cluster) { c.log(time.Minute, overflow) }, loopWarning, []string{"Suspected"}},
		"an old storm": {cause: func(c cluster) { c.log(time.Hour, overflow) }},
		"one question over and over": {func(c cluster) {
			c.log(5*time.Minute, slices.Repeat([]string{timedOut("a.test.", "192.0.2.1:53")}, 60)...)
		}, loopWarning, []string{"60 lines for one question"}},
		"a popular name": {cause: func(c cluster) {
			c.log(0, slices.Repeat([]string{`[INFO] 10.244.1.9:5 - 1 "A IN a.test. udp 30 false 512" NOERROR qr 100 0.001s`}, 500)...)
		}},
		"a dead upstream": {func(c cluster) {
			c.log(0, slices.Repeat([]string{timedOut("a.test.", "192.0.2.1:53")}, 12)...)
		}, []string{"warning no-upstream"}, []string{"dig @192.0.2.1"}},
		"one lost query": {cause: func(c cluster) {
			c.log(0, timedOut("a.test.", "192.0.2.1:53"))
			c.metrics(dialled, `coredns_proxy_request_duration_seconds{to="192.0.2.1:53",rcode="NXDOMAIN"} 1`)
		}},
		"a refused probe": {cause: func(c cluster) {
			c.metrics(dialled, `coredns_proxy_request_duration_seconds{to="192.0.2.1:53",rcode="REFUSED"} 1`)
		}},
		"only refusals": {func(c cluster) {
			c.metrics(dialled, `coredns_proxy_request_duration_seconds{to="192.0.2.1:53",rcode="REFUSED"} 5`)
		}, []string{"error no-upstream"}, nil},
		"a dnsmasq on a node": {func(c cluster) {
			c.Nodes.Value[0].Status.Addresses = []corev1.NodeAddress{{Address: "192.0.2.1"}}
			c.log(0, timedOut("a.test.", "192.0.2.1:53"))
			c.metrics(dialled, `coredns_proxy_request_duration_seconds{to="192.0.2.1:53",rcode="NXDOMAIN"} 1`,
				`coredns_proxy_request_duration_seconds{to="192.0.2.1:53",rcode="REFUSED"} 311`)
		}, loopWarning, []string{"a resolver on a node", "311 of its 312 replies"}},
		"an empty resolv.conf": {func(c cluster) { c.crash("plugin/forward: no nameservers found") }, []string{"error no-upstream"}, nil},
	})
}

func coded(line string) string { return "[WARNING] plugin/loopguard: " + line }

// keptLine has a sentence that says the opposite of its fields, to show which one counts.
func keptLine(clients string) string {
	return coded("Using fallback 192.0.2.53:53. code=forwarding-loop to=127.0.0.53:53 role=upstream file=/etc/resolv.conf line=3 zone=. " +
		"serving=looping using=127.0.0.53:53 clients=" + clients + " cause=resolved-stub")
}

func TestLoopsOnOurs(t *testing.T) {
	ours := func(log string, metrics ...string) func(cluster) {
		return func(c cluster) {
			c.runOurs()
			c.log(time.Minute, strings.Split(log, "\n")...)
			if c.metrics(append(metrics, ourBuild)...); metrics == nil {
				c.first.Metrics.Value = nil
			}
		}
	}
	const fallback, usable, unusable = `coredns_loopguard_fallback_active{zone="."} 1`, `coredns_loopguard_usable_upstreams{zone="."} 1`, `coredns_loopguard_usable_upstreams{zone="."} 0`
	loopError, loopWarning := []string{"error forward-loop"}, []string{"warning forward-loop"}
	const probed, down = `coredns_loopguard_probes_total{to="192.0.2.1:53"} 1`, `coredns_loopguard_upstream_down{zone=".",to="192.0.2.1:53",reason="refused"} 1`
	deadFallback := coded("Any words. code=upstream-down to=192.0.2.1:53 role=fallback zone=. reason=refused")
	runScenarios(t, map[string]scenario{
		"down, with nothing else": {ours("", probed, down, unusable), []string{"error no-upstream"}, []string{"is down", "allows recursion"}},
		"down, with a cause": {ours(coded("Any words. code=upstream-down to=192.0.2.1:53 zone=. reason=refused cause=http-status"), probed, down, unusable),
			[]string{"error no-upstream"}, []string{"an HTTP error", "/dns-query"}},
		"down, and left out":             {ours("", probed, down, fallback, usable), []string{"warning no-upstream"}, []string{"is down"}},
		"with a fallback that is down":   {ours(deadFallback, stubLooping, probed, down, fallback, unusable), []string{"error forward-loop", "error no-upstream"}, []string{"fallback 192.0.2.1:53"}},
		"kept, and failing":              {ours(keptLine("failing"), stubLooping, unusable), loopError, []string{"SERVFAIL"}},
		"kept, and answering":            {ours(keptLine("failing"), stubLooping, usable), loopWarning, []string{"stays in use"}},
		"kept and failing, by the log":   {ours(keptLine("answered") + "\n" + keptLine("failing")), loopError, nil},
		"kept and answering, by the log": {ours(keptLine("failing") + "\n" + keptLine("answered")), loopWarning, []string{"stays in use"}},
		"gone, by its field":             {cause: ours(keptLine("failing") + "\n" + coded("Any words. code=forwarding-loop to=127.0.0.53:53 zone=. state=ended"))},
		"resolved's own setting":         {ours(strings.Replace(keptLine("failing"), "resolved-stub", "resolved-dns", 1)), loopError, []string{"DNS=", "resolvectl status"}},
		"no upstream, by its field":      {ours(coded("Any words. code=no-upstream zone=. serving=none clients=failing")), []string{"error no-upstream"}, nil},
		"stale, by its field":            {ours(coded("Any words. code=api-sync state=stale reasons=refused,tls")), []string{"error api-stale"}, []string{"Cause: refused, tls."}},
		"with a fallback":                {ours(stubLoopLine, stubLooping, fallback, usable), loopWarning, []string{"127.0.0.53:53 (loops)  active", "dnsPolicy: Default", "resolvConf: /run/systemd"}},
		"with another upstream":          {ours("", stubLooping, usable), loopWarning, []string{"Clients still get answers"}},
		"with nothing":                   {ours("", stubLooping, unusable), loopError, []string{"SERVFAIL"}},
		"by the log alone":               {ours(stubLoopLine), loopWarning, []string{"answers from the fallback"}},
		"gone, by the log":               {cause: ours(stubLoopLine + "\n" + stubGoneLine)},
		"gone, by the metrics":           {cause: ours(stubLoopLine, usable)},
		"for one type": {ours(`[WARNING] plugin/loopguard: forwarding loop: upstream 192.0.2.1:53 (/etc/resolv.conf line 1) leads back to this server for zone "." type HTTPS. Answering SERVFAIL (add a fallback).`,
			`coredns_loopguard_upstream_looping{zone=".",type="HTTPS",to="192.0.2.1:53"} 1`, usable), loopError, []string{`zone "." HTTPS`, "dnsmasq or router"}},
		"through Docker's resolver":            {ours(strings.Replace(stubLoopLine, "127.0.0.53", "127.0.0.11", 1)), loopWarning, []string{"echo 'nameserver 192.0.2.53' | sudo tee -a /etc/kubernetes/resolv.conf"}},
		"suspected":                            {ours(`[WARNING] plugin/loopguard: forwarding loop suspected for zone ".": queries seem to come back`, usable), loopWarning, []string{"Suspected"}},
		"an upstream that ignores every probe": {ours("", usable, dialled, `coredns_loopguard_probes_total{to="192.0.2.1:53",result="unanswered"} 20`), []string{"warning no-upstream"}, nil},
		"overload is no storm":                 {cause: ours(overflow, usable)},
		"no upstream":                          {ours("", unusable), []string{"error no-upstream"}, nil},
		"no upstream but a fallback": {ours(`[WARNING] plugin/loopguard: no upstream for zone ".": no nameserver in the file /etc/resolv.conf. Using fallback 192.0.2.53:53.`),
			[]string{"warning no-upstream"}, nil},
	})
}

// FuzzLog holds that no log, whatever a client has made CoreDNS write, breaks a check.
func FuzzLog(f *testing.F) {
	for _, line := range []string{fatalLine, overflow, stubLoopLine, keptLine("failing"), forbiddenLine, timedOut("a.", "[::1]:53"), "Corefile:1 - Unknown directive ''"} {
		f.Add(line, true)
		f.Add(line, false)
	}
	f.Fuzz(func(t *testing.T, text string, crashed bool) {
		c := healthy(t)
		if c.log(0, strings.Split(text, "\n")...); crashed {
			c.crash(strings.Split(text, "\n")...)
		}
		findings := Diagnose(c.Snapshot, []string{"kubectl"}).Findings
		if crashed && len(findings) == 0 {
			t.Fatal("a crashed replica passed as healthy")
		}
	})
}
