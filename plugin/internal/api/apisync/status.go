package apisync

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/loopguard/loopguard/internal/advice"
)

// State is the state of the kubernetes plugin's cache. The values are metric labels.
type State string

// The states.
const (
	Syncing State = "syncing"
	Synced  State = "synced"
	Stale   State = "stale"
)

// States lists every state.
var States = []State{Syncing, Synced, Stale}

const (
	// Grace is how long a resource may fail to be watched before the cache counts as stale.
	Grace = 18 * time.Second
	// backoffGrace applies instead once the API answers again, while client-go waits up to a minute to retry.
	backoffGrace   = 75 * time.Second
	graceAfterPing = 8 * time.Second

	steadyAfter = time.Second
	// firstFailureDelay keeps a hiccup at start out of the log.
	firstFailureDelay = 2 * time.Second
	// connectPatience is just over the 3 s in which the kernel reports a host on the link as unreachable.
	connectPatience = 4 * time.Second
	replyPatience   = 7 * time.Second
	// listLimit is the API server's own limit for a plain list.
	listLimit = time.Minute
	// persistentAfter is how many watches must end at once for that to be a fault of its own.
	persistentAfter = 3
	// silenceLimit is three missed bookmarks.
	silenceLimit = 3 * time.Minute
	// deadlineSlack is how long a watch may outlive the timeout that it asked the server for.
	deadlineSlack = 30 * time.Second
)

var (
	// NoReply is every kind of timeout. One wording keeps one fault to one log line.
	NoReply = Failure{advice.Timeout, "no connection or no reply"}
	// ConnectionRefused means that nothing listens.
	ConnectionRefused = Failure{advice.Refused, "connection refused"}

	noData      = Failure{advice.Silent, "the request was accepted, but no data arrives"}
	unendedList = Failure{advice.Silent, "its list has begun, but does not end"}
	endsAtOnce  = Failure{advice.Other, "its watches end at once, or are not reopened"}
	noRequest   = Failure{advice.Other, "the client has made no request, so its credentials may be failing to load"}
)

// Problem is why one resource is not in sync.
type Problem struct {
	Resource string
	Failure
}

// Status is a snapshot.
type Status struct {
	State       State
	Watching    bool                 // every resource has a steady watch, so the data is up to date as far as can be known
	Problems    []Problem            // sorted; empty while Synced
	Denied      []string             // the permissions that the Problems lack, each as VERB:RESOURCE.GROUP; sorted
	LastContact map[string]time.Time // by resource; zero if there has been none
}

// Status advances the state. hasSynced is the kubernetes plugin's own word on its first sync.
func (t *Tracker) Status(hasSynced bool, now time.Time) Status {
	status := Status{LastContact: map[string]time.Time{}}
	allWatching, allSteady, overdue := len(t.streams) > 0, true, false
	for id, s := range t.streams {
		if last, known := status.LastContact[id.Resource]; !known || s.lastContact.Before(last) {
			status.LastContact[id.Resource] = s.lastContact
		}
		failure, late := t.judge(id, s, now)
		if failure != (Failure{}) {
			status.Problems = append(status.Problems, Problem{id.Resource, failure})
		}
		if failure.Reason == advice.Forbidden {
			for verb := range strings.SplitSeq(s.deniedVerbs(), " and ") {
				status.Denied = append(status.Denied, verb+":"+strings.TrimSuffix(id.Resource+"."+id.Group, "."))
			}
		}
		allWatching, allSteady, overdue = allWatching && s.watching(), allSteady && s.steady(now), overdue || late
	}
	if len(t.streams) == 0 && now.Sub(t.started) >= replyPatience {
		status.Problems, status.LastContact["services"] = []Problem{{"services", noRequest}}, time.Time{}
	}

	switch {
	case !hasSynced:
	case overdue:
		t.state = Stale
	case allSteady, allWatching && t.state == Syncing:
		t.state = Synced
	}
	status.Watching = t.state == Synced && allSteady
	if status.State = t.state; t.state == Synced {
		status.Problems, status.Denied = nil, nil
	}
	slices.SortFunc(status.Problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Detail, b.Detail), cmp.Compare(a.Resource, b.Resource))
	})
	slices.Sort(status.Denied)
	status.Problems, status.Denied = slices.Compact(status.Problems), slices.Compact(status.Denied)
	return status
}

// judge returns what is wrong with a stream, and whether that has gone on for too long.
func (t *Tracker) judge(id Stream, s *stream, now time.Time) (failure Failure, overdue bool) {
	without := now.Sub(s.lostAt)
	if !s.answered.IsZero() {
		silence := now.Sub(s.lastContact)
		outlived := !s.deadline.IsZero() && now.Sub(s.deadline) >= deadlineSlack && silence >= deadlineSlack
		s.stalled = s.kind != Watch && (s.stalled || silence >= replyPatience || s.listTime+now.Sub(s.answered) >= listLimit)
		switch {
		case s.stalled && s.lastContact.After(s.answered):
			return unendedList, without >= Grace
		case s.stalled:
			return noData, without >= Grace
		case outlived, silence >= silenceLimit && s.bookmarksDue:
			return noData, true
		case s.steady(now):
			return Failure{}, false
		}
	}

	failure, failedAt, failSince := s.failure, s.failedAt, s.failSince
	if s.stuck(now) && failure.Reason != advice.Unreachable {
		failure, failedAt, failSince = NoReply, now, cmp.Or(failSince, s.requested)
	}
	if failure == (Failure{}) || now.Sub(failSince) < firstFailureDelay {
		if without < backoffGrace || !s.answered.IsZero() {
			return Failure{}, false
		}
		// After an outage, a first watch ends at once because its version is too old, and client-go waits before it lists.
		if s.shortWatches < persistentAfter {
			failure = cmp.Or(failure, s.outage)
		}
		return cmp.Or(failure, endsAtOnce), true
	}
	if failure.Reason == advice.Forbidden {
		failure.Detail = advice.MissingPermission(s.deniedVerbs(), id.Resource, id.Group)
	}
	// A later success of any request shows that this stream may only be waiting to retry.
	confirmed := !failedAt.Before(t.lastSuccess)
	return failure, without >= backoffGrace || confirmed && (without >= Grace || !s.everWatched && t.state == Syncing)
}

func (s *stream) stuck(now time.Time) bool {
	waited := now.Sub(s.requested)
	return !s.requested.IsZero() && (waited >= replyPatience || waited >= connectPatience && !s.connected)
}

func (s *stream) deniedVerbs() string {
	switch {
	case s.listDenied && s.watchDenied:
		return "list and watch"
	case s.listDenied:
		return "list"
	}
	return "watch"
}
