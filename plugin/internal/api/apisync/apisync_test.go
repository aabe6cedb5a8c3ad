package apisync

import (
	"errors"
	"math/rand/v2"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/advice"
)

var (
	services   = Stream{Resource: "services"}
	namespaces = Stream{Resource: "namespaces"}
	refused    = Failure{advice.Refused, "connection refused"}
)

type run struct {
	*Tracker
	now time.Time
}

func syncedRun(t *testing.T) *run {
	r := &run{now: time.Unix(1e9, 0)}
	r.Tracker = NewTracker(r.now)
	require.Equal(t, Syncing, r.Status(false, r.now).State)
	r.open(services, namespaces)
	require.Equal(t, Synced, r.after(5*time.Second).State)
	return r
}

func (r *run) after(d time.Duration) Status {
	r.now = r.now.Add(d)
	return r.Status(true, r.now)
}

func (r *run) open(streams ...Stream) {
	for _, id := range streams {
		r.Requested(Request{Stream: id, Kind: Watch}, r.now)
		r.Succeeded(id, r.now)
	}
}

func (r *run) fail(failure Failure, streams ...Stream) {
	for _, id := range streams {
		r.Requested(Request{Stream: id, Kind: Watch}, r.now)
		r.Failed(id, failure, r.now)
	}
}

func TestRefusedIsStaleWithin20sAndBackWithin5(t *testing.T) {
	r := syncedRun(t)
	r.fail(refused, services, namespaces)
	require.Equal(t, Synced, r.after(17*time.Second).State)
	status := r.after(2 * time.Second)
	require.Equal(t, Stale, status.State)
	require.Equal(t, []Problem{{"namespaces", refused}, {"services", refused}}, status.Problems)

	r.open(services)
	require.Equal(t, Stale, r.after(10*time.Second).State)
	r.open(namespaces)
	require.Equal(t, Synced, r.after(time.Second).State)
}

func TestBlackHoleIsStaleWithin60s(t *testing.T) {
	r := syncedRun(t)
	r.after(45 * time.Second) // the HTTP/2 ping gives up
	r.Ended(services, true, r.now)
	r.Requested(Request{Stream: services, Kind: Watch}, r.now)
	status := r.after(10 * time.Second)
	require.Equal(t, Stale, status.State)
	require.Equal(t, []Problem{{"services", NoReply}}, status.Problems)
}

func TestWaitingToRetryIsNoAlarmOnceTheAPIAnswers(t *testing.T) {
	r := syncedRun(t)
	r.fail(refused, services, namespaces)
	r.after(10 * time.Second)
	r.open(namespaces)
	require.Equal(t, Synced, r.after(40*time.Second).State)
	r.fail(refused, services)
	require.Equal(t, Stale, r.after(0).State, "but another failure is")
}

func TestDataIsUpToDateOnlyWhileEveryWatchIsOpen(t *testing.T) {
	r := syncedRun(t)
	require.True(t, r.after(time.Second).Watching)
	r.fail(refused, services)
	status := r.after(time.Second)
	require.Equal(t, Synced, status.State)
	require.False(t, status.Watching)
}

func TestWatchesThatEndAtOnceAreStale(t *testing.T) {
	r := syncedRun(t)
	var status Status
	for range 9 {
		r.open(services)
		r.Ended(services, false, r.now)
		status = r.after(10 * time.Second)
	}
	require.Equal(t, []Problem{{"services", endsAtOnce}}, status.Problems)
}

func TestSilenceCountsOnlyWhereDataIsDue(t *testing.T) {
	r := syncedRun(t)
	r.Requested(Request{services, Watch, 10 * time.Minute}, r.now)
	r.Succeeded(services, r.now)
	require.Equal(t, Synced, r.after(10*time.Minute).State, "a resource that never changes gets no bookmarks")
	require.Equal(t, []Problem{{"services", noData}}, r.after(time.Minute).Problems, "but its watch must end")

	r = syncedRun(t)
	r.Received(services, r.now)
	require.Equal(t, Synced, r.after(179*time.Second).State)
	require.Equal(t, []Problem{{"services", noData}}, r.after(time.Second).Problems)
	r.Received(services, r.now)
	require.Equal(t, Synced, r.after(time.Second).State)

	r = syncedRun(t)
	r.Requested(Request{Stream: services, Kind: InitialWatch}, r.now)
	r.Succeeded(services, r.now)
	r.Received(services, r.now.Add(time.Second))
	r.Listed(services, r.now.Add(time.Second))
	require.Equal(t, Synced, r.after(5*time.Minute).State, "the opening list is no change")
}

