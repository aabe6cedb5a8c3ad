package report

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/apisync"
	"github.com/loopguard/loopguard/plugin/internal/route"
	"github.com/loopguard/loopguard/plugin/internal/verdict"
)

type lines []string

func (l *lines) Info(v ...any)    { *l = append(*l, "I "+fmt.Sprint(v...)) }
func (l *lines) Warning(v ...any) { *l = append(*l, "W "+fmt.Sprint(v...)) }

func plans(loopingZones ...string) []route.Plan {
	stub := corefile.ParseTarget("127.0.0.53", corefile.Position{File: "/etc/resolv.conf", Line: 3})
	stub.Path = "/etc/resolv.conf"
	var verdicts []verdict.Key
	for _, zone := range loopingZones {
		verdicts = append(verdicts, verdict.Key{Forward: "f", Upstream: stub.Spec(), Zone: zone})
	}
	return []route.Plan{route.Compile(route.Forward{ID: "f", Zone: ".", Scopes: []string{"."}, Upstreams: []corefile.Target{stub},
		Fallbacks: []corefile.Fallback{{To: []corefile.Target{corefile.ParseTarget("192.0.2.53", corefile.Position{})}}}}, verdicts)}
}

func TestLoopIsLoggedOnceThenEveryFiveMinutes(t *testing.T) {
	var log lines
	var loops Loops
	start := time.Now()
	require.Len(t, loops.Sync(&log, plans("org."), start), 1)
	log = nil
	for second := 0; second <= 660; second += 5 {
		require.Empty(t, loops.Sync(&log, plans("."), start.Add(time.Duration(second)*time.Second)), "it is the same loop, grown")
	}
	loops.Sync(&log, plans(), start.Add(time.Hour))

	const line = `W forwarding loop: upstream 127.0.0.53:53 (/etc/resolv.conf line 3) leads back to this server for zone ".". Using fallback 192.0.2.53:53. ` +
		`That address is systemd-resolved's stub: set the kubelet's resolvConf to /run/systemd/resolve/resolv.conf and recreate this pod. ` + advice.OtherPods
	require.Len(t, log, 4)
	require.Equal(t, lines{line, line + " This has lasted 5m0s.", line + " This has lasted 10m0s."}, log[:3])
	require.Regexp(t, `^I loop gone: .*Using upstream 127.0.0.53:53`, log[3])
}

func TestAPIIsLoggedOnceForEachChange(t *testing.T) {
	var log lines
	now := time.Now()
	api := NewCollector().AddAPI(Site{}, ".", "https://10.96.0.1:443", true, now)
	refused := apisync.Failure{Reason: advice.Refused, Detail: "connection refused"}
	both := []apisync.Problem{{Resource: "namespaces", Failure: refused}, {Resource: "services", Failure: refused}}
	for _, status := range []apisync.Status{
		{State: apisync.Syncing}, {State: apisync.Synced}, // a reload
		{State: apisync.Stale, Problems: both}, {State: apisync.Stale, Problems: both[:1]}, {State: apisync.Stale, Problems: both},
	} {
		api.Update(&log, status, now)
	}
	api.Update(&log, apisync.Status{State: apisync.Stale, Problems: both[1:]}, now.Add(RemindEvery))
	api.Update(&log, apisync.Status{State: apisync.Synced}, now.Add(time.Hour))

	require.Len(t, log, 3)
	require.Contains(t, log[0], "W Kubernetes API https://10.96.0.1:443 is stale: namespaces, services: refused (connection refused). Check that")
	require.Regexp(t, `stale: services: refused.* This has lasted 5m0s.$`, log[1])
	require.Equal(t, "I Kubernetes API https://10.96.0.1:443 is synced.", log[2])
}

func TestCountersOutliveABlockButNotTheirUpstream(t *testing.T) {
	collector, site := NewCollector(), Site{Servers: []string{"dns://:53"}, View: "v"}
	old, current := collector.AddLoops(site), collector.AddLoops(site)
	old.Publish(plans("."))
	current.Publish(plans("."))
	old.CountLoop("127.0.0.53:53")
	old.Close()
	require.NoError(t, testutil.CollectAndCompare(collector, strings.NewReader(`
		# HELP coredns_loopguard_loops_detected_total Loops proved.
		# TYPE coredns_loopguard_loops_detected_total counter
		coredns_loopguard_loops_detected_total{server="dns://:53",to="127.0.0.53:53",view="v"} 1
		coredns_loopguard_loops_detected_total{server="dns://:53",to="192.0.2.53:53",view="v"} 0
	`), "coredns_loopguard_loops_detected_total"))
	problems, err := testutil.CollectAndLint(collector)
	require.NoError(t, err)
	require.Empty(t, problems)

	current.Close()
	require.Equal(t, 1, testutil.CollectAndCount(collector), "build_info")
	require.Empty(t, collector.counters)
}
