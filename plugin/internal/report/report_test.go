package report

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/logline"
	"github.com/loopguard/loopguard/plugin/internal/api/apisync"
	"github.com/loopguard/loopguard/plugin/internal/api/detour"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

type lines []string

func (l *lines) Info(v ...any)    { *l = append(*l, "I "+fmt.Sprint(v...)) }
func (l *lines) Warning(v ...any) { *l = append(*l, "W "+fmt.Sprint(v...)) }

func (l *lines) Fault(line logline.Line)    { l.Warning(line.Text) }
func (l *lines) Recovery(line logline.Line) { l.Info(line.Text) }

func state(withFallback bool, loopingZones ...string) State {
	stub := corefile.ParseTarget("127.0.0.53", corefile.Position{File: "/etc/resolv.conf", Line: 3})
	stub.Path = "/etc/resolv.conf"
	var verdicts []verdict.Key
	for _, zone := range loopingZones {
		verdicts = append(verdicts, verdict.Key{Forward: "f", Upstream: stub.Spec(), Zone: zone})
	}
	forward := route.Forward{ID: "f", Zone: ".", Scopes: []string{"."}, Upstreams: []corefile.Target{stub}}
	if withFallback {
		forward.Fallbacks = []corefile.Fallback{{To: []corefile.Target{corefile.ParseTarget("192.0.2.53", corefile.Position{})}}}
	}
	return State{Plans: route.Plans{route.Compile(forward, verdicts)}}
}

func TestLoopIsLoggedOnceThenEveryFiveMinutes(t *testing.T) {
	var log lines
	block, start := NewCollector().AddBlock(Site{}, advice.Surroundings{}, Output{Log: &log}), time.Now()
	block.Sync(start, state(true, "org."))
	log = nil
	for second := 0; second <= 660; second += 5 {
		block.Sync(start.Add(time.Duration(second)*time.Second), state(true, "."))
	}
	block.Sync(start.Add(time.Hour), state(true))

	text := `W forwarding loop: upstream 127.0.0.53:53 (/etc/resolv.conf line 3) leads back to this server for zone ".". Using fallback 192.0.2.53:53. ` +
		advice.SystemdResolved.Fix(advice.InKubernetes) + " " + advice.OtherPods
	const subject = " code=forwarding-loop to=127.0.0.53:53 role=upstream file=/etc/resolv.conf line=3 zone=."
	const fields = subject + " serving=fallback using=192.0.2.53:53 clients=answered cause=resolved-stub"
	require.Len(t, log, 4)
	require.Equal(t, lines{text + fields, text + " This has lasted 5m0s." + fields, text + " This has lasted 10m0s." + fields}, log[:3])
	require.Regexp(t, `^I loop gone: .*Using upstream 127.0.0.53:53.`+subject+` state=ended serving=upstream`, log[3])
}

func TestLineFitsThePlace(t *testing.T) {
	var log lines
	NewCollector().AddBlock(Site{}, advice.Surroundings{Place: advice.Elsewhere}, Output{Log: &log}).Sync(time.Now(), state(false, "."))
	require.Len(t, log, 1)
	require.NotRegexp(t, `(?i)kubelet|\bpods?\b|dnsPolicy|fallback`, log[0])
	require.Contains(t, log[0], " serving=looping using=127.0.0.53:53 clients=failing ")
}

func TestChangingFaultDoesNotFloodTheLog(t *testing.T) {
	var log lines
	block, start := NewCollector().AddBlock(Site{}, advice.Surroundings{}, Output{Log: &log}), time.Now()
	for second := range 600 {
		now := state(false, ".")
		now.Plans[0].Rules[0].Recent.Add(second%2 == 1)
		block.Sync(start.Add(time.Duration(second)*time.Second), now)
	}
	require.Contains(t, log[1], "clients=answered")
	require.Len(t, log, changeBurst+9)
}

func TestUnbuiltProberIsAWarning(t *testing.T) {
	var log lines
	broken := state(true)
	broken.Unusable = map[corefile.Target]error{broken.Plans[0].Upstreams[0]: errors.New("unknown property")}
	NewCollector().AddBlock(Site{}, advice.Surroundings{}, Output{Log: &log}).Sync(time.Now(), broken)
	require.Len(t, log, 1)
	require.Regexp(t, `^W cannot probe 127.0.0.53:53 .*unknown property.* code=cannot-probe to=127.0.0.53:53 `, log[0])
}

