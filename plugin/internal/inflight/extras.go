package inflight

import (
	"sync/atomic"
	"time"
)

const (
	// maxExtraTrips caps those under way, each of which holds a socket.
	maxExtraTrips = 512
	// Extra trips only help against loss. After this many without any shared answer, they slow to a trickle.
	maxFutileTrips = 16
	trickleEvery   = 250 * time.Millisecond
)

// extras limits the extra trips of all questions together. Callers may overshoot a limit by racing.
type extras struct {
	underWay, futile atomic.Int32
	latest           atomic.Pointer[time.Time]
}

func (e *extras) allowed(now time.Time) bool {
	return e.underWay.Load() < maxExtraTrips && (e.futile.Load() < maxFutileTrips || now.Sub(*e.latest.Load()) >= trickleEvery)
}

func (e *extras) start(now time.Time) {
	e.latest.Store(&now)
	e.underWay.Add(1)
	e.futile.Add(1)
}

func (e *extras) end() { e.underWay.Add(-1) }

func (e *extras) answered() { e.futile.Store(0) }