func (r *run) beginList(id Stream) {
	r.Requested(Request{Stream: id, Kind: InitialWatch}, r.now)
	r.Succeeded(id, r.now)
	r.Received(id, r.now.Add(time.Millisecond))
}

func TestStreamingListCountsOnlyOnceItEnds(t *testing.T) {
	unended := []Problem{{"services", unendedList}}
	r := &run{NewTracker(time.Unix(1e9, 0)), time.Unix(1e9, 0)}
	r.beginList(services)
	require.Equal(t, unended, r.Status(false, r.now.Add(8*time.Second)).Problems)

	r = syncedRun(t)
	r.beginList(services)
	require.Equal(t, Synced, r.after(17*time.Second).State)
	require.Equal(t, Stale, r.after(time.Second).State)
	r.Received(services, r.now)
	require.Equal(t, unended, r.after(time.Second).Problems, "a change is not the end of the list")
	r.Listed(services, r.now)
	require.Equal(t, Synced, r.after(time.Second).State)

	r = syncedRun(t)
	r.beginList(services)
	for range 59 {
		require.Equal(t, Synced, r.after(time.Second).State, "a large list takes its time")
		r.Received(services, r.now)
	}
	require.Equal(t, unended, r.after(time.Second).Problems, "but a busy cluster is never silent")

	r = syncedRun(t)
	var status Status
	for range 12 {
		r.beginList(services)
		status = r.after(5 * time.Second)
	}
	require.Equal(t, unended, status.Problems, "nor is a list that is cut and begun again")
}

func TestRecoveryKeepsTheOutagesReason(t *testing.T) {
	r := syncedRun(t)
	r.fail(refused, services, namespaces)
	r.after(2 * time.Minute)
	r.open(namespaces)
	for _, want := range []Failure{refused, refused, endsAtOnce} {
		r.open(services)
		r.Ended(services, false, r.now) // its version is too old
		require.Equal(t, []Problem{{"services", want}}, r.after(30*time.Second).Problems)
	}
	require.Equal(t, advice.Refused, FromError(errors.New("http2: server sent GOAWAY and closed the connection; LastStreamID=5")).Reason)
}

func TestHealthyWatchesNeverAlarm(t *testing.T) {
	for seed := range uint64(50) {
		r, random := syncedRun(t), rand.New(rand.NewPCG(seed, 4))
		for range 500 {
			id := []Stream{services, namespaces}[random.IntN(2)]
			r.Received(services, r.now)
			r.Received(namespaces, r.now)
			switch random.IntN(4) {
			case 0: // it times out
				r.Ended(id, false, r.now)
			case 1: // its version is too old
				r.fail(FromStatus(410, Watch), id)
				r.Requested(Request{Stream: id, Kind: List}, r.now)
				r.Succeeded(id, r.now)
			case 2: // its token was rotated, or the server is busy
				r.fail(FromStatus([]int{401, 429, 503}[random.IntN(3)], Watch), id)
			}
			require.Equal(t, Synced, r.after(time.Duration(random.IntN(17))*time.Second).State, "seed %d", seed)
			r.open(id)
			require.Equal(t, Synced, r.after(time.Duration(2+random.IntN(60))*time.Second).State, "seed %d", seed)
		}
	}
}

func TestIdentify(t *testing.T) {
	u, err := url.Parse("https://proxy.example/k8s/c1/apis/discovery.k8s.io/v1/endpointslices?labelSelector=a&watch=true&sendInitialEvents=true&timeoutSeconds=300")
	require.NoError(t, err)
	require.Equal(t, Request{Stream{"endpointslices", "discovery.k8s.io", "a"}, InitialWatch, 5 * time.Minute}, Identify(u))
}
