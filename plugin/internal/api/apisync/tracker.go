// Package apisync works out, from the requests of the kubernetes plugin, whether its cache is
// in sync and why not. It is pure: the caller brings the events and the time, and does the locking.
package apisync

import (
	"time"

	"github.com/loopguard/loopguard/internal/advice"
)

// Stream is one list-and-watch. With multicluster, endpointslices has two, which differ in Selector.
type Stream struct{ Resource, Group, Selector string }

// Kind is the kind of a request.
type Kind int

// The kinds.
const (
	List         Kind = iota
	InitialWatch      // a watch that starts with a list; if it is refused, client-go falls back on List
	Watch
)

// Request is what a request's URL says.
type Request struct {
	Stream  Stream
	Kind    Kind
	Timeout time.Duration // after which the server ends a watch; client-go asks for 5 to 10 minutes
}

// Failure is why a request failed. Detail never holds a credential, or text from the server.
type Failure struct {
	Reason advice.APIReason
	Detail string
}

type stream struct {
	kind                Kind      // of the latest request; an InitialWatch is a Watch once its list has ended
	requested           time.Time // zero once it has a response
	connected           bool
	answered            time.Time // zero once the response has ended
	lastContact         time.Time
	deadline            time.Time     // by which the server has been asked to end the watch; may be zero
	bookmarksDue        bool          // see Received
	lostAt              time.Time     // since when it has had no steady watch
	listTime            time.Duration // spent on responses that have not finished the present list
	stalled             bool          // that list has stopped short
	everWatched         bool
	listDenied          bool
	watchDenied         bool
	failure             Failure
	failedAt, failSince time.Time
	watchFailed         bool    // a plain watch failed, which no successful list makes good
	outage              Failure // the last failure since it had a steady watch
	shortWatches        int     // since then, and since that failure
}

// Tracker follows one kubernetes plugin.
type Tracker struct {
	started     time.Time
	streams     map[Stream]*stream
	lastSuccess time.Time
	state       State
}

// NewTracker returns a Tracker in the Syncing state.
func NewTracker(now time.Time) *Tracker {
	return &Tracker{started: now, streams: map[Stream]*stream{}, state: Syncing}
}

// Requested records the start of a request. The other events are about the stream's latest request.
func (t *Tracker) Requested(request Request, now time.Time) {
	id := request.Stream
	if t.streams[id] == nil {
		t.streams[id] = &stream{lostAt: now}
	}
	s := t.streams[id]
	t.Ended(id, false, now)
	s.kind, s.requested, s.connected, s.bookmarksDue, s.deadline = request.Kind, now, false, false, time.Time{}
	if request.Kind == Watch {
		s.listTime, s.stalled = 0, false
	}
	if request.Timeout > 0 {
		s.deadline = now.Add(request.Timeout)
	}
}

// Connected records that the request has a connection.
func (t *Tracker) Connected(id Stream) { t.streams[id].connected = true }

// Succeeded records the headers of a good response.
func (t *Tracker) Succeeded(id Stream, now time.Time) {
	s := t.streams[id]
	s.requested, s.answered, s.lastContact, t.lastSuccess = time.Time{}, now, now, now
	if s.kind == List {
		s.listDenied = false
	} else {
		s.listDenied, s.watchDenied, s.watchFailed = false, false, false
	}
	if !s.watchFailed {
		s.failure, s.failSince = Failure{}, time.Time{}
	}
}

// Failed records an error or a bad response. A zero Failure is one that means nothing.
func (t *Tracker) Failed(id Stream, failure Failure, now time.Time) {
	s := t.streams[id]
	if failure != (Failure{}) {
		if s.failSince.IsZero() {
			s.failSince = s.requested
		}
		s.failure, s.failedAt, s.outage, s.shortWatches = failure, now, failure, 0
		s.listTime, s.stalled = 0, false
		s.watchFailed = s.watchFailed || s.kind == Watch
	}
	if failure.Reason == advice.Forbidden {
		s.listDenied, s.watchDenied = s.listDenied || s.kind == List, s.watchDenied || s.kind != List
	}
	s.requested = time.Time{}
}

// Received records data in a response.
//
// The API server sends a bookmark every minute only once its version has moved past the watch's.
// Until then a healthy watch is silent. Any data, other than the opening list, shows that it has moved.
func (t *Tracker) Received(id Stream, now time.Time) {
	s := t.streams[id]
	s.bookmarksDue, s.lastContact = s.kind == Watch, now
}

// Listed records the bookmark that closes the list of an InitialWatch. client-go uses none of the list before that.
func (t *Tracker) Listed(id Stream, now time.Time) {
	s := t.streams[id]
	s.kind, s.answered, s.listTime, s.stalled = Watch, now, 0, false
}

// Ended records the end of a good response. pingLost means that the connection was given up for dead.
func (t *Tracker) Ended(id Stream, pingLost bool, now time.Time) {
	s := t.streams[id]
	switch {
	case s.steady(now):
		s.lostAt, s.everWatched, s.outage, s.shortWatches = now, true, Failure{}, 0
	case s.watching():
		s.shortWatches++
	case !s.answered.IsZero():
		s.listTime += now.Sub(s.answered)
	}
	if pingLost && s.watching() {
		// client-go took up to 45 s to notice, so most of the grace period is already spent.
		s.lostAt = now.Add(graceAfterPing - Grace)
		s.failure, s.failedAt, s.failSince, s.outage = NoReply, now, now, NoReply
	}
	s.answered = time.Time{}
}

func (s *stream) watching() bool { return s.kind == Watch && !s.answered.IsZero() }

// steady tells a real watch from one that the server accepts and ends at once with an error.
func (s *stream) steady(now time.Time) bool {
	return s.watching() && now.Sub(s.answered) >= steadyAfter
}