func TestAPIIsLoggedOnceForEachChange(t *testing.T) {
	var log lines
	now := time.Now()
	api := NewCollector().AddAPI(Site{}, ".", "https://10.96.0.1:443", Output{Log: &log}, apisync.Synced, now)
	refused := apisync.Failure{Reason: advice.Refused, Detail: "connection refused"}
	both := []apisync.Problem{{Resource: "namespaces", Failure: refused}, {Resource: "services", Failure: refused}}
	for _, status := range []apisync.Status{
		{State: apisync.Syncing}, {State: apisync.Synced}, // a reload
		{State: apisync.Stale, Problems: both}, {State: apisync.Stale, Problems: both[:1]}, {State: apisync.Stale, Problems: both},
	} {
		api.Update(status, detour.Status{}, time.Time{}, now)
	}
	api.Update(apisync.Status{State: apisync.Stale, Problems: both[1:]}, detour.Status{}, time.Time{}, now.Add(RemindEvery))
	api.Update(apisync.Status{State: apisync.Synced}, detour.Status{}, time.Time{}, now.Add(time.Hour))

	require.Len(t, log, 3)
	require.Contains(t, log[0], "W Kubernetes API https://10.96.0.1:443 is stale: namespaces, services: refused (connection refused). Check that")
	require.Regexp(t, `stale: services: refused.* This has lasted 5m0s. code=api-sync state=stale api=https://10.96.0.1:443 reasons=refused resources=services$`, log[1])
	require.Equal(t, "I Kubernetes API https://10.96.0.1:443 is synced. code=api-sync state=synced api=https://10.96.0.1:443", log[2])
}

func TestCountersOutliveABlockButNotTheirUpstream(t *testing.T) {
	collector, site := NewCollector(), Site{Servers: []string{"dns://:53"}, View: "v"}
	old, current := collector.AddBlock(site, advice.Surroundings{}, Output{Log: new(lines)}), collector.AddBlock(site, advice.Surroundings{}, Output{Log: new(lines)})
	old.Sync(time.Now(), state(true, "org."))
	current.Adopt(old)
	current.Sync(time.Now(), state(true, ".")) // the same loop, grown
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

func TestEventsTellOfFaultsAndTheirEnds(t *testing.T) {
	var events lines
	now, out := time.Now(), Output{Log: new(lines), Events: &events}
	api := NewCollector().AddAPI(Site{}, ".", "https://10.96.0.1:443", out, "", now)
	stale := apisync.Status{State: apisync.Stale, Problems: []apisync.Problem{{Resource: "services", Failure: apisync.NoReply}}}
	for i, status := range []apisync.Status{{State: apisync.Syncing}, {State: apisync.Synced}, stale, stale} {
		api.Update(status, detour.Status{}, time.Time{}, now.Add(time.Duration(i)*RemindEvery))
	}
	require.Len(t, events, 2, "a healthy start is no event")
	require.Equal(t, events[0], events[1], "so that a reminder only raises the count")

	NewCollector().AddAPI(Site{}, ".", "https://10.96.0.1:443", out, api.State(), now).Update(apisync.Status{State: apisync.Synced}, detour.Status{}, time.Time{}, now)
	require.Equal(t, lines{"I Kubernetes API https://10.96.0.1:443 is synced."}, events[2:], "a recovery at a reload")
}

func TestDetourEndsOnlyWhenTheUsualAddressWorks(t *testing.T) {
	var log lines
	now, synced := time.Now(), apisync.Status{State: apisync.Synced}
	api := NewCollector().AddAPI(Site{}, ".", "https://10.96.0.1:443", Output{Log: &log}, apisync.Synced, now)
	api.Update(synced, detour.Status{Via: "192.0.2.1:6443", UsualErr: syscall.ECONNREFUSED}, time.Time{}, now)
	api.Update(synced, detour.Status{UsualErr: syscall.ECONNREFUSED}, time.Time{}, now)
	require.Len(t, log, 1)
	require.False(t, api.onDetour.Load())
	api.Update(synced, detour.Status{}, time.Time{}, now)
	require.Regexp(t, `^W .*Other pods on this node.* code=api-fallback api=https://10.96.0.1:443 using=192.0.2.1:6443 reason=refused$`, log[0])
	require.Regexp(t, `^I .*can be reached again.* code=api-fallback api=https://10.96.0.1:443 state=ended$`, log[1])
}
